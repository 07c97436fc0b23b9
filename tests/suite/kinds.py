#!/usr/bin/env python3
"""Twelve workloads for compare.py's command line, one of each kind in the suite."""

import sys
from pathlib import Path

import compare
import numpy as np
from further import drawn
from scipy import spatial, special
from spellings import in_blocks, integers, joined
from workloads import Workload, normal

PEER_MODULES = {"cpu": ["kinds_numba", "kinds_jax"], "gpu": ["kinds_jax"]}
PROGRAMS = Path(__file__).parent / "kinds"


def survey(rng, n):
    def blurred(own, rows, share):
        return np.where(own.random(rows.shape, np.float32) < share, own.integers(0, 6, rows.shape, np.uint8), rows)

    typical = rng.integers(0, 6, (10, 27), np.uint8)
    answers = drawn(rng, n, lambda own, m: dict(answers=blurred(own, typical[own.integers(0, 10, m)], 0.6)))
    return dict(**answers, start=blurred(rng, typical, 0.7), levels=6, rounds=7)


def modes(answers, start, levels, rounds):
    centres, k, columns = start, len(start), answers.T.copy()
    for _ in range(rounds):
        labels = np.argmin([(columns != centre[:, None]).sum(0, dtype=np.uint8) for centre in centres], 0)
        votes = np.array([np.bincount(labels * levels + column, minlength=k * levels) for column in columns])
        centres = votes.reshape(-1, k, levels).argmax(2).T
    return dict(modes=centres, sizes=np.bincount(labels, minlength=k))


def contaminated(rng, n):
    def draw(own, m):
        spread = np.where(own.random((m, 1)) < 0.08, 4, 1)
        return dict(x=(spread * own.standard_normal((m, 14))) @ mixing + centre)

    mixing, centre = np.eye(14) + rng.normal(size=(14, 14)) / 7, rng.normal(size=14)
    return dict(**drawn(rng, n, draw), cutoff=29.1, rounds=5)


def outliers(x, cutoff, rounds):
    kept = x
    for _ in range(rounds + 1):
        centre, covariance = kept.mean(0), np.cov(kept.T, bias=True)
        distance = (((x - centre) @ np.linalg.inv(np.linalg.cholesky(covariance)).T) ** 2).sum(1)
        kept = x[distance < cutoff]
    return dict(centre=centre, covariance=covariance, distance=distance)


def spectrum(rng, n):
    def draw(own, m):
        t = 10 * own.random(m, np.float32) - 5
        return dict(t=t, y=3 * np.exp(-0.5 * ((t - 0.7) / 0.9) ** 2) + 1 + 0.2 * t + 0.3 * normal(own, m))

    return dict(**drawn(rng, n, draw), start=np.array([2, 0.2, 1.4, 0.5, 0], np.float32), steps=7)


def peak(t, y, start, steps):
    def products(rows):
        at = t[rows].astype(float)
        z = (at - p[1]) / p[2]
        g = np.exp(-0.5 * z * z)
        residual = y[rows] - p[0] * g - p[3] - p[4] * at
        columns = np.array([g, p[0] / p[2] * g * z, p[0] / p[2] * g * z * z, np.ones_like(at), at, residual])
        return columns @ columns.T

    p = start.astype(float)
    for _ in range(steps):
        total = sum(in_blocks(products, len(t), 16_384))
        p = p + np.linalg.solve(total[:5, :5], total[:5, 5])
    return dict(p=p, rms=np.sqrt(sum(in_blocks(products, len(t), 16_384))[5, 5] / len(t)))


def switching(rng, n):
    def draw(own, m):
        x, regime = normal(own, m, 9), own.integers(0, 4, m)
        return dict(x=x, y=(x * truth[regime]).sum(1) + spread[regime] * normal(own, m))

    truth, spread = normal(rng, 4, 9), np.array([0.5, 0.7, 0.9, 1.1], np.float32)
    return dict(**drawn(rng, n, draw), start=truth + normal(rng, 4, 9) / 3, iters=6)


def regimes(x, y, start, iters):
    x, y, w, k = x.T.astype(float, order="C"), y.astype(float), start.astype(float), len(start)
    noise, share = np.ones(k), np.full(k, 1 / k)
    for _ in range(iters):
        r = special.softmax(np.log(share / np.sqrt(noise))[:, None] - 0.5 * (y - w @ x) ** 2 / noise[:, None], 0)
        w = np.array([np.linalg.solve((x * weight) @ x.T, x @ (weight * y)) for weight in r])
        noise, share = (r * (y - w @ x) ** 2).sum(1) / r.sum(1), r.mean(1)
    return dict(w=w, noise=noise, share=share)


def warehouse(rng, n):
    """There are n orders, of one to seven lines each, and the lines are in the order of their orders."""

    def line(own, m):
        supplier, price = integers(own, 0, sellers, m), integers(own, 90_000, 10_000_000, m)
        return dict(supplier=supplier, price=price, discount=integers(own, 0, 11, m))

    def order(own, m):
        return dict(customer=integers(own, 0, buyers, m), date=integers(own, 8035, 10_440, m))

    buyers, sellers, owner = n // 10, n // 150, np.arange(n, dtype=np.int32).repeat(integers(rng, 1, 8, n))
    return dict(
        lines=dict(order=owner, **drawn(rng, len(owner), line)),
        orders=drawn(rng, n, order),
        customer_nation=rng.integers(0, 25, buyers, np.uint8),
        supplier_nation=rng.integers(0, 25, sellers, np.uint8),
        region_of=rng.permutation(np.arange(25, dtype=np.uint8) % 5),
        region=2,
        first=8766,
    )


def suppliers(lines, orders, customer_nation, supplier_nation, region_of, region, first):
    home, nation = customer_nation[orders["customer"]], supplier_nation[lines["supplier"]]
    wanted = (orders["date"] >= first) & (orders["date"] < first + 365) & (region_of[home] == region)
    kept, revenue = wanted[lines["order"]] & (home[lines["order"]] == nation), np.zeros(len(region_of), np.int64)
    np.add.at(revenue, nation[kept], lines["price"][kept].astype(np.int64) * (100 - lines["discount"][kept]))
    return dict(revenue=revenue, rows=np.bincount(nation[kept], minlength=len(region_of)))


def conflicts(rng, n):
    def draw(own, m):
        a = integers(own, 0, n, m)
        return dict(a=a, b=(a + integers(own, 1, n, m)) % n)

    return dict(edges=drawn(rng, 6 * n, draw), rank=rng.permutation(n).astype(np.int32))


def independent(edges, rank):
    a, b, undecided, chosen, rounds = edges["a"], edges["b"], np.ones(len(rank), bool), np.zeros(len(rank), bool), 0
    while undecided.any():
        wins = undecided & (np.bincount(np.where(rank[a] < rank[b], b, a), minlength=len(rank)) == 0)
        chosen |= wins
        undecided &= ~wins & (np.bincount(np.r_[b[wins[a]], a[wins[b]]], minlength=len(rank)) == 0)
        live = undecided[a] & undecided[b]
        a, b, rounds = a[live], b[live], rounds + 1
    return dict(chosen=chosen, rounds=np.array(rounds))


def journeys(rng, n):
    def draw(own, m):
        return {name: (pace * normal(own, m)).cumsum() for name, pace in dict(east=6, north=6, height=0.5).items()}

    offsets = np.r_[0, np.cumsum(2 + rng.lognormal(4, 0.9, n).astype(int))]
    fixes = drawn(rng, offsets[-1], draw)
    fixes["time"] = integers(rng, 1, 6, offsets[-1]).cumsum(dtype=np.int32)
    return dict(fixes=fixes, offsets=offsets)


def tracks(fixes, offsets):
    east, north, height, time = (np.diff(fixes[name].astype(float)) for name in ("east", "north", "height", "time"))
    legs, rises, firsts = np.sqrt(east**2 + north**2), np.maximum(height, 0), offsets[:-1]
    legs[firsts[1:] - 1] = rises[firsts[1:] - 1] = 0
    length, climb = np.add.reduceat(legs, firsts), np.add.reduceat(rises, firsts)
    return dict(length=length, climb=climb, fastest=np.maximum.reduceat(legs / time, firsts))


def pairs(rng, n):
    def draw(own, m):
        x = own.standard_normal(m)
        return dict(x=x, y=np.exp(0.6 * x + 0.8 * own.standard_normal(m)))

    return drawn(rng, n, draw)


def spearman(x, y):
    first, second = x.argsort().argsort(), y.argsort().argsort()
    return dict(rho=np.corrcoef(first, second)[0, 1], footrule=abs(first - second).mean())


def options(rng, n):
    bounds = dict(spot=(90, 120), strike=(90, 125), barrier=(60, 88), years=(0.25, 3), vol=(0.12, 0.6))
    book = drawn(rng, n, lambda own, m: {name: own.uniform(*ends, m) for name, ends in bounds.items()})
    return dict(book=book, rate=0.035)


def barrier(book, rate):
    """The plain call less the down-and-in call."""

    def value(s):
        x, y = np.log(s / strike) / width + power * width, np.log(floor**2 / (s * strike)) / width + power * width
        plain = s * special.ndtr(x) - present * special.ndtr(x - width)
        knocked_in = s * special.ndtr(y) - present * (s / floor) ** 2 * special.ndtr(y - width)
        return plain - (floor / s) ** (2 * power) * knocked_in

    spot, strike, floor, years, vol = (book[name] for name in ("spot", "strike", "barrier", "years", "vol"))
    width, power, present = vol * np.sqrt(years), rate / vol**2 + 0.5, strike * np.exp(-rate * years)
    return dict(price=value(spot), delta=(value(1.01 * spot) - value(0.99 * spot)) / (0.02 * spot))


def scans(rng, n):
    def shell(m, axes):
        directions = normal(rng, m, 3)
        return directions / np.linalg.norm(directions, axis=1)[:, None] * np.float32(axes) + normal(rng, m, 3) / 50

    return dict(a=shell(n, [1, 1, 1]), b=shell(n * 4 // 5, [1.1, 0.9, 1]))


def chamfer(a, b):
    there, back = spatial.KDTree(b).query(a)[0], spatial.KDTree(a).query(b)[0]
    return dict(chamfer=there.mean() + back.mean(), hausdorff=max(there.max(), back.max()))


def ring(rng, n):
    return dict(xs=np.linspace(-0.8, 0.8, n), ys=np.linspace(0, 0.7, n * 2 // 3), tune_x=0.168, tune_y=0.201, limit=100)


def aperture(xs, ys, tune_x, tune_y, limit):
    """Each plane's position and momentum are one complex number."""

    def block(rows):
        x, y = x0[rows] + 0j, y0[rows] + 0j
        turns, left = np.full(len(x), limit), np.arange(len(x))
        for turn in range(limit):
            if (lost := x.real**2 + y.real**2 > 1).any():
                turns[left[lost]] = turn
                x, y, left = x[~lost], y[~lost], left[~lost]
            x.imag += x.real**2 - y.real**2
            y.imag -= 2 * x.real * y.real
            x *= np.exp(-2j * np.pi * tune_x)
            y *= np.exp(-2j * np.pi * tune_y)
        return dict(turns=turns)

    x0, y0 = (grid.ravel() for grid in np.meshgrid(xs, ys))
    return dict(turns=joined(in_blocks(block, len(x0), 32_768))["turns"].reshape(len(ys), len(xs)))


def cavity(rng, n):
    """The pulse starts on a floor of noise, so that no field is ever subnormal."""
    down, across = np.arange(n, dtype=np.float32)[:, None], np.arange(n * 5 // 4, dtype=np.float32)
    packet = np.exp(-(((down - n / 2) / (n / 5)) ** 2 + ((across - n / 2) / (n / 5)) ** 2)) * np.cos(across / 4)
    rods = (down % 40 - 20) ** 2 + (across % 40 - 20) ** 2 < 120
    pulse = np.pad((packet + normal(rng, *packet.shape) / 100)[1:-1, 1:-1], 1)
    return dict(pulse=pulse, permittivity=np.where(rods, np.float32(2.25), np.float32(1)), steps=70)


def maxwell(pulse, permittivity, steps):
    ez, gain = pulse.astype(float), 0.5 / permittivity[1:-1, 1:-1].astype(float)
    hx, hy = np.zeros_like(ez[1:-1, 1:]), np.zeros_like(ez[1:, 1:-1])
    for _ in range(steps):
        hx -= 0.5 * np.diff(ez[1:-1], axis=1)
        hy += 0.5 * np.diff(ez[:, 1:-1], axis=0)
        ez[1:-1, 1:-1] += gain * (np.diff(hy, axis=0) - np.diff(hx, axis=1))
    return dict(ez=ez)


WORKLOADS = {
    reference.__name__: Workload(
        PROGRAMS / f"{reference.__name__}.rad", make, reference, dict(small=small, cpu=cpu, gpu=gpu), tolerance
    )
    for reference, make, small, cpu, gpu, tolerance in (
        (modes, survey, 2_053, 700_001, 4_000_037, 0),
        (outliers, contaminated, 2_053, 600_011, 4_800_011, 1e-9),
        (peak, spectrum, 16_411, 10_000_019, 100_000_007, 1e-4),
        (regimes, switching, 2_053, 800_011, 6_400_013, 1e-4),
        (suppliers, warehouse, 16_411, 9_000_011, 15_000_017, 0),
        (independent, conflicts, 2_053, 1_500_007, 6_000_011, 0),
        (tracks, journeys, 211, 300_007, 720_007, 1e-5),
        (spearman, pairs, 16_411, 2_000_003, 24_000_001, 1e-9),
        (barrier, options, 2_053, 2_000_003, 24_000_001, 1e-9),
        (chamfer, scans, 1_031, 40_009, 100_003, 1e-5),
        # Rounding changes the turn at which a few chaotic orbits leave.
        (aperture, ring, 131, 1_801, 4_501, 1e-4),
        (maxwell, cavity, 67, 1_301, 3_001, 1e-4),
    )
}

if __name__ == "__main__":
    sys.exit(compare.main(WORKLOADS, PEER_MODULES))
