"""The cause of a slow call: the part that grew most against typical calls, unless it only followed.

``sources/alerts/verdict.cpp`` applies the same rule while the program runs.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from optix._analysis.groups import Mask, sum_by
from optix._analysis.spikes.arguments import UsualArguments, usual_arguments
from optix._analysis.spikes.culprits import batch_maker
from optix._analysis.spikes.outliers import evenly
from optix._analysis.spikes.parts import BLOCKED, COMPUTE, PAGE_FAULTS, PARTS, PREEMPTED, UNKNOWN
from optix._analysis.spikes.path import Doing
from optix._analysis.spikes.times import (
    COLUMNS,
    EVENT_LOOP,
    GIL,
    HOLDER_CPU,
    HOLDER_PREEMPTED,
    ON_CPU,
    PROFILER,
    QUEUE,
    SHARED,
    UNSEEN,
    WAITS,
    Evidence,
    Paths,
    follow,
)
from optix._analysis.spikes.waits import TAKERS
from optix._model.columns import Int64s, Spans
from optix._model.data import COMPILE_SPAN

DETAILS = (None, *WAITS, *TAKERS, "other_thread_gc", "recompilation", "helper_preempted")
_NUMBER = {detail: number for number, detail in enumerate(DETAILS)}

MOST_TYPICAL_WALKS = 200
# Short calls slip in between a busy neighbour's turns, and so understate what a long one must
# expect. Work that has clearly grown excuses this many times itself in preemption, or
# as many times as it has grown.
_CONTENTION = 6
_CLEAR_GROWTH_NS = 1_000_000
_MOSTLY = 10  # a call was seen if it is this many times its unseen time
_NEVER = 2**63 - 1


@dataclass(frozen=True, eq=False)
class Typical:
    """What slow calls are compared with. It holds no row of the trace that it was made from."""

    ns: Int64s = field(default_factory=lambda: np.zeros(COLUMNS, np.int64))  # medians
    measured: Mask = field(default_factory=lambda: np.zeros(len(PARTS), np.bool_))
    contention: float = 0.0  # time preempted for each unit of time on a CPU
    arguments: UsualArguments = field(default_factory=dict)  # only where calls share work


@dataclass(frozen=True, eq=False)
class Verdicts:
    """A row for each of some calls."""

    paths: Paths
    parts: Int64s  # a column for each of PARTS
    cause: Int64s  # positions in CAUSES
    detail: Int64s  # positions in DETAILS
    column: Int64s  # of the paths' times: the one that holds the cause
    growth: Int64s  # of that column
    batches: dict[int, tuple[int, int]]  # for a call in a batch that another made long: both rows


def typical_rows(evidence: Evidence, table: Spans, rows: Int64s) -> Int64s:
    """``rows``, thinned if each takes a walk."""
    return evenly(rows, MOST_TYPICAL_WALKS) if evidence.needs_walk(table, rows).any() else rows


def summarize(
    evidence: Evidence, table: Spans, rows: Int64s, paths: Paths | None = None
) -> Typical:
    """Of the ordinary calls ``rows``. ``paths`` are theirs, if the caller has them."""
    if paths is None:
        rows = typical_rows(evidence, table, rows)
        paths = follow(evidence, table, rows)
    if not len(rows):
        return Typical()
    # The compute of the others would take in their waiting.
    seen = _MOSTLY * paths.ns[:, UNSEEN] <= paths.ns[:, : len(PARTS)].sum(axis=1)
    times, measured = (each[seen] if seen.any() else each for each in (paths.ns, paths.measured))
    ns = np.median(times, axis=0).astype(np.int64)
    for part, known in enumerate(measured.T):
        ns[part] = np.median(times[known, part]) if known.any() else 0
    total = times.sum(axis=0)
    contention = int(total[PREEMPTED]) / max(int(total[ON_CPU].sum()), 1)
    arguments = usual_arguments(evidence.data, rows) if total[SHARED] else {}
    return Typical(ns, np.atleast_1d(measured.any(axis=0)), contention, arguments)


def _preempted(ns: Int64s) -> Int64s:
    return ns[..., PREEMPTED] + ns[..., HOLDER_PREEMPTED]


def _on_cpu(ns: Int64s) -> Int64s:
    total: Int64s = ns[..., ON_CPU].sum(axis=-1) + ns[..., HOLDER_CPU]
    return total


def judge(
    evidence: Evidence, table: Spans, rows: Int64s, typical: Typical, most_walks: int | None = None
) -> Verdicts:
    paths = follow(evidence, table, rows, most_walks)
    each = np.arange(len(rows))
    grown = paths.ns - typical.ns
    grown[:, BLOCKED] -= grown[:, HOLDER_PREEMPTED]
    scores = grown[:, : len(PARTS)].copy()
    scores[:, PREEMPTED] = _preempted(grown) - _excused(grown, typical)
    known = paths.measured.copy()
    known[:, PREEMPTED] |= paths.ns[:, HOLDER_PREEMPTED] > 0
    cause = np.where(known, scores, -_NEVER).argmax(axis=1)
    in_doubt = _in_doubt(scores * known, grown[:, UNSEEN])

    column, detail = cause.copy(), np.zeros(len(rows), np.int64)
    wait = grown[:, EVENT_LOOP : GIL + 1].argmax(axis=1) + EVENT_LOOP
    named = (cause == BLOCKED) & (grown[each, wait] > 0)
    named &= 2 * grown[each, wait] >= grown[:, BLOCKED]
    column[named], detail[named] = wait[named], wait[named] - EVENT_LOOP + _NUMBER["event_loop"]
    growth = grown[each, column]

    parts = paths.ns[:, : len(PARTS)].copy()
    # Waiting for a loop that had no CPU is waiting for a CPU, where that is the cause.
    moved = paths.ns[:, HOLDER_PREEMPTED] * (cause == PREEMPTED)
    parts[:, PREEMPTED] += moved
    parts[:, BLOCKED] -= moved
    paths.measured[moved > 0, PREEMPTED] = True
    verdicts = Verdicts(paths, parts, cause, detail, column, growth, {})
    _name_takers(evidence, verdicts, _preempted(grown))
    _name_collections(evidence, verdicts)
    if table is evidence.data.spans:
        _name_batch_makers(evidence, verdicts, rows, typical)
    _name_preempted_helpers(evidence, verdicts)
    _name_compilations(evidence, verdicts, table.duration[rows] - typical.ns[: len(PARTS)].sum())

    def holds(amount: Int64s) -> Mask:
        mask: Mask = (amount > 0) & (2 * amount >= growth)
        return mask

    in_doubt &= detail != _NUMBER["recompilation"]
    detail[in_doubt] = _NUMBER[None]
    cause[in_doubt | ((cause == COMPUTE) & holds(paths.ns[:, UNSEEN]))] = UNKNOWN
    ours = (cause != PREEMPTED) & holds(grown[:, PROFILER])
    cause[ours], detail[ours] = UNKNOWN, _NUMBER["profiler"]
    return verdicts


def _in_doubt(scores: Int64s, unseen: Int64s) -> Mask:
    """Whether the unseen time, were it the runner-up's, would put that part in the lead."""
    seen = scores.copy()
    seen[:, COMPUTE] -= unseen
    seen.sort(axis=1)
    mask: Mask = seen[:, -1] - seen[:, -2] < unseen
    return mask


def _excused(grown: Int64s, typical: Typical) -> Int64s:
    """The preemption that comes with the extra work, on a host as busy as this one."""
    work = _on_cpu(grown).clip(0)
    usual = int(_on_cpu(typical.ns))
    clear = (work >= max(_CLEAR_GROWTH_NS, 2 * usual)) & typical.measured[COMPUTE]
    factor = np.maximum(work / max(usual, _CLEAR_GROWTH_NS), _CONTENTION)
    rate = np.maximum(2 * typical.contention, factor * clear)
    excused: Int64s = np.minimum(rate * work, _preempted(grown).clip(0)).astype(np.int64)
    return excused


def _on_threads(verdicts: Verdicts, calls: Mask) -> Int64s:
    """The rows of these calls' stretches whose threads' stalls count."""
    stretches = verdicts.paths.stretches
    return np.flatnonzero(calls[stretches.call] & (stretches.doing <= Doing.BEHIND))


def _name_takers(evidence: Evidence, verdicts: Verdicts, growth: Int64s) -> None:
    preempted = verdicts.cause == PREEMPTED
    stretches = verdicts.paths.stretches.take(_on_threads(verdicts, preempted))
    if not len(stretches):
        return
    times = evidence.waits.takers(stretches.track, stretches.start, stretches.duration)
    for name, time in zip(TAKERS, times.T, strict=True):  # the later are the more specific
        total = sum_by(stretches.call, time, len(preempted))
        if name == "throttled":  # each stretch has the total between the readings around it
            total[:] = 0
            np.maximum.at(total, stretches.call, time)
        verdicts.detail[preempted & (total > 0) & (2 * total >= growth)] = _NUMBER[name]


def _name_collections(evidence: Evidence, verdicts: Verdicts) -> None:
    for_gil = verdicts.column == GIL
    stretches = verdicts.paths.stretches.take(rows := _on_threads(verdicts, for_gil))
    if len(stretches):
        time = evidence.waits.collecting(stretches.track, stretches.start, stretches.duration)
        time = np.minimum(time, verdicts.paths.stretch_ns[rows, GIL])
        total = sum_by(stretches.call, time, len(for_gil))
        verdicts.detail[for_gil & (2 * total >= verdicts.growth)] = _NUMBER["other_thread_gc"]


def _name_preempted_helpers(evidence: Evidence, verdicts: Verdicts) -> None:
    """A thread that waits for its team spins, and so seems to compute for as long as one is late.

    The scheduler's events cannot tell that from work, so the cause stays.
    """
    computed = (verdicts.cause == COMPUTE) & verdicts.paths.measured[:, PREEMPTED]
    stretches = verdicts.paths.stretches
    own = stretches.take(computed[stretches.call] & (stretches.doing <= Doing.SHARED))
    if len(own):
        time = evidence.waits.beside_preempted_helper(own.track, own.start, own.duration)
        total = sum_by(own.call, time, len(computed))
        mostly = computed & (total > 0) & (4 * total >= 3 * verdicts.growth)
        verdicts.detail[mostly] = _NUMBER["helper_preempted"]


def _name_batch_makers(
    evidence: Evidence, verdicts: Verdicts, rows: Int64s, typical: Typical
) -> None:
    """A call in a batch that another one's input made long has only waited."""
    ns, usual = verdicts.paths.ns, int(typical.ns[SHARED])
    extra = ns[:, SHARED] - usual
    shared = np.isin(verdicts.cause, (COMPUTE, PAGE_FAULTS)) & (2 * extra >= verdicts.growth)
    for at in np.flatnonzero(shared & (extra > 0) & (usual > 0)).tolist():
        factor = ns.item(at, SHARED) / usual
        if found := batch_maker(evidence.work, rows.item(at), typical.arguments, factor):
            verdicts.batches[at] = found
            parts, left = verdicts.parts[at], extra[at]
            for part in (COMPUTE, PAGE_FAULTS):
                moved = min(left, max(parts[part] - typical.ns[part], 0))
                parts[part], parts[BLOCKED], left = (
                    parts[part] - moved,
                    parts[BLOCKED] + moved,
                    left - moved,
                )
            verdicts.cause[at], verdicts.column[at] = BLOCKED, QUEUE
            verdicts.detail[at], verdicts.growth[at] = _NUMBER["queue"], extra[at]
            verdicts.paths.measured[at, BLOCKED] = True


def _name_compilations(evidence: Evidence, verdicts: Verdicts, excess: Int64s) -> None:
    """A compiler computes, collects and waits for its workers, and all of that is one cause."""
    data, stretches = evidence.data, verdicts.paths.stretches
    labels = [number for number, label in enumerate(data.labels) if label == COMPILE_SPAN]
    if not labels:
        return
    time = np.zeros(len(excess), np.int64)
    own = stretches.take(stretches.doing <= Doing.UNWATCHED)
    for row in np.flatnonzero(data.spans.label == labels[0]).tolist():
        span = evidence.work.span(row)
        common = np.minimum(own.start + own.duration, span.end) - np.maximum(own.start, span.start)
        inside = (common > 0) & (own.track == span.track) & np.isin(own.task, (0, span.task))
        np.add.at(time, own.call[inside], common[inside])
    compiled = (time > 0) & (2 * time >= excess)
    verdicts.cause[compiled & (verdicts.cause == PREEMPTED)] = COMPUTE
    verdicts.column[compiled] = verdicts.cause[compiled]
    verdicts.detail[compiled] = _NUMBER["recompilation"]
