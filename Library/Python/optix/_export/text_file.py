"""An output of UTF-8 text, compressed if its name asks for that."""

from __future__ import annotations

import gzip
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from optix._export.output import replacing


@contextmanager
def writing_text(path: Path) -> Iterator[IO[str]]:
    with replacing(path) as partial:
        if path.suffix.lower() == ".gz":
            # Through a file object with no name, so that the header does not hold the partial one.
            with (
                partial.open("wb") as raw,
                gzip.GzipFile("", "wb", compresslevel=3, fileobj=raw) as packed,
                io.TextIOWrapper(packed, "utf-8", "replace", newline="") as file,
            ):
                yield file
        else:
            with partial.open("w", encoding="utf-8", errors="replace", newline="") as file:
                yield file
