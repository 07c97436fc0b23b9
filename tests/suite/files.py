#!/usr/bin/env python3
"""Times the loading of large files beside Polars, and TPC-H Q1 from files beside DuckDB. Checks every answer.

The inputs take 5 GB in --data, and are made once. Each side runs in a process of its own, from the page cache.
It needs these from PyPI: duckdb, duckdb-cli, numpy, polars, pyarrow and tpchgen-cli.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow
import pyarrow.parquet

APPS = Path(__file__).resolve().parents[2] / "apps"
WIDTH = 16
# The mean length of `l_comment`.
COMMENT_BYTES = 26.5
MATRIX = "f64[n, d]"
NUMBERS = "(" + ", ".join(f"x{column}: f64" for column in range(WIDTH)) + ")[n]"
ITEMS = """(
    l_orderkey: i64, l_partkey: i64, l_suppkey: i64, l_linenumber: i32, l_quantity: f64, l_extendedprice: f64,
    l_discount: f64, l_tax: f64, l_returnflag: str, l_linestatus: str, l_shipdate: i32, l_commitdate: i32,
    l_receiptdate: i32, l_shipinstruct: str, l_shipmode: str{}
)[n]"""

# The file, the type that it binds to, the column that is summed as a check, and what Polars reads of it.
LOADS = {
    "floats.csv, table": ("floats.csv", NUMBERS, "x1", "pl.read_csv(path)"),
    "floats.csv, matrix": ("floats.csv", MATRIX, "x1", "pl.read_csv(path)"),
    "lineitem.csv, 15 columns": ("lineitem.csv", ITEMS.format(""), "l_tax", "pl.read_csv(path, columns=range(15))"),
    "lineitem.csv, with comments": ("lineitem.csv", ITEMS.format(", l_comment: str"), "l_tax", "pl.read_csv(path)"),
    "floats.parquet, table": ("floats.parquet", NUMBERS, "x1", "pl.read_parquet(path)"),
    "floats.parquet, matrix": ("floats.parquet", MATRIX, "x1", "pl.read_parquet(path)"),
    "lineitem.parquet, 15 columns": (
        "lineitem.parquet",
        ITEMS.format(""),
        "l_tax",
        "pl.read_parquet(path, columns=list(range(15)))",
    ),
}

POLARS = """import json, sys, time, polars as pl
path, start = sys.argv[1], time.perf_counter()
frame = {}
print(json.dumps([time.perf_counter() - start, float(frame[sys.argv[2]].sum())]))"""

Q1 = """select l_returnflag, l_linestatus, sum(l_quantity), sum(l_extendedprice),
    sum(l_extendedprice * (1 - l_discount)), sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)),
    avg(l_quantity), avg(l_extendedprice), avg(l_discount), count(*)
    from {} where l_shipdate <= date '1998-09-02' group by all order by all"""


def tool(name):
    return shutil.which(name, path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}") or name


def make_inputs(folder):
    def floats(rows):
        return np.random.default_rng(rows).standard_normal((WIDTH, rows))

    def columns(rows):
        return {f"x{at}": column for at, column in enumerate(floats(rows))}

    def generate(kind):
        subprocess.run([tool("tpchgen-cli"), kind, "-s1", "--tables=lineitem", f"--output-dir={folder}"], check=True)

    makers = {
        "floats.csv": lambda path: pl.DataFrame(columns(3_200_000)).write_csv(path),
        "floats.parquet": lambda path: pyarrow.parquet.write_table(pyarrow.table(columns(7_800_000)), path),
        "floats.npy": lambda path: np.save(path, floats(7_812_500)),
    } | {f"lineitem.{kind}": lambda path: generate(path.suffix[1:]) for kind in ("parquet", "csv", "tbl")}
    folder.mkdir(parents=True, exist_ok=True)
    for name, make in makers.items():
        if not (folder / name).exists():
            make(folder / name)


def process(*words):
    """The seconds that a command takes, its peak memory in bytes, and the JSON that it prints."""
    start = time.perf_counter()
    child = subprocess.Popen([str(word) for word in words], stdout=subprocess.PIPE)
    output = child.stdout.read() if child.stdout else b""
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit(f"{words} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024, json.loads(output)


def side_by_side(runs, *sides):
    """For each side, the medians of what it gives, over `runs` turns after one to warm up."""
    turns = [[side() for side in sides] for _ in range(runs + 1)][1:]
    return [np.median(outcomes, axis=0) for outcomes in zip(*turns, strict=True)]


def time_load(options, name):
    file, declared, column, reading = LOADS[name]
    path, program, result = options.data / file, options.data / "load.rad", options.data / "result.json"
    # A program that reads every column, since one that it never reads may be skipped.
    total, last = ("sum(t[:, 1])", "t[0, 0]") if declared == MATRIX else (f"sum(t.{column})", "t[n - 1]")
    program.write_text(f"pub fn main(t: {declared}) = ({total}, n, {last})")

    def ours():
        _, peak, times = process(options.raddle, "bench", program, f"t={path}", "--runs=1", "--json", "--out", result)
        total, rows, _ = json.loads(result.read_text())
        row_bytes = 8 * WIDTH if declared == MATRIX else 8 * declared.count("64") + 4 * declared.count("32")
        text_bytes = COMMENT_BYTES if "l_comment" in declared else 0
        return times["load_s"], total, peak / (rows * (row_bytes + 4 * declared.count(": str") + text_bytes))

    def polars():
        return process(sys.executable, "-c", POLARS.format(reading), path, column)[2]

    (own, total, memory), (peer, expected) = side_by_side(options.runs, ours, polars)
    np.testing.assert_allclose(total, expected, rtol=1e-9)
    size = path.stat().st_size / 1e6
    print(f"| {name} | {size:.0f} | {peer * 1e3:.0f} | {own * 1e3:.0f} | {peer / own:.2f} | {memory:.2f} |", flush=True)


def time_query(options, kind):
    path = options.data / f"lineitem.{kind}"
    names = pyarrow.parquet.read_schema(path.with_suffix(".parquet")).names
    source = f"read_csv('{path}', delim='|', header=false, names={names})" if kind == "tbl" else f"'{path}'"

    def ours():
        seconds, _, rows = process(options.raddle, "run", APPS / "tpch_q1.rad", f"items={path}", "--cpp", "--json")
        return [seconds, *(value for row in rows for value in list(row.values())[2:])]

    def peer():
        with duckdb.connect() as database:
            start = time.perf_counter()
            rows = database.sql(Q1.format(source)).fetchall()
            return [time.perf_counter() - start, *(float(value) for row in rows for value in row[2:])]

    def peer_process():
        return [process(tool("duckdb"), "-no-init", "-json", "-c", Q1.format(source))[0]]

    (own, *answer), (query, *expected), (whole,) = side_by_side(options.runs, ours, peer, peer_process)
    np.testing.assert_allclose(answer, expected, rtol=1e-10)
    times = " | ".join(f"{seconds * 1e3:.0f}" for seconds in (own, whole, query))
    print(f"| {path.name} | {times} | {whole / own:.2f} | {query / own:.2f} |", flush=True)


def time_mapping(options):
    path, program = options.data / "floats.npy", options.data / "first.rad"
    program.write_text("pub fn main(x: f64[n, d]) = x[n - 1, d - 1]")
    runs = [process(options.raddle, "run", program, f"x={path}", "--cpp", "--json") for _ in range(options.runs + 1)]
    np.testing.assert_equal(runs[0][2], np.load(path, mmap_mode="r")[-1, -1])
    print(f"A whole run on a 1 GB .npy file takes {statistics.median(run[0] for run in runs[1:]) * 1e3:.1f} ms.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the rows whose name has this, or Q1, or npy")
    parser.add_argument("--raddle", required=True, help="path of the raddle binary")
    parser.add_argument("--data", required=True, type=Path, help="the folder for the inputs")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    # A child's peak memory counts its parent's, so this process must stay small.
    with ProcessPoolExecutor(1) as other_process:
        other_process.submit(make_inputs, options.data).result()
    print("| Load | MB | Polars, ms | Raddle, ms | Ratio | Peak memory over the columns |\n|---|---|---|---|---|---|")
    for name in (name for name in LOADS if options.pattern in name):
        time_load(options, name)
    print(
        "\n| Q1 from | Raddle's process, ms | DuckDB's | Its query alone | Ratio | To the query |\n" + "|---" * 6 + "|"
    )
    for kind in (kind for kind in ("parquet", "csv", "tbl") if options.pattern in f"Q1 {kind}"):
        time_query(options, kind)
    if options.pattern in "npy":
        time_mapping(options)


if __name__ == "__main__":
    main()
