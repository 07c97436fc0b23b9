"""What Raddle raises."""


class Error(Exception):
    """The base of all of Raddle's exceptions."""

    __module__ = "raddle"


class ProgramError(Error):
    """A fault at a place in the program, found while compiling or running it. The message is the whole diagnostic."""

    __module__ = "raddle"

    def __init__(self, message: str, file: str | None = None, line: int | None = None) -> None:
        super().__init__(message)
        self.file = file
        self.line = line


class DataError(Error, ValueError):
    """An argument that its type cannot hold, sizes that disagree, an unreadable program, or too little memory."""

    __module__ = "raddle"


class ArgumentError(Error, TypeError):
    """A missing or unknown argument, or one of the wrong kind."""

    __module__ = "raddle"


class ToolchainError(Error, RuntimeError):
    """A missing or broken compiler, configuration or device."""

    __module__ = "raddle"


class RaddleWarning(UserWarning):
    """A fallback to the CPU, missing values, or a warning from the program, such as a loop that did not converge."""

    __module__ = "raddle"
