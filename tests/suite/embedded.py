#!/usr/bin/env python3
"""Times each workload from Python and from built C libraries, as a ratio to `raddle bench` in the same run.

It needs the `raddle` package, and for --target cuda also CuPy. The C functions are called through ctypes.
"""

import argparse
import ctypes
import re
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import raddle
from compare import bindings, error, time_raddle
from workloads import WORKLOADS

SCALARS = {"int32_t": ctypes.c_int32, "int64_t": ctypes.c_int64, "float": ctypes.c_float, "double": ctypes.c_double}


def median_time(call: Callable[[], object], runs: int) -> float:
    times = []
    for _ in range(runs + 2):
        start = time.perf_counter()
        _kept = call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[2:])


def flattened(inputs: dict) -> dict[str, Any]:
    tables = {name: value for name, value in inputs.items() if isinstance(value, dict)}
    return inputs | {f"{name}_{field}": column for name, table in tables.items() for field, column in table.items()}


def library_call(
    options: Any, program: Path, inputs: dict, fixed: list[str], folder: str
) -> tuple[Callable, list[str]]:
    """Builds a library. Gives a call of it, and the words that would fix each size."""
    command = [options.raddle, "build", str(program), *fixed, "--target", options.target, "--out", folder]
    subprocess.run(command + ["--no-fallback"] * (options.target == "cuda"), stdout=subprocess.DEVNULL, check=True)
    header, values = Path(folder, f"{program.stem}.h").read_text(), flattened(inputs)
    sizes: dict[str, int] = {}
    for name, shape in re.findall(r"(\w+) has the shape \[(.*)\]", header):
        sizes |= {size: length for size, length in zip(shape.split(", "), values[name].shape, strict=True)}
    arguments: list[object] = []
    for kind, name in re.findall(r"(\S+) (\w+),", header.split(f"int {program.stem}_main(")[1].split(";")[0])[:-1]:
        value: Any = (values | sizes)[name]
        if kind in SCALARS:
            arguments.append(SCALARS[kind](value))
        else:
            arguments.append(ctypes.c_void_p(value.ctypes.data if isinstance(value, np.ndarray) else value.data.ptr))
    library, result = ctypes.CDLL(f"{folder}/lib{program.stem}.so"), ctypes.create_string_buffer(4096)
    main, free = library[f"{program.stem}_main"], library[f"{program.stem}_main_free"]

    def call() -> None:
        if status := main(*arguments, result, None):
            raise RuntimeError(f"{program.stem}_main failed with status {status}")
        free(result)

    return call, [f"{size}={length}" for size, length in sizes.items() if not size.isdigit()]


def on_gpu(value: Any) -> Any:
    import cupy

    if isinstance(value, dict):
        return {name: on_gpu(part) for name, part in value.items()}
    return cupy.asarray(value) if isinstance(value, np.ndarray) else value


def measure(name: str, options: Any) -> dict[str, float]:
    workload = WORKLOADS[name]
    inputs = workload.make(np.random.default_rng(1), workload.sizes[options.size])
    resident = on_gpu(inputs) if options.target == "cuda" else inputs
    program = raddle.load(workload.program, options.target, no_fallback=True)
    folder = tempfile.TemporaryDirectory()
    call_open, sizes = library_call(options, workload.program, resident, [], f"{folder.name}/open")
    call_fixed, _ = library_call(options, workload.program, resident, sizes, f"{folder.name}/fixed")
    calls = {"Python": lambda: program.main(**resident), "C, fixed": call_fixed, "C, open": call_open}
    # A machine's speed drifts, so the turns are short, and the command's inputs are written only once.
    files, rounds = dict(word.split("=", 1) for word in bindings(inputs, Path(folder.name))), []
    for _ in range(options.rounds):
        bench, expected = time_raddle(options.raddle, options.target, workload.program, files, options.runs)
        rounds.append([bench, *(median_time(call, options.runs) for call in calls.values())])
    if error(program.main(**resident)._asdict(), expected) > workload.tolerance:
        sys.exit(f"{name}: Python's answer is not the command's")
    bench, *times = map(min, zip(*rounds, strict=True))
    ratios = {caller: seconds / bench for caller, seconds in zip(calls, times, strict=True)}
    cells = " | ".join(f"{ratio:.2f}" for ratio in ratios.values())
    print(f"| {name} | {bench * 1e3:.2f} | {cells} |", flush=True)
    raddle.release_memory(program)
    folder.cleanup()
    return ratios


def measure_overhead() -> None:
    x = np.ones(4, np.float32)
    for result in ("sum(x)", "x * 2", "(low = min(x), twice = x * 2)"):
        main = raddle.compile(f"pub fn main(x: f32[n]) = {result}", "cpp").main
        seconds = min(timeit.repeat("main(x)", "main(x)", repeat=5, number=100_000, globals={"main": main, "x": x}))
        print(f"a whole call of {result}: {seconds * 10:.2f} µs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads (default: all, and the cost of a tiny call)")
    parser.add_argument("--raddle", default="raddle", help="path of the raddle binary")
    parser.add_argument("--target", default="cpp", choices=["cpp", "cuda"])
    parser.add_argument("--size", default="cpu", choices=["small", "cpu", "gpu"])
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--rounds", type=int, default=5, help="take turns, and keep the least median of each")
    options = parser.parse_args()
    print("| Workload | bench, ms | Python | C, sizes fixed | C, none fixed |\n|---|--:|--:|--:|--:|")
    rows = [measure(name, options) for name in options.names or WORKLOADS]
    means = " | ".join(f"{statistics.geometric_mean(row[caller] for row in rows):.2f}" for caller in rows[0])
    print(f"| Geometric mean | | {means} |")
    if not options.names:
        measure_overhead()


if __name__ == "__main__":
    main()
