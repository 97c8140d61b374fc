"""The critical path of a call: what it was doing or waiting for, from its end back to its start.

Each run says when it became ready and who made it so. Where that was work done for the call, the
path goes into that work; where the call waited its turn, into whatever was ahead of it.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from optix._analysis.spikes.parts import BLOCKED, Stalled
from optix._analysis.spikes.waits import Waits
from optix._analysis.spikes.work import Run, Span, Work
from optix._model.columns import Bytes, Int64s, Stall, Table, Wake, _column

_MOST_HOPS = 40  # from one task or job into another, within one wait
_MOST_RELAYS = 3  # other tasks that pass on an event from outside
_NOTABLE_NS = 500_000  # a shorter wait is not searched for the call's own work
_LONG_RUN_NS = 8_000_000  # longer than a thread keeps the GIL from another
_BETWEEN_RUNS_NS = 300_000  # a loop that pauses for no longer than this was not idle


class Doing(enum.IntEnum):
    """What a stretch of the path is. Up to ``BEHIND`` its thread's stalls say more."""

    OWN = 0  # the call's own work
    SHARED = 1  # the work of a span that is linked to it
    UNWATCHED = 2  # running or not: in a task whose loop was not watched, interleaved, or hung
    LOOP = 3  # ready, on this thread's loop
    POOL = 4  # submitted, to this worker
    BEHIND = 5  # in line for a batch, while this thread worked
    QUEUE = 6  # in line, while this task or thread waited too
    LOCK = 7  # waiting for an asyncio lock that this task held
    AWAITING = 8


@dataclass(frozen=True, eq=False)
class Stretches(Table):
    """The stretches of one call are adjacent rows, in order of time, and add up to its duration."""

    call: Int64s = _column(np.int64)
    start: Int64s = _column(np.int64)
    duration: Int64s = _column(np.int64)
    doing: Bytes = _column(np.uint8)
    track: Int64s = _column(np.int64)
    task: Int64s = _column(np.int64)


class _Mode(NamedTuple):
    """What running and waiting mean on the strand that the path is on."""

    running: Doing
    waiting: Doing
    root: Span | None  # the span whose work this is; None for what is ahead of the call
    links: tuple[Span, ...] = ()
    hops: int = 0

    def deeper(self) -> _Mode:
        return self._replace(hops=self.hops + 1)


class Walk:
    """The path of one span. ``strands`` are the tracks and tasks on which it is the span's own."""

    def __init__(self, work: Work, stalled: Stalled, waits: Waits, row: int) -> None:
        self._work, self._stalled, self._waits = work, stalled, waits
        self.stretches: list[tuple[int, int, int, int, int]] = []
        self.strands: set[tuple[int, int]] = set()
        call = work.span(row)
        self._whole(call, call.start, call.end, self._own(call, Doing.OWN, 0))
        if call.task:
            for stretch in self.stretches[:]:
                self._blame_loop(call, stretch)
        self._mend(call)

    def _mend(self, call: Span) -> None:
        """Runs overlap where loops nest or an end was lost. The path covers each moment once."""
        found, self.stretches, reached = sorted(self.stretches), [], call.start
        for start, duration, doing, track, task in found:
            self._add(reached, min(start, call.end), Doing.UNWATCHED, call.track, call.task)
            self._add(max(start, reached), min(start + duration, call.end), doing, track, task)
            reached = max(reached, start + duration)
        self._add(reached, call.end, Doing.UNWATCHED, call.track, call.task)

    def _blame_loop(self, call: Span, stretch: tuple[int, int, int, int, int]) -> None:
        """Code that holds the call's loop holds the GIL too, and so stops its other threads."""
        start, duration, doing, track, task = stretch
        if track == call.track or doing > Doing.BEHIND or duration < _LONG_RUN_NS:
            return
        end = start + duration
        for run in self._work.loop(call.track).backwards(start, end):
            first, last = max(start, run.start), min(end, run.end)
            if last - first < _LONG_RUN_NS or call.row in self._work.chain(run.owner):
                continue
            for_gil = self._waits.for_gil(track).within(np.array([first]), np.array([last])).item()
            both = np.array([call.track, track]), np.full(2, first), np.full(2, last - first)
            loop, worker = self._stalled.split(*both).ns[:, BLOCKED]
            if 3 * for_gil > last - first and 2 * loop < worker and run.task != call.task:
                self.stretches.remove(stretch)
                self._add(start, first, doing, track, task)
                self._add(first, last, Doing.LOOP, call.track, 0)
                self._add(last, end, doing, track, task)
                return

    def _own(self, root: Span, running: Doing, hops: int) -> _Mode:
        return _Mode(running, Doing.AWAITING, root, tuple(self._work.linked_to(root)), hops)

    def _add(self, start: int, end: int, doing: int, track: int, task: int) -> None:
        if end > start:
            self.stretches.append((start, end - start, doing, track, task))

    def _is_own(self, run: Run, mode: _Mode) -> bool:
        return mode.root is not None and mode.root.row in self._work.chain(run.owner)

    def _whole(self, span: Span, start: int, end: int, mode: _Mode) -> None:
        """Covers all of this time, going by the strand of ``span``."""
        if span.task:
            self._onwards(self._task(span.track, span.task, start, end, mode), start, mode)
        elif (job := self._work.jobs(span.track).at(span.start)) and job.start > start:
            self._onwards(self._job(job, start, end, mode), start, mode)
        else:
            self._thread(span.track, start, end, mode)

    def _onwards(self, made: Run | None, start: int, mode: _Mode) -> None:
        """From where a task or a job was made, back through whoever made it."""
        while made is not None and made.ready > start:
            maker, mode = self._work.waker(made), mode.deeper()
            follow = maker is not None and (mode.root is None or self._is_own(maker, mode))
            if maker is None or not follow or mode.hops > _MOST_HOPS:
                return self._add(start, made.ready, mode.waiting, made.track, made.task)
            made = self._into(maker, start, made.ready, mode)
        return None

    def _into(self, run: Run, start: int, end: int, mode: _Mode) -> Run | None:
        """Follows the task or the job of ``run``. If that was made after ``start``, this returns
        its first run, and has covered only the time since."""
        if run.task:
            return self._task(run.track, run.task, start, end, mode)
        if run.wake == Wake.JOB:
            return self._job(run, start, end, mode)
        self._add(max(start, run.start), end, mode.running, run.track, 0)
        self._add(start, min(end, run.start), mode.waiting, run.track, 0)
        return None

    def _task(self, track: int, task: int, start: int, end: int, mode: _Mode) -> Run | None:
        if mode.root:
            self.strands.add((track, task))
        runs = self._work.task(track, task)
        if not len(runs):
            self._before_any_run(track, task, start, end, None, mode)
            return None
        position = runs.started_by(end)
        if position < 0 or runs[position].end < end:
            position += 1
        if position == len(runs):  # it is still waiting
            position -= 1
            since = max(start, runs[position].end)
            self._wait(track, task, since, end, None, mode)
            end = since
        while end > start:
            run = runs[position]
            self._add(max(start, run.start), end, mode.running, track, task)
            end = min(end, run.start)
            since = max(start, runs[position - 1].end) if position else start
            ready = min(max(run.ready, since), end)
            self._ready(track, ready, end, mode)
            if position == 0 and run.wake == Wake.CREATED:
                return run._replace(ready=ready)
            if position == 0:
                self._before_any_run(track, task, start, ready, run, mode)
                break
            self._wait(track, task, since, ready, run, mode)
            end, position = min(since, ready), position - 1
        return None

    def _before_any_run(
        self, track: int, task: int, start: int, end: int, first: Run | None, mode: _Mode
    ) -> None:
        """An eager task starts inside another's run. Otherwise nothing tells when this one ran."""
        host = self._work.loop(track).at(start)
        if mode.root is None:
            self._add(start, end, mode.waiting, track, task)
        elif host and (first or host.end >= end):
            self._add(start, min(host.end, end), mode.running, track, task)
            self._wait(track, task, min(host.end, end), end, first, mode)
        else:
            self._unwatched(track, task, start, end, mode)

    def _unwatched(self, track: int, task: int, start: int, end: int, mode: _Mode) -> None:
        """All that is known of such a task is the work of the spans that are linked to it."""
        links = [each for each in mode.links if (each.track, each.task) != (track, task)]
        while end > start and (batch := _last_to_end(links, start, end)):
            since, until = max(start, batch.start), min(batch.end, end)
            self._add(until, end, Doing.UNWATCHED, track, task)
            self._linked([batch], since, until, mode)
            end = since
        self._add(start, end, Doing.UNWATCHED, track, task)

    def _ready(self, track: int, start: int, end: int, mode: _Mode) -> None:
        """Waiting for the loop, which the call's other tasks may be the ones to hold."""
        if mode.root and end - start > _NOTABLE_NS:
            for run in self._work.loop(track).backwards(start, end):
                if run.owner >= 0 and self._is_own(run, mode):
                    self.strands.add((track, run.task))
                    self._add(run.end, end, Doing.LOOP, track, 0)
                    begin = max(start, run.start)
                    self._add(begin, min(run.end, end), mode.running, track, run.task)
                    end = begin
        self._add(start, end, Doing.LOOP, track, 0)

    def _wait(
        self, track: int, task: int, start: int, end: int, run: Run | None, mode: _Mode
    ) -> None:
        """A task's time between two runs. ``run`` is the second, if there was one."""
        if end <= start:
            return None
        if mode.hops > _MOST_HOPS or (run and run.wake == Wake.TIMER and not mode.links):
            return self._add(start, end, mode.waiting, track, task)
        waker = self._work.waker(run) if run and run.wake != Wake.OUTSIDE else None
        if waker and (self._is_own(waker, mode) or (not mode.root and waker.wake == Wake.JOB)):
            return self._onwards(self._into(waker, start, end, mode.deeper()), start, mode)
        if run and waker and waker.task and run.wake in (Wake.LOCK, Wake.SEMAPHORE):
            doing = Doing.LOCK if run.wake == Wake.LOCK else Doing.QUEUE
            ahead = _Mode(doing, doing, None, (), mode.hops + 1)
            made = self._task(waker.track, waker.task, start, end, ahead)
            return self._add(start, made.ready if made else start, doing, track, -1)
        links = [each for each in mode.links if (each.track, each.task) != (track, task)]
        if batch := _last_to_end(links, start, end):
            since = min(batch.end, end)
            self._outside(track, task, since, end, run, mode)
            return self._linked(links, start, since, mode)
        # A pool may keep a job back in the task, as anyio's does; and a job may never end.
        for job in self._work.made_by(mode.root) if mode.root and end - start > _NOTABLE_NS else ():
            pending = job.wake == Wake.JOB and job.ready <= start and (job.start >= end or not run)
            maker = self._work.waker(job) if pending and job.end >= end else None
            if maker and (maker.track, maker.task) == (track, task):
                self._job(job, start, end, mode.deeper())
                return None
        return self._outside(track, task, start, end, run, mode)

    def _outside(
        self, track: int, task: int, start: int, end: int, run: Run | None, mode: _Mode
    ) -> None:
        """A wait for an event, which the loop sees only when nothing holds it."""
        seen = end
        for _ in range(_MOST_RELAYS):
            waker = self._work.waker(run) if run and run.wake == Wake.OTHER else None
            if waker is None or waker.track != track or seen <= start:
                break
            # What woke this task had itself to wait for the loop.
            ready = min(max(waker.ready, start), seen)
            began = min(max(waker.start, ready), seen)
            self._add(began, seen, mode.waiting, track, task)
            self._ready(track, ready, began, mode)
            run, seen = waker, ready
        since = seen
        if run and run.wake == Wake.OUTSIDE and seen - start > _NOTABLE_NS:
            since = self._held_since(track, start, seen)
        self._ready(track, since, seen, mode)
        self._add(start, since, mode.waiting, track, task)

    def _held_since(self, track: int, start: int, end: int) -> int:
        """The start of the runs and stalls that kept the loop from polling until ``end``.

        A loop polls between the scheduling of a callback and its run. So it had polled, and found
        nothing, after the scheduling of any that ran before the scheduling of the last.
        """
        stuck = self._waits.stuck(track)
        since = last = max(start, stuck.since(end))
        idle = turns = 0
        scheduled = None
        for run in self._work.loop(track).backwards(start, since):
            if scheduled is not None and run.end <= scheduled:
                turns, scheduled = turns + 1, None
            if scheduled is None and run.wake != Wake.OUTSIDE:
                scheduled = run.ready
            idle += max(stuck.since(last) - run.end - _BETWEEN_RUNS_NS, 0)
            last = run.start
            if turns > 2:
                break
            if 4 * idle <= run.end - run.start:
                since = max(start, run.start)
        return since

    def _linked(self, links: list[Span], start: int, end: int, mode: _Mode) -> None:
        """Time that ends in a linked span: its work, and before that the line for it."""
        batch = _last_to_end(links, start, end)
        while batch:
            shared = self._own(batch, Doing.SHARED, mode.hops + 1)
            if mode.hops >= _MOST_HOPS:
                shared = shared._replace(links=())
            self._whole(batch, max(start, batch.start), end, shared)
            earlier = _last_to_end(links, start, batch.start) if batch.start > start else None
            end = min(earlier.end, batch.start) if earlier else start
            if end < batch.start:
                ahead = _Mode(Doing.BEHIND, Doing.QUEUE, None, (), mode.hops + 1)
                self._whole(batch, end, batch.start, ahead)
            batch = earlier

    def _job(self, job: Run, start: int, end: int, mode: _Mode) -> Run:
        self._thread(job.track, max(start, job.start), end, mode)
        ready, end = min(max(start, job.ready), end), min(end, job.start)
        if mode.root and end - ready > _NOTABLE_NS:
            for earlier in self._work.jobs(job.track).backwards(ready, end):
                if self._is_own(earlier, mode):
                    self._add(earlier.end, end, Doing.POOL, job.track, 0)
                    begin = max(ready, earlier.start)
                    self._add(begin, min(earlier.end, end), mode.running, job.track, 0)
                    end = begin
        self._add(ready, end, Doing.POOL, job.track, 0)
        return job._replace(ready=ready)

    def _thread(self, track: int, start: int, end: int, mode: _Mode) -> None:
        """A thread waits for other work by blocking, so it is taken to have waited for what ended
        last, for as long as it was blocked while that was under way."""
        if mode.root is None or mode.hops > _MOST_HOPS:
            return self._add(start, end, mode.running, track, 0)
        self.strands.add((track, 0))
        helpers = self._helpers(track, start, end, mode)
        links = [each for each in mode.links if each.track != track]
        while end > start:
            helper = max(
                (each for each in helpers if each.ready < end and each.end > start),
                key=lambda each: min(each.end, end),
                default=None,
            )
            batch = _last_to_end(links, start, end)
            if helper and (batch is None or helper.end >= batch.end):
                helpers.remove(helper)
                until = min(helper.end, end)
                since = until - self._blocked(track, max(start, helper.ready), until, for_job=True)
                if since < until and (made := self._into(helper, since, until, mode.deeper())):
                    self._add(since, made.ready, mode.running, track, 0)
            elif batch:
                until = min(batch.end, end)
                before = _last_to_end(links, start, batch.start)
                first = min(before.end, batch.start) if before else start
                since = until - self._blocked(track, first, until, for_job=False)
                links.remove(batch)
                if since < until:
                    self._linked([batch], since, until, mode)
            else:
                break
            if since < until:
                self._add(until, end, mode.running, track, 0)
                end = since
        return self._add(start, end, mode.running, track, 0)

    def _helpers(self, track: int, start: int, end: int, mode: _Mode) -> list[Run]:
        """The jobs and tasks that this thread started on others in this time, each as one run."""
        tid, found = self._work.data.tracks[track].tid, []
        for made in self._work.made_by(mode.root) if mode.root else ():
            if made.waker != tid and made.wake == Wake.JOB:
                continue
            if made.track != track and start <= made.ready < end:
                if made.wake == Wake.JOB:
                    found.append(made)
                elif (maker := self._work.waker(made)) and maker.waker == tid and not maker.task:
                    runs = self._work.task(made.track, made.task)
                    found.append(made._replace(end=runs[len(runs) - 1].end))
        return found

    def _blocked(self, track: int, start: int, end: int, *, for_job: bool) -> int:
        """Without the time that is known to have been another kind of wait."""
        times = np.array([start]), np.array([end])
        blocked = self._stalled.split(np.array([track]), times[0], times[1] - times[0]).ns
        others = [Stall.SLEEP]
        if for_job and not len(self._work.loop(track)):
            others.append(Stall.IO)
        known = sum(self._stalled.cover(track, each).within(*times).item() for each in others)
        return max(int(blocked[0, BLOCKED]) - int(known), 0)


def _last_to_end(spans: list[Span], start: int, end: int) -> Span | None:
    overlapping = (span for span in spans if span.start < end and span.end > start)
    return max(overlapping, key=lambda span: span.end, default=None)
