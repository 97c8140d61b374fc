"""Picks the writer for an output by its ending."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from pathlib import Path

from optix._errors import OptixError
from optix._model.data import TraceData

# The first ending that fits names a module with ``write(data, path)``.
_WRITERS = {
    ".speedscope.json": "speedscope",
    ".speedscope": "speedscope",
    ".speedscope.json.gz": "speedscope",
    ".json": "chrome",
    ".json.gz": "chrome",
    ".csv": "csv",
    ".csv.gz": "csv",
    ".parquet": "arrow",
    ".arrow": "arrow",
    ".feather": "arrow",
}
_NEVER_READ = (".html", ".csv", ".parquet", ".arrow", ".feather")
ENDINGS = ".json, .json.gz, .speedscope.json, .csv, .csv.gz, .parquet or .arrow"


def writer_for(output: str | os.PathLike[str], source: str) -> Callable[[TraceData], list[Path]]:
    """What writes to ``output``, giving the files made. It is chosen before a long read begins."""
    text, path = os.fspath(output), Path(output)
    if text.endswith(("/", os.sep)) or (text and path.is_dir()):
        from optix._export import tensorboard

        return lambda data: tensorboard.write(data, path)
    name = f".{path.name.lower()}"
    module = next((module for ending, module in _WRITERS.items() if name.endswith(ending)), None)
    if module is None:
        raise OptixError(
            f"cannot tell a format from the name {text!r}; end it with {ENDINGS}, "
            "or with / for a TensorBoard folder"
        )
    refuse_to_replace(source, path)
    write = importlib.import_module(f"optix._export.{module}").write

    def write_one(data: TraceData) -> list[Path]:
        write(data, path)
        return [path]

    return write_one


def refuse_to_replace(source: str, output: Path) -> None:
    """An output never takes the place of a file that is read."""
    if not os.path.exists(source):
        return
    if output.exists() and output.samefile(source):
        raise OptixError(f"{output} is the file being read; name another to write")
    could_be_read = output.exists() and output.suffix.lower() not in _NEVER_READ
    if could_be_read and output.resolve().is_relative_to(Path(source).resolve()):
        raise OptixError(f"{output} is in the folder being read; name another file to write")
