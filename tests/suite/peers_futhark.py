"""Futhark versions of the workloads (peers.fut), called through the C library that Futhark generates.

FUTHARK_BACKENDS names the back ends: by default 'multicore ispc'; 'cuda' on a GPU.
FUTHARK_BUILD is the folder that keeps generated sources and libraries. Running this file only generates
the sources, so that the folder can be taken to a machine that has a C compiler and no Futhark.
"""

import ctypes
import hashlib
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from ctypes import byref, c_char_p, c_int64, c_void_p
from functools import cache, partial
from pathlib import Path

import numpy as np
from workloads import WORKLOADS

SOURCE = Path(__file__).with_name("peers.fut")
BACKENDS = os.environ.get("FUTHARK_BACKENDS", "multicore ispc").split()
BUILD = Path(os.environ.get("FUTHARK_BUILD", Path(tempfile.gettempdir()) / "futhark-peers")).resolve()
# Futhark's `reduce` may add in any order. Told the same, the C compiler vectorises it, as Numba's fastmath does.
CFLAGS = "-O3 -march=native -fassociative-math -fno-signed-zeros -fno-trapping-math -fno-math-errno".split()
DTYPES = dict(u8=np.uint8, i32=np.int32, i64=np.int64, f32=np.float32, f64=np.float64)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def generate(backend: str) -> Path | None:
    """The folder with this back end's C source and manifest, or None if they cannot be had."""
    folder = BUILD / f"{backend}-{digest(SOURCE.read_text())}"
    if not (folder / "peers.json").exists():
        if not shutil.which("futhark"):
            return None
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["futhark", backend, "-w", "--library", SOURCE, "-o", folder / "peers"], check=True)
    return folder


def build(backend: str, folder: Path) -> Path:
    library = folder / f"{digest(f'{platform.node()} {CFLAGS}')}.so"  # native code suits one machine only
    if not library.exists():
        run, code, extra = partial(subprocess.run, cwd=folder, check=True), (folder / "peers.c").read_text(), []
        if backend == "ispc":
            run("ispc -O3 --target=host --addressing=64 --pic --woff peers.kernels.ispc -o kernels.o".split())
            extra = ["kernels.o"]
        if backend == "cuda":
            cuda = Path(
                os.environ.get("CUDA_HOME")
                or Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve().parents[1]
            )
            # This call does not compile with CUDA 13, and Futhark's own context would displace the other peers' one.
            primary = "cuDevicePrimaryCtxRetain(&ctx->cu_ctx, ctx->dev) ?: cuCtxSetCurrent(ctx->cu_ctx)"
            code = code.replace("cuCtxCreate(&ctx->cu_ctx, 0, ctx->dev)", primary)
            extra = [
                f"-I{cuda}/include",
                f"-L{cuda}/lib64",
                f"-L{cuda}/lib64/stubs",
                f"-Wl,-rpath,{cuda}/lib64",
                "-lcuda",
                "-lcudart",
                "-lnvrtc",
            ]
        run(
            ["gcc", *CFLAGS, "-shared", "-fPIC", "-pthread", "-xc", "-", "-xnone", *extra, "-lm", "-o", library],
            input=code,
            text=True,
        )
    return library


def gpu_architecture() -> str:
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    return "sm_" + subprocess.check_output(query, text=True).split()[0].replace(".", "")


class Program:
    """One back end's library and its context."""

    def __init__(self, backend: str, folder: Path):
        self.manifest = json.loads((folder / "peers.json").read_text())
        self.c = c = ctypes.CDLL(str(build(backend, folder)))
        c.futhark_context_get_error.restype = c_char_p
        config = self.new("futhark_context_config_new")
        if backend == "cuda":
            # Left alone, Futhark would compile for compute_80 and use managed memory.
            c.futhark_context_config_add_nvrtc_option(config, f"-arch={gpu_architecture()}".encode())
            c.futhark_context_config_set_unified_memory(config, 0)
            c.futhark_context_config_set_default_tile_size(config, 16)  # with the next line, the fastest of those tried
            c.futhark_context_config_set_default_reg_tile_size(config, 4)
            c.futhark_context_config_set_cache_file(config, bytes(folder / "kernels.cache"))
        self.context = self.new("futhark_context_new", config)

    def new(self, function: str, *arguments) -> c_void_p:
        getattr(self.c, function).restype = c_void_p
        if not (pointer := getattr(self.c, function)(*arguments)):
            raise RuntimeError(f"{function} failed")
        return c_void_p(pointer)

    def call(self, function: str, *arguments):
        if getattr(self.c, function)(self.context, *arguments):
            raise RuntimeError(self.c.futhark_context_get_error(self.context))

    def put(self, type_name: str, value):
        if type_name in DTYPES:
            return np.ctypeslib.as_ctypes_type(DTYPES[type_name])(value)
        kind = self.manifest["types"][type_name]
        value = np.ascontiguousarray(value, DTYPES[kind["elemtype"]])
        handle = self.new(kind["ops"]["new"], self.context, c_void_p(value.ctypes.data), *map(c_int64, value.shape))
        self.call("futhark_context_sync")
        return Value(self, type_name, handle)

    def prepare(self, entry: dict, inputs: dict):
        """Arguments are matched by name, a table giving its columns. Every entry point returns a record of arrays."""
        self.call("futhark_context_clear_caches")
        columns = {
            name: column for table in inputs.values() if isinstance(table, dict) for name, column in table.items()
        }
        arguments = [
            self.put(parameter["type"], (inputs | columns)[parameter["name"]]) for parameter in entry["inputs"]
        ]

        def run():
            record = Value(self, entry["outputs"][0]["type"], c_void_p())
            self.call(entry["cfun"], byref(record.handle), *arguments)
            self.call("futhark_context_sync")
            return {field["name"]: record.project(field) for field in record.kind["record"]["fields"]}

        return run


class Value:
    """An array or record in Futhark's memory: copied out only when asked for, and freed when dropped."""

    def __init__(self, program: Program, type_name: str, handle: c_void_p):
        self.program, self.kind = program, program.manifest["types"][type_name]
        self.handle = self._as_parameter_ = handle

    def project(self, field: dict) -> "Value":
        value = Value(self.program, field["type"], c_void_p())
        self.program.call(field["project"], byref(value.handle), self)
        return value

    def __array__(self, dtype=None, copy=None):
        shape = self.program.new(self.kind["ops"]["shape"], self.program.context, self)
        array = np.empty((c_int64 * self.kind["rank"]).from_address(shape.value)[:], DTYPES[self.kind["elemtype"]])
        self.program.call(self.kind["ops"]["values"], self, c_void_p(array.ctypes.data))
        self.program.call("futhark_context_sync")
        return array

    def __del__(self):
        if self.handle:
            self.program.call(self.kind["ops"]["free"], self)


load = cache(Program)


def peer(backend: str, folder: Path, entry: dict):
    return lambda **inputs: load(backend, folder).prepare(entry, inputs)


def peers() -> dict:
    folders = {backend: folder for backend in BACKENDS if (folder := generate(backend))}
    table: dict[str, dict] = {}
    if missing := [backend for backend in BACKENDS if backend not in folders]:
        print(
            f"no Futhark peer for {', '.join(missing)}: futhark is not on PATH, and {BUILD} has no generated C",
            file=sys.stderr,
        )
    for backend, folder in folders.items():
        entries = json.loads((folder / "peers.json").read_text())["entry_points"]
        for name in WORKLOADS:
            if entry := entries.get(f"{name}_{backend}", entries.get(name)):
                table.setdefault(name, {})[f"futhark {backend}"] = peer(backend, folder, entry)
    return table


PEERS = peers()
