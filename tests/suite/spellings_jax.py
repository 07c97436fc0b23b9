"""The workloads of spellings.py in JAX, for the CPU and the GPU."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from more_jax import segment_ids
from peers_jax import peer, repeat

COPIES = 256


def lloyd(x, k, rounds):
    def step(centres):
        labels = lax.argmin((centres * centres).sum(1) / 2 - x @ centres.T, 1, jnp.int32)
        member = jax.nn.one_hot(labels, k, dtype=x.dtype)
        return member.T @ x / jnp.maximum(member.sum(0), 1)[:, None]

    return dict(centres=repeat(rounds, step, x[:k]))


def qda(x, y, classes):
    member = jax.nn.one_hot(y, classes, dtype=x.dtype)
    sizes = member.sum(0)
    means = member.T @ x / sizes[:, None]
    r = x - means[y]
    cov = jnp.einsum("nci,nj->cij", member[:, :, None] * r[:, None], r) / (sizes - 1)[:, None, None]
    # With each class's whitening matrix beside the others, one product serves them all.
    whiten = jnp.linalg.inv(jnp.linalg.cholesky(cov))
    z = jnp.einsum("nj,cij->nci", x, whiten) - jnp.einsum("cj,cij->ci", means, whiten)
    bias = jnp.log(sizes / len(x)) + jnp.log(whiten.diagonal(axis1=1, axis2=2)).sum(1)
    predicted = (bias - 0.5 * (z * z).sum(2)).argmax(1)
    return dict(means=means, predicted=predicted, accuracy=(predicted == y).mean(dtype=float))


def softmax(x, y, classes, epochs):
    def step(state):
        w, b = state
        wrong = jax.nn.softmax(x @ w + b) - jax.nn.one_hot(y, classes, dtype=x.dtype)
        return w - 0.5 * (x.T @ wrong / len(x) + 0.001 * w), b - 0.5 * wrong.mean(0)

    w, b = repeat(epochs, step, (jnp.zeros((x.shape[1], classes), x.dtype), jnp.zeros(classes, x.dtype)))
    return dict(w=w, b=b)


def mixture(x, start, iters):
    def step(state):
        mu, sd, w = (state[name][:, None] for name in ("mu", "sd", "w"))
        densities = w / (sd * np.sqrt(2 * np.pi)) * jnp.exp(-0.5 * ((x - mu) * (1 / sd)) ** 2)
        total = densities.sum(0)
        r = densities * (1 / total)
        mass, first, second = r.sum(1), (r * x).sum(1), (r * x * x).sum(1)
        mu = first / mass
        return dict(mu=mu, sd=jnp.sqrt(second / mass - mu**2), w=mass / len(x), loglik=jnp.log(total).sum())

    ones = jnp.ones_like(start)
    return repeat(iters, step, dict(mu=start, sd=ones, w=ones / len(start), loglik=0.0))


def takings_grid(sales, region, category, first, last, regions, categories):
    """Neighbouring rows add to different copies of the grid, so that the GPU's atomic additions seldom collide."""
    kept = (sales["day"] >= first) & (sales["day"] <= last) & ~sales["returned"]
    copy = jnp.where(kept, jnp.arange(len(kept), dtype=jnp.int32) % COPIES, COPIES)
    cell = (copy * regions + region[sales["store"]]) * categories + category[sales["product"]]
    terms = sales["units"] * sales["cents"], sales["units"], jnp.ones_like(cell)
    grids = [jax.ops.segment_sum(term, cell, COPIES * regions * categories) for term in terms]
    return jnp.stack([grid.reshape(COPIES, regions, categories).sum(0, dtype=jnp.int64) for grid in grids])


def sales(**inputs):
    """As in more_jax.margins, the host drops the empty cells."""
    bounds = dict(regions=int(inputs["region"].max()) + 1, categories=int(inputs["category"].max()) + 1)
    grid = peer(takings_grid)(**inputs, **bounds)

    def run():
        revenue, units, orders = np.asarray(grid())
        cells = np.nonzero(orders)
        return dict(
            region=cells[0], category=cells[1], revenue=revenue[cells], units=units[cells], orders=orders[cells]
        )

    return run


def shortest(indptr, src, weight, source):
    heads = segment_ids(indptr, len(src))

    def relax(state):
        dist, _ = state
        new = dist.at[heads].min(dist[src] + weight, indices_are_sorted=True, mode="promise_in_bounds")
        return new, (new != dist).any()

    start = jnp.full(len(indptr) - 1, 10**9, jnp.int32).at[source].set(0)
    return dict(dist=lax.while_loop(lambda state: state[1], relax, (start, True))[0])


def sensors(readings, starts):
    run, lengths = segment_ids(starts, len(readings)), jnp.diff(starts).astype(readings.dtype)
    runs = dict(segment_ids=run, num_segments=len(lengths), indices_are_sorted=True)
    level = jax.ops.segment_sum(readings, **runs) / lengths
    away = abs(readings - level[run])
    spread = jnp.sqrt(jax.ops.segment_sum(away * away, **runs) / lengths)
    jumps = jnp.pad(jnp.where(run[1:] == run[:-1], abs(jnp.diff(readings)), 0), (1, 0))
    outliers = jax.ops.segment_sum((away > 2 * spread[run]).astype(jnp.int32), **runs)
    return dict(level=level, spread=spread, jump=jax.ops.segment_max(jumps, **runs), outliers=outliers)


def auc(score, label):
    """The labels travel with the keys, which saves a gather and lets the GPU use a radix sort."""
    hit = lax.sort_key_val(-score, label.astype(jnp.int32))[1]
    found = jnp.cumsum(hit, dtype=jnp.int32).astype(float)
    return dict(
        auc=(found * (1 - hit)).sum() / (found[-1] * (len(hit) - found[-1])),
        average_precision=(found * hit / jnp.arange(1, len(hit) + 1)).sum() / found[-1],
    )


def bonds(coupon, rate, years, held):
    def price(y):
        v = (1 + y) ** -years
        return 100 * (coupon * (1 - v) / y + v)

    h = 0.001
    p, up, down = price(rate), price(rate + h), price(rate - h)
    duration, convexity = (down - up) / (2 * h * p), (up + down - 2 * p) / (h * h * p)
    return dict(price=p, duration=duration, loss=(held * p * (0.02 * duration - 0.0002 * convexity)).sum())


def lennard(pos, box):
    """Batches bound the memory where XLA does not fuse the pairs into their sums."""
    side, axes = box.astype(pos.dtype), list(pos.T)

    def on_atom(atom):
        r = [own - others for own, others in zip(atom, axes, strict=True)]
        r = [d - side * jnp.rint(d * (1 / side)) for d in r]
        r2 = r[0] ** 2 + r[1] ** 2 + r[2] ** 2
        s2 = jnp.where((r2 > 0) & (r2 < 6.25), 1 / r2, 0)
        s6 = s2**3
        scale = 24 * s6 * (2 * s6 - 1) * s2
        return jnp.stack([(scale * d).sum() for d in r]), (2 * s6 * (s6 - 1)).sum()

    force, energy = lax.map(on_atom, pos, batch_size=8192)
    return dict(force=force, energy=energy.sum())


def julia(width, height, cr, ci, limit):
    def step(_, state):
        x, y, steps = state
        inside = x * x + y * y <= 256
        return jnp.where(inside, x * x - y * y + cr, x), jnp.where(inside, 2 * x * y + ci, y), steps + inside

    x, y = jnp.meshgrid(np.linspace(-1.6, 1.6, width), np.linspace(-1, 1, height))
    x, y, steps = lax.fori_loop(0, limit, step, (x, y, jnp.zeros(x.shape, jnp.int32)), unroll=16)
    return dict(image=jnp.where(steps < limit, steps + 1 - jnp.log2(0.5 * jnp.log2(x * x + y * y)), 0))


def life(board, generations):
    def step(g):
        columns = g + jnp.roll(g, 1, 0) + jnp.roll(g, -1, 0)
        nine = columns + jnp.roll(columns, 1, 1) + jnp.roll(columns, -1, 1)
        return ((nine == 3) | (nine == 4) & (g == 1)).astype(g.dtype)

    board = repeat(generations, step, board)
    return dict(board=board, alive=board.sum())


FUNCTIONS = [lloyd, qda, softmax, mixture, shortest, sensors, auc, bonds, lennard, julia, life]
PEERS = {function.__name__: {"jax": peer(function)} for function in FUNCTIONS} | {"sales": {"jax": sales}}
