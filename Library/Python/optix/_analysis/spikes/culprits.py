"""The span that held the loop, the worker, the lock or the GIL while a call waited."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from optix._analysis.spikes.arguments import UsualArguments, arguments_of, largest_ratio
from optix._analysis.spikes.parts import BLOCKED, Cover
from optix._analysis.spikes.path import Doing, Stretches
from optix._analysis.spikes.times import Evidence
from optix._analysis.spikes.work import Work
from optix._model.columns import Int64s
from optix._model.data import Kind, TraceData

_CLEAR_LEAD = 2  # how many times more than the next a candidate must have


@dataclass(frozen=True, slots=True)
class SpanInfo:
    name: str
    pid: int
    tid: int
    start_ns: int
    duration_ns: int
    args: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Culprit(SpanInfo):
    request: SpanInfo | None  # the outermost span that it worked for, or that made its batch long


def describe(data: TraceData, row: int) -> tuple[str, int, int, int, int, dict[str, Any]]:
    """The fields of a ``SpanInfo``."""
    spans = data.spans
    track = data.tracks[spans.track[row]]
    name, pid = data.labels[spans.label[row]].name, data.processes[track.process].pid
    times = spans.start.item(row), spans.duration.item(row)
    return name, pid, track.tid, *times, arguments_of(data, row)


def as_culprit(work: Work, row: int, waiter: int, maker: int | None = None) -> Culprit:
    """Spans that the ``waiter`` lies in too, such as one around the whole server, say nothing."""
    if maker is None:
        common = work.chain(waiter)
        maker = [row, *(each for each in work.chain(row) if each not in common)][-1]
    request = SpanInfo(*describe(work.data, maker)) if maker != row else None
    return Culprit(*describe(work.data, row), request)


@dataclass(frozen=True, eq=False)
class Holding:
    """The times in which one task, job or stretch of a thread held something."""

    track: int
    task: int
    owner: int  # the span that it worked for, or -1
    start: Int64s
    duration: Int64s


def holder(work: Work, stretches: Stretches, least_ns: int) -> Holding | None:
    """Whoever held the loop, the worker or the lock for ``least_ns`` of these stretches."""
    held: dict[tuple[int, int, int, int], list[tuple[int, int]]] = defaultdict(list)
    columns = (
        stretches.start,
        stretches.duration,
        stretches.doing,
        stretches.track,
        stretches.task,
    )
    for start, duration, doing, track, task in zip(*(c.tolist() for c in columns), strict=True):
        end = start + duration
        lane = work.loop(track) if doing == Doing.LOOP else work.jobs(track)
        for run in lane.backwards(start, end) if task == 0 else ():
            since = max(start, run.start)
            held[track, 0, -1, 0].append((run.end, end))
            key = track, run.task, run.owner, 0 if run.task else run.start
            held[key].append((since, min(end, run.end)))
            end = since
        if task >= 0:
            held[track, task, -1, 0].append((start, end))
    totals = {key: sum(max(b - a, 0) for a, b in times) for key, times in held.items()}
    best = max(totals, key=totals.__getitem__, default=None)
    if best is None or totals[best] < max(least_ns, 1):
        return None
    starts, ends = np.array([(a, b) for a, b in held[best] if b > a], np.int64).T
    return Holding(*best[:3], starts, ends - starts)


def span_of(work: Work, held: Holding, *, gave_way: bool = True) -> int | None:
    """The innermost span over most of a holding, or else the one that it worked for.

    ``gave_way`` says that the holder's thread went on to the waiter, so that a span of the thread
    which was still open then is around both.
    """
    spans = work.data.spans
    first, last = int(held.start.min()), int((held.start + held.duration).max())
    rows = work.spans_in(held.track, held.task, first, last)
    start, end = spans.start[rows], spans.start[rows] + spans.duration[rows]
    inside = Cover(held.start, held.duration).within(start, end)
    wanted = 2 * inside > held.duration.sum()
    if gave_way and held.task == 0:
        wanted &= end <= last
    if (own := wanted & _is_users(work.data, rows)).any():
        wanted = own
    if wanted.any():
        return int(rows[wanted][spans.duration[rows[wanted]].argmin()])
    return held.owner if held.owner >= 0 else None


def _is_users(data: TraceData, rows: Int64s) -> Any:
    return np.array([data.labels[n].kind == Kind.HOST for n in data.spans.label[rows]], np.bool_)


def batch_ahead(work: Work, row: int, stretches: Stretches, least_ns: int) -> int | None:
    """The earlier batch that ran for ``least_ns`` while a call was in line for its own."""
    spans, tracks = work.data.spans, work.data.tracks
    if not (own := work.linked_to(work.span(row))):
        return None
    first, last = stretches.start.min(), (stretches.start + stretches.duration).max()
    rows = work.spans_in(own[0].track, own[0].task, first, last)
    process = tracks[own[0].track].process
    for track in {n for n in stretches.track.tolist() if tracks[n].process == process}:
        rows = np.r_[rows, work.spans_in(track, 0, first, last)]
    rows = rows[spans.label[rows] == spans.label[own[0].row]]
    start = spans.start[rows]
    inside = Cover(stretches.start, stretches.duration).within(start, start + spans.duration[rows])
    return int(rows[inside.argmax()]) if inside.max(initial=0) >= max(least_ns, 1) else None


def maker_of(work: Work, batch: int, label: int, usual: UsualArguments) -> tuple[int, float] | None:
    """Of a batch's calls, the one whose arguments are by far the largest, and their ratio."""
    spans = work.data.spans
    ratios: dict[int, float] = {}
    for owner in work.owners_of(batch):
        chain = work.chain(owner)
        if (call := next((each for each in chain if spans.label[each] == label), None)) is not None:
            ratios[call] = largest_ratio(arguments_of(work.data, call), usual)
    best = max(ratios, key=ratios.__getitem__, default=None)
    return None if best is None or ratios[best] < _CLEAR_LEAD else (best, ratios[best])


def batch_maker(
    work: Work, row: int, usual: UsualArguments, factor: float
) -> tuple[int, int] | None:
    """The call's longest batch and the other call that made it ``factor`` times as long, if any."""
    batches = work.linked_to(work.span(row))
    batch = max(batches, key=lambda span: span.end - span.start, default=None)
    found = batch and maker_of(work, batch.row, work.data.spans.label.item(row), usual)
    if not batch or not found:
        return None
    maker, ratio = found
    own = largest_ratio(arguments_of(work.data, row), usual)
    # Attention's cost grows with the square of the input.
    return (batch.row, maker) if ratio >= _CLEAR_LEAD * own and ratio**2 >= factor else None


def gil_holder(evidence: Evidence, stretches: Stretches) -> Holding | None:
    """The one other thread of the process that was at work through these stretches, if one was."""
    stalled = evidence.stalled
    track = int(np.bincount(stretches.track, stretches.duration).argmax())
    others = np.flatnonzero(stalled.process_of == stalled.process_of[track])
    first, last = stalled.lifetimes
    start = np.maximum(stretches.start, first[others, None])
    duration = (np.minimum(stretches.start + stretches.duration, last[others, None]) - start).clip(
        0
    )
    duration[others[:, None] == stretches.track] = 0
    split = stalled.split(np.repeat(others, len(stretches)), start.ravel(), duration.ravel())
    at_work = (duration.ravel() - split.ns[:, BLOCKED] - split.unseen) * split.measured[:, BLOCKED]
    totals = at_work.reshape(duration.shape).sum(axis=1)
    best, *rest = np.argsort(-totals)
    if 2 * totals[best] < stretches.duration.sum():
        return None
    if rest and totals[best] < 1.25 * totals[rest[0]]:
        return None
    track = others.item(best)
    doing = Doing.LOOP if len(evidence.work.loop(track)) else Doing.POOL
    count = len(stretches)
    on_it = Stretches.of(
        start=start[best], duration=duration[best], doing=[doing] * count, track=[track] * count
    )
    return holder(evidence.work, on_it, int(totals[best]) // 2)
