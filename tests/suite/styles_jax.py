"""The workloads of styles.py in JAX, for the CPU and the GPU."""

import jax
import jax.numpy as jnp
from jax import lax
from more_jax import segment_ids
from peers_jax import peer, repeat

COPIES = 256


def fuzzy(x, start, rounds):
    def step(centres):
        closeness = 1 / (sum((x[:, t, None] - centres[:, t]) ** 2 for t in range(x.shape[1])) + 1e-6)
        weight = (closeness / closeness.sum(1, keepdims=True)) ** 2
        return weight.T @ x / weight.sum(0)[:, None]

    return dict(centres=repeat(rounds, step, start))


def poisson(x, claims, iters):
    def step(state):
        mu = jnp.exp(x @ state[0])
        information = x.T @ (x * mu[:, None])
        return state[0] + jnp.linalg.solve(information, (claims - mu) @ x), information

    beta, information = repeat(iters, step, (jnp.zeros(x.shape[1]), jnp.eye(x.shape[1])))
    return dict(beta=beta, errors=jnp.sqrt(jnp.linalg.inv(information).diagonal()))


def hinge(x, y, epochs):
    def step(w):
        return 0.999 * w + 0.2 * ((y * jnp.maximum(1 - y * (x @ w), 0)) @ x) / len(x)

    return dict(w=repeat(epochs, step, jnp.zeros(x.shape[1], x.dtype)))


def bernoulli(answers, start, iters):
    x = answers.astype(start.dtype)

    def step(state):
        p, share = state
        r = jax.nn.softmax(x @ jnp.log(p / (1 - p)).T + jnp.log1p(-p).sum(1) + jnp.log(share))
        mass = r.sum(0)
        return (r.T @ x + 1) / (mass[:, None] + 2), mass / len(x)

    p, share = repeat(iters, step, (start, jnp.full(len(start), 1 / len(start), start.dtype)))
    return dict(p=p, share=share)


def late_counts(lines, orders, first, keys):
    kinds = (1 + (orders["priority"] < 2)).astype(jnp.uint8)
    kind = jnp.zeros(keys, jnp.uint8).at[orders["key"]].set(kinds, unique_indices=True)
    late = (lines["promised"] < lines["received"]) & (lines["shipped"] < lines["promised"])
    late &= (lines["received"] >= first) & (lines["received"] < first + 730)
    cell = jnp.where(late, 4 * lines["mode"] + kind.at[lines["order"]].get(mode="fill", fill_value=0), 0)
    high, low = (jnp.stack([(cell == 4 * mode + k).sum(dtype=jnp.int32) for mode in range(3)]) for k in (2, 1))
    return dict(mode=jnp.arange(3), high=high, low=low)


def shipping(**inputs):
    return peer(late_counts)(**inputs, keys=int(inputs["orders"]["key"].max()) + 1)


def hits(src, dst, pages, iters):
    def spread(score, tails, heads):
        total = jax.ops.segment_sum(score[tails], heads, pages, mode="promise_in_bounds")
        return total / jnp.linalg.norm(total)

    def step(state):
        authority = spread(state[0], src, dst)
        return spread(authority, dst, src), authority

    hub, authority = repeat(iters, step, (jnp.ones(pages, jnp.float32),) * 2)
    return dict(hub=hub, authority=authority)


def sessions(time, starts, pause):
    user = segment_ids(starts, len(time))
    users = dict(segment_ids=user, num_segments=len(starts) - 1, indices_are_sorted=True)
    gaps = jnp.diff(time, prepend=0)
    fresh = (gaps > pause) | (jnp.diff(user, prepend=-1) != 0)
    began = time[lax.cummax(jnp.where(fresh, jnp.arange(len(time), dtype=jnp.int32), 0))]
    return dict(
        visits=jax.ops.segment_sum(fresh.astype(jnp.int32), **users),
        longest=jax.ops.segment_max(time - began, **users),
        active=jax.ops.segment_sum(jnp.where(fresh, 0, gaps), **users),
    )


def coverage(spans):
    lo, hi = lax.sort_key_val(spans["lo"], spans["hi"])
    reach = lax.cummax(hi)
    gaps = jnp.maximum(lo[1:] - reach[:-1], 0)
    return dict(covered=reach[-1] - lo[0] - gaps.sum(), stretches=1 + (gaps > 0).sum())


def american(spot, strike, years, vol, rate, steps):
    """The tree is unrolled, so that each level is only as wide as it must be."""
    dt = years / steps
    jump, growth = vol * jnp.sqrt(dt), jnp.exp(rate * dt)
    p = (growth - jnp.exp(-jump)) / (2 * jnp.sinh(jump))
    exercise = lax.optimization_barrier(strike - spot * jnp.exp(jump * jnp.arange(-steps, steps + 1)[:, None]))
    v, rise, fall = jnp.maximum(exercise[::2], 0), p / growth, (1 - p) / growth
    for back in range(1, steps + 1):
        v = jnp.maximum(rise * v[1:] + fall * v[:-1], exercise[back:-back:2])
    return dict(price=v[0])


def plasma(x0, v0, cells, steps):
    """Neighbouring particles add to different copies of the grid, so that atomic additions seldom collide."""
    copy = jnp.arange(len(x0), dtype=jnp.int32) % COPIES * cells

    def step(state):
        x, v = state
        left = x.astype(jnp.int32)
        f = x - left
        near, far = (
            jax.ops.segment_sum(share, copy + left, COPIES * cells).reshape(COPIES, cells).sum(0)
            for share in (1 - f, f)
        )
        density = (near + jnp.roll(far, 1)) * cells / len(x) - 1
        field = density.cumsum() - density / 2
        field -= field.mean()
        v += 0.1 * ((1 - f) * field[left] + f * jnp.roll(field, -1)[left])
        x += 0.1 * v
        return x - cells * jnp.floor(x / cells), v

    _, v = repeat(steps, step, (x0, v0))
    return dict(v=v, energy=(v * v).sum() / 2)


def newton(xs, ys, limit):
    def step(_, state):
        x, y, steps = state
        a, b = x * x - y * y, 2 * x * y
        p, q = a * x - b * y - 1, a * y + b * x
        far = ~(p * p + q * q < 1e-6)
        scale = jnp.where(far, 1 / (3 * (a * a + b * b)), 0)
        return x - (p * a + q * b) * scale, y - (q * a - p * b) * scale, steps + far

    x, y = jnp.meshgrid(xs, ys)
    x, y, steps = lax.fori_loop(0, limit, step, (x, y, jnp.zeros(x.shape, jnp.int32)), unroll=8)
    return dict(root=jnp.where(x > 0, 0, jnp.where(y > 0, 1, 2)).astype(jnp.uint8), steps=steps)


def wave(start, speed, steps):
    """A speed of zero holds the border still."""
    squared = jnp.pad(speed[1:-1, 1:-1, 1:-1] ** 2, 1)

    def step(_, state):
        before, u = state
        around = u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1] + u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
        around += u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2]
        return u, 2 * u - before + squared * (jnp.pad(around, 1) - 6 * u)

    return dict(u=lax.fori_loop(0, steps, step, (start, start), unroll=2)[1])


FUNCTIONS = [fuzzy, poisson, hinge, bernoulli, hits, sessions, coverage, american, plasma, newton, wave]
PEERS = {function.__name__: {"jax": peer(function)} for function in FUNCTIONS} | {"shipping": {"jax": shipping}}
