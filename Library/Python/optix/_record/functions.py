"""``--functions``: a span for each Python call.

The native module follows the calls. It asks here once for each function, thread and task switch.
"""

from __future__ import annotations

import fnmatch
import os
import re
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import CodeType, FrameType

from optix._errors import OptixError
from optix._native import functions, recorder

# The probes import these on first use, with no frame of ours above to hide the import's calls.
from optix._record import arguments, decorate  # noqa: F401
from optix._record.options import Options

# The values of `treatment` in native/functions/functions.h.
_RECORDED, _SKIPPED, _HIDDEN = 1, 2, 3

_OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep

# What optix calls is hidden along with optix, but for these, which call the program's own code.
_CALLS_THE_PROGRAM = re.compile(
    r"""optix\._record\.(
        decorate\._around_ | hotspots\.(_decorate\.<locals>|_drive) | watch\.Watch\.run
        | compilers\.imports\..*\.exec_module | compilers\.triton\..*\.(_run_stage|add_stages)
    )""",
    re.VERBOSE,
)

# Tracebacks leave these out too. They would head every summary, and say nothing of what was loaded.
_IMPORT_SYSTEM = "<frozen importlib._bootstrap"


def _compiled(patterns: Sequence[str]) -> re.Pattern[str] | None:
    return re.compile("|".join(map(fnmatch.translate, patterns))) if patterns else None


def _span_name(module: str, code: CodeType) -> str:
    name = code.co_qualname
    if code.co_name.startswith("<") and code.co_name != "<module>":
        name += f":{code.co_firstlineno}"  # one function may hold several lambdas
    return name if module in ("", "__main__", "__mp_main__") else f"{module}.{name}"


def _aliases(module: str, code: CodeType) -> Iterator[str]:
    """All that a pattern may call a function: its names, what holds it, and its file's paths."""
    yield code.co_name
    for dotted in (code.co_qualname, f"{module}.{code.co_qualname}"):
        parts = dotted.split(".")
        yield from (".".join(parts[:end]) for end in range(1, len(parts) + 1))
    parts = code.co_filename.replace(os.sep, "/").split("/")
    yield from ("/".join(parts[start:]) for start in range(len(parts)))


def _as_path_pattern(pattern: str) -> str:
    pattern = pattern.replace(os.sep, "/").removeprefix("./")
    return pattern + "*" if pattern.endswith("/") else pattern


class _Questions:
    def __init__(self, options: Options) -> None:
        self._include = _compiled([*map(_as_path_pattern, options.include)])
        self._exclude = _compiled([*map(_as_path_pattern, options.exclude)])
        self.any_recorded = False

    def describe(self, frame: FrameType) -> tuple[int, bytes]:
        code = frame.f_code
        module = dict.get(frame.f_globals, "__name__")
        module = module if isinstance(module, str) else ""
        name = _span_name(module, code)
        if module.startswith("optix._") or code.co_filename.startswith(_OWN_FOLDER):
            return _SKIPPED if _CALLS_THE_PROGRAM.match(name) else _HIDDEN, b""
        if not self._include and code.co_filename.startswith(_IMPORT_SYSTEM):
            return _SKIPPED, b""
        if self._include or self._exclude:
            aliases = [name, *_aliases(module, code)]
            if (self._include and not any(map(self._include.match, aliases))) or (
                self._exclude and any(map(self._exclude.match, aliases))
            ):
                return _SKIPPED, b""
        self.any_recorded = True
        return _RECORDED, name.encode("utf-8", "replace")

    def task(self) -> object:
        try:
            asyncio = sys.modules["asyncio"]
            loop = asyncio._get_running_loop()
            return None if loop is None else asyncio.current_task(loop)
        except (KeyError, AttributeError):  # it is not imported, or not fully
            return None

    def thread_name(self, frame: FrameType) -> bytes | None:
        # current_thread() would register a thread that Python did not start.
        thread = vars(threading)["_active"].get(threading.get_ident())
        if frame.f_code.co_qualname == "Thread._bootstrap":  # too new to be registered
            thread = frame.f_locals.get("self")
        name = getattr(thread, "_name", None)
        return name.encode("utf-8", "replace") if isinstance(name, str) else None


@contextmanager
def record(options: Options, path: Path) -> Iterator[None]:
    questions = _Questions(options)
    # A child may be some library's helper, in which none of the program's code runs.
    first_process = os.getpid() if Path(os.environ.get("XSIGMA_CAPTURE", path)) == path else None
    try:
        functions.start(questions)
    except RuntimeError as error:
        functions.stop()
        raise OptixError(f"functions are not recorded: {error}; run without them") from error
    try:
        yield
    finally:
        functions.stop()
    if options.include and not questions.any_recorded and os.getpid() == first_process:
        recorder.warn(
            f"no function that ran matches {', '.join(options.include)}; include a module, "
            "a function or a file, as in 'package', 'Model.forward' or 'src/*.py'"
        )
