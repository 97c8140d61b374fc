"""Picks a file's reader by its content."""

from __future__ import annotations

import importlib.util
from pathlib import Path

from optix._errors import OptixError
from optix._formats.source import Source
from optix._model.data import TraceData

# Each module has ``recognises(source) -> bool`` and ``read(source) -> TraceData``. First match wins.
FORMATS = ("capture", "nsight", "profiles", "chrome", "compiler_log")


def load_file(path: Path, *, arguments: bool = True) -> TraceData:
    """Read one file. Without ``arguments`` a reader may leave the spans' arguments out."""
    source = Source(path, arguments=arguments)
    for name in FORMATS:
        if importlib.util.find_spec(f"optix._formats.{name}") is None:
            continue
        reader = importlib.import_module(f"optix._formats.{name}")
        if reader.recognises(source):
            data: TraceData = reader.read(source)
            return data
    raise OptixError(f"{path} is not a capture, a trace or a compiler report that optix reads")
