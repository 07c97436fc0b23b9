"""The workloads of more.py in JAX, for the CPU and the GPU."""

import jax
import jax.numpy as jnp
from jax import lax
from peers_jax import peer, repeat
from philox import normal_draw


def knn(train, labels, queries, k, classes):
    _, nearest = lax.top_k(queries @ train.T - (train * train).sum(1) / 2, k)
    return dict(predicted=jax.nn.one_hot(labels[nearest], classes, dtype=jnp.int32).sum(1).argmax(1))


def correlation(x):
    mu = x.mean(0)
    covariance = (x - mu).T @ (x - mu) / len(x)
    sd = jnp.sqrt(covariance.diagonal())
    return dict(mu=mu, sd=sd, span=x.max(0) - x.min(0), correlation=covariance / jnp.outer(sd, sd))


def blur(image):
    g = image.astype(jnp.uint16)
    g = g[:-4] + g[4:] + 4 * (g[1:-3] + g[3:-1]) + 6 * g[2:-2]
    g = g[:, :-4] + g[:, 4:] + 4 * (g[:, 1:-3] + g[:, 3:-1]) + 6 * g[:, 2:-2]
    return dict(blurred=((g + 128) >> 8).astype(jnp.uint8))


def asian_option(paths, dates, seed):
    def step(t, state):
        shock = normal_draw(jnp, seed, (jnp.arange(paths) * dates + t).astype(jnp.uint64))
        price = state[0] * jnp.exp(0.03 / dates + 0.2 / dates**0.5 * shock)
        return price, state[1] + price

    _, total = lax.fori_loop(0, dates, step, (jnp.full(paths, 100.0), jnp.zeros(paths)))
    payoffs = jnp.exp(-0.05) * jnp.maximum(total / dates - 100, 0)
    return dict(price=payoffs.mean(), error=payoffs.std() / paths**0.5)


def latencies(requests, endpoints, since):
    endpoint = jnp.where((requests["time"] >= since) & (requests["status"] < 400), requests["endpoint"], endpoints)
    cell = endpoint * 32 + jnp.minimum(requests["micros"] // 1000, 31)
    return dict(
        histogram=jax.ops.segment_sum(jnp.ones_like(cell), cell, endpoints * 32).reshape(-1, 32),
        bytes=jax.ops.segment_sum(requests["bytes"].astype(jnp.int64), endpoint, endpoints),
        slowest=jnp.maximum(jax.ops.segment_max(requests["micros"], endpoint, endpoints), 0),
    )


def perceptron(x, y, first, second, steps):
    def step(weights):
        w1, w2 = weights
        hidden = jnp.maximum(x @ w1, 0)
        wrong = (jax.nn.softmax(hidden @ w2) - jax.nn.one_hot(y, w2.shape[1], dtype=x.dtype)) / len(x)
        return w1 - 0.5 * (x.T @ jnp.where(hidden > 0, wrong @ w2.T, 0)), w2 - 0.5 * (hidden.T @ wrong)

    w1, w2 = repeat(steps, step, (first, second))
    return dict(w1=w1, w2=w2)


def categorical_bayes(x, y, classes, levels):
    counts = jnp.zeros((classes, x.shape[1], levels), jnp.int32).at[y[:, None], jnp.arange(x.shape[1]), x].add(1)
    members = counts[:, 0].sum(1)
    likelihood = jnp.log((counts.transpose(1, 2, 0) + 1.0).astype(float) / (members + levels))
    scores = jnp.log(members / len(x)) + sum(likelihood[j][x[:, j]] for j in range(x.shape[1]))
    return dict(counts=counts, predicted=scores.argmax(1))


def gray_scott(u0, v0, steps):
    def laplacian(a):
        return a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] - 4 * a[1:-1, 1:-1]

    def step(fields):
        u, v = fields
        a, b = u[1:-1, 1:-1], v[1:-1, 1:-1]
        du, dv = 0.16 * laplacian(u) - a * b * b + 0.04 * (1 - a), 0.08 * laplacian(v) + a * b * b - 0.1 * b
        return u + jnp.pad(du, 1), v + jnp.pad(dv, 1)

    u, v = repeat(steps, step, (u0, v0))
    return dict(u=u, v=v)


def conjugate_gradient(starts, columns, values, b, steps):
    rows = jnp.cumsum(jnp.zeros_like(columns).at[starts[1:-1]].add(1))

    def step(state):
        x, r, p, residual = state
        q = jax.ops.segment_sum(values * p[columns], rows, len(b), indices_are_sorted=True)
        alpha = residual / (p @ q)
        r = r - alpha * q
        return x + alpha * p, r, r + (r @ r) / residual * p, r @ r

    return dict(x=repeat(steps, step, (jnp.zeros_like(b), b, b, b @ b))[0])


def density(samples, places):
    hx, hy = (len(samples[axis]) ** (-1 / 6) * samples[axis].std() for axis in "xy")
    dx, dy = places["x"][:, None] / hx - samples["x"] / hx, places["y"][:, None] / hy - samples["y"] / hy
    return dict(density=jnp.exp(-0.5 * (dx * dx + dy * dy)).mean(1) / (2 * jnp.pi * hx * hy))


FUNCTIONS = [knn, correlation, blur, asian_option, latencies]
FUNCTIONS += [perceptron, categorical_bayes, gray_scott, conjugate_gradient, density]
PEERS = {function.__name__: {"jax": peer(function)} for function in FUNCTIONS}
