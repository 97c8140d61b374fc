"""The result of the sampling helper, as samples of a trace."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np
from numpy.typing import NDArray

from optix._model.columns import Samples
from optix._model.data import Process, TraceData, Track
from optix._model.profiles import Frame, StackBuilder

Period = tuple[int, int, int]  # a thread, a start and an end


class _Result(msgspec.Struct):
    frames: list[tuple[str, str, int, bool, str]]
    stacks: list[list[int]]
    samples: list[tuple[int, int, int, int, int]]  # time, pid, tid, stack, whether it was waiting
    warnings: list[str]


class Threads:
    """Finds the track of a thread, and adds one for a thread that recorded no event."""

    def __init__(self, data: TraceData) -> None:
        self.processes, self.tracks = list(data.processes), list(data.tracks)
        self._process = {process.pid: index for index, process in enumerate(self.processes)}
        self._track = {
            (track.process, track.tid): index
            for index, track in enumerate(self.tracks)
            if track.device is None
        }

    def track(self, pid: int, tid: int) -> int:
        process = self._process.setdefault(pid, len(self.processes))
        if process == len(self.processes):
            self.processes.append(Process(pid))
        track = self._track.setdefault((process, tid), len(self.tracks))
        if track == len(self.tracks):
            self.tracks.append(Track(process, tid))
        return track


def add_samples(
    data: TraceData, result: bytes, watched: Sequence[Period], *, only_watched: bool = False
) -> TraceData:
    """A thread that waits is left out, except in a ``watched`` period, whose wall time matters.

    Raises ValueError, IndexError or OverflowError if the result is damaged.
    """
    decoded = msgspec.json.decode(result, type=_Result)
    time, pid, tid, stack, waiting = np.array(decoded.samples, np.int64).reshape(-1, 5).T
    kept = _during(watched, tid, time) | ((waiting == 0) & (not only_watched))

    frames = [Frame(*fields) for fields in decoded.frames]
    builder, threads = StackBuilder(), Threads(data)
    nodes = {
        index: builder.add(frames[frame] for frame in decoded.stacks[index])
        for index in np.unique(stack[kept]).tolist()
    }
    if -1 in nodes.values():
        raise ValueError("an empty stack")
    samples = Samples.of(
        time=time[kept],
        track=list(map(threads.track, pid[kept].tolist(), tid[kept].tolist())),
        stack=[nodes[index] for index in stack[kept].tolist()],
        weight=np.ones(kept.sum(), np.int64),
    )
    return replace(
        data,
        processes=threads.processes,
        tracks=threads.tracks,
        samples=samples.take(np.argsort(samples.time, kind="stable")),
        stacks=builder.build(),
        warnings=[*data.warnings, *decoded.warnings],
    )


def _during(
    periods: Sequence[Period], tids: NDArray[np.int64], times: NDArray[np.int64]
) -> NDArray[np.bool_]:
    inside = np.zeros(len(times), np.bool_)
    thread, start, end = np.array(periods, np.int64).reshape(-1, 3).T
    for tid in np.unique(thread):
        own = thread == tid
        started = np.searchsorted(np.sort(start[own]), times, side="right")
        ended = np.searchsorted(np.sort(end[own]), times, side="right")
        inside |= (tids == tid) & (started > ended)
    return inside
