import os
from typing import Any, Self, final

from typing_extensions import disjoint_base

__all__ = ["VERSION", "Function", "GpuArray", "Source", "command", "release_idle_memory"]

VERSION: str

@final
class Source:
    def __new__(
        cls,
        path: str | os.PathLike[str],
        text: str | None,
        target: str,
        threads: int | None,
        config: str | os.PathLike[str] | None,
        no_fallback: bool,
    ) -> Self: ...
    def entry_names(self) -> list[str]: ...

@disjoint_base
class Function:
    def __new__(cls, source: Source, name: str) -> Self: ...
    def __call__(self, *positional: Any, **named: Any) -> Any: ...
    def _describe(self) -> tuple[str, list[tuple[str, str, str | None]]]: ...
    def _unload(self) -> None: ...

@final
class GpuArray:
    @property
    def shape(self) -> tuple[int, ...]: ...
    def _memory(self) -> tuple[int, int, str]: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...

def command() -> int: ...
def release_idle_memory() -> None: ...
