"""What is not on a timeline: call stacks, and compilers' timing reports."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from optix._model.columns import Int32s


@dataclass(frozen=True, slots=True)
class Frame:
    name: str
    file: str = ""  # a source file, or the library of a native function
    line: int = 0
    native: bool = False


@dataclass(frozen=True, eq=False)
class Stacks:
    """A call tree. Stack i is ``frames[frame[i]]`` called from stack ``parent[i]`` (< i, or -1)."""

    frames: Sequence[Frame] = ()
    frame: Int32s = field(default_factory=lambda: np.empty(0, np.int32))
    parent: Int32s = field(default_factory=lambda: np.empty(0, np.int32))


@dataclass(frozen=True, slots=True)
class Pass:
    name: str
    calls: int
    wall_ns: int


@dataclass(frozen=True, slots=True)
class CompileReport:
    title: str
    total_ns: int
    unattributed_ns: int
    passes: Sequence[Pass]  # a row per name, slowest first
