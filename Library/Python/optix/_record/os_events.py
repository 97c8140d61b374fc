"""Python's collections. The operating system's events are Core's to record."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from optix._native import live
from optix._record.options import Options


@contextmanager
def record(options: Options, path: Path) -> Iterator[None]:
    live.watch_python(round(sys.getswitchinterval() * 1e9))
    gc.callbacks.append(live.on_collection)
    try:
        yield
    finally:
        with suppress(ValueError):  # the program cleared the list
            gc.callbacks.remove(live.on_collection)
        live.watch_python(round(sys.getswitchinterval() * 1e9))  # it may have set its own
        live.watch_python(0)
