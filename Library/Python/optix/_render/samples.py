"""Sampled functions as terminal tables."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import PurePath

from rich.console import Console
from rich.table import Table

from optix._analysis.samples import FunctionShare, NativeCall, SampleSummary
from optix._render.terminal import printable
from optix._units import format_duration, format_size

_ROWS = 15
_CALLERS = 8
_DOMINANT = 0.2  # the share from which a call into native code is opened up
_NAME_WIDTH = 160  # C++ templates run to thousands of characters


def print_samples(result: SampleSummary, console: Console) -> None:
    if not result.functions:
        return
    console.print(f"\nProfile: {_amount(result.total, result.unit)}", style="bold")
    shown = hottest(result.functions, _ROWS, _CALLERS)
    console.print(function_table(shown, result.total))
    if hidden := len(result.functions) - len(shown):
        console.print(f"... and {hidden:,} more functions (--json lists all)", style="dim")
    if result.spans:
        console.print("\nSamples per span", style="bold")
        table = plain_table("samples", "share", "self", left=("span", "hottest function"))
        for span in result.spans[:_ROWS]:
            top = span.functions[0]
            table.add_row(
                f"{span.cumulative:,}",
                percent(span.cumulative, result.total),
                percent(span.self, result.total),
                printable(span.name),
                f"{short_name(top.name)} ({percent(top.self, span.cumulative)})",
            )
        console.print(table)


def print_native_calls(calls: Sequence[NativeCall], total: int, console: Console) -> None:
    """Open up each line of Python that spent a large share of ``total`` in native code."""
    for call in calls:
        if call.samples >= _DOMINANT * total:
            site = f"{short_name(call.caller)} ({_file_name(call.file)}:{call.line})"
            console.print(f"Native code under {site}: {percent(call.samples, total)}")
            console.print(function_table(hottest(call.functions, 6, 6), total))


def hottest(functions: Sequence[FunctionShare], own: int, callers: int) -> list[FunctionShare]:
    """The top functions by self, then the callers that gather most of the rest.

    Of a chain of callers with the same total, only the innermost is kept: it says the most.
    """
    top = [function for function in functions[:own] if function.self]
    by_total: dict[int, FunctionShare] = {}
    for function in functions[len(top) :]:
        by_total.setdefault(function.cumulative, function)
    return top + [by_total[total] for total in sorted(by_total, reverse=True)[:callers]]


def function_table(functions: Sequence[FunctionShare], total: int) -> Table:
    counted = any(function.calls is not None for function in functions)
    placed = any(function.file for function in functions)
    table = plain_table(
        "self", "cumul.", *["calls"] * counted, left=("function", *["file"] * placed)
    )
    for function in functions:
        table.add_row(
            percent(function.self, total),
            percent(function.cumulative, total),
            *[f"{function.calls or 0:,}"] * counted,
            short_name(function.name),
            *[_file_name(function.file)] * placed,
        )
    return table


def plain_table(*figures: str, left: Sequence[str]) -> Table:
    """Columns of figures, which are never cut, and then columns of text, which fold."""
    table = Table(box=None, header_style="dim", pad_edge=False)
    for header in figures:
        table.add_column(header, justify="right", no_wrap=True)
    for header in left:
        table.add_column(header, overflow="fold")
    return table


def percent(part: int, whole: int) -> str:
    return f"{part / whole:.1%}" if whole else "-"


def short_name(name: str) -> str:
    return printable(name if len(name) <= _NAME_WIDTH else name[: _NAME_WIDTH - 3] + "...")


def _file_name(path: str) -> str:
    return printable(PurePath(path).name)


def _amount(value: int, unit: str) -> str:
    if unit == "ns":
        return format_duration(value)
    return format_size(value) if unit == "bytes" else f"{value:,} {unit}"
