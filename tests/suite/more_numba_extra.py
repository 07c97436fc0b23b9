"""The rest of the tuning workloads of more.py, tuned in Numba like those of more_numba.py."""

import math

import numpy as np
from more_numba import BLOCK, chunk, helper
from numba import float32 as f32
from numba import get_num_threads, njit, prange, uint32, uint64
from numba import int32 as i32
from peers_cpu import CHUNKS, kernel, peer

serial = njit(fastmath=True, error_model="numpy")
UNREACHED = 1_000_000_000
SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(10)))
COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in reversed(range(10)))


@serial
def rescale(w, above, below):
    w, above, below = w.reshape(-1), above.reshape(-1), below.reshape(-1)
    for i in range(len(w)):
        w[i] *= above[i] / (below[i] + f32(1e-9))


@serial
def squared_gap(a, b):
    a, b, total = a.reshape(-1), b.reshape(-1), f32(0)
    for i in range(len(a)):
        total += (a[i] - b[i]) * (a[i] - b[i])
    return total


@kernel
def factorisation(x, w0, h0, steps):
    """Reads x once a step: while a block is in cache, it updates w and adds to the sums for the next h."""
    (n, k), w, h, losses = w0.shape, w0.copy(), h0.copy(), np.zeros(16)
    for step in range(steps + 1):
        wx, ww = np.zeros((16, k, x.shape[1]), f32), np.zeros((16, k, k), f32)
        columns, hh = h.T.copy(), h @ h.T
        for c in prange(16):
            last = (c + 1) * n // 16
            for start in range(c * n // 16, last, BLOCK):
                rows, weights = x[start : min(start + BLOCK, last)], w[start : min(start + BLOCK, last)]
                if step > 0:
                    rescale(weights, rows @ columns, weights @ hh)
                if step < steps:
                    wx[c] += weights.T @ rows
                    ww[c] += weights.T @ weights
                else:
                    losses[c] += squared_gap(rows, weights @ h)
        if step < steps:
            rescale(h, wx.sum(0), ww.sum(0) @ h)
    return w, h, losses.sum() / x.size


@helper
def slot_of(code, codes, bits):
    """Linear probing, in a table whose free slots hold -1."""
    slot = (uint64(code) * uint64(0x9E3779B97F4A7C15)) >> uint64(64 - bits)
    while codes[slot] != code and codes[slot] >= 0:
        slot = (slot + uint64(1)) & uint64(len(codes) - 1)
    return slot


@kernel
def tally_sales(product, date, region, units, price, code, category, cost, since):
    """Relies on distinct codes and on small categories and regions. Filters a block without branching, then probes."""
    bits = int(math.log2(len(code))) + 3
    codes, rows = np.full(1 << bits, -1, np.int64), np.empty(1 << bits, np.uint32)
    for row in range(len(code)):
        slot = slot_of(code[row], codes, bits)
        codes[slot], rows[slot] = code[row], row
    parts = np.zeros((16, category.max() + 1, region.max() + 1, 2))
    for c in prange(16):
        part, kept, last = parts[c], np.empty(BLOCK, np.uint64), (c + 1) * len(date) // 16
        for start in range(c * len(date) // 16, last, BLOCK):
            count = 0
            for i in range(start, min(start + BLOCK, last)):
                kept[uint64(count)] = i
                count += date[uint64(i)] >= since
            for sale in kept[:count]:
                at = slot_of(product[sale], codes, bits)
                if codes[at] >= 0:
                    group, place = uint32(category[rows[at]]), uint32(region[sale])
                    part[group, place, 0] += units[sale]
                    part[group, place, 1] += units[sale] * (price[sale] - cost[rows[at]])
    return parts


def margins(sales, products, since):
    totals = tally_sales(*sales.values(), *products.values(), since).sum(0)
    groups = np.nonzero(totals[:, :, 0])
    return *groups, *totals[groups].T


@kernel
def relax(origin, destination, fare, towns, legs, threads):
    """Each thread lowers its own copy of the fares."""
    best, copies = np.full(towns, UNREACHED, i32), np.empty((threads, towns), i32)
    best[0] = 0
    for _ in range(legs):
        for c in prange(threads):
            own = copies[c]
            for town in range(towns):
                own[town] = best[town]
            for e in range(uint64(c * len(fare) // threads), uint64((c + 1) * len(fare) // threads)):
                to = uint32(destination[e])
                own[to] = min(own[to], i32(best[uint32(origin[e])] + fare[e]))
        for town in prange(towns):
            least = copies[0, town]
            for other in range(1, threads):
                least = min(least, copies[other, town])
            best[town] = least
    return np.where(best < UNREACHED, best, i32(-1))


def fares(routes, towns, legs):
    return relax(*routes.values(), towns, legs, get_num_threads())


@helper
def sin_cos(angle):
    """For small angles. Unlike math.sin and math.cos, it is vectorised without SVML."""
    turns = np.floor(angle * (1 / math.pi) + 0.5)
    r, sign = angle - turns * math.pi, 1 - 2 * (turns - 2 * np.floor(turns * 0.5))
    return sign * r * series(SINE, r * r), sign * series(COSINE, r * r)


@helper
def series(c, z):
    high = (((c[0] * z + c[1]) * z + c[2]) * z + c[3]) * z + c[4]
    return ((((high * z + c[5]) * z + c[6]) * z + c[7]) * z + c[8]) * z + c[9]


@serial
def place_block(a, e, phase, years, x, y):
    """Steps a block of bodies together until all have settled. Until then, x and y hold the two anomalies."""
    for i in range(len(a)):
        turns = phase[i] * (0.5 / math.pi) + years / (a[i] * math.sqrt(a[i]))
        x[i] = 2 * math.pi * (turns - np.floor(turns))
        y[i] = x[i] + e[i] * sin_cos(x[i])[0]
    for _ in range(30):
        moving = 0
        for i in range(len(a)):
            sine, cosine = sin_cos(y[i])
            step = (y[i] - e[i] * sine - x[i]) / (1 - e[i] * cosine)
            y[i] -= step
            moving += abs(step) >= 1e-10
        if moving == 0:
            break
    for i in range(len(a)):
        sine, cosine = sin_cos(y[i])
        x[i], y[i] = a[i] * (cosine - e[i]), a[i] * math.sqrt(1 - e[i] * e[i]) * sine


@kernel
def positions(a, e, phase, years):
    x, y = np.empty(len(a)), np.empty(len(a))
    for b in prange((len(a) + 63) // 64):
        lo, hi = 64 * b, 64 * b + 64
        place_block(a[lo:hi], e[lo:hi], phase[lo:hi], years, x[lo:hi], y[lo:hi])
    return x, y


def orbits(bodies, years):
    return positions(*bodies.values(), years)


@kernel
def drawdown(prices, offsets):
    funds = len(offsets) - 1
    worst, records = np.empty(funds, f32), np.empty(funds, np.int64)
    for c in prange(CHUNKS):
        first, last = chunk(c, funds)
        for fund in range(first, last):
            peak, lowest, count = f32(0), f32(1), 0
            for i in range(uint64(offsets[fund]), uint64(offsets[fund + 1])):
                count += prices[i] >= peak
                peak = max(peak, prices[i])
                lowest = min(lowest, prices[i] / peak)
            worst[fund], records[fund] = f32(1) - lowest, count
    return worst, records


PEERS = {
    "factorisation": {"numba": peer(factorisation, "w", "h", "loss")},
    "margins": {"numba": peer(margins, "category", "region", "units", "profit")},
    "fares": {"numba": peer(fares, "cheapest")},
    "orbits": {"numba": peer(orbits, "x", "y")},
    "drawdown": {"numba": peer(drawdown, "worst", "records")},
}
