"""Programs and their entry points."""

from __future__ import annotations

import os

from . import _native
from ._names import identifiers

TYPE_CHECKING = False
if TYPE_CHECKING:
    import inspect
    from typing import Any, Literal, Self

    Target = Literal["auto", "cpp", "cuda", "scala", "interp"]
    Path = str | os.PathLike[str]


def load(
    path: Path,
    target: Target = "auto",
    *,
    threads: int | None = None,
    config: Path | None = None,
    no_fallback: bool = False,
) -> Program:
    """Reads a `.rad` file and its imports. Each entry point is compiled when it is first called.

    The options are those of `raddle run`: `threads` is by default one for each processor, `config` is a folder with
    `CPP.xml` or `CUDA.xml`, and `no_fallback` makes a missing GPU an error for the target `cuda`.
    """
    return Program(path, None, target, threads, config, no_fallback)


def compile(
    source: str,
    target: Target = "auto",
    *,
    path: Path = "source.rad",
    threads: int | None = None,
    config: Path | None = None,
    no_fallback: bool = False,
) -> Program:
    """As `load`, from a program's text. `path` names it in messages, and its imports are relative to that."""
    return Program(path, source, target, threads, config, no_fallback)


def release_memory(*programs: Program) -> None:
    """Frees the threads and host memory that are kept for later calls, and these programs' code and GPU memory."""
    for program in programs:
        for entry in program._entries.values():
            entry._unload()
    _native.release_idle_memory()


class Program:
    """A program from `load` or `compile`. Each `pub fn` is an attribute."""

    __module__ = "raddle"

    def __init__(self, *recipe: Any) -> None:
        source = _native.Source(*recipe)
        names = source.entry_names()
        self._recipe = recipe
        self._entries = {key: Entry(source, name) for key, name in zip(identifiers(names), names, strict=True)}
        for key, entry in self._entries.items():
            entry._origin = (recipe, key)
        vars(self).update(self._entries)

    def __getattr__(self, name: str) -> Entry:
        known = ", ".join(vars(self).get("_entries", ())) or "none"
        raise AttributeError(f"there is no entry point named `{name}`; those marked `pub` are: {known}")

    def __repr__(self) -> str:
        return f"<raddle.Program {os.fspath(self._recipe[0])!r}: {', '.join(self._entries)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._recipe,)


class Entry(_native.Function):
    """A `pub fn`, with its own signature and with its comment as the docstring."""

    __module__ = "raddle"
    _origin: tuple[tuple[Any, ...], str]

    def __init__(self, source: _native.Source, name: str) -> None:
        self.__name__ = self.__qualname__ = name
        self.__doc__ = self._describe()[0] or None

    @property
    def __signature__(self) -> inspect.Signature:
        from ._signature import signature

        return signature(self._describe()[1])

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """With this, `help` takes it for a function."""
        return self

    def __repr__(self) -> str:
        return f"<raddle.Entry {self.__name__}{self.__signature__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, self._origin


# A pool of processes sends the function again with every task.
_unpickled: dict[tuple[Any, ...], Program] = {}


def _unpickle(recipe: tuple[Any, ...], entry: str | None = None) -> Program | Entry:
    if recipe not in _unpickled:
        _unpickled[recipe] = Program(*recipe)
    return _unpickled[recipe] if entry is None else _unpickled[recipe]._entries[entry]
