"""Where most of the time went, for each kind of thing that was measured."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from optix._analysis.names import NameRow
from optix._analysis.spans import DEVICE_WORK, is_wrapper
from optix._analysis.summary import Summary
from optix._model.data import Kind, Label


@dataclass(frozen=True, slots=True)
class Highlight:
    """The largest part of some whole."""

    of: str  # "host", "device", "samples" or "compile"
    name: str
    amount: int
    whole: int
    unit: str = "ns"
    within: str = ""  # the compiler's report


def highlights(summary: Summary) -> Iterator[Highlight]:
    host = [row for row in summary.names if _kind(row) < Kind.KERNEL]
    yield from _largest("host", [row for row in host if not is_wrapper(Label(row.name))])
    yield from _largest("device", [row for row in summary.names if _kind(row) in DEVICE_WORK])
    samples = summary.samples
    if samples.total and samples.functions:
        top = samples.functions[0]
        yield Highlight("samples", top.name, top.self, samples.total, samples.unit)
    if reports := [r for r in summary.compile if r.total_ns > 0 and (r.stages or r.passes)]:
        report = max(reports, key=lambda each: each.total_ns)
        parts = [(stage.total_ns, stage.name) for stage in report.stages]
        amount, name = max(parts or [(row.wall_ns, row.name) for row in report.passes])
        yield Highlight("compile", name, amount, report.total_ns, within=report.title)


def _kind(row: NameRow) -> Kind:
    return Kind[row.kind.upper()]


def _largest(of: str, rows: Sequence[NameRow]) -> Iterator[Highlight]:
    if whole := sum(row.self_ns for row in rows):
        top = max(rows, key=lambda row: row.self_ns)
        yield Highlight(of, top.name, top.self_ns, whole)
