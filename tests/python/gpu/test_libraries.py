"""PyTorch, JAX and CuPy on a real GPU, with the manual's examples that need one. Run it with pytest there."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cupy
import jax
import numpy as np
import pytest
import raddle
import torch

sys.path.append(str(Path(__file__).parents[1]))
from test_manual import run_page  # noqa: E402

SOURCE = """
pub fn main(x: f32[n, d], picks: i64[m]) =
    (twice = x * 2, wide = picks + (1 << 40), big = picks > 0, sums = sum(x, axis = 0))
pub fn bump(x: f32[n]) = x + 1
pub fn forever(x: f32[n], steps: i64) {
    var y = x
    for _ in 0..steps { y = y / max(y) }
    y
}
"""
PROGRAM = raddle.compile(SOURCE)
MATRIX = np.arange(12_000, dtype=np.float32).reshape(3000, 4)
UPLOADS = {"torch": lambda values: torch.as_tensor(values).cuda(), "cupy": cupy.asarray, "jax": jax.numpy.asarray}
LARGE = 1 << 24


def on_host(array: Any) -> np.ndarray:
    return (
        array.cpu().numpy()
        if hasattr(array, "cpu")
        else array.get()
        if isinstance(array, cupy.ndarray)
        else np.asarray(array)
    )


@pytest.mark.parametrize("library", UPLOADS)
def test_layouts_and_types(library: str) -> None:
    upload = UPLOADS[library]
    x, picks = upload(MATRIX), upload(np.array([0, 3], np.int32))
    for given in [x, x[1:], x[::2], upload(MATRIX.T.copy()).T, x[:0], upload(MATRIX.astype(np.int32))]:
        before = on_host(given).copy()
        result = PROGRAM.main(given, picks)
        assert type(result.twice) is type(x)
        np.testing.assert_array_equal(on_host(result.twice), before.astype(np.float32) * 2, strict=True)
        np.testing.assert_array_equal(on_host(result.sums), before.sum(0, np.float64).astype(np.float32))
        assert (on_host(result.wide).tolist(), on_host(result.big).tolist()) == ([2**40, 2**40 + 3], [False, True])
        np.testing.assert_array_equal(on_host(given), before)
    with pytest.raises(raddle.DataError, match="cannot hold"):
        PROGRAM.main(x, upload(np.array([0.5], np.float32)))


def test_tensors_with_a_gradient_or_a_pending_sign() -> None:
    x = torch.tensor([1.0, 2.0], device="cuda", requires_grad=True)
    assert PROGRAM.bump(x).tolist() == PROGRAM.bump(torch.nn.Parameter(x)).tolist() == [2, 3]
    assert PROGRAM.bump(torch.tensor([2j], device="cuda").conj().imag).tolist() == [-1]


@pytest.mark.parametrize("library", UPLOADS)
def test_a_view_keeps_its_result_from_reuse(library: str) -> None:
    x = UPLOADS[library](np.zeros(1000, np.float32))
    view = PROGRAM.bump(x)[1:]
    gc.collect()
    assert on_host(PROGRAM.bump(PROGRAM.bump(x + 5)))[0] == 7
    assert (on_host(view) == 1).all()


def test_arrays_on_the_host() -> None:
    tensor, on_cpu = (
        torch.tensor([1.0, 2.0], requires_grad=True),
        jax.device_put(np.array([1, 2]), jax.devices("cpu")[0]),
    )
    for given in [tensor, tensor.bfloat16(), tensor.pin_memory(), on_cpu, on_cpu.astype("bfloat16")]:
        np.testing.assert_array_equal(PROGRAM.bump(given), np.array([2, 3], np.float32), strict=True)


def test_work_queued_on_the_callers_stream_comes_first() -> None:
    x, y = torch.zeros(LARGE, device="cuda"), cupy.zeros(LARGE, "float32")
    PROGRAM.bump(x)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(500_000_000)
        assert (PROGRAM.bump(x.add_(1)) == 2).all()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(500_000_000)
        y += 1
        assert (PROGRAM.bump(y) == 2).all()
    slow = jax.jit(lambda z: jax.lax.fori_loop(0, 5000, lambda _, z: z + 1, z))
    assert (PROGRAM.bump(slow(jax.numpy.zeros(LARGE))) == 5001).all()


def test_a_dropped_result_is_not_reused_while_queued_work_reads_it() -> None:
    x = torch.zeros(LARGE, device="cuda")
    result, other = PROGRAM.bump(x), x + 5
    with torch.cuda.stream(torch.cuda.Stream()):
        copy = result + 0
        torch.cuda._sleep(500_000_000)
        copy.copy_(result)
    del result
    PROGRAM.bump(other)
    torch.cuda.synchronize()
    assert (copy == 1).all()


def test_memory_is_given_back() -> None:
    x = torch.zeros(LARGE, device="cuda")
    program, before = raddle.compile(SOURCE), torch.cuda.mem_get_info()[0]
    for _ in range(200):
        result = program.bump(x)
    assert before - torch.cuda.mem_get_info()[0] < 4 * x.nbytes
    del program
    gc.collect()
    assert result[-1].item() == 1
    del result
    assert before - torch.cuda.mem_get_info()[0] < x.nbytes


def test_ctrl_c_stops_a_loop_of_kernels() -> None:
    x = torch.ones(LARGE, device="cuda")
    PROGRAM.forever(x, 1)
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        PROGRAM.forever(x, 10**15)
    assert PROGRAM.forever(x * 3, 2)[0] == 1


@pytest.mark.filterwarnings("ignore")
def test_threads_share_the_gpu_and_a_forked_child_uses_the_cpu() -> None:
    program, x = raddle.compile(SOURCE, "cuda"), torch.zeros(LARGE, device="cuda")
    seen: list[float] = []
    work = lambda: seen.extend(program.bump(x + step).min().item() - step for step in range(50))  # noqa: E731
    threads = [threading.Thread(target=work) for _ in range(4)]
    for step in [threading.Thread.start, threading.Thread.join]:
        list(map(step, threads))
    assert seen == [1] * 200
    program.bump(MATRIX[0])
    child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(int(program.bump(MATRIX[0])[3])))
    child.start()
    child.join(60)
    assert child.exitcode == 4


def test_another_thread_may_wait_for_the_gpu_while_graphs_are_made() -> None:
    def repeat_loops() -> list[float]:
        return [PROGRAM.forever(torch.full((LARGE + more,), 3.0, device="cuda"), 100)[0].item() for more in range(60)]

    with ThreadPoolExecutor(1) as pool:
        results = pool.submit(repeat_loops)
        while not results.done():
            torch.cuda.synchronize()
    assert results.result() == [1] * 60


@pytest.mark.parametrize("hidden", [{}, {"CUDA_VISIBLE_DEVICES": ""}], ids=["cubins", "ptx"])
def test_every_class_of_a_built_librarys_sizes(hidden: dict[str, str], tmp_path: Path) -> None:
    sources, out = Path(__file__).parents[2] / "library", str(tmp_path)
    build = ["raddle", "build", f"{sources}/sizes.rad", "--cuda", "--no-fallback", "--out", out]
    subprocess.run(build, env=os.environ | hidden, check=True)
    link = ["gcc", "-O3", f"{sources}/sizes.c", f"-I{out}", f"-L{out}", f"-Wl,-rpath,{out}", "-lsizes", "-o", "sizes"]
    subprocess.run(link, cwd=out, check=True)
    assert subprocess.check_output([tmp_path / "sizes"]).startswith(b"cuda sm_")


@pytest.mark.parametrize("page", ["docs/python.md", "docs/c.md"])
def test_the_examples_run(page: str, tmp_path: Path) -> None:
    run_page(page, tmp_path, has_gpu=True)
