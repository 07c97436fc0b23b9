"""Compiles Raddle programs and calls them on NumPy, PyTorch, JAX, CuPy and Arrow data.

centers = raddle.load("kmeans.rad").main(points, k=16).centers
"""

# The `raddle` command starts here too, so nothing slow is imported before it is needed.
from ._errors import ArgumentError, DataError, Error, ProgramError, RaddleWarning, ToolchainError
from ._native import VERSION as __version__
from ._native import GpuArray
from ._program import Entry, Program, compile, load, release_memory

__all__ = [
    "ArgumentError",
    "DataError",
    "Entry",
    "Error",
    "GpuArray",
    "Program",
    "ProgramError",
    "RaddleWarning",
    "ToolchainError",
    "__version__",
    "compile",
    "load",
    "release_memory",
]
