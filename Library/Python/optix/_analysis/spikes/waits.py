"""What a thread was waiting for, where the events show it."""

from __future__ import annotations

import numpy as np

from optix._analysis.groups import Mask, rows_by
from optix._analysis.spans.facts import labels_where
from optix._analysis.spikes.parts import OS_COUNTERS, Cover, Stalled
from optix._model.columns import Int64s, Stall, Stalls

TAKERS = ("other_process", "own_threads", "profiler", "throttled")  # of a preempted thread's CPU

_THROTTLE_COUNTER = "cgroup throttled (ms)"
_AT_ONCE_NS = 100_000
_NEARBY_NS = 10_000_000


class Waits:
    def __init__(self, stalled: Stalled) -> None:
        self._stalled = stalled
        self._processes: dict[int, _Process] = {}
        self._for_gil: dict[int, Cover] = {}
        self._stuck: dict[int, Cover] = {}
        self._contended: dict[int, Cover] = {}

    def takers(self, track: Int64s, start: Int64s, duration: Int64s) -> Int64s:
        """For each stretch of a thread, the time that each of ``TAKERS`` may account for."""
        times = np.zeros((len(track), len(TAKERS)), np.int64)
        for number, rows in rows_by(track).items():
            process, edges = self._process(number), (start[rows], start[rows] + duration[rows])
            preempted = _switches(self._stalled.of(number), Stall.PREEMPTED)
            times[rows, 0] = _cover(preempted).within(*edges)
            times[rows, 1] = _displaced(preempted, process.on_cpu).within(*edges)
            times[rows, 2] = _displaced(preempted, process.profiler_on_cpu).within(*edges)
            times[rows, 3] = process.throttled(*edges)
        return times

    def beside_preempted_helper(self, track: Int64s, start: Int64s, duration: Int64s) -> Int64s:
        """For each stretch of a thread, how long it ran while a helper was kept from a CPU."""
        times = np.zeros(len(track), np.int64)
        for number, rows in rows_by(track).items():
            edges = start[rows], start[rows] + duration[rows]
            causes = Stall.PREEMPTED, Stall.BLOCKED
            away = Cover.union(*(self._stalled.cover(number, cause) for cause in causes))
            either = Cover.union(away, self._process(number).helpers_preempted)
            times[rows] = either.within(*edges) - away.within(*edges)
        return times

    def collecting(self, track: Int64s, start: Int64s, duration: Int64s) -> Int64s:
        """For each stretch of a thread, how long any thread of its process collected garbage."""
        times = np.zeros(len(track), np.int64)
        for number, rows in rows_by(track).items():
            collections = self._process(number).collections
            times[rows] = collections.within(start[rows], start[rows] + duration[rows])
        return times

    def for_gil(self, track: int) -> Cover:
        """When a thread was seen to wait for the GIL, or slept as one does that wants it."""
        if track not in self._for_gil:
            own, data = self._stalled.of(track), self._stalled.data
            waits = [own.take(own.cause == Stall.GIL)]
            if data.processes[data.tracks[track].process].notes.switch_interval_ns:
                waits.append(self._process(track).gil_waits(own))
            self._for_gil[track] = Cover(
                np.concatenate([each.start for each in waits]),
                np.concatenate([each.duration for each in waits]),
            )
        return self._for_gil[track]

    def stuck(self, track: int) -> Cover:
        """When a thread would have run but for the GIL or the scheduler, with brief gaps closed."""
        if track not in self._stuck:
            preempted = self._stalled.cover(track, Stall.PREEMPTED)
            self._stuck[track] = Cover.union(self.for_gil(track), preempted).widened(_AT_ONCE_NS)
        return self._stuck[track]

    def gil_contended(self, track: int) -> Cover:
        """The times around those at which any thread of the process waited for the GIL."""
        stalled = self._stalled
        number = int(stalled.process_of[track])
        if number not in self._contended:
            tracks = np.flatnonzero(stalled.process_of == number).tolist()
            self._contended[number] = Cover.union(*map(self.for_gil, tracks)).widened(_NEARBY_NS)
        return self._contended[number]

    def starved(self, track: int, start: Int64s, end: Int64s) -> tuple[Int64s, Int64s, Mask]:
        """For stretches of time in a thread's process: how long it ran; how long it did not, though
        it would have; and whether it was preempted at about that time."""
        process = self._process(track)
        ran = process.running.within(start, end)
        nearby = process.preempted.within(start - 5 * _NEARBY_NS, end + 5 * _NEARBY_NS) > 0
        return ran, process.runnable.within(start, end) - ran, nearby

    def _process(self, track: int) -> _Process:
        number = int(self._stalled.process_of[track])
        if number not in self._processes:
            self._processes[number] = _Process(self._stalled, track)
        return self._processes[number]


def _cover(stalls: Stalls) -> Cover:
    return Cover(stalls.start, stalls.duration)


def _switches(stalls: Stalls, *causes: Stall) -> Stalls:
    """The stalls of these causes that have exact times, in order. Their detail is the CPU left."""
    stalls = stalls.take(np.isin(stalls.cause, causes) & (stalls.detail >= 0))
    return stalls.take(np.lexsort((stalls.start, stalls.track)))


def _by_cpu(cpu: Int64s, start: Int64s, duration: Int64s) -> dict[int, Cover]:
    return {number: Cover(start[rows], duration[rows]) for number, rows in rows_by(cpu).items()}


def _displaced(preempted: Stalls, on_cpu: dict[int, Cover]) -> Cover:
    """The preemptions in which the CPU went mostly to those who ran at these times."""
    taken = np.zeros(len(preempted), np.int64)
    for cpu, rows in rows_by(preempted.detail).items():
        if cpu in on_cpu:
            start = preempted.start[rows]
            taken[rows] = on_cpu[cpu].within(start, start + preempted.duration[rows])
    return _cover(preempted.take(2 * taken > preempted.duration))


class _Process:
    """What the threads of one process did to one another."""

    def __init__(self, stalled: Stalled, track: int) -> None:
        data, number = stalled.data, stalled.process_of[track]
        stalls = data.stalls.take(stalled.process_of[data.stalls.track] == number)
        self.collections = _cover(stalls.take(stalls.cause == Stall.GC))
        self.switch_interval_ns = data.processes[number].notes.switch_interval_ns

        # Between two of its stalls a thread ran, on the CPU that the later one left.
        off = _switches(stalls, Stall.PREEMPTED, Stall.BLOCKED)
        later = np.flatnonzero(off.track[1:] == off.track[:-1]) + 1
        start = off.start[later - 1] + off.duration[later - 1]
        ran = np.maximum(off.start[later] - start, 0)
        self.on_cpu = _by_cpu(off.detail[later], start, ran)
        ours = stalls.take((stalls.cause == Stall.PROFILER) & (stalls.detail > 0))
        self.profiler_on_cpu = _by_cpu(ours.detail - 1, ours.start, ours.duration)
        self.running = Cover(start, ran)
        preempted = off.take(off.cause == Stall.PREEMPTED)
        self.preempted = _cover(preempted)
        # Helpers are the threads that record nothing, as OpenMP's and BLAS's do.
        records = np.zeros(len(data.tracks), np.bool_)
        records[data.spans.track] = records[data.runs.track] = True
        self.helpers_preempted = _cover(preempted.take(~records[preempted.track]))
        self.runnable = Cover(np.r_[start, preempted.start], np.r_[ran, preempted.duration])

        throttle = labels_where(
            data, lambda label: (label.name, label.category) == (_THROTTLE_COUNTER, OS_COUNTERS)
        )
        counters = data.counters
        counters = counters.take(
            throttle[counters.label] & (stalled.process_of[counters.track] == number)
        )
        self._throttle = counters.take(np.argsort(counters.time))

    def throttled(self, start: Int64s, end: Int64s) -> Int64s:
        """How long the cgroup was throttled between the readings that enclose each call."""
        time, total_ms = self._throttle.time, self._throttle.value
        if not len(time):
            return np.zeros(len(start), np.int64)
        before = np.maximum(np.searchsorted(time, start, "right") - 1, 0)
        after = np.minimum(np.searchsorted(time, end, "left"), len(time) - 1)
        return np.nan_to_num((total_ms[after] - total_ms[before]) * 1e6).astype(np.int64)

    def gil_waits(self, own: Stalls) -> Stalls:
        """A thread that wants the GIL sleeps for one switch interval, asks for it, and at once
        sleeps again until it is handed over. Meanwhile its holder is at work.
        """
        blocked = _switches(own, Stall.BLOCKED)
        start, duration, interval = blocked.start, blocked.duration, self.switch_interval_ns
        end = start + duration
        held: Mask = 4 * self.runnable.within(start, end) >= 3 * duration
        again = np.zeros(len(blocked), np.bool_)
        again[:-1] = start[1:] - end[:-1] < _AT_ONCE_NS
        # Waking up needs a CPU. While the holder was kept from one, so may this thread have been.
        longest = 2 * interval + self.preempted.within(start, end)
        timed_out = held & again & (duration > 0.97 * interval) & (duration < longest)
        waits = timed_out.copy()
        waits[1:] |= timed_out[:-1] & held[1:]
        return blocked.take(waits)
