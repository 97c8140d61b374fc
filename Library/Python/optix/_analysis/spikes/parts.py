"""Splits stretches of a thread's time into compute and the kinds of stall."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from optix._analysis.groups import Mask, rows_by, union
from optix._analysis.spans.facts import labels_where
from optix._model.columns import Int64s, Stall, Stalls
from optix._model.data import TraceData

# The columns of a split. After the first they follow ``Stall``.
PARTS = ("compute", "preempted", "blocked", "page_faults", "gc")
COMPUTE, PREEMPTED, BLOCKED, PAGE_FAULTS, GC = range(len(PARTS))
UNKNOWN = len(PARTS)
CAUSES = (*PARTS, "unknown")

OS_COUNTERS = "optix.os"  # their category

_FROM_THE_OS = [PREEMPTED, BLOCKED, PAGE_FAULTS]
# Where stalls overlap, the earlier of these gets the time: a collection may fault or be preempted.
_PRECEDENCE = (Stall.PREEMPTED, Stall.BLOCKED, Stall.GC, Stall.PAGE_FAULTS)
_COUNTER_INTERVAL_NS = 150_000_000
_NEVER = 2**63 - 1


class Cover:
    """Some intervals, for asking how much of other intervals they cover."""

    def __init__(self, start: Int64s, duration: Int64s) -> None:
        self._starts, self._ends = union(start, duration)
        self._total = np.cumsum(self._ends - self._starts)

    def within(self, start: Int64s, end: Int64s) -> Int64s:
        if not len(self._starts):
            return np.zeros(len(start), np.int64)
        return self._before(end) - self._before(start)

    def since(self, time: int) -> int:
        """The start of the interval that holds ``time``, or else ``time``."""
        last = int(self._starts.searchsorted(time, "right")) - 1
        return int(self._starts[last]) if last >= 0 and self._ends[last] >= time else time

    def widened(self, margin: int) -> Cover:
        return Cover(self._starts - margin, self._ends - self._starts + 2 * margin)

    @staticmethod
    def union(*covers: Cover) -> Cover:
        starts = np.concatenate([np.empty(0, np.int64), *(cover._starts for cover in covers)])
        ends = np.concatenate([np.empty(0, np.int64), *(cover._ends for cover in covers)])
        return Cover(starts, ends - starts)

    def _before(self, time: Int64s) -> Int64s:
        last = np.searchsorted(self._starts, time, "right") - 1
        return np.where(last < 0, 0, self._total[last] - np.maximum(self._ends[last] - time, 0))


class _Polled:
    """Totals of one cause for windows of time; where in its window each fell is not known."""

    def __init__(self, stalls: Stalls) -> None:
        stalls = stalls.take(np.argsort(stalls.start))
        self._start, self._amount = stalls.start, stalls.duration
        self._length = np.maximum(-stalls.detail, stalls.duration)
        self._end = np.maximum.accumulate(self._start + self._length)
        self._total = np.r_[0, np.cumsum(self._amount)]
        usual = 2 * int(self._length.sum()) > int(self._end[-1] - self._start[0])
        self._usual_share = float(np.median(self._amount / self._length)) if usual else 0.0
        if len(stalls) < 16:  # too few to be a habit
            self._usual_share = 0.0

    def within(self, start: Int64s, end: Int64s) -> Int64s:
        first = np.searchsorted(self._end, start, "right")
        last = np.searchsorted(self._start, end, "left") - 1
        result = np.zeros(len(start), np.int64)
        some = np.flatnonzero(first <= last)
        first, last, start, end = first[some], last[some], start[some], end[some]
        between = self._total[last] - self._total[first + 1] + self._share(last, start, end)
        result[some] = self._share(first, start, end) + np.where(last > first, between, 0)
        return result

    def _share(self, window: Int64s, start: Int64s, end: Int64s) -> Int64s:
        """A window's total, less what the thread usually has in the part outside the call."""
        inside = np.minimum(self._end[window], end) - np.maximum(self._start[window], start)
        outside = np.maximum(self._length[window] - inside, 0)
        share: Int64s = self._amount[window] - (self._usual_share * outside).astype(np.int64)
        share.clip(0, np.maximum(inside, 0), out=share)
        return share


class _Thread:
    def __init__(self, stalls: Stalls) -> None:
        polled = stalls.detail < 0
        self.polled = {
            cause: _Polled(stalls.take(rows))
            for cause in _PRECEDENCE
            if (rows := polled & (stalls.cause == cause)).any()
        }
        self.covers = []
        rows = np.zeros(len(stalls), np.bool_)
        for cause in _PRECEDENCE:
            rows |= (stalls.cause == cause) & ~polled
            self.covers.append(Cover(stalls.start[rows], stalls.duration[rows]))
        rows = stalls.cause == Stall.UNOBSERVED
        self.unobserved = Cover(stalls.start[rows], stalls.duration[rows])

    def split(self, start: Int64s, end: Int64s) -> Int64s:
        parts = np.zeros((len(start), len(PARTS)), np.int64)
        covered = np.zeros(len(start), np.int64)
        for cause, cover in zip(_PRECEDENCE, self.covers, strict=True):
            before, covered = covered, cover.within(start, end)
            parts[:, cause + 1] = covered - before
        for cause, windows in self.polled.items():
            share = np.minimum(windows.within(start, end), end - start - covered)
            parts[:, cause + 1] += share
            covered = covered + share
        return parts


@dataclass(frozen=True, eq=False)
class Split:
    """A row for each call and a column for each of ``PARTS``. Compute is what the others leave."""

    ns: Int64s
    measured: Mask
    unseen: Int64s  # for each call, the part of its compute that may have been waiting


@dataclass(frozen=True, slots=True)
class Source:
    """Where one process's events came from."""

    name: str | None  # "perf_event", "schedstat" or "counters"
    reason: str | None  # why it is not a better one


class Stalled:
    """A trace's stalls, arranged by thread."""

    def __init__(self, data: TraceData) -> None:
        self.data = data
        self.process_of = np.array([track.process for track in data.tracks], np.int64)
        self._rows = rows_by(data.stalls.track)
        self._threads: dict[int, _Thread] = {}
        self._covers: dict[tuple[int, Stall], Cover] = {}

    def of(self, track: int) -> Stalls:
        return self.data.stalls.take(self._rows.get(track, slice(0)))

    def cover(self, track: int, cause: Stall) -> Cover:
        """Those of a thread's stalls of one cause whose times are exact."""
        if (track, cause) not in self._covers:
            stalls, rows = self.data.stalls, self._rows.get(track, np.empty(0, np.int64))
            rows = rows[(stalls.cause[rows] == cause) & (stalls.detail[rows] >= 0)]
            self._covers[track, cause] = Cover(stalls.start[rows], stalls.duration[rows])
        return self._covers[track, cause]

    @cached_property
    def lifetimes(self) -> tuple[Int64s, Int64s]:
        """For each track, the first and the last time at which it is known to have existed."""
        data = self.data
        first, last = np.full(len(data.tracks), _NEVER), np.zeros(len(data.tracks), np.int64)
        # Our own threads are not watched, so they would seem to be at work throughout.
        watched = data.stalls.take(data.stalls.cause != Stall.PROFILER)
        for table in (watched, data.spans, data.runs):
            np.minimum.at(first, table.track, table.start)
            np.maximum.at(last, table.track, table.start + table.duration)
        return first, last

    def split(self, track: Int64s, start: Int64s, duration: Int64s) -> Split:
        end = start + duration
        ns = np.zeros((len(start), len(PARTS)), np.int64)
        gaps = np.zeros(len(start), np.int64)
        for number, rows in rows_by(track).items():
            if number not in self._rows:
                continue
            if number not in self._threads:
                self._threads[number] = _Thread(self.of(number))
            thread = self._threads[number]
            ns[rows] = thread.split(start[rows], end[rows])
            gaps[rows] = thread.unobserved.within(start[rows], end[rows])
        process = self.process_of[track]
        earliest, latest = self._observed
        observed = (2 * gaps <= duration) & (start >= earliest[process]) & (end <= latest[process])
        measured = self._measured[track]
        measured[:, _FROM_THE_OS] &= observed[:, None]
        ns *= measured
        ns[:, COMPUTE] = duration - ns.sum(axis=1)
        unseen = np.minimum(ns[:, COMPUTE], np.where(measured[:, BLOCKED], gaps, _NEVER))
        return Split(ns, measured, unseen)

    @cached_property
    def sources(self) -> list[Source]:
        stalls = self.data.stalls
        switches = stalls.cause <= Stall.BLOCKED
        # An export keeps the stalls and not the notes, so the stalls must tell.
        exact = self._has(switches & (stalls.detail >= 0))
        polled = self._has(switches & (stalls.detail < 0))
        sources = []
        for number, process in enumerate(self.data.processes):
            if note := process.notes.os_events:
                sources.append(Source(note.source, note.reason))
            else:
                name = "perf_event" if exact[number] else "schedstat" if polled[number] else None
                sources.append(Source(name, None))
        return sources

    def _has(self, stalls: Mask) -> Mask:
        """For each process, whether any of these stalls is its own."""
        process = self.process_of[self.data.stalls.track[stalls]]
        return np.bincount(process, minlength=len(self.data.processes)) > 0

    @cached_property
    def _measured(self) -> Mask:
        """For each track, the parts that were recorded."""
        data = self.data
        parts = np.zeros((len(data.processes), len(PARTS)), np.bool_)
        for number, (process, source) in enumerate(zip(data.processes, self.sources, strict=True)):
            parts[number, _FROM_THE_OS] = source.name in ("perf_event", "schedstat")
            parts[number, GC] = process.notes.python
        parts[:, GC] |= self._has(data.stalls.cause == Stall.GC)
        on_host = np.array([track.device is None for track in data.tracks], np.bool_)
        measured: Mask = parts[self.process_of] & on_host[:, None]
        measured[:, COMPUTE] = True
        return measured

    @cached_property
    def _observed(self) -> tuple[Int64s, Int64s]:
        """For each process, the time that the operating system's events cover.

        A flight recorder may have given up the earliest, and a process that was killed or is still
        running has not written the latest. The counters, which never pause, show both.
        """
        data = self.data
        counters = data.counters.take(
            labels_where(data, lambda label: label.category == OS_COUNTERS)[data.counters.label]
        )
        first = np.full(len(data.processes), _NEVER)
        np.minimum.at(first, self.process_of[counters.track], counters.time)
        first = np.where((first < _NEVER) & (data.lost > 0), first - _COUNTER_INTERVAL_NS, -_NEVER)
        last = np.zeros(len(data.processes), np.int64)
        np.maximum.at(last, self.process_of[counters.track], counters.time)
        stalls = data.stalls.take(~np.isin(data.stalls.cause, (Stall.GC, Stall.PROFILER)))
        np.maximum.at(last, self.process_of[stalls.track], stalls.start + stalls.duration)
        for number, process in enumerate(data.processes):
            note = process.notes.os_events
            if note is None or note.finished:
                last[number] = _NEVER
        return first, last
