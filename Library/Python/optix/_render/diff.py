"""A diff of two recordings, as text and as Markdown."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from optix._analysis.diff import TOTAL, Change, Diff, Measure
from optix._render.plain import markdown_table, markdown_text, text_table
from optix._render.shorten import shorten_names
from optix._render.terminal import printable
from optix._units import format_duration, format_size

_ROWS = {"slower": 30, "faster": 15, "new": 10, "gone": 10, "inconclusive": 5, "same": 5}
_NAME_WIDTH = 48
_ALIGN = "<>>>>><"


def _amount(measure: Measure | None, unit: str) -> str:
    if measure is None:
        return ""
    if unit == "samples":
        return f"{measure.value:,.0f} samples"
    return (format_duration if unit == "ns" else format_size)(measure.value)


def _percent(ratio: float | None) -> str:
    if ratio is None or ratio > 1e6:
        return "any"
    return f"{ratio:.0f}x" if ratio >= 10 else f"{ratio - 1:+.1%}"


def _names(changes: Sequence[Change]) -> list[str]:
    """A name has its category beside it only where the name alone would not do."""
    names = ["optix.step()" if each.kind == "step" else printable(each.name) for each in changes]
    uses = Counter(names)
    categories = shorten_names([printable(each.category) for each in changes], _NAME_WIDTH // 2)
    return [
        f"{short} [{category}]" if category and (uses[name] > 1 or name == TOTAL) else short
        for name, short, category in zip(
            names, shorten_names(names, _NAME_WIDTH), categories, strict=True
        )
    ]


def _row(change: Change, name: str) -> list[str]:
    calls = [f"{side.calls:,}" for side in (change.before, change.after) if side and side.calls]
    interval = " to ".join(map(_percent, change.interval or ()))
    return [
        change.verdict,
        _amount(change.before, change.unit),
        _amount(change.after, change.unit),
        "" if change.ratio is None else _percent(change.ratio),
        f"~{interval}" if change.noise == "assumed" else interval,
        " to ".join(dict.fromkeys(calls)),
        name,
    ]


def _parts(diff: Diff) -> tuple[str, list[list[str]], list[str]]:
    counts: Counter[str] = Counter()
    shown = []
    for change in diff.changes:
        counts[change.verdict] += 1
        if counts[change.verdict] <= _ROWS[change.verdict]:
            shown.append(change)
    tally = ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items())
    notes = []
    if any(change.noise == "assumed" for change in shown):
        notes.append("~ Measured too few times to show its noise, which is assumed.")
    if hidden := len(diff.changes) - len(shown):
        notes.append(f"{hidden:,} more names are in --json and --html.")
    notes += [f"warning: {warning}" for warning in diff.warnings]
    heading = ["verdict", "before", "after", "change", "interval", "calls", "name"]
    rows = [heading, *map(_row, shown, _names(shown))]
    return f"{diff.before} to {diff.after}: {tally}", rows, notes


def as_text(diff: Diff) -> str:
    title, rows, notes = _parts(diff)
    lines = [printable(title), "", *text_table(rows, _ALIGN), "", *map(printable, notes)]
    return "\n".join(lines).rstrip()


def as_markdown(diff: Diff) -> str:
    title, rows, notes = _parts(diff)
    table = "\n".join(markdown_table(rows, _ALIGN))
    return "\n\n".join([markdown_text(title), table, *map(markdown_text, notes)])
