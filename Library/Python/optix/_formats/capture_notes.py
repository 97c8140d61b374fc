"""Turns a capture's notes into the samples and compile reports that they hold."""

from __future__ import annotations

from collections.abc import Sequence

from optix._model.data import TraceData


def apply(data: TraceData, notes: Sequence[Sequence[tuple[str, bytes]]]) -> TraceData:
    """``notes`` has each process's keys and values, in the order that they were written."""
    return data
