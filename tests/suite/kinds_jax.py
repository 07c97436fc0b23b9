"""The workloads of kinds.py in JAX, for the CPU and the GPU."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from further_jax import owners
from jax import lax
from peers_jax import peer, repeat

COPIES = 64


def modes(answers, start, levels, rounds):
    """Neighbouring rows vote in different copies of the tally, so that the GPU's atomic additions seldom collide."""

    def step(state):
        labels = lax.argmin((answers[:, None] != state["modes"]).sum(2, dtype=jnp.int32), 1, jnp.int32)
        cells = ((copy * k + labels)[:, None] * d + jnp.arange(d, dtype=jnp.int32)) * levels + answers
        votes = jnp.zeros(COPIES * k * d * levels, jnp.int32).at[cells].add(1, mode="promise_in_bounds")
        votes = votes.reshape(COPIES, k, d, levels).sum(0)
        return dict(modes=votes.argmax(2).astype(jnp.uint8), sizes=votes[:, 0].sum(1))

    (k, d), copy = start.shape, jnp.arange(len(answers), dtype=jnp.int32) % COPIES
    return repeat(rounds, step, dict(modes=start, sizes=jnp.zeros(k, int)))


def outliers(x, cutoff, rounds):
    def fit(weight):
        centre = weight @ x / weight.sum()
        centred = (x - centre) * weight[:, None]
        return centre, centred.T @ centred / weight.sum()

    def distance(centre, covariance):
        return (((x - centre) @ jnp.linalg.inv(jnp.linalg.cholesky(covariance)).T) ** 2).sum(1)

    model = repeat(rounds, lambda model: fit((distance(*model) < cutoff).astype(float)), fit(jnp.ones(len(x))))
    return dict(centre=model[0], covariance=model[1], distance=distance(*model))


def peak(t, y, start, steps, *, stacked):
    """Separate sums fuse into one pass on the GPU; the stacked Jacobian gives the CPU a matrix product."""

    def terms(p):
        z = (t - p[1]) / p[2]
        g = jnp.exp(-0.5 * z * z)
        return [g, p[0] / p[2] * g * z, p[0] / p[2] * g * z * z, jnp.ones_like(t), t, y - p[0] * g - p[3] - p[4] * t]

    def step(p):
        c = terms(p)
        if stacked:
            total = jnp.stack(c)[:5] @ jnp.stack(c).T
        else:
            total = jnp.array([[(c[min(i, j)] * c[max(i, j)]).sum() for j in range(6)] for i in range(5)])
        return p + jnp.linalg.solve(total[:, :5], total[:, 5])

    p = repeat(steps, step, start)
    return dict(p=p, rms=jnp.sqrt((terms(p)[5] ** 2).mean()))


def regimes(x, y, start, iters):
    def step(state):
        w, noise, share = state["w"], state["noise"], state["share"]
        r = jax.nn.softmax(jnp.log(share) - 0.5 * jnp.log(noise) - 0.5 * (y[:, None] - x @ w.T) ** 2 / noise)
        moments = ((r[:, :, None] * x[:, None]).reshape(n, k * d).T @ both).reshape(k, d, d + 1)
        w, mass = jnp.linalg.solve(moments[..., :d], moments[..., d:])[..., 0], r.sum(0)
        return dict(w=w, noise=(r * (y[:, None] - x @ w.T) ** 2).sum(0) / mass, share=mass / n)

    n, (k, d), both = len(x), start.shape, jnp.column_stack([x, y])
    return repeat(iters, step, dict(w=start, noise=jnp.ones(k, x.dtype), share=jnp.full(k, 1 / k, x.dtype)))


def suppliers(lines, orders, customer_nation, supplier_nation, region_of, region, first):
    """A line that is not wanted gets a key past the last nation, which drops it."""
    home, nations = customer_nation[orders["customer"]], len(region_of)
    wanted = (orders["date"] >= first) & (orders["date"] < first + 365) & (region_of[home] == region)
    nation = supplier_nation[lines["supplier"]]
    key = jnp.where(jnp.where(wanted, home, nations)[lines["order"]] == nation, nation, nations).astype(jnp.int32)
    revenue = jax.ops.segment_sum(lines["price"].astype(int) * (100 - lines["discount"]), key, nations)
    return dict(revenue=revenue, rows=jax.ops.segment_sum(jnp.ones_like(key), key, nations))


def independent(edges, rank):
    """Shapes are fixed, so dead edges stay, and write past the end."""

    def step(state):
        undecided, chosen, rounds = state
        wins = undecided.at[jnp.where(undecided[early], late, n)].set(False, mode="drop")
        undecided = (undecided & ~wins).at[jnp.where(wins[early], late, n)].set(False, mode="drop")
        return undecided, chosen | wins, rounds + 1

    a, b, n = edges["a"], edges["b"], len(rank)
    forward = rank[a] < rank[b]
    early, late = jnp.where(forward, a, b), jnp.where(forward, b, a)
    _, chosen, rounds = lax.while_loop(lambda state: state[0].any(), step, (jnp.ones(n, bool), jnp.zeros(n, bool), 0))
    return dict(chosen=chosen, rounds=rounds)


def tracks(fixes, offsets):
    east, north, height, time = (jnp.diff(fixes[name]) for name in ("east", "north", "height", "time"))
    owner = owners(offsets, len(fixes["time"]))
    inside, by_track = owner[1:] == owner[:-1], dict(segment_ids=owner[1:], num_segments=len(offsets) - 1)
    legs = jnp.where(inside, jnp.sqrt(east * east + north * north), 0)
    return dict(
        length=jax.ops.segment_sum(legs, **by_track, indices_are_sorted=True),
        climb=jax.ops.segment_sum(jnp.where(inside, jnp.maximum(height, 0), 0), **by_track, indices_are_sorted=True),
        fastest=jax.ops.segment_max(legs / time.astype(legs.dtype), **by_track, indices_are_sorted=True),
    )


def spearman(x, y):
    def ranks(v):
        order = lax.sort_key_val(v, places, is_stable=False)[1]
        return jnp.zeros_like(places).at[order].set(places, unique_indices=True)

    places = jnp.arange(len(x), dtype=jnp.int32)
    gap = (ranks(x) - ranks(y)).astype(float)
    return dict(rho=1 - 6 * (gap * gap).mean() / (len(x) ** 2 - 1.0), footrule=abs(gap).mean())


def barrier(book, rate):
    def call(s, log_moneyness):
        d1 = (log_moneyness + rate * years) / width + width / 2
        first, second = (0.5 + 0.5 * lax.erf(d * 0.5**0.5) for d in (d1, d1 - width))
        return s * first - present * second

    def value(scale):
        s, up, down = scale * spot, moneyness + np.log(scale), depth - np.log(scale)
        return call(s, up) - jnp.exp((2 * rate / vol**2 - 1) * down) * call(floor * floor / s, up + 2 * down)

    spot, strike, floor, years, vol = (book[name] for name in ("spot", "strike", "barrier", "years", "vol"))
    width, present = vol * jnp.sqrt(years), strike * jnp.exp(-rate * years)
    moneyness, depth = jnp.log(spot / strike), jnp.log(floor / spot)
    return dict(price=value(1.0), delta=(value(1.01) - value(0.99)) / (0.02 * spot))


def chamfer(a, b):
    """The CPU takes batches that fit its cache. The GPU fuses all pairs into one reduction."""

    def nearest(points, others):
        x, y, z = others.T

        def squared(p):
            return ((x - p[0]) ** 2 + (y - p[1]) ** 2 + (z - p[2]) ** 2).min()

        on_cpu = jax.default_backend() == "cpu"
        return jnp.sqrt(lax.map(squared, points, batch_size=128) if on_cpu else jax.vmap(squared)(points))

    there, back = nearest(a, b), nearest(b, a)
    return dict(chamfer=there.mean() + back.mean(), hausdorff=jnp.maximum(there.max(), back.max()))


def aperture(xs, ys, tune_x, tune_y, limit):
    """Ten turns are unrolled, so that they fuse."""

    def turn(_, state):
        x, px, y, py, inside, turns = state
        inside &= x * x + y * y <= 1
        px, py = px + x * x - y * y, py - 2 * x * y
        return cx * x + sx * px, cx * px - sx * x, cy * y + sy * py, cy * py - sy * y, inside, turns + inside

    (cx, sx), (cy, sy) = ((jnp.cos(2 * np.pi * tune), jnp.sin(2 * np.pi * tune)) for tune in (tune_x, tune_y))
    x, y = jnp.meshgrid(xs, ys)
    start = x, jnp.zeros_like(x), y, jnp.zeros_like(y), jnp.ones(x.shape, bool), jnp.zeros(x.shape, jnp.int32)
    return dict(turns=lax.fori_loop(0, limit, turn, start, unroll=10)[5])


def maxwell(pulse, permittivity, steps):
    def step(state):
        ez, hx, hy = state
        hx, hy = hx - 0.5 * jnp.diff(ez[1:-1], axis=1), hy + 0.5 * jnp.diff(ez[:, 1:-1], axis=0)
        return ez + jnp.pad(gain * (jnp.diff(hy, axis=0) - jnp.diff(hx, axis=1)), 1), hx, hy

    gain = 0.5 / permittivity[1:-1, 1:-1]
    return dict(ez=repeat(steps, step, (pulse, jnp.zeros_like(pulse[1:-1, 1:]), jnp.zeros_like(pulse[1:, 1:-1])))[0])


WORKLOADS = modes, outliers, regimes, suppliers, independent, tracks, spearman, barrier, chamfer, aperture, maxwell
PEERS = {function.__name__: {"jax": peer(function)} for function in WORKLOADS}
PEERS["peak"] = {"jax": peer(partial(peak, stacked=False)), "jax-stacked": peer(partial(peak, stacked=True))}
