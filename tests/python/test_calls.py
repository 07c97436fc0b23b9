"""Signatures, errors, printing, and calls among threads, forks and signals."""

import contextlib
import ctypes
import ctypes.util
import inspect
import io
import multiprocessing
import os
import pydoc
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import raddle

SOURCE = """\
# Picks an element,
# and scales it.
pub fn pick(xs: f32[n], lambda: f32 = 2, at: i64, static times: i64 = 1 + 1) = xs[at] * lambda * times
pub fn total(x: f64[n, d], k: i64) = (rows = len(x), sums = sum(x, axis = 0), steps = [i for i in 0..k])
pub fn talk(n: i64) { for i in 0..n { print("line", i) } }
pub fn restless(x: f64) = until_converged(x, |x| x + 1, 0.0, 3)
pub fn third(x: f32) = x / 3
pub fn spin(n: i64) {
    print("started")
    var x = 0.5
    for _ in 0..n { x = 3.9 * x * (1 - x) }
    x
}
pub fn spread(n: i64) {
    print("started")
    sum([sin(f64(i)) for i in 0..n])
}
pub fn rows(n: i64) {
    print("started")
    let x = [sin(f64(i)) for i in 0..5000]
    let kept = [v for v in x if v > -2]
    sum([sum([v * f64(i + j) for v in kept]) for i in 0..2 for j in 0..n])
}
"""
ORBIT = """
fn escape(c) {
    var (a, b) = (c, c)
    while a * a + b * b < 100 { (a, b) = (a * a - b * b * 0.1 + c + 0.3, a * b * 0.7 + b * c) }
    a * b + c
}
pub fn main(x: f32[n]) = [escape(c) for c in x]
"""
PROGRAM = raddle.compile(SOURCE, "cpp", path="calls.rad", threads=2)
LARGE = np.ones((200_000, 3))

# A shell starts a background job with Ctrl-C ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)


def test_an_entry_point_has_a_signature_and_a_docstring() -> None:
    signature = "(xs: f32[n], lambda_: f32 = 2, at: i64, times: static i64 = 1 + 1)"
    assert str(inspect.signature(PROGRAM.pick)) == signature
    assert inspect.signature(PROGRAM.pick).parameters["lambda_"].default == 2
    assert PROGRAM.pick.__doc__ == "Picks an element,\nand scales it."
    assert f"pick{signature}\n    Picks an element," in pydoc.plain(pydoc.render_doc(PROGRAM.pick))
    assert "pick" in dir(PROGRAM)
    with pytest.raises(AttributeError, match="pick, total"):
        PROGRAM.main()


def test_defaults_and_static_parameters_choose_their_own_code() -> None:
    for _ in range(2):
        assert PROGRAM.pick([1, 5], at=1) == PROGRAM.pick([1, 5], None, 1) == 20
        assert PROGRAM.pick([1, 5], 3, 1, 10) == PROGRAM.pick(times=10, at=1, lambda_=3, xs=[1, 5]) == 150
        assert PROGRAM.pick([1, 5], 3, 1, 100) == 1500


def test_code_is_reused_only_for_sizes_that_it_serves() -> None:
    for rows, width, k in [(2000, 3, 2), (2001, 3, 2), (2000, 2, 2), (2000, 3, 3), (2000, 3, 2000), (2047, 3, 2001)]:
        result = PROGRAM.total(np.ones((rows, width)), k)
        assert (result.rows, result.sums.tolist(), len(result.steps)) == (rows, [rows] * width, k)


def test_wrong_calls() -> None:
    calls: list[tuple[tuple, dict, str]] = [
        (([1],), {}, "no value for `at`"),
        (([1], 1, 0, 1, 1), {}, "at most 4"),
        (([1], 1, 0), {"at": 0}, "two values for `at`"),
        (([1],), {"where": 0}, "no parameter named `where`"),
    ]
    for positional, named, complaint in calls:
        with pytest.raises(TypeError, match=complaint):
            PROGRAM.pick(*positional, **named)


def test_errors_carry_the_diagnostic(tmp_path: Path) -> None:
    with pytest.raises(raddle.ProgramError, match=r"(?s)index 2.*calls\.rad:3.*xs\[at\]") as fault:
        PROGRAM.pick([1, 5], at=2)
    assert (fault.value.file, fault.value.line, PROGRAM.pick([1, 5], at=0)) == ("calls.rad", 3, 4)
    with pytest.raises(raddle.ProgramError, match="source.rad:2"):
        raddle.compile("\npub fn main( = 1")
    with pytest.raises(raddle.ProgramError, match="absent"):
        raddle.compile("pub fn main() = absent").main()
    with pytest.raises(raddle.DataError, match="cannot read"):
        raddle.load(tmp_path / "absent.rad")
    with pytest.raises(ValueError, match="the targets are"):
        raddle.compile(SOURCE, "gpu")  # type: ignore[arg-type]
    (tmp_path / "CPP.xml").write_text("<cpp><compiler> absent-g++ </compiler></cpp>")
    with pytest.raises(raddle.ToolchainError, match="absent-g"):
        raddle.compile(SOURCE, "cpp", config=tmp_path).talk(1)


def test_lines_reach_whatever_stdout_is_and_warnings_are_warnings() -> None:
    with contextlib.redirect_stdout(io.StringIO()) as text:
        PROGRAM.talk(2)
    assert text.getvalue() == "line 0\nline 1\n"
    text.close()
    with contextlib.redirect_stdout(text), pytest.raises(ValueError, match="closed file"):
        PROGRAM.talk(2)
    with pytest.warns(raddle.RaddleWarning, match="calls.rad:6"):
        assert PROGRAM.restless(0) == 3


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the constants are those of x86-64")
def test_the_floating_point_mode_is_neither_used_nor_changed() -> None:
    libm, downward, expected = ctypes.CDLL(ctypes.util.find_library("m")), 0x400, float(np.float32(1) / 3)
    libm.fesetround(downward)
    try:
        result, rounded_down = PROGRAM.third(1), np.float32(1) / np.float32(3)
    finally:
        libm.fesetround(0)
    assert result == expected > rounded_down
    assert np.float32(1e-30) * np.float32(1e-10) > 0


def test_threads_call_at_once() -> None:
    def add_up(scale: int) -> set[float]:
        return {float(PROGRAM.total(LARGE * scale, 2).sums[0]) for _ in range(10)}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(add_up, range(8))) == [{len(LARGE) * scale} for scale in range(8)]


def test_forked_children_call_inherited_and_pickled_entry_points() -> None:
    PROGRAM.total(LARGE, 2)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        results = pool.map(sum_large, [2, 2]) + pool.starmap(PROGRAM.total, [(LARGE, 2)] * 2)
    assert [result.sums[0] for result in results] == [len(LARGE)] * 4


def sum_large(k: int) -> Any:
    return PROGRAM.total(LARGE, k)


@contextlib.contextmanager
def interrupted_once_started() -> Iterator[io.StringIO]:
    """Another thread sends SIGINT a moment after the first line, which it can do only if the GIL is free."""

    class Trigger(io.StringIO):
        def write(self, line: str) -> int:
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            return super().write(line)

    with contextlib.redirect_stdout(Trigger()) as text:
        yield text


@pytest.mark.parametrize(("target", "entry"), [("cpp", "spin"), ("cpp", "spread"), ("cpp", "rows"), ("interp", "spin")])
def test_ctrl_c_stops_a_call_that_would_take_years(target: Any, entry: str) -> None:
    function = getattr(raddle.compile(SOURCE, target), entry)
    with interrupted_once_started(), pytest.raises(KeyboardInterrupt):
        function(10**17)
    assert function(0) in (0, 0.5)


def test_a_handler_that_raises_nothing_lets_the_call_finish() -> None:
    expected, heard = PROGRAM.spin(200_000_000), threading.Event()
    former = signal.signal(signal.SIGINT, lambda *_: heard.set())
    with interrupted_once_started() as text:
        assert PROGRAM.spin(200_000_000) == expected
    assert heard.wait(60) and text.getvalue() == "started\n"
    signal.signal(signal.SIGINT, former)


def test_a_handler_may_choose_another_action() -> None:
    def ignore_the_next(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        raise KeyboardInterrupt

    former = signal.signal(signal.SIGINT, ignore_the_next)
    with interrupted_once_started(), pytest.raises(KeyboardInterrupt):
        PROGRAM.spin(10**17)
    ignored = int(Path("/proc/self/status").read_text().split("SigIgn:")[1].split()[0], 16)
    signal.signal(signal.SIGINT, former)
    assert ignored >> (signal.SIGINT - 1) & 1


def test_the_bits_are_the_commands_whatever_was_called_before(tmp_path: Path) -> None:
    path = Path(__file__).parents[1] / "suite/programs/gmm.rad"
    x, main = np.random.default_rng(1).standard_normal((20_400, 8), np.float32), raddle.load(path, "cpp").main
    np.save(tmp_path / "x.npy", x[:17_001])
    np.save(tmp_path / "start.npy", x[:16])
    words = ["x=x.npy", "start=start.npy", "steps=3", "--cpp", "--out", "out.npz"]
    subprocess.run(["raddle", "run", path, *words], cwd=tmp_path, check=True)
    main(x, x[:16], 3)
    assert np.array_equal(main(x[:17_001], x[:16], 3).means, np.load(tmp_path / "out.npz")["means"])


def test_a_kernel_that_watches_for_ctrl_c_is_the_commands_own(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    (tmp_path / "orbit.rad").write_text(ORBIT)
    x, cache = np.random.default_rng(1).random(5001, np.float32), tmp_path / "cache"
    np.save(tmp_path / "x.npy", x)
    monkeypatch.setenv("RADDLE_CACHE", str(cache))
    subprocess.run(["raddle", "run", "orbit.rad", "x=x.npy", "--cpp", "--out", "out.npy"], cwd=tmp_path, check=True)
    compiled = set(cache.rglob("*"))
    assert np.array_equal(raddle.load(tmp_path / "orbit.rad", "cpp").main(x), np.load(tmp_path / "out.npy"))
    assert compiled and set(cache.rglob("*")) == compiled


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def test_calls_leak_nothing() -> None:
    """`CALLS` sets their count."""
    x, xs = np.ones((4, 2)), np.ones(2, np.float32)

    def call(count: int) -> tuple[int, int, int]:
        for number in range(count):
            PROGRAM.total(x, 2)
            if number % 100 == 0:
                with contextlib.suppress(raddle.ProgramError):
                    PROGRAM.pick(xs, at=2)
        return resident_bytes(), sys.getrefcount(x), sys.getrefcount(xs)

    before, after = call(2000), call(int(os.environ.get("CALLS", 50_000)))
    assert after[0] - before[0] < 300_000 and after[1:] == before[1:]


def test_the_launcher_runs_the_command_without_numpy() -> None:
    launcher = (
        "import sys; from raddle._native import command; s = command(); assert 'numpy' not in sys.modules; exit(s)"
    )
    done = subprocess.run([sys.executable, "-c", launcher, "check", "absent.rad"], capture_output=True, text=True)
    assert (done.returncode, done.stderr[:29]) == (1, "error: cannot read absent.rad")


def test_the_stubs_match_the_native_module(tmp_path: Path) -> None:
    subprocess.run([sys.executable, "-m", "mypy.stubtest", "raddle._native"], cwd=tmp_path, check=True)
