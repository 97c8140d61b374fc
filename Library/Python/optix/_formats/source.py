"""A file to be read, seen through its compression."""

from __future__ import annotations

import gzip
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, cast

HEAD_BYTES = 1 << 16


@dataclass(frozen=True)
class Source:
    path: Path
    arguments: bool = True  # whether the caller needs the spans' arguments

    @cached_property
    def compressed(self) -> bool:
        with self.path.open("rb") as file:
            return file.read(2) == b"\x1f\x8b"

    def open(self) -> IO[bytes]:
        """The decompressed bytes."""
        return cast("IO[bytes]", gzip.open(self.path)) if self.compressed else self.path.open("rb")

    @cached_property
    def head(self) -> bytes:
        """The first decompressed bytes, by which a format is recognised."""
        with self.open() as file:
            return file.read(HEAD_BYTES)
