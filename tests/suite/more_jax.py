"""The workloads of more.py in JAX, for the CPU and the GPU."""

import jax
import jax.numpy as jnp
import numpy as np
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


def segment_ids(offsets, n):
    return jnp.cumsum(jnp.zeros(n, jnp.int32).at[offsets[1:-1]].add(1))


def conjugate_gradient(starts, columns, values, b, steps):
    rows = segment_ids(starts, len(columns))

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


def factorisation(x, w0, h0, steps):
    def step(factors):
        w, h = factors
        h = h * (w.T @ x) / (w.T @ w @ h + 1e-9)
        return w * (x @ h.T) / (w @ (h @ h.T) + 1e-9), h

    w, h = repeat(steps, step, (w0, h0))
    return dict(w=w, h=h, loss=((x - w @ h) ** 2).mean())


def sales_grid(sales, products, since, categories, regions):
    code, category, cost = lax.sort((products["code"], products["category"], products["cost"]))
    rows = jnp.searchsorted(code, sales["product"], method="scan_unrolled")
    kept = (sales["date"] >= since) & (code[rows] == sales["product"])
    cell = jnp.where(kept, category[rows] * regions + sales["region"], categories * regions)
    terms = sales["units"].astype(float), sales["units"] * (sales["price"] - cost[rows])
    return [jax.ops.segment_sum(term, cell, categories * regions).reshape(-1, regions) for term in terms]


def margins(sales, products, since):
    """Shapes are fixed in JAX, so it totals every cell of a grid, and the host drops the empty ones."""
    bounds = dict(categories=int(products["category"].max()) + 1, regions=int(sales["region"].max()) + 1)
    grid = peer(sales_grid)(sales=sales, products=products, since=since, **bounds)

    def run():
        units, profit = map(np.asarray, grid())
        groups = np.nonzero(units)
        return dict(category=groups[0], region=groups[1], units=units[groups], profit=profit[groups])

    return run


def fares(routes, towns, legs):
    def step(best):
        return best.at[routes["destination"]].min(best[routes["origin"]] + routes["fare"], mode="promise_in_bounds")

    best = repeat(legs, step, jnp.full(towns, 10**9, jnp.int32).at[0].set(0))
    return dict(cheapest=jnp.where(best < 10**9, best, -1))


def orbits(bodies, years):
    a, e = bodies["axis"], bodies["eccentricity"]
    mean_anomaly = (bodies["phase"] + 2 * jnp.pi * years / (a * jnp.sqrt(a))) % (2 * jnp.pi)

    def improve(state):
        angle, _ = state
        step = (angle - e * jnp.sin(angle) - mean_anomaly) / (1 - e * jnp.cos(angle))
        return angle - step, abs(step).max()

    angle, _ = lax.while_loop(lambda state: state[1] >= 1e-10, improve, (mean_anomaly + e * jnp.sin(mean_anomaly), 1.0))
    return dict(x=a * (jnp.cos(angle) - e), y=a * jnp.sqrt(1 - e * e) * jnp.sin(angle))


def drawdown(prices, offsets):
    """Positive floats order as their bits do, so with the fund above those bits one running maximum serves all."""
    fund = segment_ids(offsets, len(prices))
    tagged = fund.astype(jnp.int64) << 32 | prices.view(jnp.int32)
    peaks = lax.cummax(tagged).astype(jnp.int32).view(jnp.float32)
    segments = dict(segment_ids=fund, num_segments=len(offsets) - 1, indices_are_sorted=True)
    return dict(
        worst=jnp.maximum(jax.ops.segment_max(1 - prices / peaks, **segments), 0),
        records=jax.ops.segment_sum((prices == peaks).astype(jnp.int32), **segments),
    )


def unmixing(x, steps):
    def step(w):
        g = jnp.tanh(x @ w.T)
        w = g.T @ x / len(x) - (1 - g * g).mean(0)[:, None] * w
        values, vectors = jnp.linalg.eigh(w @ w.T)
        return vectors / jnp.sqrt(values) @ vectors.T @ w

    return dict(w=repeat(steps, step, jnp.eye(x.shape[1], dtype=x.dtype)))


def boosting(x, y, bins, rounds):
    def running(weights):
        return jax.vmap(lambda column: jax.ops.segment_sum(weights, column.astype(jnp.int32), bins), 1)(x).cumsum(1)

    def step(residual, _):
        left = running(residual)
        right = left[0, -1] - left
        low, high = left / (below + 1), right / (len(x) - below + 1)
        j, t = jnp.divmod((left * low + right * high).argmax(), bins)
        return residual - 0.5 * jnp.where(x[:, j] <= t, low[j, t], high[j, t]), (j, t)

    below = running(jnp.ones(len(x), jnp.int32))
    residual, (features, thresholds) = lax.scan(step, y, length=rounds)
    return dict(features=features, thresholds=thresholds, loss=(residual**2).mean())


def spenders(orders, customers, since, until, k):
    kept = (orders["date"] >= since) & (orders["date"] < until) & ~orders["returned"]
    customer = jnp.where(kept, orders["customer"], customers)
    paid = orders["cents"] * (100 - orders["percent_off"]) // 100
    spent, top = lax.top_k(jax.ops.segment_sum(paid.astype(jnp.int64), customer, customers), k)
    return dict(customer=top, spent=spent, orders=jax.ops.segment_sum(jnp.ones_like(paid), customer, customers)[top])


def spreading(offsets, neighbours, weights, labels, classes, steps):
    rows = dict(segment_ids=segment_ids(offsets, len(weights)), num_segments=len(labels), indices_are_sorted=True)
    seeds, scale = jax.nn.one_hot(labels, classes, dtype=jnp.float32), 0.8 / jax.ops.segment_sum(weights, **rows)

    def step(scores):
        return 0.2 * seeds + scale[:, None] * jax.ops.segment_sum(weights[:, None] * scores[neighbours], **rows)

    return dict(scores=repeat(steps, step, seeds))


def epidemics(scenarios, days):
    def slope(y, k, h):
        s, e, i = (part + h * change for part, change in zip(y, k, strict=True))
        caught, sickened = scenarios["contact"] * s * i, scenarios["onset"] * e
        return -caught, caught - sickened, sickened - scenarios["recovery"] * i

    def step(today, state):
        y, peak, peak_day = state
        k1 = slope(y, (0, 0, 0), 0)
        k2 = slope(y, k1, 0.5)
        k3 = slope(y, k2, 0.5)
        y = jax.tree.map(lambda v, a, b, c, d: v + (a + 2 * (b + c) + d) / 6, y, k1, k2, k3, slope(y, k3, 1))
        return y, jnp.maximum(peak, y[2]), jnp.where(y[2] > peak, today, peak_day)

    zero = jnp.zeros_like(scenarios["onset"])
    y, peak, peak_day = lax.fori_loop(0, days, step, ((zero + 0.999, zero + 0.001, zero), zero, zero.astype(int)))
    return dict(peak=peak, peak_day=peak_day, infected=1 - y[0])


FUNCTIONS = [knn, correlation, blur, asian_option, latencies]
FUNCTIONS += [perceptron, categorical_bayes, gray_scott, conjugate_gradient, density]
FUNCTIONS += [factorisation, fares, orbits, drawdown]
FUNCTIONS += [unmixing, boosting, spenders, spreading, epidemics]
PEERS = {function.__name__: {"jax": peer(function)} for function in FUNCTIONS} | {"margins": {"jax": margins}}
