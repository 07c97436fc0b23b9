"""The workloads of further.py in JAX, for the CPU and the GPU."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from peers_jax import peer, repeat

COPIES = 256


def unit(rows):
    return rows * lax.rsqrt((rows * rows).sum(1, keepdims=True))


def spherical(x, start, rounds):
    def step(topics):
        return unit(jax.nn.one_hot(lax.argmax(docs @ topics.T, 1, jnp.int32), len(start), dtype=x.dtype).T @ docs)

    docs = unit(x)
    topics = repeat(rounds, step, unit(start))
    return dict(topics=topics, cohesion=(docs @ topics.T).max(1).mean())


def huber(x, y, delta, steps):
    def step(state):
        w, velocity, _ = state
        r = x @ w - y
        pull = r.clip(-delta, delta)
        velocity = 0.5 * velocity - 0.6 * (pull @ x) / len(x)
        return w + velocity, velocity, (pull * (r - 0.5 * pull)).mean()

    w, _, loss = repeat(steps, step, (jnp.zeros(x.shape[1]), jnp.zeros(x.shape[1]), 0.0))
    return dict(w=w, loss=loss)


def diagonal(x, start, iters):
    def step(state):
        mu, v, w = state["mu"], state["v"], state["w"]
        bias = jnp.log(w) - 0.5 * (mu * mu / v + jnp.log(v)).sum(1)
        r = jax.nn.softmax(powers @ jnp.hstack([mu / v, -0.5 / v]).T + bias)
        mass = r.sum(0)
        mu, second = jnp.split(r.T @ powers / mass[:, None], 2, 1)
        return dict(mu=mu, v=second - mu * mu + 0.001, w=mass / len(x))

    powers = jnp.hstack([x, x * x])
    return repeat(iters, step, dict(mu=start, v=jnp.ones_like(start), w=jnp.full(len(start), 1 / len(start), x.dtype)))


def promotions(lines, kind, first, weeks):
    """Neighbouring rows add to different copies of the totals, so that the GPU's atomic additions seldom collide."""
    week = (lines["shipped"] - first) // 7
    copy = jnp.where((week >= 0) & (week < weeks), jnp.arange(len(week), dtype=jnp.int32) % COPIES, 2 * COPIES + weeks)
    cell = (copy * weeks + week) * 2 + (kind[lines["part"]] % 6 == 0)
    totals = jax.ops.segment_sum(lines["price"] * (1 - lines["discount"]), cell, COPIES * weeks * 2)
    totals = totals.reshape(COPIES, weeks, 2).sum(0)
    return dict(revenue=totals.sum(1), share=100 * totals[:, 1] / totals.sum(1))


def owners(offsets, n):
    return jnp.zeros(n, jnp.int32).at[offsets[1:-1]].add(1).cumsum(dtype=jnp.int32)


def core(starts, neighbours, k):
    def step(state):
        alive, rounds, _ = state
        living = jax.ops.segment_sum(alive[neighbours].astype(jnp.int32), owner, len(alive), indices_are_sorted=True)
        kept = alive & (living >= k)
        return kept, rounds + 1, (kept != alive).any()

    owner = owners(starts, len(neighbours))
    alive, rounds, _ = lax.while_loop(lambda state: state[2], step, (jnp.ones(len(starts) - 1, bool), 0, True))
    return dict(alive=alive, rounds=rounds)


def smoothing(price, volume, offsets, alpha):
    def then(a, b):
        return a[0] * b[0], a[1] * b[0] + b[1]

    decay = jnp.full(len(price), 1 - alpha).at[offsets[:-1]].set(0)
    paid, traded = (jnp.diff(t.cumsum()[offsets[1:] - 1], prepend=0) for t in (price * volume, volume.astype(int)))
    return dict(average=lax.associative_scan(then, (decay, alpha * price))[1], vwap=paid / traded)


def gini(income):
    ordered, n = jnp.sort(income, stable=False), len(income)
    held, cuts = ordered.cumsum(), np.arange(1, 10) * n // 10
    weighted = (jnp.arange(1.0, n + 1) * ordered).sum()
    return dict(
        gini=2 * weighted / (float(n) * held[-1]) - (n + 1) / n, deciles=ordered[cuts], lorenz=held[cuts] / held[-1]
    )


def implied(quotes, spot, rate):
    """Six steps suffice for these quotes, and unrolled they fuse."""
    strike, years, spot, rate = quotes["strike"], quotes["years"], jnp.float32(spot), jnp.float32(rate)
    drift, present, root = jnp.log(spot / strike) + rate * years, strike * jnp.exp(-rate * years), jnp.sqrt(years)
    sigma = jnp.maximum(jnp.sqrt(2 * abs(drift) / years), 0.05)
    for _ in range(6):
        width = sigma * root
        d1 = drift / width + width / 2
        first, second = (0.5 + 0.5 * lax.erf(d * 0.5**0.5) for d in (d1, d1 - width))
        sigma -= (spot * first - present * second - quotes["price"]) / (
            spot * root * 0.39894228 * jnp.exp(-d1 * d1 / 2)
        )
    return dict(sigma=sigma)


def vortices(x0, y0, strength, dt, steps):
    def velocity(x, y):
        dx, dy = x[:, None] - x, y[:, None] - y
        swirl = strength / (2 * np.pi) / (dx * dx + dy * dy + 0.01)
        return lax.reduce((-swirl * dy, swirl * dx), (0.0, 0.0), lambda a, b: (a[0] + b[0], a[1] + b[1]), (1,))

    def step(state):
        x, y = state
        u, v = velocity(x, y)
        u, v = velocity(x + dt / 2 * u, y + dt / 2 * v)
        return x + dt * u, y + dt * v

    x, y = repeat(steps, step, (x0, y0))
    return dict(x=x, y=y)


def denoise(image, kappa, steps):
    def step(u):
        up, down = jnp.vstack([u[:1], u[:-1]]), jnp.vstack([u[1:], u[-1:]])
        left, right = jnp.hstack([u[:, :1], u[:, :-1]]), jnp.hstack([u[:, 1:], u[:, -1:]])
        return u + 0.2 * sum((v - u) / (1 + (v - u) ** 2 * inverse) for v in (up, down, left, right))

    inverse = jnp.float32(1 / kappa**2)
    return dict(image=lax.fori_loop(0, steps, lambda _, u: step(u), image, unroll=2))


WORKLOADS = spherical, huber, diagonal, promotions, core, smoothing, gini, implied, vortices, denoise
PEERS = {function.__name__: {"jax": peer(function)} for function in WORKLOADS}
