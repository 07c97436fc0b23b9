"""Arrays and scalars, in and out."""

import array
import datetime
import gc
import pickle
import tracemalloc
from typing import Any

import numpy as np
import pytest
import raddle

SOURCE = """
pub fn twice(x: f32[n, d]) = x * 2
pub fn same(x: f32[n, d]) = x
pub fn narrow(x: i32[n]) = x
pub fn words(x: u64[n]) = x
pub fn trues(x: bool[n]) = sum(i64(x))
pub fn add(x: f32[n], y: f32[n]) = x + y
pub fn scalars(a: u8, b: u64, c: f32, d: bool, e: str, f: i32) = (a, b, c, d, e, f)
pub fn nested(x: f32[n]) = (count = len(x), lambda = (x, x), rows = [(half = v / 2, big = v > 1) for v in x])
pub fn nothing(x: i64) { assert(x > 0, "x must be positive") }
pub fn names(xs: str[n]) = sort(xs)
"""
NATIVE = raddle.compile(SOURCE, "cpp")
# Reading arguments is the same for every target, and this one needs no compiler.
PLAIN = raddle.compile(SOURCE, "interp")
MATRIX = np.arange(24, dtype=np.float32).reshape(6, 4)


class OnlyDlpack:
    def __init__(self, inner: np.ndarray) -> None:
        self.__dlpack__, self.__dlpack_device__ = inner.__dlpack__, inner.__dlpack_device__


def read_only(values: np.ndarray) -> np.ndarray:
    return np.frombuffer(values.tobytes(), values.dtype).reshape(values.shape)


LAYOUTS = {
    "dense": MATRIX,
    "strided": np.tile(MATRIX, (2, 2))[::2, ::2],
    "reversed": MATRIX[::-1, ::-1],
    "transposed": MATRIX.reshape(4, 6).T,
    "broadcast": np.broadcast_to(MATRIX[1], (6, 4)),
    "read-only": read_only(MATRIX),
    "unaligned": np.frombuffer(b"\0" + MATRIX.tobytes(), np.float32, offset=1).reshape(6, 4),
    "big-endian": MATRIX.astype(">f4"),
    "float64": MATRIX.astype(np.float64),
    "float16": MATRIX.astype(np.float16),
    "int16": MATRIX.astype(np.int16),
    "no rows": MATRIX[:0],
    "no columns": MATRIX[:, :0],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_right_answer_and_is_left_alone(layout: str) -> None:
    given = LAYOUTS[layout]
    before = given.copy()
    np.testing.assert_array_equal(NATIVE.twice(given), before.astype(np.float32) * 2, strict=True)
    np.testing.assert_array_equal(given, before)


def test_other_holders_of_numbers() -> None:
    for given in [MATRIX.tolist(), OnlyDlpack(MATRIX), OnlyDlpack(np.asfortranarray(MATRIX)), MATRIX.data]:
        np.testing.assert_array_equal(PLAIN.twice(given), MATRIX * 2)
    assert PLAIN.narrow(array.array("h", [1, -2])).tolist() == PLAIN.narrow(range(1, -3, -3)).tolist() == [1, -2]
    assert PLAIN.narrow([]).shape == (0,)
    assert PLAIN.words([2**64 - 1, 1]).tolist() == [2**64 - 1, 1]
    assert PLAIN.narrow(np.array(["1970-01-03"], "datetime64[ns]")).tolist() == [2]
    assert PLAIN.narrow([datetime.date(1969, 12, 31)]).tolist() == [-1]
    assert np.isnan(PLAIN.twice(np.ma.masked_equal(MATRIX, 5))[1, 1])
    assert NATIVE.trues(np.array([0, 255, 2], np.uint8).view(bool)) == 2


def test_an_array_of_the_right_type_is_not_copied() -> None:
    large = np.zeros((250_000, 4), np.float32)
    for given in [large, OnlyDlpack(large), read_only(large)]:
        NATIVE.twice(given)
        tracemalloc.start()
        NATIVE.twice(given)
        assert tracemalloc.get_traced_memory()[1] < large.nbytes / 10
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ([1, 2.5], "cannot hold 2.5"),
        (np.array([1, 2, 2**31]), r"at index \[2\]: i32 cannot hold 2147483648"),
        (np.array([0, np.nan]), r"at index \[1\]"),
        (np.array([2**31], np.uint32), "cannot hold"),
        (np.array([2**31], np.float32), "cannot hold"),
        ([2**70], "not an array of i32"),
        ([[1], [2, 3]], "not an array of i32"),
        (["1"], "does not convert"),
        ([1, None], "not an array of i32"),
        (np.array([1j]), "does not convert"),
        (np.ma.masked_equal([1, 2], 2), "masked"),
        (np.array(["1970-01-01T12"], "datetime64"), "time of day"),
        (np.zeros((2, 2), np.int32), "rank 1"),
        (3, "is a scalar"),
    ],
)
def test_what_a_type_cannot_hold_is_refused(given: Any, complaint: str) -> None:
    with pytest.raises(raddle.DataError, match=complaint):
        PLAIN.narrow(given)


def test_a_float_may_round_but_not_overflow() -> None:
    assert PLAIN.same([[0.1, np.inf]]).tolist() == [[np.float32(0.1), np.inf]]
    with pytest.raises(raddle.DataError, match=r"at index \[0, 1\]"):
        PLAIN.same([[0, 1e300]])


def test_sizes_are_checked_on_every_call() -> None:
    assert NATIVE.add(MATRIX[0], MATRIX[1]).tolist() == [4, 6, 8, 10]
    with pytest.raises(raddle.DataError, match="size `n` is 4 .* but 5"):
        NATIVE.add(MATRIX[0], MATRIX.ravel()[:5])


def test_scalars() -> None:
    given = (np.int8(7), 2**64 - 1, 1, np.True_, "é", datetime.date(1970, 1, 2))
    assert repr(NATIVE.scalars(*given)) == repr((7, 2**64 - 1, 1.0, True, "é", 1))
    for position, wrong in [(0, 256), (0, 1.5), (1, 2**64), (1, -1), (2, 1e300), (3, 2), (0, np.ma.masked)]:
        with pytest.raises(raddle.DataError, match="cannot hold"):
            NATIVE.scalars(*given[:position], wrong, *given[position + 1 :])
    for position, misplaced in [(0, "7"), (4, 7), (2, [1.0])]:
        with pytest.raises(raddle.ArgumentError, match="must be"):
            NATIVE.scalars(*given[:position], misplaced, *given[position + 1 :])


def test_records_are_named_tuples_that_pickle() -> None:
    result = pickle.loads(pickle.dumps(NATIVE.nested([1, 2])))
    assert result._fields == ("count", "lambda_", "rows")
    assert (result.count, result.rows.half.tolist(), result.rows.big.tolist()) == (2, [0.5, 1], [False, True])
    assert PLAIN.nothing(1) is None


def test_strings() -> None:
    for given in [["pear", "é", "", "pear"], np.array(["pear", "é", "", "pear"])]:
        assert NATIVE.names(given).tolist() == ["", "pear", "pear", "é"]
    assert NATIVE.names(["d", "c", "b", "a"]).tolist() == ["a", "b", "c", "d"]


@pytest.mark.parametrize("target", ["cpp", "interp"])
def test_results_own_their_memory_and_outlive_the_program(target: Any) -> None:
    program, given = raddle.compile(SOURCE, target), MATRIX.copy()
    results = [program.same(given), program.same(given + 1), *program.nested(given[0]).lambda_]
    del program
    gc.collect()
    raddle.release_memory()
    NATIVE.twice(given)
    results[0] += 100
    results[2] += 100
    assert [result.flat[0] for result in [given, *results]] == [0, 100, 1, 100, 0]
