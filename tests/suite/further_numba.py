"""The workloads of further.py in Numba, in the manner of peers_cpu.py."""

import math

import numpy as np
from more_numba import BLOCK, chunk, exp32, helper
from more_numba_extra import serial
from numba import float32 as f32
from numba import prange, uint32
from peers_cpu import CHUNKS, kernel, peer


@serial
def normalise(rows, out):
    for i in range(len(rows)):
        squares = f32(0)
        for t in range(rows.shape[1]):
            squares += rows[i, t] * rows[i, t]
        scale = f32(1) / math.sqrt(squares)
        for t in range(rows.shape[1]):
            out[i, t] = rows[i, t] * scale


@serial
def spherical_chunk(docs, topics, sums):
    cohesion = 0.0
    for first in range(0, len(docs), BLOCK):
        rows = docs[first : first + BLOCK]
        similarity = rows @ topics.T
        for i in range(len(rows)):
            best, top = 0, similarity[i, 0]
            for j in range(1, len(topics)):
                if similarity[i, j] > top:
                    best, top = j, similarity[i, j]
            cohesion += top
            out, row = sums[best], rows[i]
            for t in range(len(row)):
                out[t] += row[t]
    return cohesion


@kernel
def spherical(x, start, rounds):
    n, docs, topics, cohesion = len(x), np.empty_like(x), np.empty_like(start), np.zeros(CHUNKS)
    normalise(start, topics)
    for c in prange(CHUNKS):
        lo, hi = chunk(c, n)
        normalise(x[lo:hi], docs[lo:hi])
    for step in range(rounds + 1):
        parts = np.zeros((CHUNKS, len(start), start.shape[1]), f32)
        for c in prange(CHUNKS):
            lo, hi = chunk(c, n)
            cohesion[c] = spherical_chunk(docs[lo:hi], topics, parts[c])
        if step < rounds:
            normalise(parts.sum(0), topics)
    return topics, cohesion.sum() / n


@kernel
def huber(x, y, delta, steps):
    n, d = x.shape
    w, velocity, loss = np.zeros(d), np.zeros(d), 0.0
    for _ in range(steps):
        parts = np.empty((CHUNKS, d + 1))
        for c in prange(CHUNKS):
            slope, own = np.zeros(d), 0.0
            for i in range(*chunk(c, n)):
                row, r = x[i], -y[i]
                for t in range(d):
                    r += row[t] * w[t]
                pull = min(max(r, -delta), delta)
                own += pull * (r - 0.5 * pull)
                for t in range(d):
                    slope[t] += pull * row[t]
            for t in range(d):
                parts[c, t] = slope[t]
            parts[c, d] = own
        total = parts.sum(0)
        loss = total[d] / n
        for t in range(d):
            velocity[t] = 0.5 * velocity[t] - 0.6 * total[t] / n
            w[t] += velocity[t]
    return w, loss


@serial
def diagonal_chunk(x, mu, half, bias, out):
    """Takes rows a block at a time, transposed, so that every inner loop is long."""
    k, d = mu.shape
    columns, r = np.empty((d, BLOCK), f32), np.empty((k, BLOCK), f32)
    top, total = np.empty(BLOCK, f32), np.empty(BLOCK, f32)
    for first in range(0, len(x), BLOCK):
        rows = x[first : first + BLOCK]
        m = len(rows)
        for i in range(m):
            top[i], total[i] = -1e30, 0
            for t in range(d):
                columns[t, i] = rows[i, t]
        for j in range(k):
            for i in range(m):
                r[j, i] = bias[j]
            for t in range(d):
                centre, scale = mu[j, t], half[j, t]
                for i in range(m):
                    r[j, i] -= (columns[t, i] - centre) ** 2 * scale
            for i in range(m):
                top[i] = max(top[i], r[j, i])
        for j in range(k):
            for i in range(m):
                r[j, i] = exp32(r[j, i] - top[i])
                total[i] += r[j, i]
        for j in range(k):
            mass = f32(0)
            for i in range(m):
                r[j, i] /= total[i]
                mass += r[j, i]
            out[2, j, 0] += mass
            for t in range(d):
                a = b = f32(0)
                for i in range(m):
                    term = r[j, i] * columns[t, i]
                    a += term
                    b += term * columns[t, i]
                out[0, j, t] += a
                out[1, j, t] += b


@kernel
def diagonal_moments(x, mu, half, bias):
    parts = np.zeros((CHUNKS, 3, len(mu), mu.shape[1]))
    for c in prange(CHUNKS):
        lo, hi = chunk(c, len(x))
        diagonal_chunk(x[lo:hi], mu, half, bias, parts[c])
    return parts


def diagonal(x, start, iters):
    mu, v, w = start, np.ones(start.shape), np.full(len(start), 1 / len(start))
    for _ in range(iters):
        terms = mu, 0.5 / v, np.log(w) - 0.5 * np.log(v).sum(1)
        first, second, mass = diagonal_moments(x, *(term.astype(np.float32) for term in terms)).sum(0)
        mu = first / mass[:, :1]
        v, w = second / mass[:, :1] - mu**2 + 0.001, mass[:, 0] / len(x)
    return mu, v, w


@kernel
def promotion_totals(part, shipped, price, discount, kind, first, weeks):
    """Lists a block's kept rows first, so that no branch is mispredicted."""
    parts = np.zeros((CHUNKS, weeks, 2))
    for c in prange(CHUNKS):
        out, kept, (lo, hi) = parts[c], np.empty(1025, np.uint64), chunk(c, len(part))
        for block in range(lo, hi, 1024):
            m = 0
            for i in range(block, min(block + 1024, hi)):
                kept[uint32(m)] = i
                m += uint32(shipped[np.uint64(i)] - first) < 7 * weeks
            for j in range(m):
                at = kept[j]
                week = uint32(shipped[at] - first) // uint32(7)
                out[week, uint32(kind[uint32(part[at])] % 6 == 0)] += price[at] * (1 - discount[at])
    return parts.sum(0)


def promotions(lines, kind, first, weeks):
    totals = promotion_totals(*(lines[f] for f in ("part", "shipped", "price", "discount")), kind, first, weeks)
    return totals.sum(1), 100 * totals[:, 1] / totals.sum(1)


@kernel
def core(starts, neighbours, k):
    n, rounds = len(starts) - 1, 0
    alive, new = np.ones(n, np.uint8), np.empty(n, np.uint8)
    while True:
        removed = 0
        for v in prange(n):
            living = 0
            if alive[v]:
                others = neighbours[starts[v] : starts[v + 1]]
                for e in range(len(others)):
                    living += alive[uint32(others[e])]
            new[v] = living >= k
            removed += new[v] != alive[v]
        alive, new, rounds = new, alive, rounds + 1
        if removed == 0:
            break
    return alive, rounds


@kernel
def smoothing_into(price, volume, offsets, alpha, average):
    vwap = np.empty(len(offsets) - 1)
    for s in prange(len(vwap)):
        lo, hi = offsets[s], offsets[s + 1]
        p, v, out, level, paid, traded = price[lo:hi], volume[lo:hi], average[lo:hi], 0.0, 0.0, 0
        for i in range(len(p)):
            level = level * (1 - alpha) + alpha * p[i]
            out[i] = level
            paid += p[i] * v[i]
            traded += v[i]
        vwap[s] = paid / traded
    return average, vwap


def smoothing(price, volume, offsets, alpha):
    """NumPy allocates the result, since it asks for huge pages."""
    return smoothing_into(price, volume, offsets, alpha, np.empty_like(price))


@kernel
def gini_sums(ordered, ends):
    held, weighted = np.zeros(10, np.int64), np.zeros(10)
    for q in prange(10):
        run, total, moment = ordered[ends[q] : ends[q + 1]], 0, 0.0
        for i in range(len(run)):
            total += run[i]
            moment += float(ends[q] + i + 1) * run[i]
        held[q], weighted[q] = total, moment
    return held.cumsum(), weighted.sum()


def gini(income):
    """NumPy's AVX-512 sort, since Numba's own is far slower."""
    ordered, n = np.sort(income), len(income)
    cuts = np.arange(1, 10) * n // 10
    held, weighted = gini_sums(ordered, np.r_[0, cuts + 1, n])
    return 2 * weighted / (float(n) * held[-1]) - (n + 1) / n, ordered[cuts], held[:-1] / held[-1]


@helper
def cdf32(x, density):
    """Abramowitz and Stegun's 26.2.17, which is vectorised."""
    t = f32(1) / (f32(1) + f32(0.2316419) * abs(x))
    high = f32(1.781477937) + t * (f32(-1.821255978) + t * f32(1.330274429))
    tail = density * t * (f32(0.319381530) + t * (f32(-0.356563782) + t * high))
    return f32(1) - tail if x > 0 else tail


@serial
def implied_chunk(strike, years, price, spot, rate, out):
    drift, present, root = np.empty(64, f32), np.empty(64, f32), np.empty(64, f32)
    for first in range(0, len(out), 64):
        k, t, paid, sigma = strike[first:], years[first:], price[first:], out[first : first + 64]
        for i in range(len(sigma)):
            drift[i] = math.log(spot / k[i]) + rate * t[i]
        for i in range(len(sigma)):
            present[i], root[i] = k[i] * exp32(-rate * t[i]), math.sqrt(t[i])
            sigma[i] = max(math.sqrt(f32(2) * abs(drift[i]) / t[i]), f32(0.05))
        for _ in range(20):
            far = False
            for i in range(len(sigma)):
                width = sigma[i] * root[i]
                d1 = drift[i] / width + width * f32(0.5)
                d2 = d1 - width
                p1, p2 = f32(0.39894228) * exp32(f32(-0.5) * d1 * d1), f32(0.39894228) * exp32(f32(-0.5) * d2 * d2)
                miss = spot * cdf32(d1, p1) - present[i] * cdf32(d2, p2) - paid[i]
                sigma[i] -= miss / (spot * root[i] * p1)
                far |= abs(miss) >= f32(0.001)
            if not far:
                break


@kernel
def implied_all(strike, years, price, spot, rate):
    out = np.empty_like(price)
    for c in prange(CHUNKS):
        lo, hi = chunk(c, len(out))
        implied_chunk(strike[lo:hi], years[lo:hi], price[lo:hi], f32(spot), f32(rate), out[lo:hi])
    return out


def implied(quotes, spot, rate):
    return implied_all(quotes["strike"], quotes["years"], quotes["price"], spot, rate)


@kernel
def swirl(x, y, strength):
    u, v = np.empty_like(x), np.empty_like(x)
    for i in prange(len(x)):
        a = b = 0.0
        for j in range(len(x)):
            dx, dy = x[i] - x[j], y[i] - y[j]
            s = strength[j] / (dx * dx + dy * dy + 0.01)
            a += s * dy
            b += s * dx
        u[i], v[i] = -a / (2 * math.pi), b / (2 * math.pi)
    return u, v


def vortices(x0, y0, strength, dt, steps):
    x, y = x0, y0
    for _ in range(steps):
        u, v = swirl(x, y, strength)
        u, v = swirl(x + dt / 2 * u, y + dt / 2 * v, strength)
        x, y = x + dt * u, y + dt * v
    return x, y


@helper
def flow(d, inverse):
    return d / (f32(1) + d * d * inverse)


@helper
def diffused(c, up, down, left, right, inverse):
    vertical = flow(up - c, inverse) + flow(down - c, inverse)
    return c + f32(0.2) * (vertical + flow(left - c, inverse) + flow(right - c, inverse))


@kernel
def denoise(image, kappa, steps):
    (h, w), inverse = image.shape, f32(1 / kappa**2)
    u, new = image.copy(), np.empty_like(image)
    for _ in range(steps):
        for i in prange(h):
            up, row, down, out = u[max(np.int64(i) - 1, 0)], u[i], u[min(np.int64(i) + 1, h - 1)], new[i]
            for j in range(w - 2):
                out[j + 1] = diffused(row[j + 1], up[j + 1], down[j + 1], row[j], row[j + 2], inverse)
            for j in (0, w - 1):
                out[j] = diffused(row[j], up[j], down[j], row[max(j - 1, 0)], row[min(j + 1, w - 1)], inverse)
        u, new = new, u
    return u


PEERS = {
    "spherical": {"numba": peer(spherical, "topics", "cohesion")},
    "huber": {"numba": peer(huber, "w", "loss")},
    "diagonal": {"numba": peer(diagonal, "mu", "v", "w")},
    "promotions": {"numba": peer(promotions, "revenue", "share")},
    "core": {"numba": peer(core, "alive", "rounds")},
    "smoothing": {"numba": peer(smoothing, "average", "vwap")},
    "gini": {"numba": peer(gini, "gini", "deciles", "lorenz")},
    "implied": {"numba": peer(implied, "sigma")},
    "vortices": {"numba": peer(vortices, "x", "y")},
    "denoise": {"numba": peer(denoise, "image")},
}
