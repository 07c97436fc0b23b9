#!/usr/bin/env python3
"""Times whole `raddle run` processes on a machine with a GPU, and holds `auto` against the better of cpp and cuda.

Inputs come from files in the page cache, the kernels are already compiled, and the result is not written.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from compare import bindings
from workloads import WORKLOADS


def seconds(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def prepare(raddle: str, size: str, parent: str, name: str) -> tuple[list[str], dict]:
    """Writes the inputs and fills the cache. Gives the command, and what `auto` makes of it."""
    workload, folder = WORKLOADS[name], Path(tempfile.mkdtemp(dir=parent))
    words = [str(workload.program), *bindings(workload.make(np.random.default_rng(1), workload.sizes[size]), folder)]
    command = [raddle, "run", *words, "--no-fallback", "--target"]
    for target in ("cpp", "cuda"):
        seconds([*command, target])
    return command, json.loads(subprocess.check_output([raddle, "explain", *words, "--json"]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads (default: all)")
    parser.add_argument("--raddle", required=True, help="path of the raddle binary")
    parser.add_argument("--size", default="gpu", choices=["small", "cpu", "gpu"])
    parser.add_argument("--runs", type=int, default=5, help="each time is the least of so many")
    parser.add_argument("--most", type=float, default=1.2, help="fail if auto takes this many times the better time")
    options = parser.parse_args()
    names, worst = options.names or list(WORKLOADS), 0.0
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor() as pool:
        prepared = list(pool.map(partial(prepare, options.raddle, options.size, folder), names))
        for name, (command, report) in zip(names, prepared, strict=True):
            # The targets take turns, so that a slow spell of the machine does not fall on one alone.
            turns = [[seconds([*command, target]) for target in ("cpp", "cuda", "auto")] for _ in range(options.runs)]
            cpp, cuda, auto = np.min(turns, axis=0)
            ratio, forecast = auto / min(cpp, cuda), report["forecast"]
            worst = max(worst, ratio)
            print(
                f"{name:14} cpp {cpp:.3f} s, cuda {cuda:.3f} s, auto {auto:.3f} s: {ratio:.2f} of the better. "
                f"Took {report['target']}, expecting {forecast['cpu_s']:.3f} s and {forecast['gpu_s']:.3f} s",
                flush=True,
            )
    return int(worst > options.most)


if __name__ == "__main__":
    sys.exit(main())
