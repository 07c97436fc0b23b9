"""Brings any argument to a form that the native part can read, copying only what it must."""

import bisect
import contextlib
import datetime
import functools
import importlib.util
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ._errors import ArgumentError, DataError

DTYPES: dict[str, np.dtype] = {
    name: np.dtype(dtype)
    for name, dtype in dict(
        bool="?", u8="u1", i32="i4", i64="i8", u32="u4", u64="u8", f32="f4", f64="f8", str="i4"
    ).items()
}

# DLPack's numbers for the GPU's own memory and for managed memory, for CUDA's default stream, and for no stream.
ON_GPU = (2, 13)
DEFAULT_STREAM = 1
NO_STREAM = -1

# One wait for a library's own stream costs less than having it order each array with the default one.
CURRENT_STREAMS: dict[str | None, Callable[[Any], int]] = {
    "cupy": lambda cupy: cupy.cuda.get_current_stream().ptr,
    "torch": lambda torch: torch.cuda.current_stream(0).cuda_stream,
}

# For each package that an array's class may come from, the module that has `from_dlpack`.
LIBRARIES = {"torch": "torch", "cupy": "cupy", "jax": "jax.numpy", "jaxlib": "jax.numpy"}


def scalar(value: Any, element: str, name: str) -> Any:
    """A number or a string of Python's own, if the value stands for one."""
    if isinstance(value, datetime.date | np.datetime64):
        return _days(np.asarray(value, dtype="datetime64"), element, name).item()
    if np.ma.is_masked(value) and value.ndim == 0:
        return float("nan")
    return value.item() if getattr(value, "ndim", None) == 0 else value


def array(value: Any, element: str, name: str) -> tuple[str, Any, Any]:
    """The kind of form, the form, and for strings their shape or for the GPU the array itself."""
    library = library_of(value)
    if library in CURRENT_STREAMS and element != "str" and (capsule := _as_it_is(value, library, DTYPES[element])):
        return "gpu", capsule, value
    if library is None:
        value = _without_pandas(value, element) if _is_pandas(value) else value
        if _is_pandas(value) or is_arrow(value):
            return "arrow", value, None
    if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack_device__"):
        if library == "torch" and (value.requires_grad or value.is_neg()):
            value = value.detach().resolve_neg()
        if value.__dlpack_device__()[0] in ON_GPU:
            stream = NO_STREAM if library in CURRENT_STREAMS else DEFAULT_STREAM
            return "gpu", _on_gpu(value, library, element, name).__dlpack__(stream=stream), value
        value = _from_dlpack(value)
    if hasattr(value, "tocsr"):
        value = value.toarray()
    if element == "str":
        return "strings", *_strings(value, name)
    return "numpy", _numbers(value, element, name), None


def streams(arrays: list[Any]) -> list[int]:
    """The streams to wait for, before reading the GPU's arrays that `array` has exported. 0 is the default one."""
    libraries = CURRENT_STREAMS.keys() & map(library_of, arrays)
    return list({0, *(CURRENT_STREAMS[library](sys.modules[library]) for library in libraries if library)})


def fields(value: Any, wanted: list[str], in_table: bool, name: str) -> tuple[list[str], Callable[[int], Any]]:
    """The names of a value's parts, and a function that gives the part at a position among them."""
    if in_table and isinstance(value, list):
        rows = [fields(row, wanted, False, name) for row in value]
        names = rows[0][0] if rows else wanted
        if any(sorted(own) != sorted(names) for own, _ in rows):
            raise DataError(f"the rows of `{name}` differ in their fields")
        return names, lambda at: [get(own.index(names[at])) for own, get in rows]
    is_positional = wanted[:1] == ["0"]
    if _is_pandas(value) and value.ndim == 2:
        return wanted[: value.shape[1]] if is_positional else list(map(str, value.columns)), lambda at: value.iloc[
            :, at
        ]
    if isinstance(value, Mapping) or getattr(getattr(value, "dtype", None), "names", None):
        keys = list(value if isinstance(value, Mapping) else value.dtype.names)
        return wanted[: len(keys)] if is_positional else list(map(str, keys)), lambda at: value[keys[at]]
    if hasattr(value, "tocsr"):
        value = value.tocoo() if in_table or "row" in wanted else value.tocsr()
        wanted_parts = ("row", "col", "data") if value.format == "coo" else ("indptr", "indices", "data")
        if not all(hasattr(value, field) for field in wanted):
            value = [getattr(value, part) for part in wanted_parts][: len(wanted)]
    if isinstance(value, tuple | list) and (is_positional or not hasattr(value, "_fields")):
        if len(value) != len(wanted):
            raise DataError(f"`{name}` has {len(value)} items, but its type has {len(wanted)}")
        return wanted, value.__getitem__
    found = [field for field in wanted if hasattr(value, field)]
    if wanted and not found:
        raise ArgumentError(f"`{name}` must have the fields {', '.join(wanted)}, and {type(value).__name__} has none")
    return found, lambda at: getattr(value, found[at])


def is_arrow(value: Any) -> bool:
    """pandas would convert every column, wanted or not, so its frames are taken apart first."""
    return (hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__")) and not _is_pandas(value)


def library_of(value: Any) -> str | None:
    return _library_of_class(value.__class__)


@functools.lru_cache
def _library_of_class(kind: Any) -> str | None:
    return next(filter(None, (LIBRARIES.get(base.__module__.partition(".")[0]) for base in kind.__mro__)), None)


@functools.lru_cache
def _name_of(dtype: Any) -> str:
    """NumPy takes microseconds to spell one."""
    return str(dtype).removeprefix("torch.")


def with_wide_types(library: str | None) -> contextlib.AbstractContextManager[Any]:
    """JAX would otherwise cut 64 bits down to 32."""
    if library != "jax.numpy":
        return contextlib.nullcontext()
    jax = sys.modules["jax"]
    return (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True)


def _is_pandas(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series)


def _without_pandas(value: Any, element: str) -> Any:
    """NumPy's array where the data is in one, or there is no pyarrow to export it with."""
    dtypes = [value.dtype] if value.ndim == 1 else list(value.dtypes)
    # Columns of several types would meet as floats, which round large integers.
    if all(isinstance(dtype, np.dtype) for dtype in dtypes) and (element[0] not in "iu" or len(set(dtypes)) < 2):
        return value.to_numpy()
    if importlib.util.find_spec("pyarrow"):
        return value.reset_index(drop=True)
    return value.to_numpy(dtype=object, na_value=None)


def _from_dlpack(value: Any) -> Any:
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError):
        # NumPy lacks bfloat16 and the floats of eight bits, and an old one refuses what is read-only.
        return value.float().numpy() if library_of(value) == "torch" else np.asarray(value)


def _as_it_is(value: Any, library: str | None, dtype: np.dtype) -> Any:
    """The capsule of CuPy's or PyTorch's array, if it is on the GPU and needs no change."""
    if library == "cupy":
        is_ready = isinstance(value, sys.modules["cupy"].ndarray) and value.dtype == dtype and value.flags.c_contiguous
        return value.__dlpack__(stream=NO_STREAM) if is_ready else None
    torch = sys.modules["torch"]
    is_ready = type(value) is torch.Tensor and value.is_cuda and _name_of(value.dtype) == _name_of(dtype)
    return torch.utils.dlpack.to_dlpack(value) if is_ready and value.is_contiguous() and not value.is_neg() else None


def _on_gpu(value: Any, library: str | None, element: str, name: str) -> Any:
    """Has the array's own library make it dense and of the right type, on the caller's stream."""
    wanted = _name_of(DTYPES[element])
    if element == "str":
        raise DataError(f"`{name}` must hold strings, and so cannot be on the GPU")
    if library is None:
        return value
    if _name_of(value.dtype) != wanted:
        if "complex" in str(value.dtype):
            raise DataError(f"`{name}`: {value.dtype} does not convert to {element}")
        with with_wide_types(library):
            module = sys.modules[library]
            converted = value.to(getattr(module, wanted)) if library == "torch" else value.astype(wanted)
            if not _is_faithful(value, converted, element, module):
                raise DataError(f"`{name}` has a value that {element} cannot hold")
            value = converted
    if library == "torch":
        return value.contiguous()
    return sys.modules[library].ascontiguousarray(value) if library == "cupy" else value


def _is_faithful(old: Any, new: Any, element: str, module: Any) -> bool:
    """Whether a conversion has kept every number. Floats may round, but not overflow."""
    if element[0] == "f":
        return bool(module.isfinite(new).all() or (module.isfinite(new) == module.isfinite(old)).all())
    if 0 in old.shape:
        return True
    least, most = (0, 1) if element == "bool" else (np.iinfo(DTYPES[element]).min, np.iinfo(DTYPES[element]).max)
    is_within = least <= old.min().item() and old.max().item() <= most
    return is_within and ("float" not in str(old.dtype) or bool((module.floor(old) == old).all()))


def _numbers(value: Any, element: str, name: str) -> np.ndarray:
    if isinstance(value, np.ma.MaskedArray):
        if element[0] != "f" and np.ma.is_masked(value):
            raise DataError(f"`{name}` has masked values, which {element} cannot hold")
        value = value.astype(np.float64).filled(np.nan) if np.ma.is_masked(value) else value.data
    if isinstance(value, str | bytes | Mapping) and not (isinstance(value, bytes) and element == "u8"):
        raise ArgumentError(f"`{name}` must be an array of {element}, not {type(value).__name__}")
    try:
        old = np.asarray(memoryview(value) if isinstance(value, bytes) else value)
        # NumPy makes floats of a list of integers that no one type holds.
        if old.dtype.kind == "f" and element[0] in "iu" and isinstance(value, list | tuple):
            old = np.asarray(value, dtype=object)
        if old.dtype == object:
            old = _from_objects(old, element)
    except (TypeError, ValueError, OverflowError) as why:
        raise DataError(f"`{name}` is not an array of {element}: {why}") from None
    if old.ndim == 0:
        raise DataError(f"`{name}` must be an array of {element}, and is a scalar")
    if old.dtype.kind == "M":
        old = _days(old, element, name)
    elif old.dtype.kind == "V" and np.can_cast(old.dtype, np.float32):
        old = old.astype(np.float32)
    if old.dtype.kind not in "biuf":
        raise DataError(f"`{name}`: {old.dtype} does not convert to {element}")
    with np.errstate(all="ignore"):
        new = np.require(old, DTYPES[element], ["C", "A"])
        if not np.can_cast(old.dtype, new.dtype) and not _is_faithful(old, new, element, np):
            olds, news = old.ravel(), new.ravel()
            is_spoilt = lambda last: not _is_faithful(olds[: last + 1], news[: last + 1], element, np)  # noqa: E731
            index = tuple(map(int, np.unravel_index(bisect.bisect(range(old.size), False, key=is_spoilt), old.shape)))
            raise DataError(f"`{name}`, at index {list(index)}: {element} cannot hold {old[index]}")
    return new


def _from_objects(objects: np.ndarray, element: str) -> np.ndarray:
    if objects.size and isinstance(objects.flat[0], datetime.date):
        return objects.astype("datetime64")
    if any(isinstance(item, str | bytes) for item in objects.flat):
        raise TypeError("it holds text")
    if element[0] not in "iu":
        return objects.astype(np.float64)
    integers = objects.astype(np.uint64 if element == "u64" else np.int64)
    if (wrong := integers != objects).any():
        raise ValueError(f"{element} cannot hold {objects[wrong][0]}")
    return integers


def _days(times: np.ndarray, element: str, name: str) -> np.ndarray:
    days = times.astype("datetime64[D]")
    if element != "i32":
        raise DataError(f"`{name}` holds dates, which bind to i32 and not to {element}")
    if (days != times).any():
        raise DataError(f"`{name}` has a date that is missing or has a time of day")
    return days.astype(np.int64)


def _strings(value: Any, name: str) -> tuple[list[str], tuple[int, ...]]:
    objects = np.asarray(value, dtype=object)
    strings = [item.decode() if isinstance(item, bytes) else item for item in objects.ravel().tolist()]
    for item in strings:
        if not isinstance(item, str):
            raise DataError(f"`{name}` must hold strings, and has {item!r:.40}")
    return strings, objects.shape
