#!/usr/bin/env python3
"""Times each library function on large input beside NumPy, and checks its answer.

Each time is the least of --runs calls, and a row's ratio is NumPy's time over Raddle's.
"""

import argparse
import json
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np
from compare import await_quiet, bindings

N = 8_000_000
TYPES = {"float32": "f32", "float64": "f64", "int32": "i32", "int64": "i64", "uint8": "u8"}
Maker = Callable[[np.random.Generator], np.ndarray]


def normal(*shape: int, dtype: type = np.float32) -> Maker:
    return lambda rng: rng.standard_normal(shape).astype(dtype)


def below(limit: int, count: int = N, dtype: type = np.int64) -> Maker:
    return lambda rng: rng.integers(0, limit, count).astype(dtype)


def positive_definite(rng: np.random.Generator) -> np.ndarray:
    a = rng.standard_normal((1200, 1200))
    return a @ a.T + np.eye(1200)


# A case names its inputs by the parameters of its NumPy function.
INPUTS: dict[str, Maker] = {
    "x": normal(N),
    "y": normal(N, dtype=np.float64),
    "ascending": lambda rng: np.sort(normal(N // 8)(rng)),
    "probes": normal(N // 4),
    "k2": below(2),
    "k100": below(100),
    "k100k": below(100_000),
    "at": below(N),
    "ints": below(2**31, dtype=np.int32),
    "bytes": below(256, dtype=np.uint8),
    "sparse": lambda rng: below(500_000, N // 2)(rng) * 1_000_003,
    "others": lambda rng: rng.permutation(1_000_000)[:500_000] * 1_000_003,
    "wide": normal(2000, 4000),
    "tall": normal(N // 8, 8),
    "left": normal(1500, 2000),
    "slab": normal(100_000, 64),
    "small": normal(64, 64),
    "v2000": normal(2000),
    "v4000": normal(4000),
    "stack": normal(100_000, 8, 8),
    "a": normal(1200, 1200, dtype=np.float64),
    "b": normal(1200, dtype=np.float64),
    "spd": positive_definite,
    "table": normal(4000, 300, dtype=np.float64),
}


def scattered(x: np.ndarray, at: np.ndarray) -> np.ndarray:
    out = np.zeros_like(x)
    out[at] = x
    return out


def bucket_max(k100k: np.ndarray, x: np.ndarray) -> np.ndarray:
    out = np.full(100_000, -np.inf, np.float32)
    np.maximum.at(out, k100k, x)
    return out


def joined(sparse: np.ndarray, others: np.ndarray) -> np.ndarray:
    order = np.argsort(others)
    found = order[np.searchsorted(others[order], sparse).clip(max=len(others) - 1)]
    return found[others[found] == sparse]


def largest(x: np.ndarray, k: int) -> np.ndarray:
    return np.sort(x[np.argpartition(x, -k)[-k:]])[::-1]


def group_sum(keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(np.unique(keys, return_inverse=True)[1], values)


CASES: dict[str, Callable[..., Any]] = {
    "sort(x)": lambda x: np.sort(x),
    "sort(y)": lambda y: np.sort(y),
    "sort(ints)": lambda ints: np.sort(ints),
    "sort(k100)": lambda k100: np.sort(k100),
    "sort(bytes)": lambda bytes: np.sort(bytes, kind="stable"),
    "sort(wide)": lambda wide: np.sort(wide),
    "sort(tall)": lambda tall: np.sort(tall),
    "argsort(y)": lambda y: np.argsort(y),
    "argsort(zip(k100, x))": lambda k100, x: np.lexsort((x, k100)),
    "x[top_k(x, 10)]": lambda x: largest(x, 10),
    "x[top_k(x, 100000)]": lambda x: largest(x, 100_000),
    "median(x)": lambda x: np.median(x),
    "median(wide, axis = 1)": lambda wide: np.median(wide, axis=1),
    "median(tall, axis = 0)": lambda tall: np.median(tall, axis=0),
    "searchsorted(ascending, probes)": lambda ascending, probes: np.searchsorted(ascending, probes),
    "unique(sparse)": lambda sparse: np.unique(sparse),
    "unique(k100)": lambda k100: np.unique(k100),
    "isin(sparse, others)": lambda sparse, others: np.isin(sparse, others),
    "isin(at, k100k[:1000])": lambda at, k100k: np.isin(at, k100k[:1000]),
    "join(sparse, others).1": joined,
    "cumsum(y)": lambda y: np.cumsum(y),
    "cumsum(wide, axis = 0)": lambda wide: np.cumsum(wide, axis=0),
    "cumsum(wide, axis = 1)": lambda wide: np.cumsum(wide, axis=1),
    "scan(x, -inf, maximum)": lambda x: np.maximum.accumulate(x),
    "x[x > 0]": lambda x: x[x > 0],
    "nonzero(k2)": lambda k2: np.flatnonzero(k2),
    "nonzero(x > 3)": lambda x: np.flatnonzero(x > 3),
    "x[at]": lambda x, at: x[at],
    "scatter(zeros(f32, len(x)), at, x)": scattered,
    "bucket_count(2, k2)": lambda k2: np.bincount(k2),
    "bucket_sum(100, k100, y)": lambda k100, y: np.bincount(k100, y),
    "bucket_sum(100000, k100k, y)": lambda k100k, y: np.bincount(k100k, y),
    "bucket_sum(len(y), at, y)": lambda at, y: np.bincount(at, y, N),
    "bucket_reduce(100000, k100k, x, -inf, maximum)": bucket_max,
    "group_sum(k100, y).1": lambda k100, y: np.bincount(k100, y),
    "group_sum(sparse, y[:len(sparse)]).1": lambda sparse, y: group_sum(sparse, y[: len(sparse)]),
    "group_count(sparse).1": lambda sparse: np.unique(sparse, return_counts=True)[1],
    "transpose(wide)": lambda wide: wide.T.copy(),
    "transpose(tall)": lambda tall: tall.T.copy(),
    "concat(x, reverse(x))": lambda x: np.concatenate([x, x[::-1]]),
    "sum(y)": lambda y: y.sum(),
    "argmax(x)": lambda x: x.argmax(),
    "max(x)": lambda x: x.max(),
    "sum(wide, axis = 0)": lambda wide: wide.sum(axis=0),
    "sum(wide, axis = 1)": lambda wide: wide.sum(axis=1),
    "max(tall, axis = 0)": lambda tall: tall.max(axis=0),
    "argmin(tall, axis = 1)": lambda tall: tall.argmin(axis=1),
    "argmin(wide, axis = 0)": lambda wide: wide.argmin(axis=0),
    "variance(x)": lambda x: x.var(),
    "variance(wide, axis = 0)": lambda wide: wide.var(axis=0),
    "y @ y": lambda y: y @ y,
    "wide @ v4000": lambda wide, v4000: wide @ v4000,
    "v2000 @ wide": lambda v2000, wide: v2000 @ wide,
    "left @ wide": lambda left, wide: left @ wide,
    "a @ spd": lambda a, spd: a @ spd,
    "wide @ transpose(wide)": lambda wide: wide @ wide.T,
    "slab @ small": lambda slab, small: slab @ small,
    "transpose(slab) @ slab": lambda slab: slab.T @ slab,
    "stack @ stack": lambda stack: stack @ stack,
    "outer(v2000, v4000)": lambda v2000, v4000: np.outer(v2000, v4000),
    "solve(a, b)": lambda a, b: np.linalg.solve(a, b),
    "inv(a)": lambda a: np.linalg.inv(a),
    "det(a / 21)": lambda a: np.linalg.det(a / 21),
    "cholesky(spd)": lambda spd: np.linalg.cholesky(spd),
    "eigh(spd).0": lambda spd: np.linalg.eigh(spd)[0],
    "svd(table).1": lambda table: np.linalg.svd(table, full_matrices=False)[1],
    f"random_uniform(1, 0..{N})": lambda: np.random.default_rng().random(N),
    f"random_normal(1, 0..{N})": lambda: np.random.default_rng().standard_normal(N),
    f"random_int(1, 0..{N}, 1000)": lambda: np.random.default_rng().integers(0, 1000, N),
    f"permutation(1, {N})": lambda: np.random.default_rng().permutation(N),
}


def time_numpy(function: Callable[..., Any], inputs: dict[str, np.ndarray], runs: int) -> tuple[float, np.ndarray]:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        result = function(**inputs)
        times.append(time.perf_counter() - start)
        if sum(times) > 0.5:
            break
    return min(times), np.asarray(result)


def time_raddle(raddle: str, expression: str, inputs: dict[str, np.ndarray], runs: int) -> tuple[float, np.ndarray]:
    parameters = [f"{name}: {TYPES[array.dtype.name]}[{', '.join('_' * array.ndim)}]" for name, array in inputs.items()]
    with tempfile.TemporaryDirectory() as name:
        program, out = Path(name) / "case.rad", Path(name) / "result.npz"
        program.write_text(f"pub fn main({', '.join(parameters)}) = (answer = {expression})\n")
        options = ["--cpp", "--json", "--runs", str(runs), "--out", str(out)]
        command = [raddle, "bench", str(program), *bindings(inputs, Path(name)), *options]
        await_quiet()
        report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        return min(report["runs_s"]), np.load(out)["answer"]


def agrees(got: np.ndarray, want: np.ndarray) -> bool:
    if got.shape != want.shape or want.dtype.kind != "f":
        return np.array_equal(got, want)
    return bool(np.abs(got - want).max() <= (1e-4 if want.dtype == np.float32 else 1e-8) * np.abs(want).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression that chooses cases")
    parser.add_argument("--raddle", required=True)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    print("| Expression | Raddle, ms | NumPy, ms | Ratio |\n|---|--:|--:|--:|")
    for expression, function in CASES.items():
        if not re.search(options.pattern, expression):
            continue
        names = signature(function).parameters
        inputs = {name: INPUTS[name](np.random.default_rng(list(name.encode()))) for name in names}
        ours, got = time_raddle(options.raddle, expression, inputs, options.runs)
        theirs, want = time_numpy(function, inputs, options.runs)
        # Random streams differ, so only their shapes can be compared.
        is_right = agrees(got, want) if inputs else got.shape == want.shape
        verdict = f"{theirs / ours:.2f}" if is_right else "wrong"
        print(f"| `{expression}` | {ours * 1e3:.1f} | {theirs * 1e3:.1f} | {verdict} |", flush=True)


if __name__ == "__main__":
    main()
