"""Arrays on the GPU from a producer written here, which needs only the driver, and so runs on the shim."""

import ctypes
import gc
from ctypes import byref, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p
from typing import Any

import numpy as np
import pytest
import raddle

CUDA = ctypes.CDLL("libcuda.so")
SOURCE = """
pub fn main(x: f32[n, d], w: f32[d]) = (scaled = x * w, totals = sum(x, axis = 0), most = max(x))
pub fn pick(x: f32[n], at: i64) = x[at]
"""
PROGRAM = raddle.compile(SOURCE)
MATRIX = np.arange(6000, dtype=np.float32).reshape(2000, 3)
WEIGHTS = np.array([1, 2, 3], np.float32)


class Tensor(ctypes.Structure):
    _fields_ = [
        ("data", c_uint64),
        ("device", c_int32 * 2),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", ctypes.POINTER(c_int64)),
        ("strides", ctypes.POINTER(c_int64)),
        ("rest", c_uint64 * 3),
    ]


def checked(status: int) -> None:
    assert status == 0


class Uploaded:
    """Its upload is still queued on the default stream when Raddle gets it."""

    def __init__(self, values: np.ndarray, offset: int = 0, device: int = 0) -> None:
        context, start, self.values = c_void_p(), c_uint64(), values
        checked(CUDA.cuInit(0) or CUDA.cuDevicePrimaryCtxRetain(byref(context), 0) or CUDA.cuCtxSetCurrent(context))
        checked(CUDA.cuMemAlloc_v2(byref(start), c_size_t(values.nbytes + offset + 1)))
        if values.size:
            to, source = c_uint64(start.value + offset), c_void_p(values.ctypes.data)
            checked(CUDA.cuMemcpyHtoDAsync_v2(to, source, c_size_t(values.nbytes), None))
        shape, strides = ((c_int64 * values.ndim)(*axes) for axes in [values.shape, np.array(values.strides) // 4])
        self.tensor = Tensor(
            start.value, (2, device), values.ndim, 2, 8 * values.itemsize, 1, shape, strides, (offset,)
        )

    def __dlpack_device__(self) -> tuple[int, int]:
        return 2, 0

    def __dlpack__(self, *, stream: int) -> Any:
        assert stream == 1
        new = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
            ("PyCapsule_New", ctypes.pythonapi)
        )
        return new(ctypes.addressof(self.tensor), b"dltensor", None)


def downloaded(result: raddle.GpuArray) -> np.ndarray:
    pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
    capsule, values = result.__dlpack__(), np.empty(result.shape, np.float32)
    tensor = Tensor.from_address(pointer(capsule, b"dltensor"))
    assert (tensor.code, tensor.bits, tensor.shape[: tensor.rank]) == (2, 32, list(values.shape))
    checked(
        CUDA.cuMemcpyDtoHAsync_v2(c_void_p(values.ctypes.data), c_uint64(tensor.data), c_size_t(values.nbytes), None)
    )
    checked(CUDA.cuStreamSynchronize(None))
    return values


@pytest.mark.parametrize("offset", [0, 4])
def test_gpu_inputs_give_gpu_results(offset: int) -> None:
    given = Uploaded(MATRIX, offset)
    for _ in range(3):
        result = PROGRAM.main(given, WEIGHTS)
        np.testing.assert_array_equal(downloaded(result.scaled), MATRIX * WEIGHTS)
        assert (downloaded(result.totals).tolist(), result.most) == (MATRIX.sum(0).tolist(), 5999)
    assert isinstance(PROGRAM.main(MATRIX, WEIGHTS).scaled, np.ndarray)


def test_results_outlive_their_program_and_can_be_passed_on() -> None:
    given = Uploaded(MATRIX)
    first = raddle.compile(SOURCE).main(given, WEIGHTS)
    gc.collect()
    np.testing.assert_array_equal(downloaded(PROGRAM.main(first.scaled, WEIGHTS).scaled), MATRIX * WEIGHTS**2)
    assert PROGRAM.pick(first.totals, 2) == MATRIX[:, 2].sum()
    with pytest.raises(raddle.ProgramError, match="index 3"):
        PROGRAM.pick(first.totals, 3)


def test_what_cannot_be_read_where_it_is_is_refused() -> None:
    wrong = [Uploaded(np.asfortranarray(MATRIX)), Uploaded(MATRIX.astype(np.float64)), Uploaded(MATRIX, device=1)]
    for given, complaint in zip(wrong, ["contiguous", "of f32", "GPU 1"], strict=True):
        with pytest.raises(raddle.DataError, match=complaint):
            PROGRAM.main(given, WEIGHTS)
    with pytest.raises(raddle.ArgumentError, match="the target is cpp"):
        raddle.compile(SOURCE, "cpp").main(Uploaded(MATRIX), WEIGHTS)
    # The shim lets nothing be freed while these uploads are queued.
    checked(CUDA.cuStreamSynchronize(None))
