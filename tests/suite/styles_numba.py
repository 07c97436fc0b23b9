"""The workloads of styles.py in Numba, in the manner of peers_cpu.py."""

import math

import numpy as np
from more_numba import BLOCK, chunk
from numba import float32 as f32
from numba import get_num_threads, njit, prange, uint32, uint64
from peers_cpu import CHUNKS, peer

kernel = njit(parallel=True, fastmath=True, error_model="numpy", cache=True)
serial = njit(fastmath=True, error_model="numpy", cache=True)


@kernel
def fuzzy(x, start, rounds):
    """Each block of points is transposed, so that the lanes run across points."""
    (n, d), k = x.shape, len(start)
    centres = start.copy()
    for _ in range(rounds):
        parts = np.zeros((CHUNKS, k, d + 1))
        for c in prange(CHUNKS):
            p, w, total = np.empty((d, BLOCK), f32), np.empty((k, BLOCK), f32), np.empty(BLOCK, f32)
            lo, hi = chunk(c, n)
            for first in range(lo, hi, BLOCK):
                rows = x[first : min(first + BLOCK, hi)]
                m = len(rows)
                for i in range(m):
                    total[i] = 0
                    for t in range(d):
                        p[t, i] = rows[i, t]
                for j in range(k):
                    for i in range(m):
                        w[j, i] = 1e-6
                    for t in range(d):
                        a = centres[j, t]
                        for i in range(m):
                            w[j, i] += (p[t, i] - a) * (p[t, i] - a)
                    for i in range(m):
                        w[j, i] = f32(1) / w[j, i]
                        total[i] += w[j, i]
                for i in range(m):
                    total[i] = f32(1) / total[i]
                for j in range(k):
                    s = f32(0)
                    for i in range(m):
                        u = w[j, i] * total[i]
                        w[j, i] = u * u
                        s += u * u
                    parts[c, j, d] += s
                    for t in range(d):
                        s = f32(0)
                        for i in range(m):
                            s += w[j, i] * p[t, i]
                        parts[c, j, t] += s
        sums = parts.sum(0)
        for j in range(k):
            for t in range(d):
                centres[j, t] = sums[j, t] / sums[j, d]
    return centres


@kernel
def poisson_sums(x, claims, beta):
    n, d = x.shape
    information, slope = np.zeros((CHUNKS, d, d)), np.zeros((CHUNKS, d))
    for c in prange(CHUNKS):
        scaled, own = np.empty((BLOCK, d)), np.zeros(d)
        lo, hi = chunk(c, n)
        for first in range(lo, hi, BLOCK):
            rows = x[first : min(first + BLOCK, hi)]
            eta = np.dot(rows, beta)
            for i in range(len(rows)):
                mu = math.exp(eta[i])
                miss = claims[first + i] - mu
                for t in range(d):
                    scaled[i, t] = mu * rows[i, t]
                    own[t] += miss * rows[i, t]
            information[c] += np.dot(rows.T, scaled[: len(rows)])
        slope[c] = own
    return information.sum(0), slope.sum(0)


def poisson(x, claims, iters):
    beta = np.zeros(x.shape[1])
    for _ in range(iters):
        information, slope = poisson_sums(x, claims, beta)
        beta = beta + np.linalg.solve(information, slope)
    return beta, np.sqrt(np.linalg.inv(information).diagonal())


@kernel
def hinge(x, y, epochs):
    n, d = x.shape
    w = np.zeros(d, f32)
    for _ in range(epochs):
        parts = np.zeros((CHUNKS, d), f32)
        for c in prange(CHUNKS):
            own = np.zeros(d, f32)
            lo, hi = chunk(c, n)
            rows, labels = x[lo:hi], y[lo:hi]
            for i in range(len(rows)):
                score = f32(0)
                for t in range(d):
                    score += rows[i, t] * w[t]
                miss = labels[i] * max(f32(1) - labels[i] * score, f32(0))
                for t in range(d):
                    own[t] += miss * rows[i, t]
            parts[c] = own
        w = f32(0.999) * w + f32(0.2 / n) * parts.sum(0)
    return w


@kernel
def bernoulli_sums(answers, odds, bias):
    (n, d), k = answers.shape, len(bias)
    sums, mass = np.zeros((CHUNKS, k, d), f32), np.zeros((CHUNKS, k), f32)
    for c in prange(CHUNKS):
        block, own = np.empty((BLOCK, d), f32), np.zeros(k, f32)
        lo, hi = chunk(c, n)
        for first in range(lo, hi, BLOCK):
            rows = answers[first : min(first + BLOCK, hi)]
            x = block[: len(rows)]
            source, target = rows.reshape(-1), x.reshape(-1)
            for i in range(len(source)):
                target[i] = source[i]
            r = np.dot(x, odds.T)
            for i in range(len(rows)):
                top, total = f32(-1e30), f32(0)
                for j in range(k):
                    top = max(top, r[i, j] + bias[j])
                for j in range(k):
                    r[i, j] = math.exp(r[i, j] + bias[j] - top)
                    total += r[i, j]
                for j in range(k):
                    r[i, j] /= total
                    own[j] += r[i, j]
            sums[c] += np.dot(r.T, x)
        mass[c] = own
    return sums.sum(0), mass.sum(0)


def bernoulli(answers, start, iters):
    p, share = start, np.full(len(start), 1 / len(start), np.float32)
    for _ in range(iters):
        sums, mass = bernoulli_sums(answers, np.log(p / (1 - p)), np.log1p(-p).sum(1) + np.log(share))
        p, share = (sums + 1) / (mass[:, None] + 2), mass / len(answers)
    return p, share


@kernel
def shipping_counts(order, mode, shipped, promised, received, key, priority, first):
    """The join is a table indexed by key, which takes the orders' keys to be distinct."""
    kind = np.zeros(key.max() + 1, np.uint8)
    for i in prange(len(key)):
        kind[uint64(key[i])] = 1 + (priority[i] < 2)
    parts = np.zeros((CHUNKS, 3, 8), np.int64)
    for c in prange(CHUNKS):
        lo, hi = chunk(c, len(order))
        keys, m, s, p, r = order[lo:hi], mode[lo:hi], shipped[lo:hi], promised[lo:hi], received[lo:hi]
        late = np.empty(hi - lo, np.bool_)
        for i in range(hi - lo):
            late[i] = (m[i] < 3) & (p[i] < r[i]) & (s[i] < p[i]) & (r[i] >= first) & (r[i] < first + 730)
        for i in range(hi - lo):
            if late[i] and keys[i] < len(kind):
                parts[c, m[i], kind[uint64(keys[i])]] += 1
    return parts.sum(0)


def shipping(lines, orders, first):
    columns = (lines[name] for name in "order mode shipped promised received".split())
    counts = shipping_counts(*columns, orders["key"], orders["priority"], first)
    return np.arange(3), counts[:, 2], counts[:, 1]


@kernel
def hits_spread(score, tails, heads, threads):
    n, m = len(score), len(tails)
    parts, out, squares = np.zeros((threads, n), f32), np.empty(n, f32), 0.0
    for c in prange(threads):
        own, lo, hi = parts[c], c * m // threads, (c + 1) * m // threads
        us, vs = tails[lo:hi], heads[lo:hi]
        for e in range(len(us)):
            own[uint32(vs[e])] += score[uint32(us[e])]
    for v in prange(n):
        total = f32(0)
        for c in range(threads):
            total += parts[c, v]
        out[v] = total
        squares += total * total
    return out * f32(1 / math.sqrt(squares))


def hits(src, dst, pages, iters):
    hub = np.ones(pages, np.float32)
    for _ in range(iters):
        authority = hits_spread(hub, src, dst, get_num_threads())
        hub = hits_spread(authority, dst, src, get_num_threads())
    return hub, authority


@kernel
def sessions(time, starts, pause):
    n = len(starts) - 1
    visits, longest, active = np.empty(n, np.int64), np.empty(n, np.int64), np.empty(n, np.int64)
    for u in prange(n):
        t = time[starts[u] : starts[u + 1]]
        count, top, total, run = 1, 0, 0, 0
        for i in range(len(t) - 1):
            gap = t[i + 1] - t[i]
            keep = (gap - pause - 1) >> 63
            count += 1 + keep
            total += gap & keep
            run = (run + gap) & keep
            top = max(top, run)
        visits[u], longest[u], active[u] = count, top, total
    return visits, longest, active


@kernel
def coverage_pack(lo, hi):
    packed = np.empty(len(lo), np.int64)
    for i in prange(len(lo)):
        packed[i] = np.int64(lo[i]) << 32 | hi[i]
    return packed


@serial
def coverage_walk(packed):
    first = reach = packed[0] >> 32
    empty, stretches = 0, 1
    for word in packed:
        gap = max((word >> 32) - reach, 0)
        empty += gap
        stretches += gap > 0
        reach = max(reach, word & 0xFFFFFFFF)
    return reach - first - empty, stretches


def coverage(spans):
    """Both ends travel in one word through NumPy's AVX-512 sort."""
    packed = coverage_pack(spans["lo"], spans["hi"])
    packed.sort()
    return coverage_walk(packed)


@kernel
def american(spot, strike, years, vol, rate, steps):
    price = np.empty(len(spot))
    for c in prange(CHUNKS):
        s, v = np.empty(steps + 1), np.empty(steps + 1)
        lo, hi = chunk(c, len(spot))
        for o in range(lo, hi):
            dt, k = years[o] / steps, strike[o]
            up, growth = math.exp(vol[o] * math.sqrt(dt)), math.exp(rate * dt)
            p = (growth - 1 / up) / (up - 1 / up)
            rise, fall, level = p / growth, (1 - p) / growth, spot[o] * up**-steps
            for j in range(steps + 1):
                s[j], v[j] = level, max(k - level, 0.0)
                level *= up * up
            for i in range(steps, 0, -1):
                for j in range(i):
                    s[j] *= up
                    v[j] = max(rise * v[j + 1] + fall * v[j], k - s[j])
            price[o] = v[0]
    return price


@kernel
def plasma(x0, v0, cells, steps):
    x, v, n = x0.copy(), v0.copy(), len(x0)
    field = np.empty(cells + 1)
    for _ in range(steps):
        parts = np.zeros((32, cells + 1))
        for c in prange(32):
            own, xs = parts[c], x[c * n // 32 : (c + 1) * n // 32]
            for i in range(len(xs)):
                left = uint32(xs[i])
                f = xs[i] - left
                own[left] += 1 - f
                own[left + uint32(1)] += f
        charge = parts.sum(0)
        charge[0] += charge[cells]
        running = level = 0.0
        for j in range(cells):
            density = charge[j] * cells / n - 1
            field[j] = running + density / 2
            running += density
            level += field[j] / cells
        field[cells] = field[0]
        for i in prange(n):
            left = uint32(x[i])
            f = x[i] - left
            speed = v[i] + 0.1 * ((1 - f) * field[left] + f * field[left + uint32(1)] - level)
            moved = x[i] + 0.1 * speed
            x[i], v[i] = moved - cells * np.floor(moved / cells), speed
    return v, (v * v).sum() / 2


@kernel
def newton(xs, ys, limit):
    root, taken = np.empty((len(ys), len(xs)), np.uint8), np.empty((len(ys), len(xs)), np.int32)
    for i in prange(len(ys)):
        for j in range(len(xs)):
            x, y, steps = xs[j], ys[i], 0
            while steps < limit:
                a, b = x * x - y * y, f32(2) * x * y
                p, q = a * x - b * y - f32(1), a * y + b * x
                if p * p + q * q < f32(1e-6):
                    break
                scale = f32(1 / 3) / (a * a + b * b)
                x, y = x - (p * a + q * b) * scale, y - (q * a - p * b) * scale
                steps += 1
            root[i, j], taken[i, j] = 0 if x > 0 else 1 if y > 0 else 2, steps
    return root, taken


@kernel
def wave_step(before, u, speed):
    a, b, c = u.shape
    for i in prange(1, a - 1):
        for j in range(1, b - 1):
            out, row, s = before[i, j], u[i, j], speed[i, j]
            north, south, over, under = u[i, j - 1], u[i, j + 1], u[i - 1, j], u[i + 1, j]
            for k in range(c - 2):
                bend = north[k + 1] + south[k + 1] + over[k + 1] + under[k + 1] + row[k] + row[k + 2]
                out[k + 1] = f32(2) * row[k + 1] - out[k + 1] + s[k + 1] * s[k + 1] * (bend - f32(6) * row[k + 1])


def wave(start, speed, steps):
    before, u = start.copy(), start.copy()
    for _ in range(steps):
        wave_step(before, u, speed)
        before, u = u, before
    return u


PEERS = {
    "fuzzy": {"numba": peer(fuzzy, "centres")},
    "poisson": {"numba": peer(poisson, "beta", "errors")},
    "hinge": {"numba": peer(hinge, "w")},
    "bernoulli": {"numba": peer(bernoulli, "p", "share")},
    "shipping": {"numba": peer(shipping, "mode", "high", "low")},
    "hits": {"numba": peer(hits, "hub", "authority")},
    "sessions": {"numba": peer(sessions, "visits", "longest", "active")},
    "coverage": {"numba": peer(coverage, "covered", "stretches")},
    "american": {"numba": peer(american, "price")},
    "plasma": {"numba": peer(plasma, "v", "energy")},
    "newton": {"numba": peer(newton, "root", "steps")},
    "wave": {"numba": peer(wave, "u")},
}
