#!/usr/bin/env python3
"""More workloads for compare.py's command line: fifteen to tune on, and five to show whether gains carry over.

The first fifteen run by default, and the others with --held-out.
"""

import sys
from pathlib import Path

import compare
import numpy as np
from philox import normal_draw
from scipy import signal, sparse, spatial, special
from workloads import Workload, normal

PEER_MODULES = {"cpu": ["more_numba", "more_numba_extra", "held_out_numba", "more_jax"], "gpu": ["more_jax"]}


def classified(rng, n, d, classes):
    labels = rng.integers(0, classes, n, dtype=np.int32)
    return normal(rng, classes, d)[labels] / 2 + normal(rng, n, d), labels


def neighbours(rng, n):
    x, labels = classified(rng, n + n // 16, 16, 10)
    return dict(train=x[:n], labels=labels[:n], queries=x[n:], k=5, classes=10)


def knn(train, labels, queries, k, classes):
    votes = labels[spatial.KDTree(train).query(queries, k)[1]]
    return dict(predicted=(votes[:, :, None] == np.arange(classes)).sum(1).argmax(1))


def measurements(rng, n):
    return dict(x=rng.standard_normal((n, 24)) @ rng.standard_normal((24, 24)) + rng.uniform(-50, 50, 24))


def correlation(x):
    return dict(mu=x.mean(0), sd=x.std(0), span=np.ptp(x, axis=0), correlation=np.corrcoef(x.T))


def picture(rng, n):
    return dict(image=rng.integers(0, 256, (n, n + 2), dtype=np.uint8))


def blur(image):
    taps = np.array([[1, 4, 6, 4, 1]], np.int32)
    totals = signal.convolve2d(signal.convolve2d(image, taps, "valid"), taps.T, "valid")
    return dict(blurred=((totals + 128) // 256).astype(np.uint8))


def simulation(rng, n):
    return dict(paths=n, dates=52, seed=int(rng.integers(2**31)))


def asian_option(paths, dates, seed):
    shocks = normal_draw(np, seed, np.arange(paths * dates, dtype=np.uint64)).reshape(paths, dates)
    prices = 100 * np.exp(np.cumsum(0.03 / dates + 0.2 * shocks / np.sqrt(dates), 1))
    payoffs = np.exp(-0.05) * np.maximum(prices.mean(1) - 100, 0)
    return dict(price=payoffs.mean(), error=payoffs.std() / np.sqrt(paths))


def server_log(rng, n):
    requests = dict(
        time=rng.integers(0, 86_400, n),
        endpoint=(200 * rng.random(n, dtype=np.float32) ** 2).astype(np.int32),
        status=rng.choice(np.array([200, 304, 404, 500], np.int32), n, p=[0.75, 0.15, 0.08, 0.02]),
        micros=np.exp(8.5 + normal(rng, n)).astype(np.int32),
        bytes=rng.integers(100, 1_000_000, n, dtype=np.int32),
    )
    return dict(requests=requests, endpoints=200, since=30_000)


def latencies(requests, endpoints, since):
    good = (requests["time"] >= since) & (requests["status"] < 400)
    endpoint, micros = requests["endpoint"][good], requests["micros"][good]
    slowest = np.zeros(endpoints, np.int32)
    np.maximum.at(slowest, endpoint, micros)
    return dict(
        histogram=np.bincount(endpoint * 32 + np.minimum(micros // 1000, 31), minlength=endpoints * 32).reshape(-1, 32),
        bytes=np.bincount(endpoint, requests["bytes"][good], endpoints),
        slowest=slowest,
    )


def network(rng, n):
    x, y = classified(rng, n, 32, 10)
    return dict(x=x, y=y, first=normal(rng, 32, 64) / 6, second=normal(rng, 64, 10) / 8, steps=5)


def perceptron(x, y, first, second, steps):
    x, w1, w2 = (a.astype(float) for a in (x, first, second))
    for _ in range(steps):
        hidden = np.maximum(x @ w1, 0)
        wrong = (special.softmax(hidden @ w2, 1) - np.eye(w2.shape[1])[y]) / len(x)
        w1, w2 = w1 - 0.5 * x.T @ ((hidden > 0) * (wrong @ w2.T)), w2 - 0.5 * hidden.T @ wrong
    return dict(w1=w1, w2=w2)


def survey(rng, n):
    x, y = classified(rng, n, 20, 4)
    return dict(x=np.clip(2 * x + 6, 0, 11).astype(np.uint8), y=y, classes=4, levels=12)


def categorical_bayes(x, y, classes, levels):
    counts = np.array([[np.bincount(column, minlength=levels) for column in x[y == c].T] for c in range(classes)])
    members = np.bincount(y, minlength=classes)
    likelihood = np.log((counts + 1) / (members + levels)[:, None, None])
    scores = np.log(members / len(x))[:, None] + sum(likelihood[:, j, column] for j, column in enumerate(x.T))
    return dict(counts=counts, predicted=scores.argmax(0))


def chemicals(rng, n):
    return dict(u0=1 - rng.random((n, n)) / 2, v0=rng.random((n, n)) / 2, steps=20)


def gray_scott(u0, v0, steps):
    def laplacian(a):
        return a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] - 4 * a[1:-1, 1:-1]

    u, v = u0.copy(), v0.copy()
    inner_u, inner_v = u[1:-1, 1:-1], v[1:-1, 1:-1]
    for _ in range(steps):
        reaction = inner_u * inner_v**2
        inner_u += 0.16 * laplacian(u) - reaction + 0.04 * (1 - inner_u)
        inner_v += 0.08 * laplacian(v) + reaction - 0.1 * inner_v
    return dict(u=u, v=v)


def mesh(rng, n):
    """The Laplacian of a graph whose edges join nearby vertices, shifted to be positive definite."""
    tails = rng.integers(0, n, 5 * n)
    edges = sparse.coo_array((rng.random(5 * n), (tails, (tails + rng.integers(1, 1000, 5 * n)) % n)), (n, n))
    edges = edges + edges.T
    a = sparse.csr_array(sparse.diags_array(edges.sum(1) + 0.1) - edges)
    starts, columns = a.indptr.astype(np.int64), a.indices.astype(np.int32)
    return dict(starts=starts, columns=columns, values=a.data, b=rng.standard_normal(n), steps=20)


def conjugate_gradient(starts, columns, values, b, steps):
    a = sparse.csr_array((values, columns, starts), (len(b), len(b)))
    return dict(x=sparse.linalg.cg(a, b, rtol=0, maxiter=steps)[0])


def scattered(rng, n):
    samples = dict(x=3 * normal(rng, n), y=normal(rng, n) + 1)
    return dict(samples=samples, places=dict(x=2 * normal(rng, n // 8), y=normal(rng, n // 8)))


def density(samples, places):
    points, wanted = (np.stack([table["x"], table["y"]], 1).astype(float) for table in (samples, places))
    widths = len(points) ** (-1 / 6) * points.std(0)
    means = [np.exp(-0.5 * (((points - place) / widths) ** 2).sum(1)).mean() for place in wanted]
    return dict(density=np.array(means) / (2 * np.pi * widths.prod()))


def ratings(rng, n):
    def uniform(*shape):
        return rng.random(shape, dtype=np.float32)

    x = uniform(n, 12) ** 3 @ uniform(12, 100) ** 3 + uniform(n, 100) / 10
    return dict(x=x, w0=uniform(n, 12), h0=uniform(12, 100), steps=10)


def factorisation(x, w0, h0, steps):
    x, w, h = (a.astype(float) for a in (x, w0, h0))
    for _ in range(steps):
        h *= w.T @ x / (w.T @ w @ h + 1e-9)
        w *= x @ h.T / (w @ (h @ h.T) + 1e-9)
    return dict(w=w, h=h, loss=((x - w @ h) ** 2).mean())


def shop(rng, n):
    """Codes have thirteen digits, a few products sell most, and one in ten has left the catalogue."""
    m = n // 100
    codes = 10**12 + rng.choice(9 * 10**12, m, replace=False)
    sales = dict(
        product=codes[(m * rng.random(n) ** 2).astype(int)],
        date=rng.integers(19_000, 20_000, n, dtype=np.int32),
        region=rng.integers(0, 8, n, dtype=np.int32),
        units=rng.integers(1, 10, n, dtype=np.int32),
        price=rng.uniform(20, 100, n),
    )
    listed = rng.permutation(codes)[m // 10 :]
    category, cost = rng.integers(0, 25, len(listed), dtype=np.int32), rng.uniform(5, 50, len(listed))
    return dict(sales=sales, products=dict(code=listed, category=category, cost=cost), since=19_400)


def margins(sales, products, since):
    kept = (sales["date"] >= since) & np.isin(sales["product"], products["code"])
    sold, order = {name: column[kept] for name, column in sales.items()}, np.argsort(products["code"])
    rows = order[np.searchsorted(products["code"][order], sold["product"])]
    keys, groups = np.unique(products["category"][rows] * 2**16 + sold["region"], return_inverse=True)
    profit = np.bincount(groups, sold["units"] * (sold["price"] - products["cost"][rows]))
    return dict(category=keys // 2**16, region=keys % 2**16, units=np.bincount(groups, sold["units"]), profit=profit)


def timetable(rng, n):
    """Ten routes leave each town, and the table is in order of origin."""
    routes = dict(
        origin=np.arange(n, dtype=np.int32).repeat(10),
        destination=rng.integers(0, n, 10 * n, dtype=np.int32),
        fare=rng.integers(20, 500, 10 * n, dtype=np.int32),
    )
    return dict(routes=routes, towns=n, legs=12)


def fares(routes, towns, legs):
    best = np.where(np.arange(towns) == 0, 0, np.inf)
    for _ in range(legs):
        np.minimum.at(best, routes["destination"], best[routes["origin"]] + routes["fare"])
    return dict(cheapest=np.where(np.isfinite(best), best, -1))


def asteroids(rng, n):
    bodies = dict(axis=rng.uniform(1, 6, n), eccentricity=0.9 * rng.random(n) ** 2, phase=rng.uniform(0, 2 * np.pi, n))
    return dict(bodies=bodies, years=25)


def orbits(bodies, years):
    a, e, phase = bodies.values()
    mean_anomaly, angle = (phase + 2 * np.pi * years / a**1.5) % (2 * np.pi), np.full(len(a), np.pi)
    for _ in range(10):
        angle -= (angle - e * np.sin(angle) - mean_anomaly) / (1 - e * np.cos(angle))
    return dict(x=a * (np.cos(angle) - e), y=a * np.sqrt(1 - e**2) * np.sin(angle))


def histories(rng, n):
    """Funds of 250 days on average. Prices are whole cents, so that no fall is as small as a rounding error."""
    offsets = np.concatenate([[0], np.sort(rng.integers(0, n, n // 250)), [n]])
    walk = np.cumsum(normal(rng, n) / 100, dtype=float)
    walk -= walk[offsets[:-1]].repeat(np.diff(offsets))
    return dict(prices=(100 * np.exp(walk)).round(2).astype(np.float32), offsets=offsets)


def drawdown(prices, offsets):
    falls = [1 - fund / np.maximum.accumulate(fund) for fund in np.split(prices.astype(float), offsets[1:-1])]
    return dict(worst=np.array([f.max(initial=0) for f in falls]), records=np.array([(f == 0).sum() for f in falls]))


def recordings(rng, n):
    """Sixteen uniform sources of unit variance, mixed by a rotation."""
    sources = (rng.random((n, 16), dtype=np.float32) - 0.5) * 12**0.5
    rotation = np.linalg.qr(np.eye(16) + rng.standard_normal((16, 16)) / 4)[0]
    return dict(x=sources @ rotation.astype(np.float32), steps=10)


def unmixing(x, steps):
    x, w = x.astype(float), np.eye(x.shape[1])
    for _ in range(steps):
        g = np.tanh(x @ w.T)
        u, _, vt = np.linalg.svd(g.T @ x / len(x) - (1 - g**2).mean(0)[:, None] * w)
        w = u @ vt
    return dict(w=w)


def binned(rng, n):
    x = rng.integers(0, 64, (n, 16), dtype=np.uint8)
    y = sum(rng.standard_normal(64).cumsum()[x[:, j]] for j in (1, 6, 7, 12))
    return dict(x=x, y=y - y.mean() + normal(rng, n), bins=64, rounds=20)


def boosting(x, y, bins, rounds):
    def running(weights):
        return np.array([np.bincount(column, weights, bins).cumsum() for column in x.T])

    below, residual, splits = running(None), y, np.zeros((2, rounds), int)
    for r in range(rounds):
        left = running(residual)
        sums, counts = np.array([left, residual.sum() - left]), np.array([below, len(x) - below]) + 1
        j, t = splits[:, r] = np.unravel_index((sums**2 / counts).sum(0).argmax(), left.shape)
        residual = residual - 0.5 * np.where(x[:, j] <= t, *(sums / counts)[:, j, t])
    return dict(features=splits[0], thresholds=splits[1], loss=(residual**2).mean())


def order_book(rng, n):
    """A customer has forty orders on average, and some have far more."""
    orders = dict(
        customer=((n // 40 - 1) * rng.random(n, dtype=np.float32) ** 2).astype(np.int32),
        date=rng.integers(19_000, 20_000, n, dtype=np.int32),
        cents=rng.integers(100, 50_000, n, dtype=np.int32),
        percent_off=rng.integers(0, 32, n, dtype=np.uint8),
        returned=rng.integers(0, 16, n, dtype=np.uint8) == 0,
    )
    return dict(orders=orders, customers=n // 40, since=19_358, until=19_723, k=100)


def spenders(orders, customers, since, until, k):
    kept = (orders["date"] >= since) & (orders["date"] < until) & ~orders["returned"]
    customer, paid = orders["customer"][kept], orders["cents"][kept] * (100 - orders["percent_off"][kept]) // 100
    spent = np.bincount(customer, paid, customers)
    top = np.argsort(-spent, kind="stable")[:k]
    return dict(customer=top, spent=spent[top], orders=np.bincount(customer, minlength=customers)[top])


def acquaintances(rng, n):
    """Degrees are geometric, with a mean of twelve. Neighbours have nearby numbers. One label in twenty is known."""
    degrees = rng.geometric(1 / 12, n)
    own = np.arange(n, dtype=np.int32).repeat(degrees)
    graph = dict(
        offsets=np.concatenate([[0], degrees.cumsum()]),
        neighbours=(own + rng.integers(-20_000, 20_000, len(own), dtype=np.int32)) % n,
        weights=rng.random(len(own), dtype=np.float32) + 0.1,
    )
    labels = np.where(rng.random(n) < 0.05, rng.integers(0, 8, n, dtype=np.int32), -1)
    return dict(**graph, labels=labels, classes=8, steps=10)


def spreading(offsets, neighbours, weights, labels, classes, steps):
    graph = sparse.csr_array((weights.astype(float), neighbours, offsets), (len(labels), len(labels)))
    scores = seeds = (labels[:, None] == np.arange(classes)).astype(float)
    for _ in range(steps):
        scores = 0.2 * seeds + 0.8 * (graph @ scores) / graph.sum(1)[:, None]
    return dict(scores=scores)


def outbreaks(rng, n):
    rates = dict(contact=rng.uniform(0.2, 0.8, n), onset=rng.uniform(0.15, 0.5, n), recovery=rng.uniform(0.08, 0.18, n))
    return dict(scenarios=rates, days=200)


def epidemics(scenarios, days):
    def slope(y):
        caught, sickened = scenarios["contact"] * y[0] * y[2], scenarios["onset"] * y[1]
        return np.array([-caught, caught - sickened, sickened - scenarios["recovery"] * y[2]])

    y, peak, peak_day = np.outer([0.999, 0.001, 0], np.ones_like(scenarios["onset"])), 0, 0
    for today in range(days):
        k1 = slope(y)
        k2 = slope(y + k1 / 2)
        k3 = slope(y + k2 / 2)
        y += (k1 + 2 * k2 + 2 * k3 + slope(y + k3)) / 6
        peak, peak_day = np.maximum(peak, y[2]), np.where(y[2] > peak, today, peak_day)
    return dict(peak=peak, peak_day=peak_day, infected=1 - y[0])


def table(name, *rows):
    folder = Path(__file__).parent / name
    return {
        reference.__name__: Workload(
            folder / f"{reference.__name__}.rad", make, reference, dict(small=small, cpu=cpu, gpu=gpu), tolerance
        )
        for reference, make, small, cpu, gpu, tolerance in rows
    }


TUNING = table(
    "more",
    (knn, neighbours, 1_031, 32_003, 131_101, 3e-2),
    (correlation, measurements, 2_053, 1_000_003, 16_000_057, 1e-9),
    (blur, picture, 127, 8_009, 24_001, 0),
    (asian_option, simulation, 257, 100_003, 4_000_037, 1e-9),
    (latencies, server_log, 16_411, 16_000_057, 128_000_003, 0),
    (perceptron, network, 1_031, 200_003, 4_000_037, 1e-4),
    (categorical_bayes, survey, 2_053, 2_000_003, 32_000_011, 1e-9),
    (gray_scott, chemicals, 67, 2_003, 8_009, 1e-10),
    (conjugate_gradient, mesh, 2_053, 500_009, 8_000_009, 1e-8),
    (density, scattered, 1_031, 48_017, 262_147, 1e-4),
    (factorisation, ratings, 1_031, 200_003, 4_000_037, 1e-4),
    (margins, shop, 16_411, 8_000_009, 64_000_031, 1e-10),
    (fares, timetable, 2_053, 500_009, 8_000_009, 0),
    (orbits, asteroids, 2_053, 2_000_003, 64_000_031, 1e-9),
    (drawdown, histories, 32_771, 32_000_011, 256_000_001, 1e-5),
)
HELD_OUT = table(
    "more",
    (unmixing, recordings, 8_209, 250_007, 4_000_037, 1e-3),
    (boosting, binned, 2_053, 500_009, 12_000_017, 1e-9),
    (spenders, order_book, 16_411, 16_000_057, 56_000_003, 0),
    (spreading, acquaintances, 2_053, 100_003, 4_000_037, 1e-5),
    (epidemics, outbreaks, 1_031, 200_003, 16_000_057, 1e-9),
)

if __name__ == "__main__":
    held_out = "--held-out" in sys.argv
    if held_out:
        sys.argv.remove("--held-out")
    sys.exit(compare.main(HELD_OUT if held_out else TUNING, PEER_MODULES))
