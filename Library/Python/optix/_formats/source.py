"""A file to be read, seen through its compression and its text encoding."""

from __future__ import annotations

import contextlib
import io
import os
import stat
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import IO

from optix._errors import OptixError
from optix._formats import streams

HEAD_BYTES = 1 << 16
MAX_LINE_CHARACTERS = 1 << 20

Progress = Callable[[int, int], None]  # bytes of the file read so far, and its size


@dataclass(eq=False)
class Source:
    """Every way to read it starts from the beginning, and may be used more than once."""

    path: Path
    arguments: bool = True  # whether the caller needs the spans' arguments
    progress: Progress | None = None
    damage: str | None = None  # why the compressed data ended early, once a read has got there

    def chunks(self) -> Iterator[bytes]:
        """The content: decompressed, with no byte-order mark, and UTF-16 turned into UTF-8."""
        return streams.as_utf8(self._decompressed(self.progress))

    def open(self) -> IO[bytes]:
        """The content as a file, which cannot seek."""
        return io.BufferedReader(streams.ChunkReader(self.chunks()), streams.CHUNK_BYTES)

    def lines(self) -> Iterator[str]:
        """The content's lines, without their ends. Bad bytes become U+FFFD; a huge line is cut."""
        with io.TextIOWrapper(self.open(), encoding="utf-8", errors="replace") as text:
            inside_long_line = False
            while line := text.readline(MAX_LINE_CHARACTERS):
                if not inside_long_line:
                    yield line.removesuffix("\n")
                inside_long_line = not line.endswith("\n")

    @cached_property
    def head(self) -> bytes:
        """The content's first bytes, by which a format is recognised."""
        if self.compressed:
            streams.refuse_bomb(self._stored(None), str(self.path))
        return streams.peek(self.search(), HEAD_BYTES)[0][:HEAD_BYTES]

    def search(self) -> Iterator[bytes]:
        """Like ``chunks``, for a look ahead that does not count as progress."""
        return streams.as_utf8(self._decompressed(None))

    @cached_property
    def compressed(self) -> bool:
        return next(self._stored(None), b"").startswith(streams.GZIP_MAGIC)

    @contextlib.contextmanager
    def plain_file(self) -> Iterator[Path]:
        """A regular file of the decompressed bytes, for a library that maps or seeks. Read only."""
        if not self.compressed:
            yield self._file
            return
        copy = self._spool(self._decompressed(self.progress))
        try:
            yield copy
        finally:
            _remove(copy)

    def _decompressed(self, progress: Progress | None) -> Iterator[bytes]:
        chunks = self._stored(progress)
        if self.compressed:
            chunks = streams.gunzip(chunks, str(self.path), partial(setattr, self, "damage"))
        return chunks

    def _stored(self, progress: Progress | None) -> Iterator[bytes]:
        with self._reading(), self._file.open("rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            while chunk := file.read(streams.CHUNK_BYTES):
                if progress:
                    progress(file.tell(), size)
                yield chunk

    @cached_property
    def _file(self) -> Path:
        """The path, or a copy of what a pipe gave: recognising a format reads its start again."""
        with self._reading():
            mode = self.path.stat().st_mode
            if stat.S_ISREG(mode):
                return self.path
            if not stat.S_ISFIFO(mode):
                what = "a folder" if stat.S_ISDIR(mode) else "a device or a socket"
                raise OptixError(f"{self.path} is {what}: give a file or a pipe")
            with self.path.open("rb") as pipe:
                copy = self._spool(iter(partial(pipe.read, streams.CHUNK_BYTES), b""))
        weakref.finalize(self, _remove, copy)
        return copy

    def _spool(self, chunks: Iterable[bytes]) -> Path:
        import tempfile

        with contextlib.ExitStack() as on_failure:
            try:
                descriptor, name = tempfile.mkstemp(prefix="optix-")
                on_failure.callback(_remove, Path(name))
                with open(descriptor, "wb") as file:
                    for chunk in chunks:
                        file.write(chunk)
                        if file.tell() > streams.MAX_EXPANDED_BYTES:
                            raise OptixError(
                                f"{self.path} gave more than the limit of "
                                f"{streams.MAX_EXPANDED_BYTES >> 30} GiB: save it as a file first"
                            )
            except OSError as error:
                raise OptixError(
                    f"cannot make a temporary copy of {self.path} ({error.strerror}): "
                    "set TMPDIR to a folder with room for it"
                ) from error
            on_failure.pop_all()
        return Path(name)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, NotADirectoryError) as error:
            raise OptixError(f"{self.path} does not exist: check the path") from error
        except PermissionError as error:
            raise OptixError(f"cannot read {self.path}: you need permission to read it") from error
        except OSError as error:
            raise OptixError(f"cannot read {self.path}: {error.strerror or error}") from error


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
