"""The one exception and the one warning that optix raises."""

import io
import sys


class OptixError(Exception):
    """Bad input or usage. The message is one line that names the cause and the fix."""

    __module__ = "optix"


def warn(message: str) -> None:
    """Tell the user of a problem on stderr.

    The warnings module is avoided because ``-W error`` would turn a profiler's problem into an
    exception in the program being watched.
    """
    write_stderr(f"optix: warning: {message}\n")


def write_stderr(text: str) -> None:
    """Never fails, and leaves nothing buffered: a failed flush at exit makes the status 120."""
    stream = sys.stderr
    try:
        if stream is sys.__stderr__ and isinstance(stream, io.TextIOWrapper):
            stream.flush()
            file = stream.buffer
            raw = file.raw if isinstance(file, io.BufferedWriter) else file
            data = text.encode(stream.encoding, "backslashreplace")
            while data and (written := raw.write(data)):
                data = data[written:]
        elif stream is not None:
            stream.write(text)
    except (OSError, ValueError):
        return
