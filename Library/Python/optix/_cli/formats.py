"""The output flags that ``compare`` and ``diff`` share, and printing that cannot fail."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from optix._errors import reader_left


def add_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--json", action="store_true", help="print JSON")
    group.add_argument("--markdown", action="store_true", help="print Markdown")
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write a page with charts")


@contextlib.contextmanager
def printing() -> Iterator[None]:
    """Ends the block quietly if the reader of standard output leaves early, as ``head`` does."""
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        if not reader_left(error):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def print_text(text: str) -> None:
    """Print, even where the terminal's encoding lacks a character."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def write_page(path: Path, page: str) -> None:
    from optix._export.text_file import writing_text

    with writing_text(path) as file:
        file.write(page)
