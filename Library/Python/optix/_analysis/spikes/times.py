"""Adds up the stretches of calls: into the five parts, and into what the waiting was for."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optix._analysis.groups import Mask, rows_by
from optix._analysis.spikes.parts import (
    BLOCKED,
    COMPUTE,
    GC,
    PAGE_FAULTS,
    PARTS,
    PREEMPTED,
    Stalled,
)
from optix._analysis.spikes.path import Doing, Stretches, Walk
from optix._analysis.spikes.waits import Waits
from optix._analysis.spikes.work import Work
from optix._model.columns import Int64s, SpanFlag, Spans, Stall
from optix._model.data import TraceData

# The columns after those of PARTS. These are shares of `blocked`:
WAITS = ("event_loop", "queue", "awaiting", "lock", "io", "sleep", "gil")
EVENT_LOOP, QUEUE, AWAITING, LOCK, IO, SLEEP, GIL = range(len(PARTS), len(PARTS) + len(WAITS))
HOLDER_PREEMPTED = GIL + 1  # the loop, worker or GIL holder that it waited for had no CPU
# These overlap the others:
HOLDER_CPU = GIL + 2  # that thread was running
UNSEEN = GIL + 3  # compute that may have been waiting
SHARED = GIL + 4  # compute and page faults in linked spans
PROFILER = GIL + 5  # our own work
COLUMNS = GIL + 6

ON_CPU = [COMPUTE, PAGE_FAULTS, GC]


class Evidence:
    """A trace, with the indexes that explaining its calls needs."""

    def __init__(self, data: TraceData) -> None:
        self.data = data
        self.stalled = Stalled(data)
        self.work = Work(data)
        self.waits = Waits(self.stalled)

    def needs_walk(self, table: Spans, rows: Int64s) -> Mask:
        """Whether each call may be more than one stretch of its thread. Steps never are."""
        if table is not self.data.spans:
            return np.zeros(len(rows), np.bool_)
        mask: Mask = (table.task[rows] != 0) | self.work.hands_over(rows)
        return mask


@dataclass(frozen=True, eq=False)
class Paths:
    """The critical paths of some calls, and their times: a row for each, with ``COLUMNS``."""

    stretches: Stretches
    stretch_ns: Int64s
    ns: Int64s
    measured: Mask  # for each of PARTS
    # For each call that was walked, the tracks and tasks that its own path runs through.
    strands: dict[int, set[tuple[int, int]]] = field(default_factory=dict)

    def rows_of(self, call: int) -> slice:
        calls = self.stretches.call
        return slice(calls.searchsorted(call), calls.searchsorted(call, "right"))


def follow(evidence: Evidence, table: Spans, rows: Int64s, most_walks: int | None = None) -> Paths:
    """Beyond ``most_walks``, the shortest of the calls that need a walk count as unseen."""
    wanted = np.flatnonzero(evidence.needs_walk(table, rows))
    walked = wanted[np.argsort(-table.duration[rows[wanted]], kind="stable")[:most_walks]]
    doing = np.zeros(len(rows), np.uint8)
    doing[wanted] = Doing.UNWATCHED
    whole = np.ones(len(rows), np.bool_)
    whole[walked] = False
    call, picked = np.flatnonzero(whole), rows[whole]
    columns: list[NDArray[Any]] = [call, table.start[picked], table.duration[picked], doing[whole]]
    columns += [table.track[picked], table.task[picked]]
    strands = {}
    if len(walked):
        pieces = [np.column_stack(columns)]
        for at in walked.tolist():
            walk = Walk(evidence.work, evidence.stalled, evidence.waits, rows.item(at))
            strands[at] = walk.strands
            pieces.append(
                np.array([(at, *each) for each in walk.stretches], np.int64).reshape(-1, 6)
            )
        joined = np.concatenate(pieces)
        columns = list(joined[np.argsort(joined[:, 0], kind="stable")].T)
    names = ("call", "start", "duration", "doing", "track", "task")
    stretches = Stretches.of(**dict(zip(names, columns, strict=True)))
    flags, call = table.flags[rows], stretches.call
    _doubt_last_stretches(evidence, stretches, flags & np.uint8(SpanFlag.OPEN) != 0)
    if table is evidence.data.spans:
        shared = (stretches.doing == Doing.OWN) & evidence.work.interleaves(rows)[call]
        stretches.doing[shared] = Doing.UNWATCHED
    stretch_ns, seen = measure(evidence, stretches, flags[call] & np.uint8(SpanFlag.ASYNC) != 0)
    if not len(walked):
        return Paths(stretches, stretch_ns, stretch_ns, seen)
    ns, measured = np.zeros((len(rows), COLUMNS), np.int64), np.zeros((len(rows), len(PARTS)), bool)
    np.add.at(ns, stretches.call, stretch_ns)
    np.logical_or.at(measured, stretches.call, seen)
    measured[:, COMPUTE] = True
    return Paths(stretches, stretch_ns, ns, measured, strands)


def _doubt_last_stretches(evidence: Evidence, stretches: Stretches, is_open: Mask) -> None:
    """A stall is recorded when it ends, so a thread that hangs looks as if it were running."""
    data = evidence.data
    for row in (stretches.call.searchsorted(np.flatnonzero(is_open), "right") - 1).tolist():
        if row >= 0 and is_open[stretches.call[row]] and stretches.doing[row] <= Doing.SHARED:
            note = data.processes[data.tracks[stretches.track[row]].process].notes.os_events
            if note is None or not note.finished:
                stretches.doing[row] = Doing.UNWATCHED


def measure(
    evidence: Evidence, stretches: Stretches, moved: Mask | bool = False
) -> tuple[Int64s, Mask]:
    """Each stretch's time by column, and which of its parts were measured.

    The thread that a call began on says nothing of one that has ``moved`` to another.
    """
    doing, duration = stretches.doing, stretches.duration
    ns = np.zeros((len(doing), COLUMNS), np.int64)
    measured = np.zeros((len(doing), len(PARTS)), np.bool_)
    unwatched = doing == Doing.UNWATCHED
    ns[:, COMPUTE], measured[:, COMPUTE] = duration, True
    on_thread = np.flatnonzero((doing <= Doing.BEHIND) & ~(unwatched & moved))
    ns[on_thread], measured[on_thread] = _thread_times(evidence, stretches.take(on_thread))

    ns[unwatched, UNSEEN] = ns[unwatched, COMPUTE]
    ns[unwatched, EVENT_LOOP : GIL + 1] = 0
    ns[:, SHARED] = (ns[:, COMPUTE] + ns[:, PAGE_FAULTS]) * (doing == Doing.SHARED)
    waiting = np.flatnonzero(doing >= Doing.LOOP)
    if len(waiting):
        ns[waiting] = _waiting_times(evidence, stretches.take(waiting), ns[waiting])
        ns[waiting, BLOCKED] = duration[waiting]
        measured[waiting] = False
        measured[waiting, BLOCKED] = True
    _share_out_gil(evidence, stretches, ns)
    return ns, measured


def _thread_times(evidence: Evidence, stretches: Stretches) -> tuple[Int64s, Mask]:
    stalled = evidence.stalled
    split = stalled.split(stretches.track, stretches.start, stretches.duration)
    ns = np.zeros((len(stretches), COLUMNS), np.int64)
    ns[:, : len(PARTS)], ns[:, UNSEEN] = split.ns, split.unseen
    for track, rows in rows_by(stretches.track).items():
        start = stretches.start[rows]
        end = start + stretches.duration[rows]
        ns[rows, PROFILER] = stalled.cover(track, Stall.PROFILER).within(start, end)
        if not (left := ns[rows, BLOCKED]).any():
            continue
        for column, cause in ((SLEEP, Stall.SLEEP), (IO, Stall.IO), (LOCK, Stall.LOCK)):
            ns[rows, column] = np.minimum(stalled.cover(track, cause).within(start, end), left)
            left = left - ns[rows, column]
        for_gil = evidence.waits.for_gil(track).within(start, end)
        # With several threads after the GIL, many waits end too soon to be recognised.
        if (own := (for_gil > 0) & (stretches.doing[rows] <= Doing.SHARED)).any():
            for_gil[own] = evidence.waits.gil_contended(track).within(start[own], end[own])
        ns[rows, GIL] = np.minimum(for_gil, left)
    return ns, split.measured


def _share_out_gil(evidence: Evidence, stretches: Stretches, ns: Int64s) -> None:
    """A wait for the GIL is one for its holder, which may itself have been waiting for a CPU."""
    waited = np.flatnonzero(ns[:, GIL])
    for track, picked in rows_by(stretches.track[waited]).items():
        rows = waited[picked]
        start = stretches.start[rows]
        ran, starved, _ = evidence.waits.starved(track, start, start + stretches.duration[rows])
        lost = (ns[rows, GIL] * (starved / np.maximum(ran + starved, 1))).astype(np.int64)
        ns[rows, GIL] -= lost
        ns[rows, HOLDER_PREEMPTED] += lost
        ns[rows, HOLDER_CPU] += np.minimum(ns[rows, GIL], ran)


def _waiting_times(evidence: Evidence, stretches: Stretches, thread: Int64s) -> Int64s:
    """``thread`` is what the thread that was waited for did meanwhile."""
    doing, duration = stretches.doing, stretches.duration
    ns = np.zeros_like(thread)
    ns[:, HOLDER_PREEMPTED], ns[:, GIL] = thread[:, PREEMPTED], thread[:, GIL]
    ns[:, PROFILER] = thread[:, PROFILER]
    ns[:, HOLDER_CPU] = thread[:, ON_CPU].sum(axis=1) - thread[:, UNSEEN]
    left = duration - ns[:, HOLDER_PREEMPTED] - ns[:, GIL]
    for kind, column in ((Doing.LOOP, EVENT_LOOP), (Doing.POOL, QUEUE)):
        picked = np.flatnonzero(doing == kind)
        for track, positions in rows_by(stretches.track[picked]).items():
            rows = picked[positions]
            start = stretches.start[rows]
            busy = evidence.work.busy(track, with_jobs=kind == Doing.POOL)
            held = busy.within(start, start + duration[rows]) - (duration - left)[rows]
            if kind == Doing.LOOP:
                # A protocol's callbacks are no runs. A loop that is free only waits for I/O.
                evident = ns[rows, HOLDER_CPU] + thread[rows, SLEEP] + thread[rows, LOCK]
                held = np.maximum(held, evident)
            ns[rows, column] = held.clip(0, left[rows])
            # For the rest the thread was due and free, so it was waiting for the GIL or a CPU.
            end, free = start + duration[rows], left[rows] - ns[rows, column]
            free = np.minimum(free, thread[rows, BLOCKED])
            for_gil = np.minimum(free, evidence.waits.gil_contended(track).within(start, end))
            ns[rows, GIL] += for_gil
            crowded = evidence.waits.starved(track, start, end)[2]
            ns[rows, HOLDER_PREEMPTED] += (free - for_gil) * crowded
    for kind, column in ((Doing.BEHIND, QUEUE), (Doing.QUEUE, QUEUE), (Doing.LOCK, LOCK)):
        ns[:, column] += left * (doing == kind)
    ns[:, AWAITING] = left * (doing == Doing.AWAITING)
    return ns
