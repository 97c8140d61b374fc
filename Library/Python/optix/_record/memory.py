"""``--memory``: tracemalloc's totals, read at the edges of spans and at intervals between."""

from __future__ import annotations

import _thread
import _tracemalloc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from optix._native import live
from optix._record.options import Options

_INTERVAL_S = 0.05  # each reading makes the program hand over the GIL


def _read_until(stop: _thread.LockType, stopped: _thread.LockType) -> None:
    live.name_this_thread("optix-memory")
    while not stop.acquire(timeout=_INTERVAL_S):
        live.read_memory()
    stopped.release()


@contextmanager
def record(options: Options, path: Path) -> Iterator[None]:
    pid, was_tracing = os.getpid(), _tracemalloc.is_tracing()
    stop, stopped = _thread.allocate_lock(), _thread.allocate_lock()
    stop.acquire()
    stopped.acquire()
    # Not through threading: the program would find it among its own threads.
    _thread.start_new_thread(_read_until, (stop, stopped))
    if not was_tracing:
        _tracemalloc.start(1)
    live.watch_memory(True)
    try:
        yield
    finally:
        if os.getpid() == pid:
            stop.release()
            stopped.acquire()
        live.read_memory()
        live.watch_memory(False)
        if not was_tracing:
            _tracemalloc.stop()
