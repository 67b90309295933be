"""Every error that gass raises on purpose."""


class GassError(Exception):
    """The base of all of gass's errors. Its message is short and meant for the user."""


class CompileError(GassError):
    """The input is malformed, unsupported, or needs more than the target has.

    Raise it with the construct alone: the pipeline adds the file and the function.
    """


class SourceError(CompileError):
    """A mistake at a known place. `source` counts inputs from 0. Line or column 0 is unknown."""

    def __init__(self, message: str, source: int = 0, line: int = 0, column: int = 0) -> None:
        super().__init__(message, source, line, column)
        self.message, self.source, self.line, self.column = message, source, line, column

    def __str__(self) -> str:
        column = f", column {self.column}" if self.column else ""
        return f"line {self.line}{column}: {self.message}" if self.line else self.message


class CompileWarning(GassError, UserWarning):
    """The code is right, but slower than it could be. Only a warnings filter makes it an error."""


class InternalError(GassError):
    """One of gass's own checks failed: a bug in gass."""


class PipelineError(GassError):
    """A pipeline was put together wrongly, or a plug-in failed. The message names the pass."""


class LaunchError(GassError):
    """A kernel could not be launched, or faulted."""
