"""pprof's ``profile.proto``, as Go, JAX, gperftools' pprof and many samplers write it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from optix._errors import OptixError
from optix._formats import protobuf
from optix._formats.building import Damage, Numbering, counted
from optix._formats.profiles.symbols import demangled
from optix._formats.protobuf import BYTES, INT, NUMBER, Message
from optix._formats.source import Source
from optix._model.columns import Int64s, Samples
from optix._model.data import Process, TraceData, Track
from optix._model.messages import TraceWarning
from optix._model.profiles import Frame, Stacks
from optix._model.source_files import is_python

MAX_INLINED = 32

_SAMPLE = Message(locations=(1, [INT]), values=(2, [INT]))
_LOCATION = Message(
    id=(1, INT), mapping=(2, INT), lines=(4, [Message(function=(1, INT), line=(2, INT))])
)
_PROFILE = Message(
    types=(1, [Message(name=(1, INT), unit=(2, INT))]),
    samples=(2, [BYTES]),
    mappings=(3, [Message(id=(1, INT), file=(5, INT))]),
    locations=(4, [_LOCATION]),
    functions=(5, [Message(id=(1, INT), name=(2, INT), symbol=(3, INT), file=(4, INT))]),
    strings=(6, [BYTES]),
    default_type=(14, INT),
)
# A sample type, with its name and unit. Go writes other fields first; a zero is left out.
_SAMPLE_TYPE = rb"\n[\x02-\x0c]\x08%s(?:\x10%s)?" % (NUMBER, NUMBER)
_TAG = rb'[\x12\x1a"*28@HPZ`p]'  # of any field of a profile but that one
_SIGN = re.compile(rb"(?s)(?:%s.*?)?%s(?:\n|%s)" % (_TAG, _SAMPLE_TYPE, _TAG))
_UNITS = {
    "bytes": ("bytes", 1),
    "kilobytes": ("bytes", 1 << 10),
    "megabytes": ("bytes", 1 << 20),
    **{
        name: ("ns", 1000**power)
        for power, names in enumerate(("nanoseconds ns", "microseconds us", "milliseconds ms"))
        for name in names.split()
    },
    "seconds": ("ns", 10**9),
}


def recognises(source: Source) -> bool:
    return _SIGN.match(source.head) is not None


def read(source: Source) -> TraceData:
    protobuf.require(f"{source.path} is a pprof profile, and reading it")
    profile, whole = _PROFILE.parse_start(protobuf.whole_file(source))
    damage = Damage(cut=not whole)
    strings = [protobuf.text(string) for string in profile.strings]
    if not profile.types or any(not 0 <= kind.unit < len(strings) for kind in profile.types):
        raise OptixError(
            f"{source.path} is a pprof profile that is cut short or damaged before the names of "
            "its functions: copy or record it again"
        )
    samples = _SAMPLE.columns(profile.samples[:])
    rows, values = samples.all("values")
    whole_rows = np.bincount(rows, minlength=samples.rows) == len(profile.types)
    damage.unreadable = int(np.count_nonzero(~whole_rows))
    values = values[whole_rows[rows]].reshape(-1, len(profile.types))
    names = _Names(profile, strings)
    column, unit, scale = _measure(profile, names, values)
    if (values[:, column] < 0).any():
        raise OptixError(
            f"{source.path} has negative values, as a difference of two profiles does: "
            "give each profile on its own"
        )
    if values[:, column].sum(dtype=float) * scale >= 2**62:
        raise OptixError(f"the values in {source.path} add up to over 2**62: record it again")
    weight = np.zeros(samples.rows, np.int64)
    weight[whole_rows] = values[:, column] * scale
    rows, locations = samples.all("locations")
    depth = np.bincount(rows, minlength=samples.rows)[weight > 0]
    stacks, stack = _call_tree(source, names, locations[weight[rows] > 0], depth)
    damage.cut |= names.missing > 0
    return TraceData(
        source=str(source.path),
        processes=[Process(0)],
        tracks=[Track(0, 0)],
        samples=Samples.of(stack=stack, weight=weight[weight > 0]),
        stacks=replace(stacks, unit=unit),
        lost=damage.unreadable,
        truncated=damage.cut or damage.unreadable > 0,
        warnings=[*damage.warnings(), *names.warnings()],
    )


def _call_tree(
    source: Source, names: _Names, locations: Int64s, depth: Int64s
) -> tuple[Stacks, Int64s]:
    """The tree, and each sample's stack. A sample has ``depth`` locations, innermost first."""
    numbers: Numbering[Frame] = Numbering()
    distinct, position = np.unique(locations, return_inverse=True)
    inlined = [[numbers[frame] for frame in names.at(each)] for each in distinct.tolist()]
    sizes = np.array(list(map(len, inlined)), np.int64)
    ends = np.concatenate([[0], np.cumsum(sizes[position])])
    if ends[-1] > len(locations) * MAX_INLINED:
        raise OptixError(
            f"{source.path} has more than the limit of {MAX_INLINED} inlined functions at the "
            "average location: give the output of pprof -noinlines -proto"
        )
    frames = np.fromiter(chain.from_iterable(inlined), np.int32)[
        np.repeat(np.cumsum(sizes)[position] - ends[1:], sizes[position]) + np.arange(ends[-1])
    ]
    first, end = ends[np.cumsum(depth) - depth], ends[np.cumsum(depth)]
    if (bare := first == end).any():
        first[bare], end[bare] = len(frames), len(frames) + 1
        frames = np.append(frames, np.int32(numbers[Frame("(no frames)")]))
    stack, active = np.full(len(depth), -1), np.arange(len(depth))
    levels, count = [np.empty(0, np.int64)], 0
    while len(active):  # a level of the tree at a time, from the roots
        end[active] -= 1
        nodes, node = np.unique(stack[active] << 32 | frames[end[active]], return_inverse=True)
        stack[active] = node + count
        levels.append(nodes)
        count += len(nodes)
        active = active[end[active] > first[active]]
    nodes = np.concatenate(levels)
    return Stacks(tuple(numbers), nodes.astype(np.int32), (nodes >> 32).astype(np.int32)), stack


def _measure(profile: Any, names: _Names, values: Int64s) -> tuple[int, str, int]:
    """Which of a sample's values to report, its unit, and the factor that converts it.

    It is the one that pprof shows. Where that is only a count times the period, it is the count.
    """
    kinds = [(names.string(kind.name), names.string(kind.unit)) for kind in profile.types]
    named = [name for name, _ in kinds]
    default = names.string(profile.default_type) if profile.default_type else None
    column = named.index(default) if default in named else len(kinds) - 1
    name, unit = kinds[column]
    is_objects = "object" in name or "alloc" in name or unit == "objects"
    unit, scale = _UNITS.get(unit, ("objects" if is_objects else "samples", 1))
    if unit == "ns" and ("samples", "count") in kinds:
        count = kinds.index(("samples", "count"))
        counts, times = values[:, count], values[:, column]
        if counts.any() and (times == counts * (times.sum() // max(counts.sum(), 1))).all():
            return count, "samples", 1
    return column, unit, scale


class _Names:
    def __init__(self, profile: Any, strings: Sequence[str]) -> None:
        self.missing = 0  # references to what the file does not have
        self._strings = strings
        self._files = {mapping.id: mapping.file for mapping in profile.mappings}
        self._locations = {location.id: location for location in profile.locations}
        self._functions = {function.id: function for function in profile.functions}
        self._readable = demangled(strings)
        self._addresses = 0

    def string(self, index: int) -> str:
        if 0 <= index < len(self._strings):
            return self._strings[index]
        self.missing += 1
        return ""

    def warnings(self) -> list[TraceWarning]:
        if not self._addresses:
            return []
        text = (
            f"found no function for {counted(self._addresses, 'location')}: "
            "name them with pprof -proto PROGRAM PROFILE"
        )
        return [TraceWarning("missing_symbols", text, self._addresses)]

    def at(self, number: int) -> list[Frame]:
        """The frames of a location, innermost first."""
        if (location := self._locations.get(number)) is None:
            self.missing += 1
            return [Frame("[unknown]", native=True)]
        if location.lines:
            return [self._frame(line.function, line.line) for line in location.lines]
        self._addresses += 1
        library = self.string(self._files.get(location.mapping, 0))
        name = PurePosixPath(library).name.strip("[]") or "unknown"
        return [Frame(f"[{name}]", library, native=True)]

    def _frame(self, number: int, line: int) -> Frame:
        if (function := self._functions.get(number)) is None:
            self.missing += 1
            return Frame("[unknown]", native=True)
        name = self.string(function.name) or self.string(function.symbol) or "[unknown]"
        file = self.string(function.file)
        native = not (file and is_python(file, line))
        return Frame(self._readable.get(name, name), file, line, native)
