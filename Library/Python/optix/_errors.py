"""The one exception and the one warning that optix raises."""


class OptixError(Exception):
    """Bad input or usage. The message is one line that names the cause and the fix."""

    __module__ = "optix"


def warn(message: str) -> None:
    """Tell the user of a problem on stderr.

    The warnings module is avoided because ``-W error`` would turn a profiler's problem into an
    exception in the program being watched.
    """
    import sys

    try:
        if sys.stderr is not None:  # print() would take the program's stdout instead
            print(f"optix: warning: {message}", file=sys.stderr)
    except (OSError, ValueError):
        return
