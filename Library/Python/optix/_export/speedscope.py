"""speedscope's own format: a timeline for each thread or stream, and a profile of its samples."""

from __future__ import annotations

import heapq
import json
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optix._analysis.groups import blocks, rows_by
from optix._errors import OptixError
from optix._export.text_file import writing_text
from optix._model.columns import Int64s
from optix._model.data import TraceData

_SCHEMA = "https://www.speedscope.app/file-format-schema.json"
_UNITS = {"samples": "none", "ns": "nanoseconds", "bytes": "bytes"}


def write(data: TraceData, path: Path) -> None:
    if not (len(data.spans) or len(data.samples)):
        raise OptixError(
            f"{data.source} holds no spans or call stacks for speedscope to show; "
            "optix report gives what it does hold"
        )
    frames: list[dict[str, Any]] = [{"name": label.name} for label in data.labels]
    for frame in data.stacks.frames:
        place = {"file": frame.file, "line": frame.line}
        frames.append({"name": frame.name, **{key: value for key, value in place.items() if value}})
    head = {
        "$schema": _SCHEMA,
        "name": Path(data.source).name,
        "exporter": "optix",
        "shared": {"frames": frames},
    }
    with writing_text(path) as file:
        file.write(f'{json.dumps(head)[:-1]}, "profiles": [')
        for index, pieces in enumerate(_profiles(data)):
            file.write(",\n" if index else "\n")
            file.writelines(pieces)
        file.write("\n]}\n")


def _profiles(data: TraceData) -> Iterator[Iterable[str]]:
    """Each profile's JSON, in pieces."""
    spans = data.spans
    # JavaScript's numbers cannot hold the nanoseconds of a date.
    origin = int(spans.start.min()) if len(spans) else 0
    end = int((spans.start + spans.duration).max()) - origin if len(spans) else 0
    for track, rows in rows_by(spans.track).items():
        for number, lane in enumerate(_lanes(data, rows, origin), start=1):
            name = _title(data, track) + (f" (lane {number})" if number > 1 else "")
            head = {"type": "evented", "name": name, "unit": "nanoseconds"}
            head_text = json.dumps({**head, "startValue": 0, "endValue": end})
            yield chain([f'{head_text[:-1]}, "events": ['], lane.text(), ["]}"])
    for track, rows in rows_by(data.samples.track).items():
        stacks = data.samples.stack[rows].tolist()
        paths = {stack: _outermost_first(data, stack) for stack in set(stacks)}
        weights = data.samples.weight[rows].tolist()
        text = json.dumps(
            {
                "type": "sampled",
                "name": f"{_title(data, track)} (samples)",
                "unit": _UNITS[data.stacks.unit],
                "startValue": 0,
                "endValue": sum(weights),
                "samples": [paths[stack] for stack in stacks],
                "weights": weights,
            },
            separators=(",", ":"),
        )
        yield [text]


@dataclass
class _Lane:
    """Opening and closing events that nest strictly, as speedscope demands."""

    # A time, then the frame that opens or the complement of the one that closes, and so on.
    events: array[int] = field(default_factory=lambda: array("q"))
    open: list[tuple[int, int]] = field(default_factory=list)  # end and frame, outermost first

    def close_until(self, time: float) -> None:
        while self.open and self.open[-1][0] <= time:
            end, frame = self.open.pop()
            self.events.extend((end, ~frame))

    def place(self, start: int, end: int, frame: int, *, inside: bool) -> bool:
        self.close_until(start)
        if self.open and not (inside and end <= self.open[-1][0]):
            return False
        self.open.append((end, frame))
        self.events.extend((start, frame))
        return True

    def text(self) -> Iterator[str]:
        for block in blocks(len(self.events)):
            numbers = iter(self.events[block])
            yield "," * bool(block.start) + ",".join(
                f'{{"type":"O","frame":{frame},"at":{at}}}'
                if frame >= 0
                else f'{{"type":"C","frame":{~frame},"at":{at}}}'
                for at, frame in zip(numbers, numbers, strict=True)
            )


def _lanes(data: TraceData, rows: Int64s, origin: int) -> list[_Lane]:
    """A span goes under its parent where it fits there, or else on a lane that is empty."""
    spans = data.spans
    rows = rows[np.lexsort((-spans.duration[rows], spans.start[rows]))]
    starts = spans.start[rows] - origin
    ends = starts + spans.duration[rows]
    columns: list[NDArray[Any]] = [rows, data.parents[rows], starts, ends, spans.label[rows]]
    lanes: list[_Lane] = []
    lane_of: dict[int, int] = {}  # the spans that are not on the first lane
    free: list[int] = []
    busy: list[tuple[int, int]] = []  # when each lane's outermost span ends
    for row, parent, start, end, frame in zip(*(column.data for column in columns), strict=True):
        lane = lane_of.get(parent, 0)
        if parent < 0 or not lanes or not lanes[lane].place(start, end, frame, inside=True):
            while busy and busy[0][0] <= start:
                heapq.heappush(free, heapq.heappop(busy)[1])
            lane = heapq.heappop(free) if free else len(lanes)
            if lane == len(lanes):
                lanes.append(_Lane())
            lanes[lane].place(start, end, frame, inside=False)
            heapq.heappush(busy, (end, lane))
        if lane:
            lane_of[row] = lane
    for each in lanes:
        each.close_until(float("inf"))
    return lanes


def _outermost_first(data: TraceData, stack: int) -> list[int]:
    frames = []
    while stack >= 0:
        frames.append(len(data.labels) + int(data.stacks.frame[stack]))
        stack = int(data.stacks.parent[stack])
    return frames[::-1]


def _title(data: TraceData, index: int) -> str:
    if index >= len(data.tracks):
        return Path(data.source).name
    track = data.tracks[index]
    process = data.processes[track.process]
    owner = f"pid {process.pid}" if process.rank is None else f"rank {process.rank}"
    if track.device is not None:
        return f"{owner}, GPU {track.device}, {track.name.strip() or f'stream {track.tid}'}"
    return f"{owner}, {track.name or f'thread {track.tid}'}"
