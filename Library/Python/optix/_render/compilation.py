"""Compile time as terminal tables."""

from __future__ import annotations

from collections.abc import Sequence

from rich.console import Console

from optix._analysis.compilation import CompileSummary, StageSummary
from optix._model.profiles import IR, Pass
from optix._render.samples import (
    function_table,
    hottest,
    percent,
    plain_table,
    print_native_calls,
    short_name,
)
from optix._render.terminal import printable
from optix._units import format_duration, format_size

_REPORTS = 12
_PASSES = 10
_STAGE_PASSES = 5
_NOTABLE = 0.1  # the share of a kernel's time from which a stage is opened up


def print_compilation(result: Sequence[CompileSummary], console: Console) -> None:
    slowest = sorted(range(len(result)), key=lambda index: -result[index].total_ns)[:_REPORTS]
    for index in sorted(slowest):
        _print_report(result[index], console)
    if hidden := len(result) - len(slowest):
        console.print(f"\n... and {hidden:,} quicker reports (--json lists all)", style="dim")
    if len(result) > 1 and not all(report.stages for report in result):
        console.print("\nThese reports can overlap, so their times are not added up.", style="dim")


def _print_report(report: CompileSummary, console: Console) -> None:
    title = printable(report.title) + ("" if report.finished else " (unfinished)")
    console.print(f"\n{title}: {_timing(report)}", style="bold")
    if not report.stages:
        _print_passes(report.passes, _PASSES, report.total_ns, console)
        return
    table = plain_table(
        "time", "share", "unexplained", "IR size", left=("stage", "commonest operations")
    )
    for stage in report.stages:
        table.add_row(
            format_duration(stage.total_ns),
            percent(stage.total_ns, report.total_ns),
            format_duration(stage.unattributed_ns),
            format_size(stage.ir.bytes) if stage.ir else "-",
            printable(stage.name),
            _operations(stage.ir),
        )
    console.print(table)
    for stage in report.stages:
        if stage.total_ns >= _NOTABLE * report.total_ns and (stage.passes or stage.samples):
            _print_stage(stage, console)


def _print_stage(stage: StageSummary, console: Console) -> None:
    console.print(f"\nStage {printable(stage.name)}: {_timing(stage)}", style="bold")
    _print_passes(stage.passes, _STAGE_PASSES, stage.total_ns, console)
    if stage.samples and stage.unattributed_ns >= _NOTABLE * stage.total_ns:
        console.print(f"Python functions in the unexplained time ({stage.samples:,} samples)")
        console.print(function_table(hottest(stage.python, 4, 0), stage.samples))
        print_native_calls(stage.native_calls, stage.samples, console)


def _print_passes(passes: Sequence[Pass], limit: int, total_ns: int, console: Console) -> None:
    if not passes:
        return
    table = plain_table("wall", "share", "calls", left=("pass",))
    for row in passes[:limit]:
        table.add_row(
            format_duration(row.wall_ns),
            percent(row.wall_ns, total_ns),
            f"{row.calls:,}",
            short_name(row.name),
        )
    console.print(table)


def _timing(part: CompileSummary | StageSummary) -> str:
    text = format_duration(part.total_ns)
    if part.unattributed_ns:
        share = percent(part.unattributed_ns, part.total_ns)
        text += f", of which no pass explains {format_duration(part.unattributed_ns)} ({share})"
    return text


def _operations(ir: IR | None) -> str:
    commonest = ir.commonest[:3] if ir else ()
    return ", ".join(f"{printable(operation.name)} {operation.count:,}" for operation in commonest)
