"""Byte streams that see through compression and text encodings, a chunk at a time."""

from __future__ import annotations

import codecs
import io
import itertools
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from optix._errors import OptixError

CHUNK_BYTES = 1 << 18
GZIP_MAGIC = b"\x1f\x8b"
# Real traces expand 5 to 40 times; the most that gzip can do is about 1,000.
MAX_EXPANSION = 200
FREE_EXPANSION_BYTES = 256 << 20
MAX_EXPANDED_BYTES = 64 << 30

_ENCODINGS = (
    (re.compile(rb"\xff\xfe\0\0|\0\0\xfe\xff"), "utf-32"),
    (re.compile(rb"\xff\xfe|\xfe\xff"), "utf-16"),
    (re.compile(rb"(?:[\t\n\r -~]\0){16}"), "utf-16-le"),
    (re.compile(rb"(?:\0[\t\n\r -~]){16}"), "utf-16-be"),
)


def peek(chunks: Iterator[bytes], size: int) -> tuple[bytes, Iterator[bytes]]:
    """At least ``size`` first bytes, if there are so many, and the stream from its start."""
    first = b""
    while len(first) < size and (chunk := next(chunks, None)) is not None:
        first += chunk
    return first, itertools.chain([first], chunks)


def refuse_bomb(chunks: Iterator[bytes], name: str) -> None:
    """Go ahead for as long as the data expands too much: that is far quicker than parsing it."""
    for _ in gunzip(chunks, name, lambda _: None, while_suspect=True):
        pass


def gunzip(
    chunks: Iterator[bytes], name: str, damaged: Callable[[str], None], while_suspect: bool = False
) -> Iterator[bytes]:
    """Every byte that can be had from a gzip stream; ``damaged`` is told why there are no more."""
    taken = given = 0
    inflater = zlib.decompressobj(wbits=31)
    data = b""
    for chunk in chunks:
        taken += len(chunk)
        data += chunk
        while True:
            if inflater.eof:
                data = data.lstrip(b"\0")
                if len(data) < len(GZIP_MAGIC):
                    break
                if not data.startswith(GZIP_MAGIC):
                    damaged("what follows the end of the gzip data is not gzip, and was not read")
                    return
                inflater = zlib.decompressobj(wbits=31)
            before = inflater.copy()
            try:
                output = inflater.decompress(data, CHUNK_BYTES)
            except zlib.error as error:
                damaged(
                    "the gzip checksum is wrong, so some of what was read may be wrong too"
                    if "check" in str(error) and "header" not in str(error)
                    else "the gzip data is damaged, and nothing after the damage could be read"
                )
                yield _up_to_fault(before, data)
                return
            given += len(output)
            data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            _check_expansion(name, taken - len(data), given)
            if while_suspect and CHUNK_BYTES <= given <= (taken - len(data)) * MAX_EXPANSION:
                return
            if output:
                yield output
            elif not data:
                break
    if not inflater.eof:
        damaged("the gzip data is cut short")


def _up_to_fault(inflater: Any, data: bytes) -> bytes:
    """zlib drops the whole output of a call that fails, so repeat that call a byte at a time."""
    output = bytearray()
    for index in range(len(data)):
        try:
            output += inflater.decompress(data[index : index + 1])
        except zlib.error:
            break
    return bytes(output)


def _check_expansion(name: str, taken: int, given: int) -> None:
    if given > MAX_EXPANDED_BYTES:
        limit = f"{MAX_EXPANDED_BYTES >> 30} GiB"
    elif given > max(FREE_EXPANSION_BYTES, taken * MAX_EXPANSION):
        limit = f"{MAX_EXPANSION} times its size"
    else:
        return
    raise OptixError(
        f"{name} decompresses to more than the limit of {limit}: if you trust it, gunzip it first"
    )


def encoding_of(first: bytes) -> str | None:
    """The encoding that a byte-order mark, or ASCII spread over two bytes, gives away."""
    if first.startswith(codecs.BOM_UTF8):
        return "utf-8-sig"
    return next((name for pattern, name in _ENCODINGS if pattern.match(first)), None)


def as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The stream without a byte-order mark, and in UTF-8 if it was in UTF-16 or UTF-32."""
    first, chunks = peek(chunks, 32)
    encoding = encoding_of(first)
    if encoding == "utf-8-sig":
        yield next(chunks).removeprefix(codecs.BOM_UTF8)
        yield from chunks
    elif encoding:
        yield from (text.encode() for text in codecs.iterdecode(chunks, encoding, "replace"))
    else:
        yield from chunks


class ChunkReader(io.RawIOBase):
    """Chunks as a file that reads forwards only."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self._left = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._left:
            if (chunk := next(self._chunks, None)) is None:
                return 0
            self._left = memoryview(chunk)
        size = min(len(buffer), len(self._left))
        buffer[:size] = self._left[:size]
        self._left = self._left[size:]
        return size

    def close(self) -> None:
        self._chunks = iter(())  # the last reference to a generator, which closes its file
        super().close()
