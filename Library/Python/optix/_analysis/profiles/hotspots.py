"""Where the time of one function or block went."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from optix._analysis.profiles.samples import (
    FunctionShare,
    NativeCall,
    flat_shares,
    native_calls,
    python_shares,
    without,
)
from optix._analysis.profiles.stretches import Stretch, wall_samples
from optix._model.data import TraceData
from optix._model.profiles import FlatProfile, Frame

_OWN_FOLDER = str(Path(__file__).parents[2] / "_record")


@dataclass(frozen=True, slots=True)
class Hotspots:
    title: str
    duration_ns: int
    total: int  # of the functions: nanoseconds if they were counted, and otherwise samples
    functions: Sequence[FunctionShare]
    samples: int
    native_calls: Sequence[NativeCall]
    why_unsampled: str


def find_hotspots(
    title: str,
    stretches: Sequence[Stretch],
    counted: FlatProfile | None,
    sampled: TraceData,
    why_unsampled: str,
) -> Hotspots:
    duration_ns = sum(end - start for _, _, start, end in stretches)
    inside = wall_samples(sampled, stretches)
    samples = int(inside.weight.sum())
    if counted is None:
        functions, total = python_shares(sampled.stacks, inside), samples
    else:
        functions = tuple(row for row in flat_shares(counted) if not _is_own(row))
        # A block has no function of its own, so the rows can add up to less than its time.
        total = max(counted.total, duration_ns)
    calls = native_calls(sampled.stacks, without(sampled.stacks, inside, _is_cprofile))
    return Hotspots(title, duration_ns, total, functions, samples, calls, why_unsampled)


def _is_cprofile(frame: Frame) -> bool:
    return "_lsprof" in frame.file


def _is_own(function: FunctionShare) -> bool:
    ours = function.file.startswith((_OWN_FOLDER, "<optix.span>"))
    return ours or "_lsprof.Profiler" in function.name
