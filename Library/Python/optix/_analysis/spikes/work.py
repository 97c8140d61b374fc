"""Who worked for whom: the runs of loops and pools, and the spans that belong to other spans."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from optix._analysis.groups import Mask, rows_by
from optix._analysis.spikes.parts import Cover
from optix._model.columns import Int64s, Spans, Wake
from optix._model.data import TraceData

DEEPEST = 32  # spans within spans, as far as they are followed


class Run(NamedTuple):
    start: int
    end: int
    track: int
    task: int
    ready: int
    wake: int
    waker: int
    owner: int  # a row of the spans, or -1


class Span(NamedTuple):
    row: int
    start: int
    end: int
    track: int
    task: int


def _scalars(values: NDArray[Any]) -> Sequence[int]:
    """A column that is as quick to index and bisect as a list, without the copy."""
    return cast("Sequence[int]", np.ascontiguousarray(values).data)


class Lane:
    """Runs that follow one another: those of a task, of a loop, or of a pool's worker."""

    def __init__(self, columns: Sequence[Sequence[int]], rows: Int64s) -> None:
        self._columns, self.rows = columns, rows
        self._rows = _scalars(rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, position: int) -> Run:
        row = self._rows[position]
        return Run(*[column[row] for column in self._columns])

    def started_by(self, time: int) -> int:
        """The position of the last run that had started, or -1."""
        return bisect_right(self._rows, time, key=self._columns[0].__getitem__) - 1

    def at(self, time: int) -> Run | None:
        position = self.started_by(time)
        return run if position >= 0 and (run := self[position]).end >= time else None

    def backwards(self, start: int, end: int) -> Iterator[Run]:
        """The runs that overlap this time, last first."""
        for position in range(self.started_by(end - 1), -1, -1):
            if (run := self[position]).end <= start:
                return
            yield run


class Work:
    """Each index is built at its first use, so a trace with no tasks or links pays nothing."""

    def __init__(self, data: TraceData) -> None:
        self.data = data
        self._lanes: dict[tuple[int, int], Lane] = {}
        self._covers: dict[tuple[int, bool], Cover] = {}
        self._strands: dict[tuple[int, int], tuple[Int64s, Int64s, Int64s]] = {}
        self._interleaved: dict[int, Int64s] = {}
        self._chains: dict[int, tuple[int, ...]] = {-1: ()}

    def span(self, row: int) -> Span:
        spans = self.data.spans
        start = spans.start.item(row)
        end = start + spans.duration.item(row)
        return Span(row, start, end, spans.track.item(row), spans.task.item(row))

    def run(self, row: int) -> Run:
        return Run(*[column[row] for column in self._run_columns])

    def task(self, track: int, task: int) -> Lane:
        return self._lane(track, task)

    def loop(self, track: int) -> Lane:
        return self._lane(track, -1)

    def jobs(self, track: int) -> Lane:
        return self._lane(track, -2)

    def busy(self, track: int, *, with_jobs: bool) -> Cover:
        """When a thread was in a job of its pool, or else in a callback of its loop."""
        if (track, with_jobs) not in self._covers:
            rows, runs = (self.jobs if with_jobs else self.loop)(track).rows, self.data.runs
            self._covers[track, with_jobs] = Cover(runs.start[rows], runs.duration[rows])
        return self._covers[track, with_jobs]

    def waker(self, run: Run) -> Run | None:
        """The callback that made ``run`` ready, or else the last job of the thread that did."""
        track = self._tracks.get((self.data.tracks[run.track].process, run.waker))
        if track is None:
            return None
        if callback := self.loop(track).at(run.ready):
            return callback
        position = self.jobs(track).started_by(run.ready)
        return self.jobs(track)[position] if position >= 0 else None

    def chain(self, row: int) -> tuple[int, ...]:
        """A span, then those that it lies in or works for, outwards. Links are not followed."""
        if row not in self._chains:
            found = [row]
            while len(found) < DEEPEST and (above := self.above.item(found[-1])) >= 0:
                found.append(above)
            self._chains[row] = tuple(found)
        return self._chains[row]

    def linked_to(self, root: Span) -> list[Span]:
        """The spans that were linked to ``root``, or to one within it."""
        if not len(self.data.links):
            return []
        worker, owner, start = self._links_by_start
        found = {
            worker[at]
            for at in range(bisect_left(start, root.start), bisect_right(start, root.end))
            if root.row in self.chain(owner[at])
        }
        return [self.span(row) for row in sorted(found - {root.row})]

    def made_by(self, root: Span) -> list[Run]:
        """The jobs, and the first runs of the tasks, that were made within ``root``."""
        lane, ready = self._made
        owners = self._run_columns[-1]
        return [
            lane[at]
            for at in range(bisect_left(ready, root.start), bisect_right(ready, root.end))
            if root.row in self.chain(owners[lane.rows.item(at)])
        ]

    def hands_over(self, rows: Int64s) -> Mask:
        """Whether each span, or one within it on its thread, may have had work done elsewhere."""
        spans, found = self.data.spans, np.zeros(len(rows), np.bool_)
        identified = self._identified
        for track, picked in rows_by(spans.track[rows]).items() if len(identified) else ():
            starts = np.sort(spans.start[identified[spans.track[identified] == track]])
            start = spans.start[rows[picked]]
            end = start + spans.duration[rows[picked]]
            found[picked] = np.searchsorted(starts, end, "right") > np.searchsorted(starts, start)
        return found

    def interleaves(self, rows: Int64s) -> Mask:
        """Whether each call took turns in its thread or task with others of its name."""
        spans, found = self.data.spans, np.zeros(len(rows), np.bool_)
        for label, picked in rows_by(spans.label[rows]).items():
            if label not in self._interleaved:
                self._interleaved[label] = _interleaved(spans, np.flatnonzero(spans.label == label))
            found[picked] = np.isin(rows[picked], self._interleaved[label])
        return found

    def spans_in(self, track: int, task: int, start: int, end: int) -> Int64s:
        """The rows of a thread's or a task's spans that overlap this time."""
        spans = self.data.spans
        if (track, task) not in self._strands:
            order, keys = self._spans_by_strand
            key = _strand_key(track, task)
            rows = order[np.searchsorted(keys, key) : np.searchsorted(keys, key, "right")]
            rows = rows[np.argsort(spans.start[rows], kind="stable")]
            starts = spans.start[rows]
            ends = np.maximum.accumulate(starts + spans.duration[rows])
            self._strands[track, task] = rows, starts, ends
        rows, starts, ends = self._strands[track, task]
        rows = rows[np.searchsorted(ends, start, "right") : np.searchsorted(starts, end)]
        return rows[spans.start[rows] + spans.duration[rows] > start]

    def children(self, rows: Int64s) -> tuple[Int64s, Int64s]:
        """The spans directly in ``rows``, made there or linked to them, and the position of each
        one's span in ``rows``."""
        wanted = np.zeros(len(self.data.spans) + 1, np.bool_)  # the spare entry is for "none"
        wanted[rows] = True
        child = np.flatnonzero(wanted[self.above])
        parent = self.above[child].astype(np.int64)
        worker, owner = self.links
        extra = wanted[owner] & (self.above[worker] != owner)
        child, parent = np.r_[child, worker[extra]], np.r_[parent, owner[extra]]
        order = np.argsort(parent, kind="stable")
        child, parent = child[order], parent[order]
        first = np.searchsorted(parent, rows)
        counts = np.searchsorted(parent, rows, "right") - first
        position = np.repeat(np.arange(len(rows)), counts)
        offset = np.arange(len(position)) - np.repeat(np.cumsum(counts) - counts, counts)
        return child[first[position] + offset], position

    @cached_property
    def above(self) -> NDArray[np.int32]:
        """For each span, its parent, or else the span that made its task or its job, or -1."""
        data, spans, runs = self.data, self.data.spans, self.data.runs
        owned = np.flatnonzero(self._owners >= 0)
        if not len(owned):
            return data.parents
        above = data.parents.copy()
        roots = np.flatnonzero(above < 0)
        owner = np.full(len(roots), -1)
        in_task = owned[runs.task[owned] != 0]
        keys, first = np.unique(
            _strand_key(runs.track[in_task], runs.task[in_task]), return_index=True
        )
        wanted = _strand_key(spans.track[roots], spans.task[roots])
        if len(keys):
            at = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
            owner = np.where(keys[at] == wanted, self._owners[in_task[first[at]]], -1)
        jobs, on_thread = owned[runs.task[owned] == 0], np.flatnonzero(spans.task[roots] == 0)
        by_track = rows_by(spans.track[roots[on_thread]])
        for track, picked in rows_by(runs.track[jobs]).items():
            if track in by_track:
                own = jobs[picked][np.argsort(runs.start[jobs[picked]])]
                start = spans.start[roots[positions := on_thread[by_track[track]]]]
                job = own[(np.searchsorted(runs.start[own], start, "right") - 1).clip(0)]
                inside = (runs.start[job] <= start) & (
                    start <= runs.start[job] + runs.duration[job]
                )
                owner[positions[inside]] = self._owners[job[inside]]
        # A task may outlive the span that made it, as a batcher that the first request starts does.
        began, length = spans.start[owner], spans.duration[owner]
        meanwhile = (began <= spans.start[roots]) & (spans.start[roots] <= began + length)
        above[roots] = np.where(meanwhile & (owner != roots), owner, -1)
        return above

    @cached_property
    def links(self) -> tuple[Int64s, Int64s]:
        """The rows of each distinct link's span and of its owner."""
        links = self.data.links
        worker, owner = self._rows_of(links.span), self._rows_of(links.owner)
        known = (worker >= 0) & (owner >= 0) & (worker != owner)
        pairs = np.unique(worker[known] << 32 | owner[known])
        return pairs >> 32, pairs & 0xFFFFFFFF

    def owners_of(self, row: int) -> list[int]:
        """The spans that this one was linked to."""
        worker, owner = self.links
        rows: list[int] = owner[
            worker.searchsorted(row) : worker.searchsorted(row, "right")
        ].tolist()
        return rows

    def _lane(self, track: int, which: int) -> Lane:
        if (track, which) not in self._lanes:
            order, keys = self._runs_by_task if which > 0 else self._runs_by_thread
            key = _strand_key(track, which if which > 0 else int(which == -2))
            rows = order[keys.searchsorted(key) : keys.searchsorted(key, "right")]
            self._lanes[track, which] = Lane(self._run_columns, rows)
        return self._lanes[track, which]

    def _sorted_runs(self, second: NDArray[Any]) -> tuple[Int64s, Int64s]:
        keys = _strand_key(self.data.runs.track, second)
        order = np.lexsort((self.data.runs.start, keys))
        return order, keys[order]

    @cached_property
    def _runs_by_task(self) -> tuple[Int64s, Int64s]:
        return self._sorted_runs(self.data.runs.task)

    @cached_property
    def _runs_by_thread(self) -> tuple[Int64s, Int64s]:
        return self._sorted_runs(self.data.runs.wake == Wake.JOB)

    @cached_property
    def _spans_by_strand(self) -> tuple[Int64s, Int64s]:
        keys = _strand_key(self.data.spans.track, self.data.spans.task)
        order = np.argsort(keys, kind="stable")
        return order, keys[order]

    @cached_property
    def _run_columns(self) -> list[Sequence[int]]:
        runs = self.data.runs
        end = runs.start + runs.duration
        columns = (runs.track, runs.task, runs.ready, runs.wake, runs.waker, self._owners)
        return [_scalars(column) for column in (runs.start, end, *columns)]

    @cached_property
    def _made(self) -> tuple[Lane, Sequence[int]]:
        runs = self.data.runs
        rows = np.flatnonzero((runs.wake >= Wake.CREATED) & (self._owners >= 0))
        rows = rows[np.argsort(runs.ready[rows], kind="stable")]
        return Lane(self._run_columns, rows), _scalars(runs.ready[rows])

    @cached_property
    def _links_by_start(self) -> list[Sequence[int]]:
        worker, owner = self.links
        order = np.argsort(start := self.data.spans.start[owner], kind="stable")
        return [_scalars(column[order]) for column in (worker, owner, start)]

    @cached_property
    def _tracks(self) -> dict[tuple[int, int], int]:
        tracks = enumerate(self.data.tracks)
        return {(track.process, track.tid): n for n, track in tracks if track.device is None}

    @cached_property
    def _identified(self) -> Int64s:
        """The rows of the spans that have an id, in order of it."""
        if not (len(self.data.runs) or len(self.data.links)):
            return np.empty(0, np.int64)
        rows = np.flatnonzero(self.data.spans.id)
        return rows[np.argsort(self.data.spans.id[rows], kind="stable")]

    @cached_property
    def _owners(self) -> Int64s:
        return self._rows_of(self.data.runs.owner)

    def _rows_of(self, ids: Int64s) -> Int64s:
        """-1 for an id that no span has, or that several have, as those of two hosts may."""
        rows = self._identified
        if not len(rows):
            return np.full(len(ids), -1)
        known = self.data.spans.id[rows]
        first = np.searchsorted(known, ids)
        unique = np.searchsorted(known, ids, "right") - first == 1
        return np.where(unique, rows[first.clip(max=len(rows) - 1)], -1)


def _interleaved(spans: Spans, rows: Int64s) -> Int64s:
    """Those that overlap another, in the threads and tasks where some do so without nesting."""
    strand = _strand_key(spans.track[rows], spans.task[rows])
    order = np.lexsort((spans.start[rows], strand))
    rows, strand = rows[order], strand[order]
    start = spans.start[rows]
    end = start + spans.duration[rows]
    has_later = (strand[:-1] == strand[1:]) & (start[1:] < end[:-1])
    crossed = has_later & (start[:-1] < start[1:]) & (end[:-1] < end[1:])
    found = [rows[:0]]
    for key in np.unique(strand[1:][crossed]):
        first, last = strand.searchsorted(key), strand.searchsorted(key, "right")
        earlier, later = slice(first, last - 1), slice(first + 1, last)
        has_earlier = start[later] < np.maximum.accumulate(end[earlier])
        found += rows[earlier][has_later[earlier]], rows[later][has_earlier]
    return np.concatenate(found)


def _strand_key(track: Any, task: Any) -> Any:
    return np.int64(track) << 32 | np.int64(task) & 0xFFFFFFFF
