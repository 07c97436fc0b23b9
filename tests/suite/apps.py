#!/usr/bin/env python3
"""Times each program of apps/ beside its counterpart in scikit-learn, SciPy, DuckDB or NumPy, and checks its answer.

Each time is the median of --runs calls after a warm-up, and a row's ratio is the counterpart's time over Raddle's.
"""

import argparse
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import compare
import duckdb
import numpy as np
import pyarrow
from more import classified
from scipy import sparse, special
from scipy.sparse import csgraph
from sklearn import cluster, decomposition, discriminant_analysis, exceptions, linear_model, mixture, naive_bayes, svm
from workloads import blobs, line_items, normal

FOLDER = Path(__file__).parents[2] / "apps"


@dataclass(frozen=True)
class App:
    make: Callable[[np.random.Generator, int], dict]
    small: int
    large: int
    library: str
    prepare: Callable[..., Callable[[], dict]]
    tolerance: float = 1e-8
    comparable: Callable[[dict], dict] = dict  # applied to both answers, outside the timing


def call(function):
    return lambda **inputs: partial(function, **inputs)


def graph(rng, n):
    """Eight edges a vertex. Their targets are skewed towards low numbers."""
    ends = dict(source=rng.integers(0, n, 8 * n), target=n * rng.random(8 * n) ** 2)
    ends["source"][0] = n - 1
    return dict(edges={name: column.astype(np.int32) for name, column in ends.items()})


def adjacency(source, target):
    """Both sides start from the table of edges, so this is timed too. A repeated edge counts once."""
    n = max(source.max(), target.max()) + 1
    matrix = sparse.csr_array((np.ones(len(source)), (source, target)), (n, n))
    matrix.data[:] = 1
    return matrix


def bfs(edges):
    links = adjacency(**edges)
    order, parents = csgraph.breadth_first_order(links, 0)
    # A level ends after the last child of the level before it.
    ends, children_through = [1], 1 + np.cumsum(np.bincount(parents[order[1:]], minlength=len(parents))[order])
    while ends[-1] < len(order):
        ends.append(children_through[ends[-1] - 1])
    levels = np.full(len(parents), -1)
    levels[order] = np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0))
    return dict(result=levels)


def islands(rng, n):
    """So few edges that there are many components beside the giant one."""
    return dict(edges={name: column[:n] for name, column in graph(rng, n)["edges"].items()})


def components(edges):
    count, labels = csgraph.connected_components(adjacency(**edges), directed=False)
    return dict(components=count, labels=labels)


def renumbered(answer):
    return answer | dict(labels=np.unique(answer["labels"], return_inverse=True)[1])


def pagerank(edges):
    incoming = adjacency(edges["target"], edges["source"])
    n, out_degree = incoming.shape[0], incoming.sum(0)
    rank, stuck, divisor, change = np.ones(n) / n, np.flatnonzero(out_degree == 0), np.maximum(out_degree, 1), 1
    while change > 1e-18:
        following = (0.15 + 0.85 * rank[stuck].sum()) / n + 0.85 * (incoming @ (rank / divisor))
        rank, change = following, ((following - rank) ** 2).sum()
    return dict(result=rank)


def triangles(edges):
    v, w = (column[edges["source"] != edges["target"]] for column in edges.values())
    degree = np.bincount(np.concatenate([v, w]))
    rank = degree * len(degree) + np.arange(len(degree))
    rises = rank[v] < rank[w]
    upward = adjacency(np.where(rises, v, w), np.where(rises, w, v))
    return dict(result=(upward @ upward).multiply(upward).sum())


def clustered(rng, n):
    """The changes hover near the default tolerance for many steps, and rounding would decide where each side stops."""
    return dict(points=blobs(16, 32, 0)(rng, n)["points"], k=16, tol=0.01)


def evenly_spaced(points, k):
    return points[np.arange(k) * len(points) // k]


def kmeans(centers_name, points, k, tol):
    """Stops where the apps do: scikit-learn scales its tolerance by the mean variance."""
    model = cluster.KMeans(k, init=evenly_spaced(points, k), n_init=1, tol=tol / points.var(0, dtype=float).mean())
    return lambda: {centers_name: model.fit(points).cluster_centers_}


def cloud(rng, n):
    """Has no clusters, so that no start converges early, and all end about as well."""
    return dict(points=normal(rng, n, 16), k=16, tol=0, max_steps=5)


def kmeans_plus_plus(points, k, tol, max_steps):
    start, _ = cluster.kmeans_plusplus(points, k, n_local_trials=1, random_state=0)
    return {"found.inertia": cluster.KMeans(k, init=start, n_init=1, tol=tol, max_iter=max_steps).fit(points).inertia_}


def overlapping(rng, n):
    return dict(points=classified(rng, n, 8, 8)[0].astype(float), k=8, steps=5)


def gaussian_mixture(points, k, steps):
    start = dict(
        weights_init=np.ones(k) / k,
        means_init=evenly_spaced(points, k),
        precisions_init=np.tile(np.eye(points.shape[1]), (k, 1, 1)),
    )
    model = mixture.GaussianMixture(k, tol=0, max_iter=steps, init_params="random_from_data", **start).fit(points)
    return {"mixture.weight": model.weights_, "mixture.center": model.means_, "mixture.covariance": model.covariances_}


def two_classes(rng, n):
    x, y = classified(rng, n, 32, 2)
    return dict(x=x.astype(float), y=y)


def gda(x, y):
    model = discriminant_analysis.LinearDiscriminantAnalysis(solver="lsqr").fit(x, y)
    return dict(prior=model.priors_[1], means=model.means_, covariance=model.covariance_)


def responses(rng, n):
    x = normal(rng, n, 32).astype(float)
    return dict(x=x, y=x @ rng.standard_normal(32) + 3 + rng.standard_normal(n), ridge=1)


def linear_regression(x, y, ridge):
    model = linear_model.Ridge(ridge, solver="cholesky").fit(x, y)
    return dict(weights=model.coef_, bias=model.intercept_, r_squared=model.score(x, y))


def logistic_regression(x, y):
    model = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(x, y)
    return dict(weights=model.coef_[0], bias=model.intercept_[0], accuracy=model.score(x, y))


def documents(rng, n):
    topics, rates = rng.integers(0, 10, n, dtype=np.int32), rng.random((10, 200), dtype=np.float32)
    counts = (4 * rates[topics] * rng.random((n, 200), dtype=np.float32)).astype(np.int32)
    return dict(counts=counts, topics=topics, held_out=n // 4)


def multinomial_bayes(counts, topics, held_out):
    """Converts the counts beforehand, since scikit-learn's products of integers do not use BLAS."""
    known, unknown = np.split(counts.astype(float), [-held_out])

    def run():
        model = naive_bayes.MultinomialNB().fit(known, topics[:-held_out])
        return {"model.log_likelihood": model.feature_log_prob_, "predicted": model.predict(unknown)}

    return run


def stretched(rng, n):
    return dict(x=normal(rng, n, 32) @ rng.standard_normal((32, 32)) + 1, k=4)


def pca(x, k):
    model = decomposition.PCA(k, svd_solver="covariance_eigh")
    scores = model.fit_transform(x)
    return dict(components=model.components_, explained=model.explained_variance_ratio_, scores=scores)


def patterns(rng, n):
    return dict(images=(classified(rng, n, 64, 4)[0] > 0).astype(float), units=32, steps=10)


def rbm(images, units, steps):
    """scikit-learn's machine is trained by another rule."""
    rng, (n, d) = np.random.default_rng(0), images.shape
    weights, visible_bias, hidden_bias = 0.1 * rng.standard_normal((d, units)), np.zeros(d), np.zeros(units)

    def up(visible):
        return special.expit(visible @ weights + hidden_bias)

    def down(hidden):
        return special.expit(hidden @ weights.T + visible_bias)

    for _ in range(steps):
        hidden = up(images)
        dreamt = down((rng.random((n, units)) < hidden).astype(float))
        dreamt_hidden = up(dreamt)
        weights += (images.T @ hidden - dreamt.T @ dreamt_hidden) / n
        visible_bias += (images - dreamt).mean(0)
        hidden_bias += (hidden - dreamt_hidden).mean(0)
    return dict(error=((images - down(up(images))) ** 2).mean())


def examples(rng, n):
    x, classes = classified(rng, n, 16, 2)
    return dict(x=x.astype(float), classes=classes, gamma=1 / 16)


def support_vectors(x, classes, gamma):
    model = svm.SVC(gamma=gamma).fit(x, classes)
    return dict(support=model.support_, weights=model.dual_coef_[0])


def binned_weights(answer):
    """A weight near zero may be in only one of the two supports."""
    return dict(weights=np.bincount(answer["support"] % 101, answer["weights"], 101))


def words(rng, n, choices):
    return np.array(choices.split())[rng.integers(0, len(choices.split()), n)]


def unread(n, **types):
    return {name: np.zeros(n, dtype) for name, dtype in types.items()}


def prefixed(prefix, columns):
    return {f"{prefix}_{name}": column for name, column in columns.items()}


def shipments(rng, n):
    plain = line_items(rng, n)["items"]
    items = {name: plain[name] for name in ("quantity", "discount", "tax")}
    items |= dict(extendedprice=plain["price"], shipdate=plain["shipped"])
    items |= dict(orderkey=4 * np.sort(rng.integers(0, n // 4, n)), returnflag=words(rng, n, "A N R"))
    items |= dict(linestatus=words(rng, n, "F O")) | unread(n, partkey="i8", suppkey="i8", linenumber="i4")
    return dict(items=prefixed("l", items))


def warehouse(rng, n):
    """TPC-H's proportions: four items an order and ten orders a customer. An item ships within 121 days."""
    items, m, c = shipments(rng, n)["items"], n // 4, n // 40
    segments = words(rng, c, "AUTOMOBILE BUILDING FURNITURE HOUSEHOLD MACHINERY")
    customers = dict(custkey=np.arange(c), mktsegment=segments)
    customers |= unread(c, name="U1", address="U1", nationkey="i4", phone="U1", acctbal="f8")
    orders = dict(orderkey=4 * np.arange(m), custkey=rng.integers(0, c, m))
    orders |= dict(orderdate=rng.integers(8035, 10441, m, np.int32))
    orders |= unread(m, orderstatus="U1", totalprice="f8", orderpriority="U1", clerk="U1", shippriority="i4")
    items["l_shipdate"] = orders["orderdate"][items["l_orderkey"] // 4] + rng.integers(1, 122, n, np.int32)
    return dict(customers=prefixed("c", customers), orders=prefixed("o", orders), items=items)


def query(text):
    def prepare(**tables):
        db = duckdb.connect()
        for name, columns in tables.items():
            db.from_arrow(pyarrow.table(columns)).create(name)
        return lambda: db.sql(text).fetchnumpy()

    return prepare


# Dates are the apps' defaults, in days since 1970.
Q1 = """select l_returnflag as return_flag, l_linestatus as status, sum(l_quantity) as quantity,
    sum(l_extendedprice) as price, sum(l_extendedprice * (1 - l_discount)) as revenue,
    sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)) as charge, avg(l_quantity) as mean_quantity,
    avg(l_extendedprice) as mean_price, avg(l_discount) as mean_discount, count(*) as rows
    from items where l_shipdate <= 10471 group by all order by return_flag, status"""
Q3 = """select l_orderkey as "order", sum(l_extendedprice * (1 - l_discount)) as revenue, o_orderdate as date,
    o_shippriority as ship_priority
    from customers join orders on o_custkey = c_custkey join items on l_orderkey = o_orderkey
    where c_mktsegment = 'BUILDING' and o_orderdate < 9204 and l_shipdate > 9204
    group by all order by revenue desc, date limit 10"""
Q6 = """select sum(l_extendedprice * l_discount) as result from items
    where l_shipdate >= 8766 and l_shipdate < 9131 and l_discount between 0.045 and 0.075 and l_quantity < 24"""


def letters_as_numbers(answer):
    return answer | {name: answer[name].astype("S1").view(np.uint8) for name in ("return_flag", "status")}


def only_row(answer):
    return dict(result=answer["result"].item())


APPS = {
    "bfs": App(graph, 1_031, 250_007, "SciPy", call(bfs), 0),
    "components": App(islands, 4_099, 1_000_003, "SciPy", call(components), 0, renumbered),
    "gaussian_mixture": App(overlapping, 1_031, 50_021, "scikit-learn", call(gaussian_mixture)),
    "gda": App(two_classes, 2_053, 500_009, "scikit-learn", call(gda)),
    "kmeans": App(clustered, 2_053, 400_009, "scikit-learn", partial(kmeans, "centers"), 2e-3),
    "kmeans_optiml": App(clustered, 2_053, 400_009, "scikit-learn", partial(kmeans, "result"), 2e-3),
    "kmeans_plus_plus": App(cloud, 2_053, 500_009, "scikit-learn", call(kmeans_plus_plus), 2e-2),
    "linear_regression": App(responses, 2_053, 500_009, "scikit-learn", call(linear_regression)),
    "logistic_regression": App(two_classes, 2_053, 100_003, "scikit-learn", call(logistic_regression), 1e-6),
    "naive_bayes": App(documents, 1_031, 200_003, "scikit-learn", multinomial_bayes),
    "pagerank": App(graph, 1_031, 250_007, "SciPy", call(pagerank)),
    "pca": App(stretched, 2_053, 500_009, "scikit-learn", call(pca)),
    "rbm": App(patterns, 509, 10_007, "NumPy", call(rbm), 5e-2),
    "svm": App(examples, 257, 4_001, "scikit-learn", call(support_vectors), 2e-2, binned_weights),
    "tpch_q1": App(shipments, 16_411, 3_000_017, "DuckDB", query(Q1), 1e-10, letters_as_numbers),
    "tpch_q3": App(warehouse, 16_411, 3_000_017, "DuckDB", query(Q3), 1e-10),
    "tpch_q6": App(shipments, 16_411, 3_000_017, "DuckDB", query(Q6), 1e-10, only_row),
    "triangles": App(graph, 1_031, 100_003, "SciPy", call(triangles), 0),
}


def measure(name: str, size: str, raddle: str, runs: int) -> bool:
    """Prints one row. Returns whether the two answers agree."""
    app = APPS[name]
    inputs = app.make(np.random.default_rng(1), getattr(app, size))
    ours, got = compare.time_raddle(raddle, "cpp", FOLDER / f"{name}.rad", inputs, runs)
    theirs, want = compare.time_peer(app.prepare, inputs, runs)
    off = compare.error(app.comparable(got), {key: np.asarray(value) for key, value in app.comparable(want).items()})
    verdict = f"{theirs / ours:.2f}" if off <= app.tolerance else f"wrong ({off:.0e})"
    print(f"| {name} | {size} | {app.library} | {theirs * 1e3:.2f} | {ours * 1e3:.2f} | {verdict} |", flush=True)
    return off <= app.tolerance


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"apps (default: all of {', '.join(APPS)})")
    parser.add_argument("--raddle", required=True, help="path of the raddle binary")
    parser.add_argument("--size", choices=["small", "large"], help="default: both")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.names) - set(APPS):
        parser.error(f"no such app: {', '.join(sorted(unknown))}")
    compare.refuse_slowed_peers(parser)
    warnings.simplefilter("ignore", exceptions.ConvergenceWarning)
    print("| App | Size | Counterpart | Counterpart, ms | Raddle, ms | Ratio |\n|---|---|---|--:|--:|--:|")
    sizes = [options.size] if options.size else ["small", "large"]
    right = [measure(name, size, options.raddle, options.runs) for size in sizes for name in options.names or APPS]
    return int(not all(right))


if __name__ == "__main__":
    sys.exit(main())
