"""Findings on the slow calls of a trace."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from optix._analysis.groups import blocks, rows_by
from optix._analysis.spans.facts import is_wrapper, labels_where
from optix._analysis.spans.warmup import steps_covering
from optix._analysis.spikes.explain import warming_up
from optix._analysis.spikes.held_loop import Hold, held_loop_findings, holds_in, long_runs
from optix._analysis.spikes.outliers import (
    STEPS,
    Calls,
    SlowWorker,
    among_first,
    census_of,
    classify,
    slow_workers,
    step_calls,
)
from optix._analysis.spikes.parts import CAUSES, Cover, Stalled
from optix._analysis.spikes.scenes import Scenes, judged
from optix._analysis.spikes.verdicts import DETAILS
from optix._model.columns import Int64s, Spans
from optix._model.data import Kind, TraceData
from optix._model.messages import Finding, Name
from optix._units import format_duration

_REASONS = {
    "compute": "they computed for longer",
    "helper_preempted": "they computed or spun while a helper thread had no CPU",
    "preempted": "they waited for a CPU",
    "other_process": "another process took the CPU",
    "own_threads": "another thread of the program took the CPU",
    "throttled": "the cgroup's CPU limit was reached",
    "blocked": "they waited for longer",
    "event_loop": "the event loop was held",
    "queue": "they queued for a worker or a batch",
    "awaiting": "they awaited something outside",
    "lock": "they waited for a lock",
    "io": "they waited for I/O",
    "sleep": "they slept",
    "recompilation": "of a compilation by torch.compile",
    "profiler": "of optix's own work",
    "gil": "another thread held the GIL",
    "other_thread_gc": "another thread was collecting garbage",
    "page_faults": "of page faults",
    "gc": "of garbage collection",
}
_FALLBACKS = {
    "schedstat": "Causes are estimated from the scheduler's statistics",
    "counters": "Preemption, blocking and page faults were not recorded",
}
_MOST_NAMES = 3
_MOST_CANDIDATES = 8
_FEWEST_CALLS = 5
_MOST_WALKS = 5000  # of one name; further calls in tasks are counted, and given no cause
_NOTABLE_NS = 1_000_000
_JITTER = 0.05  # of a name's usual total: small delays that add up to less are not mentioned


def slow_calls_finding(name: str, calls: int, causes: Mapping[str, int]) -> Finding:
    """``causes`` counts the slow calls by their detail or, where there is none, their cause."""
    slow = sum(causes.values())
    clauses = []
    for cause, count in Counter(causes).most_common():
        if reason := _REASONS.get(cause):
            reason = reason.replace("they ", "it ") if count == 1 else reason
            clauses.append(f"because {reason}" if count == slow else f"{count:,} because {reason}")
    if len(clauses) > 1:
        clauses[-2:] = [" and ".join(clauses[-2:])]
    rest = ", ".join([f" calls {'was' if slow == 1 else 'were'} slow", *clauses])
    return Finding("slow_calls", name, (f"{slow:,} of {calls:,} ", Name(name), f"{rest}."))


def worker_finding(name: str, worker: SlowWorker, median_ns: int | None) -> Finding:
    who = f"Process {worker.pid}" if worker.tid is None else f"Thread {worker.tid}"
    own, usual = format_duration(worker.median_ns), format_duration(median_ns or 0)
    lead = f"{who} is slow throughout: its {worker.calls:,} "
    return Finding("slow_worker", name, (lead, Name(name), f" calls take {own}, against {usual}."))


def source_sentence(source: str | None, reason: str | None) -> str | None:
    """What a reader should know when the events did not come from the best source."""
    if source not in _FALLBACKS:
        return None
    return f"{_FALLBACKS[source]}{f': {reason}' if reason else ''}."


def findings(
    data: TraceData, *, from_start: bool = True, whole: TraceData | None = None
) -> Sequence[Finding]:
    """``from_start`` is false for a window of a trace, whose first calls are no warm-up.

    Where ``data`` holds only some names, ``whole`` holds them all.
    """
    # What a call waited for may be a span of any name.
    around = whole if whole and (len(whole.runs) or len(whole.links)) else data
    scenes = Scenes(around, details=False)
    first_span = int(around.spans.start.min()) if len(around.spans) else 0
    holds = holds_in(scenes.whole, long_runs(around.runs), first_span)
    candidates = _candidates(around, data)
    return findings_on(
        data, candidates, scenes, holds, (lambda _: whole or data) if from_start else None
    )


def findings_on(
    data: TraceData,
    candidates: Iterable[tuple[str, Calls]],
    scenes: Scenes,
    holds: Iterable[Hold],
    opening: Callable[[int], TraceData] | None,
) -> Sequence[Finding]:
    """``opening`` gives the trace at least up to a time; without it, no call is warm-up."""
    found: list[Finding] = []
    reported = Reported()
    for name, calls in candidates:
        if not reported.add(calls.take(calls.slow), calls.median_ns or 0, calls.count):
            continue
        census = census_of(data, calls)
        cause, detail = judged(scenes, calls, _MOST_WALKS)
        found.append(slow_calls_finding(name, calls.count, _count_causes(cause, detail)))
        workers = slow_workers(data, calls, census)[:_MOST_NAMES]
        found += [worker_finding(name, worker, calls.median_ns) for worker in workers]
        cold = calls.take(calls.slow[warming_up(among_first(data, calls, census), cause)])
        if opening and len(cold):
            found.append(_warmup_finding(opening(int(cold.start.max())), name, cold))
            opening = None  # once is enough: the option counts steps, whatever the span
        if reported.is_full:
            break
    found += held_loop_findings(holds)
    notes = (source_sentence(each.name, each.reason) for each in Stalled(data).sources)
    caveats = dict.fromkeys(note for note in notes if note and found)
    return (*found, *(Finding("event_source", "", (note,)) for note in caveats))


class Reported:
    """The slow calls of the names that get a finding."""

    def __init__(self) -> None:
        self._covers: list[Cover] = []

    @property
    def is_full(self) -> bool:
        return len(self._covers) == _MOST_NAMES

    def add(self, slow: Spans, median_ns: int, calls: int) -> bool:
        """Whether the next name's are worth one."""
        if worth := not self.is_full and self._is_news(slow, median_ns, calls):
            self._covers.append(Cover(slow.start, slow.duration))
        return worth

    def _is_news(self, slow: Spans, median_ns: int, calls: int) -> bool:
        excess = slow.duration - median_ns
        if not self._covers:
            jitter = max(_NOTABLE_NS, _JITTER * median_ns * calls)
            return bool(excess.max(initial=0) >= _NOTABLE_NS or excess.sum() >= jitter)
        # A slow call makes the spans around it slow, and that is one finding. A further one needs a
        # spike of its own, or the jitter of every small span would be listed.
        end = slow.start + slow.duration
        covered = np.max([cover.within(slow.start, end) for cover in self._covers], axis=0)
        if 2 * int(covered.sum()) > int(slow.duration.sum()):
            return False
        return bool((excess - covered >= _NOTABLE_NS).any())


def _candidates(data: TraceData, among: TraceData) -> Iterator[tuple[str, Calls]]:
    """The rows of ``data`` whose names are also in ``among``."""
    spans, labels = among.spans, len(data.labels)
    count, total, longest = (np.zeros(labels, np.int64) for _ in range(3))
    for block in blocks(len(spans)):
        label, duration = spans.label[block], spans.duration[block]
        count += np.bincount(label, minlength=labels)
        np.add.at(total, label, duration)
        np.maximum.at(longest, label, duration)
    numbers = candidate_labels(data, count, total, longest)
    for number in numbers.tolist():
        rows = np.flatnonzero(data.spans.label == number)
        yield data.labels[number].name, classify(data.spans, rows)
    if not len(numbers):
        yield from candidate_steps(data)


def candidate_labels(data: TraceData, count: Int64s, total: Int64s, longest: Int64s) -> Int64s:
    """The user's own repeated spans that have a long call, largest total first."""
    wanted = (count >= _FEWEST_CALLS) & (longest >= _NOTABLE_NS // 10)
    wanted &= labels_where(
        data,
        lambda x: x.kind == Kind.HOST and x.category == "user_annotation" and not is_wrapper(x),
    )
    numbers = np.flatnonzero(wanted)
    return numbers[np.argsort(-total[numbers])][:_MOST_CANDIDATES]


def candidate_steps(data: TraceData) -> Iterator[tuple[str, Calls]]:
    """The first step runs from the start of the recording, so steps speak only if no span can."""
    if len(data.steps) >= _FEWEST_CALLS and (steps := step_calls(data)):
        yield STEPS, steps


def _count_causes(cause: Int64s, detail: Int64s) -> Counter[str]:
    causes: Counter[str] = Counter()
    for number, count in enumerate(np.bincount(cause * len(DETAILS) + detail).tolist()):
        if count:
            causes[DETAILS[number % len(DETAILS)] or CAUSES[number // len(DETAILS)]] += count
    return causes


def _warmup_finding(data: TraceData, name: str, cold: Spans) -> Finding:
    by_process = rows_by(np.array([track.process for track in data.tracks])[cold.track])
    count = max(map(len, by_process.values()))
    # The option counts steps, and a step may hold several of these calls, or none.
    steps = [
        steps_covering(data, process, int(cold.start[rows].max()), len(rows))
        for process, rows in by_process.items()
    ]
    first, looks = (f"{count:,} ", "calls look") if count > 1 else ("", "call looks")
    advice = f" {looks} like warm-up."
    if all(steps):
        most = max(filter(None, steps))
        advice = f" {looks} like warm-up; --warmup {most} keeps that out of the statistics."
    return Finding("warmup", name, (f"The first {first}", Name(name), advice))
