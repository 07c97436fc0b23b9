#!/usr/bin/env python3
"""Twelve more workloads for compare.py's command line, spelled as C, NumPy and functional programmers would."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import compare
import numpy as np
from more import table
from scipy import spatial, special, stats
from workloads import normal

PEER_MODULES = {"cpu": ["spellings_numba", "spellings_jax"], "gpu": ["spellings_jax"]}


def in_blocks(function, n, size=65_536):
    """The function's result for each slice of 0..n, in order, computed on all cores."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(function, (slice(first, min(first + size, n)) for first in range(0, n, size))))


def joined(parts):
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def integers(rng, low, high, n):
    return rng.integers(low, high, n, dtype=np.int32)


def clusters(rng, n, d, k, apart):
    """Each cluster has a spread of its own along each axis."""
    y = rng.integers(0, k, n).astype(np.int32)
    return rng.normal(0, apart, (k, d))[y] + normal(rng, n, d) * rng.uniform(0.7, 1.4, (k, d))[y], y


def points(rng, n):
    return dict(x=clusters(rng, n, 10, 20, 2)[0], k=20, rounds=8)


def lloyd(x, k, rounds):
    centres = x[:k]

    def totals(rows):
        labels = spatial.distance.cdist(x[rows], centres, "sqeuclidean").argmin(1)
        return np.column_stack([np.bincount(labels, weights, k) for weights in (*x[rows].T, None)])

    for _ in range(rounds):
        sums = sum(in_blocks(totals, len(x)))
        centres = sums[:, :-1] / np.maximum(sums[:, -1:], 1)
    return dict(centres=centres)


def specimens(rng, n):
    x, y = clusters(rng, n, 24, 4, 0.4)
    return dict(x=x, y=y, classes=4)


def qda(x, y, classes):
    members = (x[y == c] for c in range(classes))
    models = [stats.multivariate_normal(rows.mean(0), np.cov(rows.T)) for rows in members]
    priors = np.log(np.bincount(y) / len(y))

    def label(rows):
        return (np.column_stack([model.logpdf(x[rows]) for model in models]) + priors).argmax(1)

    predicted = np.concatenate(in_blocks(label, len(x)))
    return dict(means=np.array([model.mean for model in models]), predicted=predicted, accuracy=(predicted == y).mean())


def examples(rng, n):
    x, y = clusters(rng, n, 64, 10, 0.3)
    return dict(x=x.astype(np.float32), y=y, classes=10, epochs=10)


def softmax(x, y, classes, epochs):
    w, b = np.zeros((x.shape[1], classes)), np.zeros(classes)

    def gradient(rows):
        wrong = special.softmax(np.einsum("nd,dc->nc", x[rows], w) + b, 1) - np.eye(classes)[y[rows]]
        return np.vstack([np.einsum("nd,nc->dc", x[rows], wrong), wrong.sum(0)])

    for _ in range(epochs):
        slope = sum(in_blocks(gradient, len(x))) / len(x)
        w, b = w - 0.5 * (slope[:-1] + 0.001 * w), b - 0.5 * slope[-1]
    return dict(w=w, b=b)


def draws(rng, n):
    return dict(x=clusters(rng, n, 1, 5, 4)[0].ravel(), start=np.linspace(-5, 5, 5), iters=10)


def mixture(x, start, iters):
    mu, sd, w = start, np.ones(len(start)), np.full(len(start), 1 / len(start))

    def moments(rows):
        """Moments are about the present means, where the program takes them about zero."""
        offsets = x[rows] - mu[:, None]
        densities = (w / sd)[:, None] * stats.norm.pdf(offsets / sd[:, None])
        total = densities.sum(0)
        return np.array([(densities / total * offsets**power).sum(1) for power in range(3)]), np.log(total).sum()

    for _ in range(iters):
        (mass, first, second), loglik = map(sum, zip(*in_blocks(moments, len(x)), strict=True))
        mu, sd, w = mu + first / mass, np.sqrt(second / mass - (first / mass) ** 2), mass / len(x)
    return dict(mu=mu, sd=sd, w=w, loglik=loglik)


def receipts(rng, n):
    def block(rows):
        own, count = np.random.default_rng([seed, rows.start]), rows.stop - rows.start
        ranges = dict(store=(0, 2000), product=(0, 50_000), day=(0, 1000), units=(1, 10))
        columns = {name: integers(own, *bounds, count) for name, bounds in ranges.items()}
        return dict(**columns, cents=own.integers(50, 20_000, count), returned=own.random(count) < 0.05)

    seed, region, category = rng.integers(2**31), integers(rng, 0, 12, 2000), integers(rng, 0, 40, 50_000)
    return dict(sales=joined(in_blocks(block, n, 2**20)), region=region, category=category, first=200, last=800)


def sales(sales, region, category, first, last):
    regions, categories = region.max() + 1, category.max() + 1

    def totals(rows):
        s = {name: column[rows] for name, column in sales.items()}
        kept = (s["day"] >= first) & (s["day"] <= last) & ~s["returned"]
        cell, units = region[s["store"]] * categories + category[s["product"]], s["units"] * kept
        return np.array([np.bincount(cell, term, regions * categories) for term in (units * s["cents"], units, kept)])

    revenue, units, orders = sum(in_blocks(totals, len(sales["day"])))
    cells = np.flatnonzero(orders)
    keys = dict(region=cells // categories, category=cells % categories)
    return dict(**keys, revenue=revenue[cells], units=units[cells], orders=orders[cells])


def roads(rng, n):
    """At least one edge enters each vertex, and ten on average."""
    indptr = np.r_[0, rng.geometric(1 / 10, n).cumsum()]
    return dict(indptr=indptr, src=integers(rng, 0, n, indptr[-1]), weight=integers(rng, 1, 100, indptr[-1]), source=0)


def shortest(indptr, src, weight, source):
    dist = np.full(len(indptr) - 1, 10**9, np.int32)
    dist[source] = 0

    def arrivals(vertices):
        edges = slice(indptr[vertices.start], indptr[vertices.stop])
        return np.minimum.reduceat(dist.take(src[edges]) + weight[edges], indptr[vertices] - edges.start)

    while ((offered := np.concatenate(in_blocks(arrivals, len(dist)))) < dist).any():
        dist = np.minimum(dist, offered)
    return dict(dist=dist)


def telemetry(rng, n):
    """Runs have at least two readings, and about ninety on average."""
    starts = np.r_[0, np.cumsum(2 + rng.lognormal(4, 1, n).astype(int))]
    return dict(readings=20 + normal(rng, starts[-1]), starts=starts)


def sensors(readings, starts):
    def describe(runs):
        v = readings[starts[runs.start] : starts[runs.stop]].astype(float)
        firsts = starts[runs] - starts[runs.start]
        lengths = np.diff(firsts, append=len(v))
        level = np.add.reduceat(v, firsts) / lengths
        away, jumps = abs(v - level.repeat(lengths)), abs(np.diff(v, prepend=0))
        spread = np.sqrt(np.add.reduceat(away**2, firsts) / lengths)
        jumps[firsts] = 0
        outliers = np.add.reduceat(away > 2 * spread.repeat(lengths), firsts, dtype=int)
        return dict(level=level, spread=spread, jump=np.maximum.reduceat(jumps, firsts), outliers=outliers)

    return joined(in_blocks(describe, len(starts) - 1, 4096))


def predictions(rng, n):
    label = (rng.random(n) < 0.2).astype(np.uint8)
    return dict(score=special.expit(rng.normal(size=n) + label - 1).astype(np.float32), label=label)


def auc(score, label):
    """Counts the negatives ahead of each positive, and half of those that tie with it."""
    positives, negatives = np.sort(-score[label == 1]), np.sort(-score[label == 0])
    ahead = (negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")) / 2
    found = np.arange(1, len(positives) + 1)
    return dict(auc=1 - ahead.mean() / len(negatives), average_precision=(found / (found + ahead)).mean())


def portfolio(rng, n):
    ranges = dict(coupon=(0, 0.08), rate=(0.01, 0.09), years=(1, 30), held=(0, 1000))
    return {name: rng.uniform(*bounds, n) for name, bounds in ranges.items()}


def bonds(coupon, rate, years, held):
    def value(rows):
        yields = rate[rows] + np.array([[-0.001], [0], [0.001]])
        down, price, up = 100 + 100 * (1 - coupon[rows] / yields) * np.expm1(-years[rows] * np.log1p(yields))
        slope, bend = (down - up) / 0.002, (up + down - 2 * price) / 0.001**2
        return dict(price=price, duration=slope / price, loss=held[rows] * (0.02 * slope - 0.0002 * bend))

    result = joined(in_blocks(value, len(rate)))
    return result | dict(loss=result["loss"].sum())


def crystal(rng, n):
    """A shaken cubic lattice, n atoms along each side."""
    cells = np.indices((n, n, n)).reshape(3, -1).T
    pos = (cells + rng.uniform(0.42, 0.58, cells.shape)) * 1.125
    return dict(pos=np.ascontiguousarray(pos, np.float32), box=n * 1.125)


def lennard(pos, box):
    pos = pos.astype(float)
    i, j = spatial.KDTree(pos, boxsize=box).query_pairs(2.5, output_type="ndarray").T
    apart = (pos[i] - pos[j] + box / 2) % box - box / 2
    r = np.linalg.norm(apart, axis=1)
    pushes = apart.T * (48 * r**-14 - 24 * r**-8)
    force = np.column_stack([np.bincount(i, push, len(pos)) - np.bincount(j, push, len(pos)) for push in pushes])
    return dict(force=force, energy=4 * (r**-12 - r**-6).sum())


def view(rng, n):
    return dict(width=n, height=n * 5 // 8, cr=-0.8, ci=0.156, limit=300)


def julia(width, height, cr, ci, limit):
    plane = (np.linspace(-1.6, 1.6, width) + 1j * np.linspace(-1, 1, height)[:, None]).ravel()

    def shade(pixels):
        z = plane[pixels]
        shades, live = np.zeros(len(z)), np.arange(len(z))
        for step in range(limit):
            gone = z.real**2 + z.imag**2 > 256
            shades[live[gone]] = step + 1 - np.log2(np.log2(abs(z[gone])))
            z, live = z[~gone] ** 2 + complex(cr, ci), live[~gone]
        return shades

    return dict(image=np.concatenate(in_blocks(shade, len(plane), 2**18)).reshape(height, width))


def soup(rng, n):
    return dict(board=(rng.random((n, n)) < 0.3).astype(np.uint8), generations=200)


def life(board, generations):
    def step(rows):
        band = np.pad(board.take(range(rows.start - 1, rows.stop + 1), 0, mode="wrap"), ((0, 0), (1, 1)), "wrap")
        columns = band[:-2] + band[1:-1] + band[2:]
        nine = columns[:, :-2] + columns[:, 1:-1] + columns[:, 2:]
        return (nine == 3) | (nine == 4) & board[rows]

    for _ in range(generations):
        board = np.concatenate(in_blocks(step, len(board), 256))
    return dict(board=board, alive=board.sum())


# Integers must match exactly. Rounding alone gets 1e-9 in f64 and 1e-4 in f32, and each other tolerance has its reason.
WORKLOADS = table(
    "spellings",
    (lloyd, points, 4_099, 300_000, 4_800_000, 1e-9),
    (qda, specimens, 2_053, 300_000, 4_800_000, 1e-9),
    (softmax, examples, 2_053, 100_000, 1_600_000, 1e-4),
    (mixture, draws, 4_099, 500_000, 8_000_000, 1e-9),
    (sales, receipts, 16_411, 16_000_000, 160_000_000, 0),
    (shortest, roads, 2_053, 400_000, 6_400_000, 0),
    # Rounding decides whether a reading at two deviations is an outlier. At the small size, one is about 2e-3.
    (sensors, telemetry, 8_209, 400_000, 4_000_000, 5e-3),
    # Equal scores may be ranked in any order.
    (auc, predictions, 65_537, 3_000_000, 48_000_000, 1e-6),
    (bonds, portfolio, 2_053, 3_000_000, 48_000_000, 1e-9),
    # The force jumps at the cutoff, and rounding decides a pair that lies there. At the small size, one is about 2e-4.
    (lennard, crystal, 9, 26, 42, 5e-4),
    # Orbits near the set are chaotic, so a fused multiply-add changes when a few pixels escape.
    (julia, view, 331, 1_600, 6_400, 5e-3),
    (life, soup, 67, 2_000, 8_000, 0),
)

if __name__ == "__main__":
    sys.exit(compare.main(WORKLOADS, PEER_MODULES))
