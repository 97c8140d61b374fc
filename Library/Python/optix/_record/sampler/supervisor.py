"""The helper process that samples a program until told to stop, or until the program is gone."""

from __future__ import annotations

import json
import os
import select
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, dropwhile, groupby
from pathlib import Path

from optix._record.helper import finish_result, reply
from optix._record.sampler import perf
from optix._record.sampler.py_spy import PySpy, SamplerError
from optix._record.sampler.result import Frame, Sample, encode, unnamed
from optix._record.sampler.waits import Waits

_LOOK_EVERY_S = 0.1
_LOOKS_PER_CHECK = 5
_BUDGET = 0.03  # by the median pause; the longer ones take the whole to about 5%
_PERF_PER_SAMPLE = 2  # so that one of perf's samples lies near each of py-spy's
_NOTABLE = 0.1
_MANY_CUT = 0.25
_FEW_SAMPLES = 20
_READING_SYMBOLS_NS = 200_000_000  # a pause that comes once for a library, whatever the rate
_PACKAGE = Path(__file__).parents[2]
_OWN_FILES = (f"{_PACKAGE}/_record/", f"{_PACKAGE}/_cli/", "<frozen runpy>")


def main(pid: str, rate: str, adapts: str, py_spy: str) -> None:
    """Without ``py_spy``, perf alone samples the process's children."""
    reply(str(os.getpid()))
    if not os.read(0, 16):  # the program has now allowed this process to trace it
        return
    warnings: list[str] = []
    samples: list[Sample] = []
    with tempfile.TemporaryDirectory(prefix="optix-") as folder:
        try:
            if py_spy:
                samples = _sample_python(
                    py_spy, int(pid), int(rate), adapts == "True", Path(folder), warnings
                )
            else:
                samples = _sample_children(int(pid), int(rate), Path(folder))
        except (SamplerError, OSError) as error:
            reply(f"failed {error}")
            warnings.append(f"sampling failed: {error}")
    sys.stdout.write(json.dumps(encode(samples, warnings), separators=(",", ":")))
    finish_result()
    reply("done")


def _sample_children(pid: int, rate: int, folder: Path) -> list[Sample]:
    sampler = perf.Perf(pid, rate, folder)
    reply("ready")
    os.read(0, 16)
    samples = list(sampler.samples())
    # A Python process samples itself, and its samplers are no part of the program.
    others = {pid} | {row.pid for row in samples if any(map(_is_python_or_sampler, row.stack))}
    return [
        row._replace(stack=_merge_unnamed(row.stack)) for row in samples if row.pid not in others
    ]


def _is_python_or_sampler(frame: Frame) -> bool:
    return frame.name == perf.INTERPRETER or frame.file.endswith(("/py-spy", "/perf"))


def _sample_python(
    program: str, pid: int, rate: int, adapts: bool, folder: Path, warnings: list[str]
) -> list[Sample]:
    spies, waits = [PySpy(program, pid, rate, folder)], Waits(pid)
    deep = _DeepStacks(pid, rate * _PERF_PER_SAMPLE, folder)
    try:
        deep.start_if_needed()
        reply("ready")
        began = time.time_ns()
        for look in count(1):
            readable = select.select([0, spies[-1].fileno()], [], [], _LOOK_EVERY_S)[0]
            if 0 in readable or (readable and not spies[-1].drain()):
                break
            waits.look()
            if look % _LOOKS_PER_CHECK == 0:
                deep.start_if_needed()
                if adapts and not _keep_within_budget(spies, program, pid, folder):
                    break
        ended = time.time_ns()
        spies[-1].stop()
        weighted = (row._replace(weight=rate // spy.rate) for spy in spies for row in spy.samples())
        samples = [sample for sample in waits.mark(weighted) if began <= sample.time <= ended]
        samples = deep.complete(samples, warnings)
    finally:
        deep.abandon()
    warnings += _caveats(spies, began, ended)
    return list(_tidy(samples))


def _keep_within_budget(spies: list[PySpy], program: str, pid: int, folder: Path) -> bool:
    """Go on at a lower rate if many threads or deep stacks make samples dear.

    Returns False if py-spy could not attach again, as when the program has just ended.
    """
    rate, overhead = spies[-1].rate, spies[-1].overhead()
    while overhead > _BUDGET and rate % 2 == 0:
        rate, overhead = rate // 2, overhead / 2
    if rate < spies[-1].rate:
        spies[-1].stop()
        try:
            spies.append(PySpy(program, pid, rate, folder))
        except (SamplerError, OSError):
            return False
    return True


class _DeepStacks:
    """perf, started only once the program loads a library that py-spy cannot unwind."""

    def __init__(self, pid: int, rate: int, folder: Path) -> None:
        self._arguments = pid, rate, folder
        self._perf: perf.Perf | None = None
        self._failure = ""

    def start_if_needed(self) -> None:
        if not self._perf and not self._failure and perf.is_needed(self._arguments[0]):
            try:
                self._perf = perf.Perf(*self._arguments)
            except (SamplerError, OSError) as error:
                self._failure = str(error)

    def complete(self, samples: list[Sample], warnings: list[str]) -> list[Sample]:
        if self._perf and any(map(perf.is_cut_short, samples)):
            samples = perf.complete(samples, list(self._perf.samples()))
        cut = sum(map(perf.is_cut_short, samples))
        running = sum(not sample.waiting for sample in samples)
        if (self._perf or self._failure) and cut > max(_MANY_CUT * running, _FEW_SAMPLES):
            warnings.append(
                f"{cut / running:.0%} of the samples lack their native callers, whose shares are "
                "therefore too low. In a library linked by lld only perf finds those, and "
                + (self._failure or "it had no sample in the same call")
            )
        return samples

    def abandon(self) -> None:
        if self._perf:
            self._perf.abandon()


def _caveats(spies: Sequence[PySpy], began: int, ended: int) -> Iterator[str]:
    if (failed := max(spy.failed_share for spy in spies)) >= _NOTABLE:
        yield f"py-spy could not read {failed:.0%} of its samples"
    if len(spies) > 1:
        yield (
            f"to limit the overhead, the sample rate fell to {spies[-1].rate} Hz, and later "
            "samples count for more: give a sample rate to keep it constant"
        )
    pauses = (pause for spy in spies for pause in spy.pauses if began <= pause.start <= ended)
    lengths = (pause.end - pause.start for pause in pauses)
    stopped = sum(ns for ns in lengths if ns < _READING_SYMBOLS_NS) / max(ended - began, 1)
    if ended - began > 10**9 and stopped >= _NOTABLE:
        yield (
            f"sampling kept the program stopped for {stopped:.0%} of its time, which the "
            "durations include: for less, lower the sample rate"
        )


def _tidy(samples: Iterable[Sample]) -> Iterator[Sample]:
    """Leave out what started the thread, and optix's own frames and samples."""
    tidied: dict[tuple[Frame, ...], tuple[Frame, ...]] = {}
    for sample in samples:
        if sample.stack not in tidied:
            python = [frame for frame in sample.stack if not frame.native]
            own = not python or python[-1].file.startswith(_OWN_FILES)
            frames = (frame for frame in sample.stack if not frame.file.startswith(_OWN_FILES))
            kept = _merge_unnamed(dropwhile(lambda frame: frame.native, frames))
            tidied[sample.stack] = () if own else kept
        if stack := tidied[sample.stack]:
            yield sample._replace(stack=stack)


def _merge_unnamed(stack: Iterable[Frame]) -> tuple[Frame, ...]:
    named = (unnamed(frame.file) if frame.name.startswith("0x") else frame for frame in stack)
    return tuple(
        frame
        for first, run in groupby(named)
        for frame in ([first] if first.name.startswith("[") else run)
    )
