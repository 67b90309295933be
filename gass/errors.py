"""Every error that gass raises on purpose."""


class GassError(Exception):
    """The base of all of gass's errors. Its message is short and meant for the user."""


class CompileError(GassError):
    """The input is malformed, unsupported, or needs more than the target has.

    Raise it with the construct alone: the pipeline adds the file and the function.
    """


class InternalError(GassError):
    """One of gass's own checks failed: a bug in gass, or in a plug-in."""


class LaunchError(GassError):
    """A kernel could not be launched, or faulted."""
