#!/usr/bin/env python3
"""Ten more workloads for compare.py's command line."""

import sys

import compare
import numpy as np
from more import table
from scipy import signal, special
from spellings import in_blocks, integers, joined
from workloads import normal

PEER_MODULES = {"cpu": ["further_numba", "further_jax"], "gpu": ["further_jax"]}


def drawn(rng, n, draw):
    """Joins draw(generator, count) over blocks of rows, made on all cores."""
    seed = rng.integers(2**31)
    return joined(in_blocks(lambda r: draw(np.random.default_rng([seed, r.start]), r.stop - r.start), n, 2**18))


def around(rng, n, middles):
    k, d = middles.shape
    points = drawn(rng, n, lambda own, m: dict(x=middles[own.integers(0, k, m)] + normal(own, m, d)))
    return dict(**points, start=middles + normal(rng, k, d) / 2)


def embeddings(rng, n):
    return dict(**around(rng, n, normal(rng, 13, 37)), rounds=9)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def spherical(x, start, rounds):
    docs, topics = unit(x.astype(float)), unit(start.astype(float))
    for _ in range(rounds):
        topics = unit(np.eye(len(start))[(docs @ topics.T).argmax(1)].T @ docs)
    return dict(topics=topics, cohesion=(docs @ topics.T).max(1).mean())


def observations(rng, n):
    def draw(own, m):
        x = own.standard_normal((m, len(truth)))
        return dict(x=x, y=(x * truth).sum(1) + own.standard_t(2, m))

    truth = rng.normal(size=21)
    return dict(**drawn(rng, n, draw), delta=1.35, steps=25)


def huber(x, y, delta, steps):
    w = velocity = np.zeros(x.shape[1])
    for _ in range(steps):
        r = x @ w - y
        loss = special.huber(delta, r).mean()
        velocity = 0.5 * velocity - 0.6 * r.clip(-delta, delta) @ x / len(x)
        w = w + velocity
    return dict(w=w, loss=loss)


def samples(rng, n):
    return dict(**around(rng, n, normal(rng, 7, 11)), iters=6)


def diagonal(x, start, iters):
    x, mu, v, w = x.astype(float), start.astype(float), np.ones(start.shape), np.full(len(start), 1 / len(start))
    for _ in range(iters):
        r = special.softmax(
            np.log(w) - 0.5 * (x**2 @ (1 / v).T - 2 * x @ (mu / v).T + (mu**2 / v + np.log(v)).sum(1)), 1
        )
        mass = r.sum(0)
        mu = r.T @ x / mass[:, None]
        v, w = r.T @ x**2 / mass[:, None] - mu**2 + 0.001, mass / len(x)
    return dict(mu=mu, v=v, w=w)


def shipments(rng, n):
    def draw(own, m):
        keys = dict(part=integers(own, 0, 200_003, m), shipped=integers(own, 8000, 10_500, m))
        return dict(**keys, price=own.uniform(900, 90_000, m), discount=integers(own, 0, 11, m) / 100)

    return dict(lines=drawn(rng, n, draw), kind=rng.integers(0, 150, 200_003, np.uint8), first=9000, weeks=105)


def promotions(lines, kind, first, weeks):
    week = (lines["shipped"] - first) // 7
    kept = (week >= 0) & (week < weeks)
    revenue = (lines["price"] * (1 - lines["discount"]))[kept]
    total = np.bincount(week[kept], revenue, weeks)
    promoted = np.bincount(week[kept], revenue * (kind[lines["part"][kept]] % 6 == 0), weeks)
    return dict(revenue=total, share=100 * promoted / total)


def network(rng, n):
    starts = np.r_[0, rng.geometric(1 / 14, n).cumsum()]
    return dict(starts=starts, **drawn(rng, starts[-1], lambda own, m: dict(neighbours=integers(own, 0, n, m))), k=5)


def core(starts, neighbours, k):
    alive, rounds = np.ones(len(starts) - 1, bool), 1
    while ((kept := alive & (np.add.reduceat(alive[neighbours], starts[:-1], dtype=np.int32) >= k)) != alive).any():
        alive, rounds = kept, rounds + 1
    return dict(alive=alive, rounds=np.array(rounds))


def trades(rng, n):
    offsets = np.r_[0, np.cumsum(1 + rng.lognormal(5.5, 1.3, n).astype(int))]
    columns = drawn(
        rng, offsets[-1], lambda own, m: dict(price=own.uniform(90, 110, m), volume=integers(own, 1, 900, m))
    )
    return dict(**columns, offsets=offsets, alpha=0.06)


def smoothing(price, volume, offsets, alpha):
    average = np.concatenate([signal.lfilter([alpha], [1, alpha - 1], run) for run in np.split(price, offsets[1:-1])])
    traded = np.add.reduceat(volume, offsets[:-1], dtype=int)
    return dict(average=average, vwap=np.add.reduceat(price * volume, offsets[:-1]) / traded)


def households(rng, n):
    return drawn(rng, n, lambda own, m: dict(income=own.lognormal(15, 0.9, m).astype(np.int64)))


def gini(income):
    ordered, n = np.sort(income), len(income)
    lorenz, cuts = ordered.cumsum() / ordered.sum(), np.arange(1, 10) * n // 10
    return dict(gini=(n + 1 - 2 * lorenz.sum()) / n, deciles=ordered[cuts], lorenz=lorenz[cuts])


def call(strike, years, sigma, spot, rate):
    width = sigma * np.sqrt(years)
    d1 = (np.log(spot / strike) + rate * years) / width + width / 2
    price = spot * special.ndtr(d1) - strike * np.exp(-rate * years) * special.ndtr(d1 - width)
    return price, spot * np.sqrt(years / (2 * np.pi)) * np.exp(-(d1**2) / 2)


def market(rng, n):
    def draw(own, m):
        strike, years, sigma = (
            own.uniform(*bounds, m).astype(np.float32) for bounds in ((80, 125), (0.5, 3), (0.15, 0.7))
        )
        return dict(strike=strike, years=years, price=call(strike, years, sigma, 100, 0.03)[0].astype(np.float32))

    return dict(quotes=drawn(rng, n, draw), spot=100.0, rate=0.03)


def implied(quotes, spot, rate):
    strike, years, sigma = quotes["strike"].astype(float), quotes["years"].astype(float), 0.6
    for _ in range(8):
        price, vega = call(strike, years, sigma, spot, rate)
        sigma = sigma - (price - quotes["price"]) / vega
    return dict(sigma=sigma)


def patch(rng, n):
    return dict(x0=rng.normal(size=n), y0=rng.normal(size=n) / 2, strength=rng.uniform(0, 20 / n, n), dt=0.1, steps=3)


def vortices(x0, y0, strength, dt, steps):
    def velocity(z):
        def block(rows):
            apart = z[rows, None] - z
            return (apart * (strength / (apart.real**2 + apart.imag**2 + 0.01))).sum(1)

        return np.concatenate(in_blocks(block, len(z), 16)) * 1j / (2 * np.pi)

    z = x0 + 1j * y0
    for _ in range(steps):
        z = z + dt * velocity(z + dt / 2 * velocity(z))
    return dict(x=z.real, y=z.imag)


def photograph(rng, n):
    squares = (np.arange(n)[:, None] // 37 + np.arange(n * 3 // 2) // 53) % 2
    return dict(image=squares.astype(np.float32) + normal(rng, *squares.shape) / 10, kappa=0.15, steps=45)


def denoise(image, kappa, steps):
    u = image.astype(float)
    for _ in range(steps):
        down, across = (0.2 * d / (1 + (d / kappa) ** 2) for d in (np.diff(u, axis=0), np.diff(u, axis=1)))
        u[:-1] += down
        u[1:] -= down
        u[:, :-1] += across
        u[:, 1:] -= across
    return dict(image=u)


WORKLOADS = table(
    "further",
    (spherical, embeddings, 2_053, 300_007, 4_800_011, 1e-4),
    (huber, observations, 2_053, 400_009, 6_400_013, 1e-9),
    (diagonal, samples, 2_053, 400_009, 6_400_013, 1e-4),
    (promotions, shipments, 16_411, 20_000_003, 160_000_003, 1e-9),
    (core, network, 2_053, 600_011, 9_600_007, 0),
    # The JAX peer takes differences of one running total, which loses digits at the GPU size.
    (smoothing, trades, 67, 20_011, 240_007, 1e-7),
    (gini, households, 16_411, 5_000_011, 80_000_023, 1e-9),
    (implied, market, 2_053, 5_000_011, 80_000_023, 1e-4),
    (vortices, patch, 211, 7_507, 30_011, 1e-9),
    (denoise, photograph, 67, 1_501, 6_007, 1e-4),
)

if __name__ == "__main__":
    sys.exit(compare.main(WORKLOADS, PEER_MODULES))
