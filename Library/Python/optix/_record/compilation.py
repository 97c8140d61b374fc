"""``--compile``: the compilers' own timing reports, and the stages of each Triton kernel."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from optix._errors import OptixError
from optix._model.side_files import COMPILE_EVENT, REPORTS
from optix._native import recorder
from optix._record.compilers.imports import when_imported
from optix._record.compilers.stderr import FilteredStderr
from optix._record.compilers.triton import TritonHooks
from optix._record.options import Options
from optix._record.sampling import sample_rate
from optix._record.side_files import PerProcess

_SWITCHES = ("MLIR_ENABLE_TIMING", "LLVM_ENABLE_TIMING", "TRITON_ALWAYS_COMPILE")


@contextmanager
def record(options: Options, path: Path) -> Iterator[None]:
    if sys.platform == "win32":
        raise OptixError("compilation is not recorded on Windows: give its log to optix report")
    with ExitStack() as stack:
        stderr = PerProcess(FilteredStderr, path, REPORTS)
        stack.callback(stderr.stop)
        for name in _SWITCHES:
            stack.callback(_restore, name, os.environ.get(name))
            os.environ[name] = "1"

        def emit(event: dict[str, Any]) -> None:
            recorder.note(COMPILE_EVENT, json.dumps(event).encode())
            if stderr.helper:
                stderr.helper.mark(event["time"])

        hooks = TritonHooks(emit, 1 / sample_rate(options))
        stack.callback(hooks.remove)
        stack.enter_context(when_imported("triton", hooks.install))
        yield


def _restore(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
