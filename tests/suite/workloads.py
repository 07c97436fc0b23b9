"""The benchmark workloads: their inputs at each size, and what the right answer is."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse, special

Values = dict[str, object]
PROGRAMS = Path(__file__).parent / "programs"


@dataclass(frozen=True)
class Workload:
    program: Path
    make: Callable[[np.random.Generator, int], Values]
    reference: Callable[..., Values]
    sizes: dict[str, int]
    tolerance: float = 1e-4  # on ‖result − reference‖ / ‖reference‖


def normal(rng, *shape):
    return rng.standard_normal(shape, dtype=np.float32)


def blobs(d, k, steps):
    """Two centres start in each blob, so that no cluster empties and no peer converges and stops early."""

    def make(rng, n):
        middles = 3 * normal(rng, k // 2, d)
        points = middles[rng.integers(0, k // 2, n)] + normal(rng, n, d)
        return dict(points=points, start=middles.repeat(2, 0) + normal(rng, k, d) / 8, steps=steps)

    return make


def kmeans(points, start, steps):
    x, centers = points.astype(float), start.astype(float)
    for _ in range(steps):
        bias = (centers**2).sum(1) / 2
        parts = np.array_split(x, len(x) // 65536 + 1)
        labels = np.concatenate([(bias - p @ centers.T).argmin(1) for p in parts])
        member = sparse.csr_array((np.ones(len(x)), (labels, np.arange(len(x)))), (len(centers), len(x)))
        counts = member.sum(1)[:, None]
        centers = np.where(counts > 0, member @ x / np.maximum(counts, 1), centers)
    return dict(centers=centers)


def two_classes(rng, n):
    y = rng.integers(0, 2, n, dtype=np.int32)
    return dict(x=normal(rng, n, 32) + y[:, None].astype(np.float32) / 2, y=y)


def gda(x, y):
    means = np.stack([x[y == c].mean(0, dtype=float) for c in (0, 1)])
    r = x - means[y]
    return dict(means=means, sigma=r.T @ r / len(x))


def labelled(rng, n):
    data = two_classes(rng, n)
    return dict(x=data["x"], y=data["y"].astype(np.float32), steps=10)


def logreg(x, y, steps):
    x, w = x.astype(float), np.zeros(x.shape[1])
    for _ in range(steps):
        w -= (special.expit(x @ w) - y) @ x / len(x)
    return dict(w=w)


def mixture(rng, n):
    data = blobs(8, 16, 5)(rng, n)
    return dict(x=data["points"], start=data["start"], steps=data["steps"])


def gmm(x, start, steps):
    x, means = x.astype(float), start.astype(float)
    variances, weights = np.ones_like(means), np.ones(len(means)) / len(means)
    for _ in range(steps):
        bias = np.log(weights) - 0.5 * (np.log(variances) + means**2 / variances).sum(1)
        resp = special.softmax(bias + x @ (means / variances).T - 0.5 * x**2 @ (1 / variances).T, axis=1)
        mass = resp.sum(0)[:, None]
        means = resp.T @ x / mass
        variances = resp.T @ x**2 / mass - means**2 + 1e-3
        weights = mass[:, 0] / len(x)
    return dict(means=means, variances=variances)


def line_items(rng, n):
    items = dict(
        flag=np.frombuffer(b"ANR", np.uint8)[rng.integers(0, 3, n, dtype=np.uint8)],
        status=np.frombuffer(b"FO", np.uint8)[rng.integers(0, 2, n, dtype=np.uint8)],
        shipped=rng.integers(8036, 10562, n, dtype=np.int32),
        quantity=rng.integers(1, 51, n, dtype=np.uint8).astype(float),
        price=rng.uniform(900, 105000, n),
        discount=rng.integers(0, 11, n, dtype=np.uint8) / 100,
        tax=rng.integers(0, 9, n, dtype=np.uint8) / 100,
    )
    return dict(items=items, cutoff=10471)


def tpch_q1(items, cutoff):
    due = items["shipped"] <= cutoff
    key = (items["flag"].astype(np.int32) * 256 + items["status"])[due]
    rows = np.bincount(key)
    used = rows > 0
    discounted = items["price"] * (1 - items["discount"])

    def total(column):
        return np.bincount(key, column[due])[used]

    return dict(
        quantity=total(items["quantity"]),
        price=total(items["price"]),
        discounted=total(discounted),
        charge=total(discounted * (1 + items["tax"])),
        mean_discount=total(items["discount"]) / rows[used],
        rows=rows[used],
    )


def uneven_offsets(rng, segments, total):
    ends = np.cumsum(rng.pareto(1.2, segments))
    return np.concatenate([[0], np.round(ends / ends[-1] * total)]).astype(np.int64)


def web_graph(rng, n):
    sources = (rng.random(16 * n, dtype=np.float32) ** 3 * (n - 1)).astype(np.int32)
    out_degree = np.maximum(np.bincount(sources, minlength=n), 1).astype(np.float32)
    return dict(offsets=uneven_offsets(rng, n, 16 * n), sources=sources, out_degree=out_degree, steps=10)


def pagerank(offsets, sources, out_degree, steps):
    n = len(out_degree)
    links, rank = sparse.csr_array((np.ones(len(sources)), sources, offsets), (n, n)), np.ones(n) / n
    for _ in range(steps):
        rank = 0.15 / n + 0.85 * (links @ (rank / out_degree))
    return dict(rank=rank)


def segments(rng, n):
    return dict(values=rng.integers(-(2**30), 2**30, n, dtype=np.int32), offsets=uneven_offsets(rng, n // 32, n))


def segmented(values, offsets):
    filled, limits = np.diff(offsets) > 0, np.iinfo(np.int32)
    lo, hi = np.full(len(filled), limits.max, np.int32), np.full(len(filled), limits.min, np.int32)
    lo[filled] = np.minimum.reduceat(values, offsets[:-1][filled])
    hi[filled] = np.maximum.reduceat(values, offsets[:-1][filled])
    return dict(lo=lo, hi=hi)


def options(rng, n):
    spot, strike, years = rng.random((3, n), dtype=np.float32)
    return dict(spot=5 + 25 * spot, strike=1 + 99 * strike, years=0.25 + 10 * years)


def black_scholes(spot, strike, years):
    spot, strike, years = (a.astype(float) for a in (spot, strike, years))
    spread = 0.3 * np.sqrt(years)
    d1 = (np.log(spot / strike) + 0.065 * years) / spread
    return dict(call=spot * special.ndtr(d1) - strike * np.exp(-0.02 * years) * special.ndtr(d1 - spread))


def bodies(rng, n):
    return dict(position=normal(rng, n, 3), mass=rng.random(n, dtype=np.float32))


def nbody(position, mass):
    p, rows = position.astype(float), []
    for block in np.array_split(p, len(p) // 64 + 1):
        r = p - block[:, None]
        rows.append(np.einsum("ij,ijk->ik", mass * ((r * r).sum(2) + 0.01) ** -1.5, r))
    return dict(acceleration=np.concatenate(rows))


def plane(rng, n):
    return dict(
        res=np.linspace(-2, 0.6, n, dtype=np.float32), ims=np.linspace(-1.2, 1.2, n, dtype=np.float32), limit=256
    )


def mandelbrot(res, ims, limit):
    c = (res + 1j * ims[:, None].astype(float)).ravel()
    steps, alive, z = np.zeros(c.size, np.int32), np.arange(c.size), c
    for _ in range(limit):
        inside = z.real**2 + z.imag**2 <= 4
        alive, z = alive[inside], z[inside]
        z = z * z + c[alive]
        steps[alive] += 1
    return dict(steps=steps.reshape(len(ims), len(res)))


def plate(rng, n):
    return dict(start=rng.random((n, n), dtype=np.float32), steps=20)


def jacobi(start, steps):
    g = start.astype(float)
    for _ in range(steps):
        g[1:-1, 1:-1] = 0.25 * (g[:-2, 1:-1] + g[2:, 1:-1] + g[1:-1, :-2] + g[1:-1, 2:])
    return dict(grid=g)


def unsorted(rng, n):
    return dict(keys=normal(rng, n))


def sort(keys):
    return dict(sorted=np.sort(keys))


def workload(program, make, reference, small, cpu, gpu, tolerance=1e-4):
    return Workload(PROGRAMS / f"{program}.rad", make, reference, dict(small=small, cpu=cpu, gpu=gpu), tolerance)


WORKLOADS = {
    "kmeans_rgb": workload("kmeans", blobs(3, 16, 10), kmeans, 16_411, 4_000_037, 64_000_031, 5e-4),
    "kmeans_mid": workload("kmeans", blobs(16, 32, 10), kmeans, 4_099, 1_000_003, 16_000_057, 5e-4),
    "kmeans_wide": workload("kmeans_dot", blobs(128, 256, 5), kmeans, 4_099, 100_003, 2_000_003, 3e-3),
    "gda": workload("gda", two_classes, gda, 4_099, 2_000_003, 16_000_057),
    "logreg": workload("logreg", labelled, logreg, 4_099, 2_000_003, 16_000_057),
    "gmm": workload("gmm", mixture, gmm, 4_099, 1_000_003, 16_000_057, 1e-3),
    "tpch_q1": workload("tpch_q1", line_items, tpch_q1, 16_411, 6_001_215, 60_012_151, 1e-10),
    "pagerank": workload("pagerank", web_graph, pagerank, 4_099, 1_000_003, 8_000_009, 1e-3),
    "segmented": workload("segmented", segments, segmented, 65_537, 32_000_011, 256_000_001, 0),
    "sort": workload("sort", unsorted, sort, 16_411, 16_000_057, 128_000_003, 0),
    "black_scholes": workload("black_scholes", options, black_scholes, 16_411, 8_000_009, 128_000_003),
    "nbody": workload("nbody", bodies, nbody, 509, 8_191, 65_537),
    "mandelbrot": workload("mandelbrot", plane, mandelbrot, 127, 1_501, 8_191, 4e-2),
    "jacobi": workload("jacobi", plate, jacobi, 127, 4_001, 12_001),
}
