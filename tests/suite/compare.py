#!/usr/bin/env python3
"""Times Raddle beside its peers on the same inputs in one run, and checks every answer.

A row's ratio is the fastest right peer's time over Raddle's. Without --raddle only the peers run.
The GPU size is too large for the float64 reference: there every answer is held against the first
peer's, so check Raddle at --size cpu as well.
"""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
PEER_MODULES = {"cpu": ["peers_cpu", "peers_jax", "peers_futhark"], "gpu": ["peers_jax", "peers_gpu", "peers_futhark"]}


def on_host(array) -> np.ndarray:
    if hasattr(array, "cpu"):
        return array.cpu().numpy()
    return array.get() if hasattr(array, "__cuda_array_interface__") and hasattr(array, "get") else np.asarray(array)


def error(result: dict, expected: dict) -> float:
    worst = 0.0
    for name, want in expected.items():
        got = on_host(result[name])
        if got.shape != want.shape or not np.isfinite(got).all():
            return float("inf")
        if not np.array_equal(got, want):
            worst = max(worst, float(np.linalg.norm(got.astype(float) - want) / np.linalg.norm(want.astype(float))))
    return worst


def await_quiet() -> None:
    """OpenBLAS's threads spin on after a call, such as the check of an answer, and would slow the next contender."""
    for _ in range(50):
        used = time.process_time()
        time.sleep(0.02)
        if time.process_time() - used < 0.002:
            return


def time_peer(prepare, inputs: dict, runs: int) -> tuple[float, dict]:
    run = prepare(**inputs)
    await_quiet()
    result, times = run(), []
    for _ in range(runs):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times), result


def bindings(inputs: dict, folder: Path) -> list[str]:
    words = []
    for name, value in inputs.items():
        if isinstance(value, dict):
            np.savez(folder / f"{name}.npz", **value)
            value = folder / f"{name}.npz"
        elif isinstance(value, np.ndarray):
            np.save(folder / f"{name}.npy", value)
            value = folder / f"{name}.npy"
        words.append(f"{name}={value}")
    return words


def time_raddle(raddle: str, target: str, program: Path, inputs: dict, runs: int) -> tuple[float, dict]:
    with tempfile.TemporaryDirectory() as name:
        out = Path(name) / "result.out.npz"
        command = [
            raddle,
            "bench",
            str(program),
            *bindings(inputs, Path(name)),
            "--target",
            target,
            "--runs",
            str(runs),
        ]
        command += ["--no-fallback"] * (target == "cuda")
        await_quiet()
        report = subprocess.run([*command, "--out", out, "--json"], stdout=subprocess.PIPE, check=True)
        return statistics.median(json.loads(report.stdout)["runs_s"]), dict(np.load(out))


def measure(name: str, workload, peers: dict, options) -> float | None:
    """Prints one row. Returns its ratio: 0 where Raddle failed or was wrong, None where there is none."""
    inputs = workload.make(np.random.default_rng(options.seed), workload.sizes[options.size])
    expected = None if options.size == "gpu" else workload.reference(**inputs)
    contenders = {peer: partial(time_peer, prepare, inputs, options.runs) for peer, prepare in peers.items()}
    if options.raddle:
        contenders["raddle"] = partial(
            time_raddle, options.raddle, options.target, workload.program, inputs, options.runs
        )
    right, cells = {}, []
    for contender, run in contenders.items():
        try:
            seconds, result = run()
        except Exception as failure:
            cells.append(f"{contender} FAILED ({str(failure)[:80]!r})")
            continue
        if expected is None and contender == "raddle":
            cells.append("raddle UNCHECKED (no peer ran)")
            continue
        expected = expected or {key: on_host(value) for key, value in result.items()}
        off = error(result, expected)
        if off <= workload.tolerance:
            right[contender] = seconds
        cells.append(f"{contender} {seconds * 1e3:.3f} ms" + ("" if contender in right else f" WRONG ({off:.0e})"))
    ours = right.pop("raddle", None)
    ratio = None if not options.raddle else 0.0 if ours is None else min(right.values()) / ours if right else None
    print(f"{name:14} {'' if ratio is None else f'{ratio:5.2f}x':7} {', '.join(cells)}", flush=True)
    return ratio


def refuse_slowed_peers(parser: argparse.ArgumentParser) -> None:
    if "OPENBLAS_CORETYPE" in os.environ:
        parser.error("OPENBLAS_CORETYPE slows the peers: start with env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE")


def main(workloads: dict, modules: dict[str, list[str]]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"workloads (default: all of {', '.join(workloads)})")
    parser.add_argument("--raddle", help="path of the raddle binary")
    parser.add_argument("--target", default="cpp", choices=["interp", "cpp", "cuda", "scala", "spark"])
    parser.add_argument("--size", default="cpu", choices=["small", "cpu", "gpu"])
    parser.add_argument("--no-peers", action="store_true", help="only time and check Raddle")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--mean", type=float, default=0, help="fail below this geometric mean")
    parser.add_argument("--least", type=float, default=0, help="fail if any ratio is below this")
    options = parser.parse_args()
    if options.no_peers and options.size == "gpu":
        parser.error("--size gpu needs a peer to check the answers against")
    wanted = [] if options.no_peers else modules["gpu" if options.target == "cuda" else "cpu"]
    if wanted and options.target != "cuda":
        refuse_slowed_peers(parser)
    if options.target == "cuda":
        os.environ.setdefault("FUTHARK_BACKENDS", "cuda")
    tables = [importlib.import_module(module).PEERS for module in wanted]
    ratios = {}
    for name in options.names or workloads:
        peers = {peer: prepare for table in tables for peer, prepare in table.get(name, {}).items()}
        if (ratio := measure(name, workloads[name], peers, options)) is not None:
            ratios[name] = ratio
    if failed := [name for name, ratio in ratios.items() if ratio == 0]:
        print(f"failed or wrong: {', '.join(failed)}")
        return 1
    if not ratios:
        return int(bool(options.mean or options.least))
    mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
    print(f"geometric mean {mean:.2f}x the fastest peer; least {ratios[worst]:.2f}x ({worst})")
    return int(mean < options.mean or ratios[worst] < options.least)


if __name__ == "__main__":
    from workloads import WORKLOADS

    sys.exit(main(WORKLOADS, PEER_MODULES))
