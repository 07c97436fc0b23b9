"""The held-out workloads of more.py, tuned in Numba like those of more_numba.py."""

import numpy as np
from more_numba import BLOCK, chunk, exp32, helper
from more_numba_extra import serial
from numba import float32 as f32
from numba import get_num_threads, njit, prange, uint32, uint64
from peers_cpu import CHUNKS, kernel, peer

CLASSES = 8


@serial
def squash(g, slopes):
    """Takes tanh in place, and adds up its slope along each row."""
    for j in range(len(g)):
        row, total = g[j], f32(0)
        for i in range(len(row)):
            e = exp32(f32(-2) * abs(row[i]))
            t = (f32(1) - e) / (f32(1) + e)
            row[i] = np.copysign(t, row[i])
            total += f32(1) - t * t
        slopes[j] += total


@kernel
def contrast(x, w):
    """Reads x once, a block at a time."""
    products, slopes = np.zeros((CHUNKS, len(w), len(w)), f32), np.zeros((CHUNKS, len(w)), f32)
    for c in prange(CHUNKS):
        first, last = chunk(c, len(x))
        for start in range(first, last, BLOCK):
            rows = x[start : min(start + BLOCK, last)]
            g = w @ rows.T
            squash(g, slopes[c])
            products[c] += g @ rows
    return products, slopes


def unmixing(x, steps):
    w = np.eye(x.shape[1], dtype=np.float32)
    for _ in range(steps):
        products, slopes = (part.sum(0, dtype=float) for part in contrast(x, w))
        moved = (products - slopes[:, None] * w) / len(x)
        values, vectors = np.linalg.eigh(moved @ moved.T)
        w = (vectors / np.sqrt(values) @ vectors.T @ moved).astype(np.float32)
    return w


@kernel
def count_bins(x, bins):
    parts = np.zeros((16, x.shape[1], bins), np.int64)
    for c in prange(16):
        part = parts[c]
        for i in range(uint64(c * len(x) // 16), uint64((c + 1) * len(x) // 16)):
            for j in range(uint64(x.shape[1])):
                part[j, x[i, j]] += 1
    return parts


@kernel
def apply_and_tally(x, residual, bins, feature, threshold, low, high, tally):
    """One pass applies the last tree and fills the histograms for the next, four features to a turn of the loop."""
    parts, squares, d = np.zeros((16, x.shape[1], bins)), 0.0, x.shape[1] if tally else 0
    for c in prange(16):
        part = parts[c]
        for i in range(uint64(c * len(x) // 16), uint64((c + 1) * len(x) // 16)):
            r = residual[i] - (low if x[i, uint64(feature)] <= threshold else high)
            residual[i] = r
            squares += r * r
            for four in range(d // 4):
                for t in range(4):
                    part[uint64(4 * four + t), x[i, uint64(4 * four + t)]] += r
            for j in range(d // 4 * 4, d):
                part[uint64(j), x[i, uint64(j)]] += r
    return parts, squares


def boosting(x, y, bins, rounds):
    below, residual, splits = count_bins(x, bins).sum(0).cumsum(1), y.copy(), []
    parts, squares = apply_and_tally(x, residual, bins, 0, 0, 0.0, 0.0, True)
    for r in range(rounds):
        left = parts.sum(0).cumsum(1)
        right = left[0, -1] - left
        low, high = left / (below + 1), right / (len(x) - below + 1)
        j, t = divmod(int((left * low + right * high).argmax()), bins)
        parts, squares = apply_and_tally(x, residual, bins, j, t, low[j, t] / 2, high[j, t] / 2, r + 1 < rounds)
        splits.append((j, t))
    return *np.array(splits).T, squares / len(x)


@kernel
def tally_orders(customer, date, cents, percent_off, returned, customers, since, until, threads):
    """Filters a block without branching, and adds what is left to the thread's own table."""
    parts = np.empty((threads, customers, 2), np.int64)
    for c in prange(threads):
        part, kept, last = parts[c], np.empty(BLOCK, np.uint64), (c + 1) * len(date) // threads
        part[:] = 0
        for start in range(c * len(date) // threads, last, BLOCK):
            count = 0
            for i in range(uint64(start), uint64(min(start + BLOCK, last))):
                kept[uint64(count)] = i
                count += (date[i] >= since) & (date[i] < until) & (not returned[i])
            for order in kept[:count]:
                who = uint32(customer[order])
                part[who, 0] += uint32(cents[order] * (100 - np.int64(percent_off[order]))) // uint32(100)
                part[who, 1] += 1
    spent = np.empty(customers, np.int64)
    for buyer in prange(customers):
        total = 0
        for other in range(threads):
            total += parts[other, buyer, 0]
        spent[buyer] = total
    return spent, parts


def spenders(orders, customers, since, until, k):
    spent, parts = tally_orders(*orders.values(), customers, since, until, get_num_threads())
    leaders = np.flatnonzero(spent >= np.partition(spent, -k)[-k])
    top = leaders[np.argsort(-spent[leaders], kind="stable")[:k]]
    return top, spent[top], parts[:, top, 1].sum(0)


# With all of fast-math, LLVM vectorises the loop over edges, and fetches each score by a gather.
@njit(fastmath={"contract", "nnan", "nsz"}, error_model="numpy")
def spread_rows(offsets, neighbours, weights, labels, old, new, first, last):
    """The eight sums stay in registers. The scores are flat, so that their stride is a constant."""
    for v in range(first, last):
        total = s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = f32(0)
        for e in range(uint64(offsets[v]), uint64(offsets[v + 1])):
            w, at = weights[e], np.int64(uint32(neighbours[e])) * CLASSES
            total += w
            s0, s1, s2, s3 = s0 + w * old[at], s1 + w * old[at + 1], s2 + w * old[at + 2], s3 + w * old[at + 3]
            s4, s5, s6, s7 = s4 + w * old[at + 4], s5 + w * old[at + 5], s6 + w * old[at + 6], s7 + w * old[at + 7]
        sums, scale, label = (s0, s1, s2, s3, s4, s5, s6, s7), f32(0.8) / total, labels[v]
        for c in range(CLASSES):
            new[uint64(v * CLASSES + c)] = scale * sums[c] + f32(0.2) * f32(label == c)


@kernel
def spreading(offsets, neighbours, weights, labels, classes, steps):
    old, new = np.empty(len(labels) * CLASSES, f32), np.empty(len(labels) * CLASSES, f32)
    for v in prange(len(labels)):
        for j in range(CLASSES):
            old[v * CLASSES + j] = labels[v] == j
    for _ in range(steps):
        for c in prange(CHUNKS):
            first, last = chunk(c, len(labels))
            spread_rows(offsets, neighbours, weights, labels, old, new, first, last)
        old, new = new, old
    return old.reshape(len(labels), classes)


@helper
def slope(contact, onset, recovery, s, e, i):
    caught, sickened = contact * s * i, onset * e
    return -caught, caught - sickened, sickened - recovery * i


@serial
def simulate_block(contact, onset, recovery, days, peak, peak_day, infected):
    """Steps a block of scenarios together, so that the inner loop is vectorised."""
    n = len(contact)
    healthy, exposed, ill, top, when = np.full(n, 0.999), np.full(n, 0.001), np.zeros(n), np.zeros(n), np.zeros(n)
    for today in range(days):
        for j in range(n):
            a, b, c, s, e, i = contact[j], onset[j], recovery[j], healthy[j], exposed[j], ill[j]
            s1, e1, i1 = slope(a, b, c, s, e, i)
            s2, e2, i2 = slope(a, b, c, s + 0.5 * s1, e + 0.5 * e1, i + 0.5 * i1)
            s3, e3, i3 = slope(a, b, c, s + 0.5 * s2, e + 0.5 * e2, i + 0.5 * i2)
            s4, e4, i4 = slope(a, b, c, s + s3, e + e3, i + i3)
            i += (i1 + 2 * (i2 + i3) + i4) / 6
            healthy[j], exposed[j], ill[j] = s + (s1 + 2 * (s2 + s3) + s4) / 6, e + (e1 + 2 * (e2 + e3) + e4) / 6, i
            when[j], top[j] = max(when[j], float(today) * (i > top[j])), max(top[j], i)
    for j in range(n):
        peak[j], peak_day[j], infected[j] = top[j], when[j], 1 - healthy[j]


@kernel
def simulate(contact, onset, recovery, days):
    peak, peak_day, infected = np.empty(len(contact)), np.empty(len(contact), np.int64), np.empty(len(contact))
    for b in prange((len(contact) + BLOCK - 1) // BLOCK):
        lo, hi = BLOCK * b, BLOCK * b + BLOCK
        simulate_block(
            contact[lo:hi], onset[lo:hi], recovery[lo:hi], days, peak[lo:hi], peak_day[lo:hi], infected[lo:hi]
        )
    return peak, peak_day, infected


def epidemics(scenarios, days):
    return simulate(*scenarios.values(), days)


PEERS = {
    "unmixing": {"numba": peer(unmixing, "w")},
    "boosting": {"numba": peer(boosting, "features", "thresholds", "loss")},
    "spenders": {"numba": peer(spenders, "customer", "spent", "orders")},
    "spreading": {"numba": peer(spreading, "scores")},
    "epidemics": {"numba": peer(epidemics, "peak", "peak_day", "infected")},
}
