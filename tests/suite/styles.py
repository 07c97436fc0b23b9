#!/usr/bin/env python3
"""Twelve workloads for compare.py's command line, written without sight of the compiler."""

import sys

import compare
import numpy as np
from more import table
from scipy import special
from spellings import in_blocks, integers, joined
from workloads import normal

PEER_MODULES = {"cpu": ["styles_numba", "styles_jax"], "gpu": ["styles_jax"]}


def drawn(rng, n, columns, size=2**18):
    """Joins columns(generator, count) over blocks of rows, drawn on all cores."""
    seed = rng.integers(2**31)

    def block(rows):
        return columns(np.random.default_rng([seed, rows.start]), rows.stop - rows.start)

    return joined(in_blocks(block, n, size))


def blobs(rng, n):
    middles = 3 * normal(rng, 9, 7)
    rows = drawn(rng, n, lambda own, m: dict(x=middles[own.integers(0, 9, m)] + normal(own, m, 7)))
    return dict(**rows, start=middles + normal(rng, 9, 7), rounds=10)


def fuzzy(x, start, rounds):
    centres = start.astype(float)

    def totals(rows):
        p = x[rows].astype(float)
        closeness = 1 / ((p * p).sum(1) - 2 * centres @ p.T + (centres**2).sum(1)[:, None] + 1e-6)
        weight = (closeness / closeness.sum(0)) ** 2
        return np.column_stack([weight @ p, weight.sum(1)])

    for _ in range(rounds):
        sums = sum(in_blocks(totals, len(x), 8192))
        centres = sums[:, :-1] / sums[:, -1:]
    return dict(centres=centres)


def policies(rng, n):
    truth = rng.normal(0, 0.1, 19)

    def columns(own, m):
        x = own.normal(size=(m, 19))
        return dict(x=x, claims=own.poisson(np.exp((x * truth).sum(1))).astype(np.int32))

    return dict(**drawn(rng, n, columns), iters=6)


def poisson(x, claims, iters):
    beta = np.zeros(x.shape[1])

    def totals(rows):
        mu = np.exp(x[rows] @ beta)
        return np.vstack([x[rows].T * mu @ x[rows], (claims[rows] - mu) @ x[rows]])

    for _ in range(iters):
        sums = sum(in_blocks(totals, len(x), 4096))
        beta = beta + np.linalg.solve(sums[:-1], sums[-1])
    return dict(beta=beta, errors=np.sqrt(np.linalg.inv(sums[:-1]).diagonal()))


def labelled(rng, n):
    shift = normal(rng, 45) / 4

    def columns(own, m):
        y = (2 * own.integers(0, 2, m) - 1).astype(np.float32)
        return dict(x=normal(own, m, 45) + y[:, None] * shift, y=y)

    return dict(**drawn(rng, n, columns), epochs=15)


def hinge(x, y, epochs):
    w = np.zeros(x.shape[1])

    def pull(rows):
        p = x[rows].astype(float)
        return (y[rows] * np.maximum(1 - y[rows] * (p @ w), 0)) @ p

    for _ in range(epochs):
        w = 0.999 * w + 0.2 * sum(in_blocks(pull, len(x), 8192)) / len(x)
    return dict(w=w)


def survey(rng, n):
    truth = rng.uniform(0.1, 0.9, (7, 53))
    rows = drawn(rng, n, lambda own, m: dict(answers=(own.random((m, 53)) < truth[own.integers(0, 7, m)]).view("u1")))
    return dict(**rows, start=(truth / 2 + rng.uniform(0.1, 0.4, truth.shape)).astype(np.float32), iters=8)


def bernoulli(answers, start, iters):
    p, share = start.astype(float), np.full(len(start), 1 / len(start))

    def totals(rows):
        x = answers[rows].astype(float)
        r = special.softmax(special.logit(p) @ x.T + (np.log1p(-p).sum(1) + np.log(share))[:, None], 0)
        return np.column_stack([r @ x, r.sum(1)])

    for _ in range(iters):
        sums = sum(in_blocks(totals, len(answers), 4096))
        p, share = (sums[:, :-1] + 1) / (sums[:, -1:] + 2), sums[:, -1] / len(answers)
    return dict(p=p, share=share)


def deliveries(rng, n):
    """As in TPC-H, orders use eight of every 32 keys, and lines come in the order of their orders."""
    m = n // 4

    def key(i):
        return (i >> 3 << 5) + (i & 7) + 1

    def columns(own, count):
        placed = integers(own, 0, 2400, count)
        shipped = placed + integers(own, 1, 122, count)
        dates = dict(promised=placed + integers(own, 30, 91, count), received=shipped + integers(own, 1, 31, count))
        return dict(mode=own.integers(0, 7, count, np.uint8), shipped=shipped, **dates)

    order = np.concatenate(in_blocks(lambda rows: key(np.arange(rows.start, rows.stop) * m // n), n, 2**18))
    orders = dict(key=key(np.arange(m)), priority=rng.integers(0, 5, m, np.uint8))
    return dict(lines=dict(order=order, **drawn(rng, n, columns)), orders=orders, first=700)


def shipping(lines, orders, first):
    def totals(rows):
        s = {name: column[rows] for name, column in lines.items()}
        late = (s["mode"] < 3) & (s["promised"] < s["received"]) & (s["shipped"] < s["promised"])
        late &= (s["received"] >= first) & (s["received"] < first + 730)
        urgent = orders["priority"][orders["key"].searchsorted(s["order"][late])] < 2
        return np.bincount(2 * s["mode"][late] + urgent, minlength=6).reshape(3, 2)

    low, high = sum(in_blocks(totals, len(lines["order"]), 2**18)).T
    return dict(mode=np.arange(3), high=high, low=low)


def links(rng, n):
    """Ten links for each page, in no order. Pages with low numbers draw more of them."""
    edges = drawn(rng, 10 * n, lambda own, m: dict(src=integers(own, 0, n, m), dst=np.int32(n * own.random(m) ** 2)))
    return dict(**edges, pages=n, iters=6)


def hits(src, dst, pages, iters):
    def spread(score, tails, heads):
        parts = in_blocks(lambda e: np.bincount(heads[e], score.take(tails[e]), pages), len(src), len(src) // 16 + 1)
        total = sum(parts)
        return total / np.linalg.norm(total)

    hub = np.ones(pages)
    for _ in range(iters):
        authority = spread(hub, src, dst)
        hub = spread(authority, dst, src)
    return dict(hub=hub, authority=authority)


def clicks(rng, n):
    """About thirty clicks for each user, and a long pause before one in eight."""
    starts = np.r_[0, np.cumsum(1 + rng.lognormal(2.7, 1.2, n).astype(int))]
    gaps = drawn(rng, starts[-1], lambda own, m: dict(gap=np.int64(own.exponential(870, m))))["gap"]
    return dict(time=np.cumsum(gaps, out=gaps), starts=starts, pause=1800)


def sessions(time, starts, pause):
    def describe(users):
        t, firsts = time[starts[users.start] : starts[users.stop]], starts[users] - starts[users.start]
        gaps = np.diff(t, prepend=0)
        fresh = gaps > pause
        fresh[firsts] = True
        so_far = t - t[np.maximum.accumulate(np.arange(len(t)) * fresh)]
        visits, active = np.add.reduceat(fresh, firsts, dtype=int), np.add.reduceat(gaps * ~fresh, firsts)
        return dict(visits=visits, longest=np.maximum.reduceat(so_far, firsts), active=active)

    return joined(in_blocks(describe, len(starts) - 1, 8192))


def reads(rng, n):
    def columns(own, m):
        lo = integers(own, 0, 2_000_000_000, m)
        return dict(lo=lo, hi=lo + integers(own, 1, 4_000_000_000 // n, m))

    return dict(spans=drawn(rng, n, columns))


def coverage(spans):
    """Sorting the two ends apart leaves the union as it is."""
    lo, hi = np.sort(spans["lo"]), np.sort(spans["hi"])
    gaps = np.maximum(lo[1:] - hi[:-1], 0)
    return dict(covered=hi[-1] - lo[0] - gaps.sum(), stretches=1 + (gaps > 0).sum())


def puts(rng, n):
    ranges = dict(spot=(70, 130), strike=(80, 120), years=(0.2, 3), vol=(0.1, 0.5))
    return {name: rng.uniform(*bounds, n) for name, bounds in ranges.items()} | dict(rate=0.04, steps=101)


def american(spot, strike, years, vol, rate, steps):
    def value(rows):
        dt = years[rows] / steps
        up, growth = np.exp(vol[rows] * np.sqrt(dt)), np.exp(rate * dt)
        p = (growth - 1 / up) / (up - 1 / up)
        exercise = strike[rows] - spot[rows] * up ** np.arange(-steps, steps + 1)[:, None]
        v = np.maximum(exercise[::2], 0)
        for back in range(1, steps + 1):
            v = np.maximum(p / growth * v[1:] + (1 - p) / growth * v[:-1], exercise[back:-back:2])
        return v[0]

    return dict(price=np.concatenate(in_blocks(value, len(spot), 2048)))


def beams(rng, n):
    def columns(own, m):
        return dict(x0=own.uniform(0, 1021, m), v0=own.normal(0, 1, m) + 6 * own.integers(0, 2, m) - 3)

    return dict(**drawn(rng, n, columns), cells=1021, steps=10)


def plasma(x0, v0, cells, steps):
    x, v = x0.copy(), v0.copy()

    def deposit(rows):
        left = x[rows].astype(int)
        f = x[rows] - left
        return np.bincount(left, 1 - f, cells) + np.roll(np.bincount(left, f, cells), 1)

    def push(rows):
        left = x[rows].astype(int)
        v[rows] += 0.1 * (field[left] + (x[rows] - left) * (np.roll(field, -1) - field)[left])
        x[rows] = (x[rows] + 0.1 * v[rows]) % cells

    for _ in range(steps):
        density = sum(in_blocks(deposit, len(x))) * cells / len(x) - 1
        field = density.cumsum() - density / 2
        field -= field.mean()
        in_blocks(push, len(x))
    return dict(v=v, energy=(v * v).sum() / 2)


def window(_, n):
    xs, ys = np.linspace(-1.93, 1.71, n, dtype=np.float32), np.linspace(-1.13, 1.27, n * 2 // 3, dtype=np.float32)
    return dict(xs=xs, ys=ys, limit=40)


def newton(xs, ys, limit):
    def basins(rows):
        z = (xs.astype(float) + 1j * ys[rows, None].astype(float)).ravel()
        steps, live = np.zeros(len(z), np.int32), np.arange(len(z))
        for _ in range(limit):
            at = z[live]
            square = at * at
            miss = square * at - 1
            far = miss.real**2 + miss.imag**2 >= 1e-6
            live = live[far]
            z[live] = (at - miss / (3 * square))[far]
            steps[live] += 1
        root = np.where(z.real > 0, 0, np.where(z.imag > 0, 1, 2)).astype(np.uint8)
        return dict(root=root.reshape(-1, len(xs)), steps=steps.reshape(-1, len(xs)))

    return joined(in_blocks(basins, len(ys), 32))


def rock(rng, n):
    def planes(own, m):
        shape = m, n + 6, n + 14
        return dict(start=normal(own, *shape), speed=0.2 + 0.3 * own.random(shape, np.float32))

    return dict(**drawn(rng, n, planes, 8), steps=24)


def wave(start, speed, steps):
    before, u = start.astype(float), start.astype(float)

    def step(planes):
        i = planes.start + 1
        plane, mid = u[i], u[i, 1:-1, 1:-1]
        bend = plane[2:, 1:-1] + plane[:-2, 1:-1] + plane[1:-1, 2:] + plane[1:-1, :-2] - 6 * mid
        bend += u[i - 1, 1:-1, 1:-1] + u[i + 1, 1:-1, 1:-1]
        before[i, 1:-1, 1:-1] = 2 * mid - before[i, 1:-1, 1:-1] + speed[i, 1:-1, 1:-1] ** 2 * bend

    for _ in range(steps):
        in_blocks(step, len(u) - 2, 1)
        before, u = u, before
    return dict(u=u)


WORKLOADS = table(
    "styles",
    (fuzzy, blobs, 4_099, 600_011, 9_600_007, 1e-4),
    (poisson, policies, 2_053, 300_007, 4_800_007, 1e-9),
    (hinge, labelled, 2_053, 400_009, 6_400_013, 1e-4),
    (bernoulli, survey, 2_053, 200_003, 3_200_003, 1e-4),
    (shipping, deliveries, 16_411, 16_000_057, 200_000_033, 0),
    (hits, links, 2_053, 400_009, 4_000_037, 1e-4),
    (sessions, clicks, 2_053, 750_019, 9_000_011, 0),
    (coverage, reads, 65_537, 4_000_037, 64_000_031, 0),
    (american, puts, 131, 40_009, 640_007, 1e-9),
    (plasma, beams, 8_209, 2_000_003, 32_000_011, 1e-9),
    # Rounding decides the root of a pixel on the border between basins.
    (newton, window, 131, 2_001, 8_003, 2e-2),
    (wave, rock, 23, 171, 431, 1e-4),
)

if __name__ == "__main__":
    sys.exit(compare.main(WORKLOADS, PEER_MODULES))
