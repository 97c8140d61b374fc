"""What works on this machine, for the terminal."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from optix._render.terminal import printable


def _details(facts: Mapping[str, Any]) -> str:
    lines = [
        f"{key.replace('_', ' ')}: {value}"
        for key, value in facts.items()
        if value and key not in ("installed", "usable", "built", "reason")
    ]
    return "\n".join(map(printable, [*lines, *filter(None, [facts.get("reason")])]))


def print_capabilities(found: Mapping[str, Any], console: Console) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")

    def add(what: str, works: bool, otherwise: str, facts: Mapping[str, Any]) -> None:
        state = Text("works", "green") if works else Text(otherwise, "yellow")
        table.add_row(what, state, Text(_details(facts)))

    for name, backend in found["backends"].items():
        absent = "not usable" if backend["installed"] else "not installed"
        add(f"{name} back end", backend["usable"], absent, backend)
    itt = found["itt"]
    add("ITT", bool(itt["collector"]), "no collector" if itt["built"] else "not built", itt)
    console.print(f"optix {found['version']}\n")
    console.print(table)
