"""The kinds of result that the native part does not make by itself."""

import functools
import sys
from collections import namedtuple
from typing import Any

import numpy as np

from ._inputs import DTYPES, library_of, with_wide_types
from ._names import identifiers
from ._native import GpuArray


@functools.cache
def record_class(fields: tuple[str, ...]) -> Any:
    make: Any = namedtuple
    record = make("Record", identifiers(list(fields)), rename=True, module="raddle")
    record.__reduce__ = lambda self: (_unpickle, (fields, tuple(self)))
    return record


def _unpickle(fields: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return record_class(fields)(*values)


def strings(codes: np.ndarray, dictionary: list[str]) -> np.ndarray:
    return np.array(dictionary, dtype=object)[codes]


def on_gpu(result: GpuArray, model: object) -> Any:
    """The result as an array of the library that `model` belongs to."""
    library = library_of(model)
    if library is None:
        return result
    # The result is complete, and `from_dlpack` would spend most of its time on ordering streams.
    if library == "cupy":
        return _in_cupy(result, sys.modules[library])
    if library == "torch":
        return sys.modules[library].from_dlpack(result.__dlpack__())
    with with_wide_types(library):
        return sys.modules[library].from_dlpack(result)


def _in_cupy(result: GpuArray, cupy: Any) -> Any:
    address, size, element = result._memory()
    memory = cupy.cuda.UnownedMemory(address, size, result, result.__dlpack_device__()[1])
    return cupy.ndarray(result.shape, DTYPES[element], cupy.cuda.MemoryPointer(memory, 0))
