"""What a CPU user would pick instead: tuned libraries, and loops written by hand in Numba."""

import math
from functools import partial

import duckdb
import faiss
import numpy as np
import polars as pl
import sklearn.cluster
import sklearnex.cluster
from numba import float32 as f32
from numba import njit, prange
from scipy import sparse

kernel = njit(parallel=True, fastmath=True, error_model="numpy")
CHUNKS = 256


def peer(function, *outputs):
    def prepare(**inputs):
        def run():
            result = function(**inputs)
            return dict(zip(outputs, result if len(outputs) > 1 else [result], strict=True))

        return run

    return prepare


def estimator_kmeans(module, points, start, steps):
    return module.KMeans(len(start), init=start, n_init=1, max_iter=steps, tol=0).fit(points).cluster_centers_


def faiss_kmeans(points, start, steps):
    model = faiss.Kmeans(
        points.shape[1], len(start), niter=steps, max_points_per_centroid=2**30 // len(start), min_points_per_centroid=1
    )
    model.train(points, init_centroids=start)
    return model.centroids


@kernel
def kmeans(points, start, steps):
    (n, d), k = points.shape, len(start)
    centers = start.copy()
    for _ in range(steps):
        parts, columns = np.zeros((CHUNKS, k, d + 1), f32), centers.T.copy()
        for c in prange(CHUNKS):
            distance = np.empty(k, f32)
            for i in range(c * n // CHUNKS, (c + 1) * n // CHUNKS):
                for j in range(k):
                    distance[j] = 0
                for t in range(d):
                    x = points[i, t]
                    for j in range(k):
                        distance[j] += (x - columns[t, j]) ** 2
                best = 0
                for j in range(1, k):
                    if distance[j] < distance[best]:
                        best = j
                for t in range(d):
                    parts[c, best, t] += points[i, t]
                parts[c, best, d] += 1
        total = parts.sum(0)
        for j in range(k):
            if total[j, d] > 0:
                for t in range(d):
                    centers[j, t] = total[j, t] / total[j, d]
    return centers


def gda(x, y):
    member = np.stack([y == 0, y == 1]).astype(np.float32)
    means = member @ x / member.sum(1)[:, None]
    sigma = np.zeros((x.shape[1],) * 2)
    for i in range(0, len(x), 4096):
        r = x[i : i + 4096] - means[y[i : i + 4096]]
        sigma += r.T @ r
    return means, sigma / len(x)


@kernel
def logreg(x, y, steps):
    n, d = x.shape
    w = np.zeros(d, f32)
    for _ in range(steps):
        parts = np.zeros((CHUNKS, d), f32)
        for c in prange(CHUNKS):
            gradient = np.zeros(d, f32)
            for i in range(c * n // CHUNKS, (c + 1) * n // CHUNKS):
                z = f32(0)
                for t in range(d):
                    z += x[i, t] * w[t]
                error = f32(1) / (f32(1) + math.exp(-z)) - y[i]
                for t in range(d):
                    gradient[t] += error * x[i, t]
            parts[c] = gradient
        w = w - parts.sum(0) / f32(n)
    return w


def numpy_logreg(x, y, steps):
    w = np.zeros_like(x[0])
    for _ in range(steps):
        w -= (1 / (1 + np.exp(-(x @ w))) - y) @ x / len(x)
    return w


def gmm(x, start, steps):
    """Blocked so that each block stays in cache, with every product handed to BLAS."""
    means, variances, weights = start, np.ones_like(start), np.ones(len(start), np.float32) / len(start)
    moments = np.concatenate([x, x * x, np.ones_like(x[:, :1])], 1)
    d = x.shape[1]
    for _ in range(steps):
        bias = np.log(weights) - 0.5 * (np.log(variances) + means**2 / variances).sum(1)
        model = np.concatenate([means / variances, -0.5 / variances, bias[:, None]], 1).astype(np.float32)
        total = np.zeros(model.shape)
        for i in range(0, len(x), 4096):
            score = model @ moments[i : i + 4096].T
            resp = np.exp(np.maximum(score - score.max(0), -60))
            total += (resp / resp.sum(0)) @ moments[i : i + 4096]
        means = total[:, :d] / total[:, -1:]
        variances, weights = total[:, d:-1] / total[:, -1:] - means**2 + 1e-3, total[:, -1] / len(x)
    return means, variances


Q1 = """select sum(quantity) as quantity, sum(price) as price, sum(price * (1 - discount)) as discounted,
    sum(price * (1 - discount) * (1 + tax)) as charge, avg(discount) as mean_discount, count(*) as "rows",
    flag, status from items where shipped <= {} group by flag, status order by flag, status"""


def duckdb_q1(items, cutoff):
    db = duckdb.connect()
    db.register("frame", pl.DataFrame(items).to_arrow())
    db.sql("create table items as select * from frame")
    return lambda: db.sql(Q1.format(cutoff)).fetchnumpy()


def polars_q1(items, cutoff):
    query = pl.SQLContext(items=pl.DataFrame(items)).execute(Q1.format(cutoff))
    return lambda: query.collect(engine="streaming").to_dict()


@kernel
def pagerank(offsets, sources, out_degree, steps):
    n = len(out_degree)
    rank = np.full(n, 1 / n, f32)
    for _ in range(steps):
        share = rank / out_degree
        for v in prange(n):
            total = 0.0
            for u in sources[offsets[v] : offsets[v + 1]]:
                total += share[np.uint32(u)]
            rank[v] = 0.15 / n + 0.85 * total
    return rank


def scipy_pagerank(offsets, sources, out_degree, steps):
    n = len(out_degree)
    links = sparse.csr_array((np.ones(len(sources), np.float32), sources, offsets.astype(np.int32)), (n, n))

    def run():
        rank = np.full(n, 1 / n, np.float32)
        for _ in range(steps):
            rank = 0.15 / n + 0.85 * (links @ (rank / out_degree))
        return dict(rank=rank)

    return run


@kernel
def segmented(values, offsets):
    los, his = np.empty(len(offsets) - 1, np.int32), np.empty(len(offsets) - 1, np.int32)
    for s in prange(len(los)):
        lo, hi = np.int32(2147483647), np.int32(-2147483648)
        part = values[offsets[s] : offsets[s + 1]]
        for i in range(len(part)):
            lo, hi = min(lo, part[i]), max(hi, part[i])
        los[s], his[s] = lo, hi
    return los, his


@kernel
def nbody(position, mass):
    x, y, z = position[:, 0].copy(), position[:, 1].copy(), position[:, 2].copy()
    out = np.empty_like(position)
    for i in prange(len(x)):
        ax = ay = az = f32(0)
        for j in range(len(x)):
            dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
            inverse = f32(1) / math.sqrt(dx * dx + dy * dy + dz * dz + f32(0.01))
            scale = mass[j] * inverse * inverse * inverse
            ax += dx * scale
            ay += dy * scale
            az += dz * scale
        out[i, 0], out[i, 1], out[i, 2] = ax, ay, az
    return out


@kernel
def mandelbrot(res, ims, limit):
    out = np.empty((len(ims), len(res)), np.int32)
    for i in prange(len(ims)):
        for j in range(len(res)):
            x, y, steps = res[j], ims[i], 0
            while steps < limit and x * x + y * y <= f32(4):
                x, y = x * x - y * y + res[j], f32(2) * x * y + ims[i]
                steps += 1
            out[i, j] = steps
    return out


@kernel
def jacobi(start, steps):
    g, new = start.copy(), start.copy()
    for _ in range(steps):
        for i in prange(1, len(g) - 1):
            up, row, down, out = g[i - 1], g[i], g[i + 1], new[i]
            for j in range(len(row) - 2):
                out[j + 1] = f32(0.25) * (up[j + 1] + down[j + 1] + row[j] + row[j + 2])
        g, new = new, g
    return g


KMEANS = {
    "scikit-learn": peer(partial(estimator_kmeans, sklearn.cluster), "centers"),
    "oneDAL": peer(partial(estimator_kmeans, sklearnex.cluster), "centers"),
    "faiss": peer(faiss_kmeans, "centers"),
    "numba": peer(kmeans, "centers"),
}
PEERS = {
    "kmeans_rgb": KMEANS,
    "kmeans_mid": KMEANS,
    "kmeans_wide": KMEANS,
    "gda": {"numpy": peer(gda, "means", "sigma")},
    "logreg": {"numba": peer(logreg, "w"), "numpy": peer(numpy_logreg, "w")},
    "gmm": {"numpy": peer(gmm, "means", "variances")},
    "tpch_q1": {"duckdb": duckdb_q1, "polars": polars_q1},
    "pagerank": {"numba": peer(pagerank, "rank"), "scipy": scipy_pagerank},
    "segmented": {"numba": peer(segmented, "lo", "hi")},
    "sort": {"numpy": peer(lambda keys: np.sort(keys), "sorted")},
    "nbody": {"numba": peer(nbody, "acceleration")},
    "mandelbrot": {"numba": peer(mandelbrot, "steps")},
    "jacobi": {"numba": peer(jacobi, "grid")},
}
