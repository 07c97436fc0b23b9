"""The first ten tuning workloads of more.py, tuned by hand in Numba, with BLAS for the products."""

import math

import numpy as np
import philox
from numba import float32 as f32
from numba import int32 as i32
from numba import njit, prange, uint32, uint64
from peers_cpu import CHUNKS, kernel, peer

helper = njit(fastmath=True, error_model="numpy", inline="always")
normal_draw = helper(philox.normal_draw)
BLOCK = 256


@helper
def chunk(c, n):
    return c * n // CHUNKS, (c + 1) * n // CHUNKS


@helper
def exp32(x):
    """For x <= 0. Unlike math.exp, it is vectorised without SVML."""
    x = max(x, f32(-80))
    whole = np.floor(x * f32(1.442695041) + f32(0.5))
    r = x - whole * f32(0.693147181)
    series = f32(1) + r * (f32(1) + r * (f32(1 / 2) + r * (f32(1 / 6) + r * (f32(1 / 24) + r * f32(1 / 120)))))
    return series * np.int32((i32(whole) + 127) << 23).view(np.float32)


@kernel
def knn(train, labels, queries, k, classes):
    """Scores a block of queries against a block of rows at once, and looks closer only where one beats the k-th."""
    half_norms, predicted = (train * train).sum(1) * f32(0.5), np.empty(len(queries), np.int64)
    for b in prange((len(queries) + 63) // 64):
        block = queries[64 * b : 64 * b + 64]
        best, votes = np.full((len(block), k), f32(3e38)), np.zeros((len(block), k), np.int32)
        for start in range(0, len(train), BLOCK):
            products, norms = block @ train[start : start + BLOCK].T, half_norms[start : start + BLOCK]
            for q in range(len(block)):
                row, worst, closer = products[q], best[q, k - 1], False
                for j in range(len(row)):
                    closer |= norms[j] - row[j] < worst
                for j in range(len(row) if closer else 0):
                    score, at = norms[j] - row[j], k - 1
                    if score < best[q, at]:
                        while at > 0 and score < best[q, at - 1]:
                            best[q, at], votes[q, at] = best[q, at - 1], votes[q, at - 1]
                            at -= 1
                        best[q, at], votes[q, at] = score, labels[start + j]
        for q in range(len(block)):
            predicted[64 * b + q] = np.bincount(votes[q]).argmax()
    return predicted


@kernel
def moments(x):
    """One pass, about the first row so that little cancels."""
    n, d = x.shape
    sums, products = np.zeros((CHUNKS, d)), np.zeros((CHUNKS, d, d))
    los, his = np.empty((CHUNKS, d)), np.empty((CHUNKS, d))
    for c in prange(CHUNKS):
        first, last = chunk(c, n)
        shifted, origin, total, lo, hi = np.empty((BLOCK, d)), x[0], np.zeros(d), x[0].copy(), x[0].copy()
        for start in range(first, last, BLOCK):
            rows = shifted[: min(BLOCK, last - start)]
            for i in range(len(rows)):
                row, out = x[start + i], rows[i]
                for t in range(d):
                    out[t] = row[t] - origin[t]
                    total[t] += out[t]
                for t in range(d):
                    lo[t], hi[t] = min(lo[t], row[t]), max(hi[t], row[t])
            products[c] += rows.T @ rows
        sums[c], los[c], his[c] = total, lo, hi
    return sums, products, los, his


def correlation(x):
    sums, products, los, his = moments(x)
    shift = sums.sum(0) / len(x)
    covariance = products.sum(0) / len(x) - np.outer(shift, shift)
    sd = np.sqrt(covariance.diagonal())
    return x[0] + shift, sd, his.max(0) - los.min(0), covariance / np.outer(sd, sd)


@kernel
def blur(image):
    """Down and then across, in 16 bits."""
    h, w = image.shape
    blurred = np.empty((h - 4, w - 4), np.uint8)
    for c in prange(CHUNKS):
        down = np.empty(w, np.uint16)
        first, last = chunk(c, h - 4)
        for i in range(first, last):
            r0, r1, r2, r3, r4, out = image[i], image[i + 1], image[i + 2], image[i + 3], image[i + 4], blurred[i]
            for j in range(w):
                down[j] = r0[j] + r4[j] + uint64(4) * (r1[j] + r3[j]) + uint64(6) * r2[j]
            for j in range(w - 4):
                total = down[j] + down[j + 4] + uint64(4) * (down[j + 1] + down[j + 3]) + uint64(6) * down[j + 2]
                out[j] = np.uint16(total + uint64(128)) >> 8
    return blurred


@kernel
def asian_option(paths, dates, seed):
    drift, spread, total, squares = 0.03 / dates, 0.2 / math.sqrt(dates), 0.0, 0.0
    for path in prange(paths):
        price, prices = 100.0, 0.0
        for t in range(dates):
            price *= math.exp(drift + spread * normal_draw(np, seed, uint64(np.int64(path) * dates + t)))
            prices += price
        payoff = math.exp(-0.05) * max(prices / dates - 100, 0.0)
        total += payoff
        squares += payoff * payoff
    return total / paths, math.sqrt((squares / paths - (total / paths) ** 2) / paths)


@kernel
def tally_requests(time, endpoint, status, micros, size, endpoints, since):
    """Has no branch: a row that fails the filter goes to a spare endpoint."""
    parts = np.zeros((16, endpoints + 1, 34), np.int64)
    for c in prange(len(parts)):
        part = parts[c]
        for i in range(uint64(c * len(time) // len(parts)), uint64((c + 1) * len(time) // len(parts))):
            good = (time[i] >= since) & (status[i] < 400)
            e = uint32(endpoints + good * (endpoint[i] - endpoints))
            part[e, min(uint32(micros[i]) // uint32(1000), uint32(31))] += 1
            part[e, 32] += size[i]
            part[e, 33] = max(part[e, 33], micros[i])
    return parts[:, :endpoints]


def latencies(requests, endpoints, since):
    parts = tally_requests(*requests.values(), endpoints, since)
    return parts[:, :, :32].sum(0), parts[:, :, 32].sum(0), parts[:, :, 33].max(0)


@njit(fastmath=True, error_model="numpy")
def add_gradients(x, y, w1, w2, g1, g2):
    """Rows lie along the last axis here, so that the softmax is vectorised across them."""
    hidden = np.maximum(w1.T @ x.T, f32(0))
    wrong = w2.T @ hidden
    top, total = wrong[0].copy(), np.zeros(len(x), f32)
    for scores in wrong:
        for i in range(len(x)):
            top[i] = max(top[i], scores[i])
    for scores in wrong:
        for i in range(len(x)):
            scores[i] = exp32(scores[i] - top[i])
            total[i] += scores[i]
    for c, scores in enumerate(wrong):
        for i in range(len(x)):
            scores[i] = scores[i] / total[i] - f32(y[i] == c)
    back = w2 @ wrong
    for u in range(len(back)):
        for i in range(len(x)):
            back[u, i] *= f32(hidden[u, i] > 0)
    g1 += x.T @ back.T
    g2 += hidden @ wrong.T


@kernel
def perceptron(x, y, first, second, steps):
    (d, h), w1, w2, rate = first.shape, first.copy(), second.copy(), f32(0.5 / len(x))
    for _ in range(steps):
        g1, g2 = np.zeros((16, d, h), f32), np.zeros((16, h, w2.shape[1]), f32)
        for c in prange(16):
            last = (c + 1) * len(x) // 16
            for start in range(c * len(x) // 16, last, BLOCK):
                stop = min(start + BLOCK, last)
                add_gradients(x[start:stop], y[start:stop], w1, w2, g1[c], g2[c])
        w1, w2 = w1 - rate * g1.sum(0), w2 - rate * g2.sum(0)
    return w1, w2


@kernel
def count_levels(x, y, classes, levels):
    parts = np.zeros((16, classes, x.shape[1], levels), np.int64)
    for c in prange(16):
        for i in range(c * len(x) // 16, (c + 1) * len(x) // 16):
            part, row = parts[c, y[i]], x[i]
            for j in range(len(row)):
                part[j, row[j]] += 1
    return parts.sum(0)


@kernel
def likeliest_of_four(x, prior, likelihood):
    predicted = np.empty(len(x), np.int64)
    for i in prange(len(x)):
        s0, s1, s2, s3 = prior[0], prior[1], prior[2], prior[3]
        for j in range(x.shape[1]):
            terms = likelihood[j, x[i, j]]
            s0, s1, s2, s3 = s0 + terms[0], s1 + terms[1], s2 + terms[2], s3 + terms[3]
        predicted[i] = 2 + (s3 > s2) if max(s2, s3) > max(s0, s1) else 0 + (s1 > s0)
    return predicted


def categorical_bayes(x, y, classes, levels):
    counts = count_levels(x, y, classes, levels)
    members = counts[:, 0].sum(1)
    likelihood = np.log((counts.transpose(1, 2, 0) + 1) / (members + levels)).copy()
    return counts, likeliest_of_four(x, np.log(members / len(x)), likelihood)


@kernel
def gray_scott(u0, v0, steps):
    u, v, new_u, new_v = u0.copy(), v0.copy(), u0.copy(), v0.copy()
    for _ in range(steps):
        for i in prange(1, len(u) - 1):
            up, a, down, b, out = u[i - 1], u[i], u[i + 1], v[i], new_u[i]
            for j in range(len(a) - 2):
                laplacian = up[j + 1] + down[j + 1] + a[j] + a[j + 2] - 4 * a[j + 1]
                out[j + 1] = a[j + 1] + 0.16 * laplacian - a[j + 1] * b[j + 1] ** 2 + 0.04 * (1 - a[j + 1])
            up, down, out = v[i - 1], v[i + 1], new_v[i]
            for j in range(len(a) - 2):
                laplacian = up[j + 1] + down[j + 1] + b[j] + b[j + 2] - 4 * b[j + 1]
                out[j + 1] = 0.9 * b[j + 1] + 0.08 * laplacian + a[j + 1] * b[j + 1] ** 2
        u, v, new_u, new_v = new_u, new_v, u, v
    return u, v


@kernel
def conjugate_gradient(starts, columns, values, b, steps):
    x, r, p, q, residual = np.zeros_like(b), b.copy(), b.copy(), np.empty_like(b), (b * b).sum()
    for _ in range(steps):
        curvature, following = 0.0, 0.0
        for i in prange(len(b)):
            total = 0.0
            for e in range(uint64(starts[i]), uint64(starts[i + 1])):
                total += values[e] * p[uint32(columns[e])]
            q[i] = total
            curvature += total * p[i]
        alpha = residual / curvature
        for i in prange(len(b)):
            r[i] -= alpha * q[i]
            following += r[i] * r[i]
        beta, residual = following / residual, following
        for i in prange(len(b)):
            x[i] += alpha * p[i]
            p[i] = r[i] + beta * p[i]
    return x


@kernel
def mean_kernels(xs, ys, at_x, at_y):
    means = np.empty(len(at_x), f32)
    for i in prange(len(at_x)):
        x, y, total = at_x[i], at_y[i], f32(0)
        for j in range(len(xs)):
            dx, dy = x - xs[j], y - ys[j]
            total += exp32(f32(-0.5) * (dx * dx + dy * dy))
        means[i] = total / len(xs)
    return means


def density(samples, places):
    hx, hy = (len(column) ** (-1 / 6) * column.std() for column in samples.values())
    return mean_kernels(samples["x"] / hx, samples["y"] / hy, places["x"] / hx, places["y"] / hy) / (
        2 * np.pi * hx * hy
    )


PEERS = {
    function.__name__: {"numba": peer(function, *outputs.split())}
    for function, outputs in [
        (knn, "predicted"),
        (correlation, "mu sd span correlation"),
        (blur, "blurred"),
        (asian_option, "price error"),
        (latencies, "histogram bytes slowest"),
        (perceptron, "w1 w2"),
        (categorical_bayes, "counts predicted"),
        (gray_scott, "u v"),
        (conjugate_gradient, "x"),
        (density, "density"),
    ]
}
