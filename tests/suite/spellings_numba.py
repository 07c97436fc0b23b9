"""The workloads of spellings.py in Numba, in the manner of peers_cpu.py."""

import math

import numpy as np
from more_numba import helper
from more_numba_extra import serial
from numba import float32 as f32
from numba import prange
from peers_cpu import CHUNKS, kernel, peer


@kernel
def lloyd(x, k, rounds):
    n, d = x.shape
    centres = x[:k].copy()
    for _ in range(rounds):
        parts, columns = np.zeros((CHUNKS, k, d + 1)), centres.T.copy()
        for c in prange(CHUNKS):
            distance = np.empty(k)
            for i in range(c * n // CHUNKS, (c + 1) * n // CHUNKS):
                for j in range(k):
                    distance[j] = 0
                for t in range(d):
                    v = x[i, t]
                    for j in range(k):
                        distance[j] += (v - columns[t, j]) ** 2
                best = 0
                for j in range(1, k):
                    if distance[j] < distance[best]:
                        best = j
                for t in range(d):
                    parts[c, best, t] += x[i, t]
                parts[c, best, d] += 1
        total = parts.sum(0)
        for j in range(k):
            for t in range(d):
                centres[j, t] = total[j, t] / max(total[j, d], 1)
    return centres


@kernel
def qda_moments(x, y, k):
    n, d = x.shape
    sums = np.zeros((CHUNKS, k, d + 1))
    for c in prange(CHUNKS):
        for i in range(c * n // CHUNKS, (c + 1) * n // CHUNKS):
            out, row = sums[c, y[i]], x[i]
            for t in range(d):
                out[t] += row[t]
            out[d] += 1
    total = sums.sum(0)
    means = np.empty((k, d))
    for j in range(k):
        for t in range(d):
            means[j, t] = total[j, t] / total[j, d]
    parts = np.zeros((CHUNKS, k, d, d))
    for c in prange(CHUNKS):
        r = np.empty(d)
        for i in range(c * n // CHUNKS, (c + 1) * n // CHUNKS):
            cov, mu = parts[c, y[i]], means[y[i]]
            for t in range(d):
                r[t] = x[i, t] - mu[t]
            for s in range(d):
                a = r[s]
                for t in range(d):
                    cov[s, t] += a * r[t]
    return total[:, d].copy(), means, parts.sum(0)


@kernel
def qda_label(x, y, means, precision, bias):
    n, d = x.shape
    out, right = np.empty(n, np.int64), 0
    for c in prange(CHUNKS):
        r = np.empty(d)
        for i in range(c * n // CHUNKS, (c + 1) * n // CHUNKS):
            best, top = 0, -1e300
            for j in range(len(bias)):
                for t in range(d):
                    r[t] = x[i, t] - means[j, t]
                q = 0.0
                for s in range(d):
                    z = 0.0
                    for t in range(d):
                        z += precision[j, s, t] * r[t]
                    q += z * r[s]
                if bias[j] - 0.5 * q > top:
                    best, top = j, bias[j] - 0.5 * q
            out[i] = best
            right += best == y[i]
    return out, right / n


def qda(x, y, classes):
    sizes, means, scatter = qda_moments(x, y, classes)
    cov = scatter / (sizes - 1)[:, None, None]
    return means, *qda_label(x, y, means, np.linalg.inv(cov), np.log(sizes / len(x)) - 0.5 * np.log(np.linalg.det(cov)))


@kernel
def softmax(x, y, classes, epochs):
    n, d = x.shape
    w, b = np.zeros((classes, d), f32), np.zeros(classes, f32)
    for _ in range(epochs):
        parts, biases = np.zeros((CHUNKS, classes, d), f32), np.zeros((CHUNKS, classes), f32)
        for c in prange(CHUNKS):
            z, gradient = np.empty(classes, f32), np.zeros((classes, d), f32)
            for i in range(c * n // CHUNKS, (c + 1) * n // CHUNKS):
                top = f32(-1e30)
                for j in range(classes):
                    a = b[j]
                    for t in range(d):
                        a += x[i, t] * w[j, t]
                    z[j] = a
                    top = max(top, a)
                total = f32(0)
                for j in range(classes):
                    z[j] = math.exp(z[j] - top)
                    total += z[j]
                for j in range(classes):
                    error = z[j] / total - f32(j == y[i])
                    biases[c, j] += error
                    for t in range(d):
                        gradient[j, t] += error * x[i, t]
            parts[c] = gradient
        w = w - f32(0.5) * (parts.sum(0) / f32(n) + f32(0.001) * w)
        b = b - f32(0.5) * biases.sum(0) / f32(n)
    return w.T.copy(), b


@kernel
def mixture(x, start, iters):
    n, k = len(x), len(start)
    mu, sd, w, loglik = start.copy(), np.ones(k), np.full(k, 1 / k), 0.0
    scale, inverse = np.empty(k), np.empty(k)
    for _ in range(iters):
        for j in range(k):
            scale[j], inverse[j] = w[j] / (sd[j] * math.sqrt(2 * math.pi)), 1 / sd[j]
        parts = np.zeros((CHUNKS, 4, k))
        for c in prange(CHUNKS):
            dens, acc, ll = np.empty(k), np.zeros((4, k)), 0.0
            for i in range(c * n // CHUNKS, (c + 1) * n // CHUNKS):
                v, total = x[i], 0.0
                for j in range(k):
                    dens[j] = scale[j] * math.exp(-0.5 * ((v - mu[j]) * inverse[j]) ** 2)
                    total += dens[j]
                ll += math.log(total)
                share = 1 / total
                for j in range(k):
                    r = dens[j] * share
                    acc[0, j] += r
                    acc[1, j] += r * v
                    acc[2, j] += r * v * v
            acc[3, 0] = ll
            parts[c] = acc
        s = parts.sum(0)
        loglik = s[3, 0]
        for j in range(k):
            mu[j] = s[1, j] / s[0, j]
            sd[j], w[j] = math.sqrt(s[2, j] / s[0, j] - mu[j] ** 2), s[0, j] / n
    return mu, sd, w, loglik


@kernel
def sales_totals(store, product, day, units, cents, returned, region, category, first, last):
    n, regions, categories = len(day), region.max() + 1, category.max() + 1
    parts = np.zeros((CHUNKS, regions, categories, 3), np.int64)
    for c in prange(CHUNKS):
        out = parts[c]
        for i in range(c * n // CHUNKS, (c + 1) * n // CHUNKS):
            if (day[i] >= first) & (day[i] <= last) & (not returned[i]):
                r, k = region[np.uint32(store[i])], category[np.uint32(product[i])]
                out[r, k, 0] += units[i] * cents[i]
                out[r, k, 1] += units[i]
                out[r, k, 2] += 1
    return parts.sum(0)


def sales(sales, region, category, first, last):
    total = sales_totals(
        *(sales[f] for f in "store product day units cents returned".split()), region, category, first, last
    )
    r, k = np.nonzero(total[:, :, 2])
    return r, k, *total[r, k].T


@kernel
def shortest(indptr, src, weight, source):
    n = len(indptr) - 1
    dist, new = np.full(n, 1_000_000_000, np.int32), np.empty(n, np.int32)
    dist[source] = 0
    while True:
        changed = 0
        for v in prange(n):
            best = dist[v]
            us, ws = src[indptr[v] : indptr[v + 1]], weight[indptr[v] : indptr[v + 1]]
            for e in range(len(us)):
                best = min(best, np.int32(dist[np.uint32(us[e])] + ws[e]))
            new[v] = best
            changed += best != dist[v]
        dist, new = new, dist
        if changed == 0:
            break
    return dist


@kernel
def sensors(readings, starts):
    k = len(starts) - 1
    level, spread, jump, outliers = np.empty(k, f32), np.empty(k, f32), np.empty(k, f32), np.empty(k, np.int64)
    for s in prange(k):
        v = readings[starts[s] : starts[s + 1]]
        total = squares = top = f32(0)
        for i in range(len(v)):
            total += v[i]
        m = total / f32(len(v))
        for i in range(len(v)):
            squares += (v[i] - m) * (v[i] - m)
        sd = math.sqrt(squares / f32(len(v)))
        for i in range(len(v) - 1):
            top = max(top, abs(v[i + 1] - v[i]))
        far = 0
        for i in range(len(v)):
            far += abs(v[i] - m) > f32(2) * sd
        level[s], spread[s], jump[s], outliers[s] = m, sd, top, far
    return level, spread, jump, outliers


@serial
def auc_walk(hit):
    tp, area, precision = 0, 0, 0.0
    for i in range(len(hit)):
        h = np.int64(hit[i])
        tp += h
        area += tp * (1 - h)
        precision += h * tp / (i + 1)
    return area / (tp * (len(hit) - tp)), precision / tp


def auc(score, label):
    """NumPy's AVX-512 argsort, since the suite's sort peer is NumPy and Numba's own is far slower."""
    return auc_walk(label[np.argsort(-score)])


@helper
def bond_price(coupon, y, years):
    v = (1 + y) ** -years
    return 100 * (coupon * (1 - v) / y + v)


@kernel
def bonds(coupon, rate, years, held):
    n, h, loss = len(rate), 0.001, 0.0
    price, duration = np.empty(n), np.empty(n)
    for i in prange(n):
        p, up, down = (
            bond_price(coupon[i], rate[i], years[i]),
            bond_price(coupon[i], rate[i] + h, years[i]),
            bond_price(coupon[i], rate[i] - h, years[i]),
        )
        dur = (down - up) / (2 * h * p)
        price[i], duration[i] = p, dur
        loss += held[i] * p * (0.02 * dur - 0.0002 * (up + down - 2 * p) / (h * h * p))
    return price, duration, loss


@kernel
def lennard(pos, box):
    x, y, z = pos[:, 0].copy(), pos[:, 1].copy(), pos[:, 2].copy()
    side, inverse = f32(box), f32(1 / box)
    force, energy = np.empty_like(pos), np.empty(len(x))
    for i in prange(len(x)):
        fx = fy = fz = e = f32(0)
        for j in range(len(x)):
            dx, dy, dz = x[i] - x[j], y[i] - y[j], z[i] - z[j]
            dx -= side * np.rint(dx * inverse)
            dy -= side * np.rint(dy * inverse)
            dz -= side * np.rint(dz * inverse)
            r2 = dx * dx + dy * dy + dz * dz
            s2 = f32(1) / r2 if (r2 > f32(0)) & (r2 < f32(6.25)) else f32(0)
            s6 = s2 * s2 * s2
            scale = f32(24) * s6 * (f32(2) * s6 - f32(1)) * s2
            fx += scale * dx
            fy += scale * dy
            fz += scale * dz
            e += f32(2) * s6 * (s6 - f32(1))
        force[i, 0], force[i, 1], force[i, 2], energy[i] = fx, fy, fz, e
    return force, energy.sum()


@kernel
def julia(width, height, cr, ci, limit):
    xs, ys, out = np.linspace(-1.6, 1.6, width), np.linspace(-1.0, 1.0, height), np.empty((height, width))
    for i in prange(height):
        for j in range(width):
            x, y, steps = xs[j], ys[i], 0
            while steps < limit and x * x + y * y <= 256:
                x, y = x * x - y * y + cr, 2 * x * y + ci
                steps += 1
            out[i, j] = steps + 1 - math.log2(0.5 * math.log2(x * x + y * y)) if steps < limit else 0.0
    return out


@kernel
def life(board, generations):
    h, w = board.shape
    g, new = board.copy(), board.copy()
    for _ in range(generations):
        for i in prange(h):
            up, row, down, out = g[(i + h - 1) % h], g[i], g[(i + 1) % h], new[i]
            for j in range(w - 2):
                a = np.uint8(up[j] + up[j + 1] + up[j + 2] + row[j] + row[j + 2] + down[j] + down[j + 1] + down[j + 2])
                out[j + 1] = (a == 3) | ((a == 2) & (row[j + 1] == 1))
            for j in (0, w - 1):
                left, right = (j - 1) % w, (j + 1) % w
                a = np.uint8(up[left] + up[j] + up[right] + row[left] + row[right] + down[left] + down[j] + down[right])
                out[j] = (a == 3) | ((a == 2) & (row[j] == 1))
        g, new = new, g
    return g, g.sum()


PEERS = {
    "lloyd": {"numba": peer(lloyd, "centres")},
    "qda": {"numba": peer(qda, "means", "predicted", "accuracy")},
    "softmax": {"numba": peer(softmax, "w", "b")},
    "mixture": {"numba": peer(mixture, "mu", "sd", "w", "loglik")},
    "sales": {"numba": peer(sales, "region", "category", "revenue", "units", "orders")},
    "shortest": {"numba": peer(shortest, "dist")},
    "sensors": {"numba": peer(sensors, "level", "spread", "jump", "outliers")},
    "auc": {"numba": peer(auc, "auc", "average_precision")},
    "bonds": {"numba": peer(bonds, "price", "duration", "loss")},
    "lennard": {"numba": peer(lennard, "force", "energy")},
    "julia": {"numba": peer(julia, "image")},
    "life": {"numba": peer(life, "board", "alive")},
}
