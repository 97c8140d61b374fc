"""What all terminal output shares: the console, and how times, sizes and names are written."""

from __future__ import annotations

import unicodedata

from rich.console import Console


def make_console(*, stderr: bool = False) -> Console:
    """A console that treats every string as text: no markup, emoji codes or highlighting."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def printable(text: str) -> str:
    """``text`` with its control characters spelled out, so that it cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(
        char.encode("unicode_escape").decode() if unicodedata.category(char)[0] == "C" else char
        for char in text
    )
