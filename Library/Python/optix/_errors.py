"""The one exception and the one warning that optix raises."""

import io
import os
import sys


class OptixError(Exception):
    """Bad input or usage. The message is one line that names the cause and the fix."""

    __module__ = "optix"


def from_signal_handler(error: BaseException) -> bool:
    """Whether one of the program's signal handlers raised ``error`` in the midst of our code.

    A handler is known by its argument, which is the frame that it interrupted.
    """
    entry = error.__traceback__
    while entry and entry.tb_next:
        interrupted, entry = entry.tb_frame, entry.tb_next
        for value in list(entry.tb_frame.f_locals.values()):
            if any(item is interrupted for item in (value if type(value) is tuple else [value])):
                return True
    return False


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
            # Python opens files as not inheritable, so this one took a closed stderr's place.
            if os.name == "posix" and not os.get_inheritable(stream.fileno()):
                return
            stream.flush()
            file = stream.buffer
            raw = file.raw if isinstance(file, io.BufferedWriter) else file
            data = text.encode(stream.encoding, "backslashreplace")
            while data and (written := raw.write(data)):
                data = data[written:]
        elif stream is not None:
            stream.write(text)
    except (OSError, ValueError) as error:
        if from_signal_handler(error):
            raise


def reader_left(error: OSError) -> bool:
    """Whether a write failed because the pipe was closed, which Windows calls invalid."""
    import errno

    invalid = sys.platform == "win32" and error.errno == errno.EINVAL and error.filename is None
    return invalid or isinstance(error, BrokenPipeError)
