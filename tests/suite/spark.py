#!/usr/bin/env python3
"""Times k-means, logistic regression and TPC-H Q1 on Spark's local-cluster, beside MLlib and Spark SQL."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

HERE = Path(__file__).resolve().parent
ROWS, COLUMNS, FILES = 2_000_000, 32, 8
PROGRAMS = {
    "kmeans": (HERE / "programs/kmeans.rad", [f"d={COLUMNS}", "k=32"]),
    "logreg": (HERE / "programs/logreg.rad", [f"d={COLUMNS}"]),
    "tpch_q1": (HERE / "../../apps/tpch_q1.rad", []),
}
SETTINGS = {
    "spark.cores.max": "2",
    "spark.scheduler.minRegisteredResourcesRatio": "1",
    "spark.executor.memory": "4g",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.log.level": "ERROR",
    # The default of 200 would only slow Spark SQL down on two cores.
    "spark.sql.shuffle.partitions": "2",
}
# With decimals, Spark SQL would do slower arithmetic than the program does.
LINE_ITEMS = """
    select * replace (l_quantity::double as l_quantity, l_extendedprice::double as l_extendedprice,
        l_discount::double as l_discount, l_tax::double as l_tax)
    from '{folder}/lineitem.parquet'"""


def write_points(folder: Path, element: str) -> None:
    rng, kind, rows = np.random.default_rng(1), {"f32": np.float32, "f64": np.float64}[element], ROWS // FILES
    centers, weights = rng.normal(size=(32, COLUMNS)) / 2, rng.normal(size=COLUMNS) / 8
    for number in range(FILES):
        x = (centers[rng.integers(32, size=rows)] + rng.normal(size=(rows, COLUMNS))).astype(kind)
        y = (rng.random(rows) < 1 / (1 + np.exp(-x @ weights))).astype(kind)
        table = pa.table({"x": pa.FixedSizeListArray.from_arrays(x.ravel(), COLUMNS), "y": y})
        pq.write_table(table, folder / f"{number}.parquet", use_dictionary=False, compression="none")


def write_line_items(folder: Path) -> None:
    raw = folder / "_raw"
    subprocess.run(["tpchgen-cli", "parquet", "-s", "1", "--tables", "lineitem", "--output-dir", raw], check=True)
    duckdb.sql(LINE_ITEMS.format(folder=raw)).write_parquet(str(folder / "items.parquet"))
    shutil.rmtree(raw)


def prepare(name: str, options: argparse.Namespace, home: Path) -> list[str | Path]:
    """Makes what is missing, and gives the arguments for spark-submit."""
    element = "f64" if name == "tpch_q1" else options.type
    data = options.work / ("line-items" if name == "tpch_q1" else f"points-{element}")
    if not (data / "_SUCCESS").exists():
        data.mkdir(parents=True, exist_ok=True)
        write_line_items(data) if name == "tpch_q1" else write_points(data, element)
        (data / "_SUCCESS").touch()
    made, (program, sizes) = options.work / f"{name}-{element}", PROGRAMS[name]
    made.mkdir(exist_ok=True)
    if name != "tpch_q1":
        (made / program.name).write_text(program.read_text().replace("f32", element))
        program = made / program.name
    build = [options.raddle, "build", program, *sizes, "--target", "spark", "--out", made]
    subprocess.run(build, check=True, stdout=subprocess.DEVNULL)
    jar, peers, source = made / f"{name}.jar", options.work / "peers.jar", HERE / "SparkPeers.scala"
    if not peers.exists() or peers.stat().st_mtime < source.stat().st_mtime:
        scalac = ["java", "-cp", f"{home}/jars/*:{jar}", "scala.tools.nsc.Main", "-usejavacp", "-nowarn"]
        subprocess.run([*scalac, "-d", peers, source], check=True)
    entry = f"raddle.{name}.{name.title().replace('_', '')}"
    return ["--jars", jar, "--class", "SparkPeers", peers, name, entry, data, element]


def check_scale(options: argparse.Namespace) -> bool:
    """k-means on 2 GB, with 480 MB for the driver and about 430 MB of cache on each of two executors."""
    data, rng, rows, files, steps = options.work / "scale", np.random.default_rng(1), 250_000, 64, 2
    data.mkdir(parents=True, exist_ok=True)
    start = (rng.normal(size=(8, COLUMNS)) * 4).astype(np.float32)
    sums, counts = np.zeros(start.shape), np.zeros(len(start))
    # The clusters are so far apart that every step finds the same ones.
    for number in range(files):
        labels = rng.integers(len(start), size=rows)
        x = start[labels] + rng.random((rows, COLUMNS), dtype=np.float32)
        members = np.eye(len(start))[labels]
        sums, counts = sums + members.T @ x, counts + members.sum(axis=0)
        table = pa.table({f"x{column}": values for column, values in enumerate(np.ascontiguousarray(x.T))})
        pq.write_table(table, data / f"{number}.parquet", use_dictionary=False, compression="none")
    command = [
        options.raddle,
        "run",
        PROGRAMS["kmeans"][0],
        f"points={data}",
        f"start={start.tolist()}",
        f"steps={steps}",
    ]
    command += [
        "--json",
        "--target",
        "spark",
        "--master",
        "local-cluster[2,1,1024]",
        "--conf",
        "spark.driver.memory=480m",
    ]
    centers = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["centers"]
    shutil.rmtree(data)
    error = np.abs(centers - sums / counts[:, None]).max()
    print(f"scale: {files * rows * COLUMNS * 4 / 1e9:.2f} GB, and the centres are within {error:.1e}")
    return bool(error < 1e-4)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"workloads (default: all of {', '.join(PROGRAMS)})")
    parser.add_argument("--raddle", required=True, help="path of the raddle binary")
    parser.add_argument(
        "--work", required=True, type=lambda text: Path(text).resolve(), help="a folder for data and jars"
    )
    parser.add_argument("--type", default="f64", choices=["f32", "f64"], help="of the points; MLlib computes in f64")
    parser.add_argument("--prepare-only", action="store_true", help="make the data and the jars, and time nothing")
    parser.add_argument("--conf", action="append", default=[], help="KEY=VALUE for Spark")
    parser.add_argument("--scale", action="store_true", help="only check k-means on more than memory holds")
    options = parser.parse_args()
    setup = subprocess.run([options.raddle, "setup", "spark"], check=True, capture_output=True, text=True)
    if options.scale:
        return 0 if check_scale(options) else 1
    home = Path(re.findall(r"Spark \S+ \((.*)\)", setup.stderr)[-1])
    environment = {**os.environ, "SPARK_HOME": str(home), "SPARK_LOCAL_IP": "127.0.0.1", "SPARK_SCALA_VERSION": "2.13"}
    submit: list[str | Path] = [home / "bin/spark-submit", "--master", "local-cluster[2,1,4096]"]
    submit += [word for key, value in SETTINGS.items() for word in ("--conf", f"{key}={value}")]
    submit += [word for setting in options.conf for word in ("--conf", setting)]
    for name in options.names or PROGRAMS:
        arguments = prepare(name, options, home)
        if options.prepare_only:
            continue
        done = subprocess.run([*submit, *arguments], env=environment, capture_output=True, text=True)
        if done.returncode != 0:
            print(done.stdout, done.stderr[max(done.stderr.find("Exception in thread"), 0) :][:4000], file=sys.stderr)
            return 1
        times = {side: float(seconds) for side, seconds in re.findall(r"^time\t(.*)\t(.*)$", done.stdout, re.MULTILINE)}
        ours = times.pop("raddle")
        peers = ", ".join(f"{side} {seconds * 1e3:.0f} ms" for side, seconds in times.items())
        print(f"{name}: Raddle {ours * 1e3:.0f} ms, {peers}: {min(times.values()) / ours:.2f}x")
    return 0


if __name__ == "__main__":
    sys.exit(main())
