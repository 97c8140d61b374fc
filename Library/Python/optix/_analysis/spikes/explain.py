"""Why the slow calls of one span were slow. The fields are the keys of ``optix explain --json``."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain, takewhile
from typing import Any

import numpy as np

from optix._analysis.groups import Mask
from optix._analysis.profiles.extra_time import StackFrame, extra_stack
from optix._analysis.spikes import culprits
from optix._analysis.spikes.arguments import Argument, arguments_of, differences, usual_arguments
from optix._analysis.spikes.children import Child, UsualChildren, grown_children, usual_children
from optix._analysis.spikes.culprits import Culprit, Holding
from optix._analysis.spikes.named import calls_named
from optix._analysis.spikes.outliers import (
    MOST_OPEN,
    SlowWorker,
    among_first,
    census_of,
    evenly,
    slow_workers,
)
from optix._analysis.spikes.parts import CAUSES, PARTS, PREEMPTED
from optix._analysis.spikes.path import Doing
from optix._analysis.spikes.scenes import Scene, Scenes
from optix._analysis.spikes.times import (
    AWAITING,
    EVENT_LOOP,
    GIL,
    HOLDER_PREEMPTED,
    QUEUE,
    Evidence,
    Paths,
    follow,
)
from optix._analysis.spikes.tree import Node, Stretch, path_of, trees
from optix._analysis.spikes.verdicts import (
    DETAILS,
    Typical,
    Verdicts,
    judge,
    summarize,
    typical_rows,
)
from optix._analysis.spikes.work import Work
from optix._model.columns import Int64s, SpanFlag, Spans
from optix._model.data import TraceData
from optix._model.sliced import Recording, warnings_of

_MOST_SAMPLED = 200  # typical calls whose samples count
_MOST_STACKS = 1000  # the longest calls get one
_HELD_BY_A_SPAN = ("event_loop", "queue", "lock", "gil", "other_thread_gc")  # of DETAILS


@dataclass(frozen=True, slots=True)
class Outlier:
    index: int
    pid: int
    tid: int
    start_ns: int
    duration_ns: int
    cause: str
    parts_ns: dict[str, int | None]
    detail: str | None  # one of verdicts.DETAILS
    warmup: bool  # it is among the first calls, so a cold start may be all there is to it
    child: Child | None
    arguments: tuple[Argument, ...]  # those that differ from typical calls'
    args: dict[str, Any]
    culprit: Culprit | None
    stack: tuple[StackFrame, ...] | None  # where the extra time went, innermost first
    # A call that was asked for need not be slow: its cause is then just its largest part.
    slow: bool = True
    open: bool = False
    tree: Node | None = None  # these two only for a call that was asked for, or is open
    path: tuple[Stretch, ...] | None = None


@dataclass(frozen=True, repr=False)
class Explanation:
    """Times are nanoseconds; what was not measured is None, and is then included in compute."""

    name: str
    median_ns: int | None
    outliers: tuple[Outlier, ...]  # the slow calls, or those that were asked for, in order of start
    calls: int  # closed, and past the warm-up
    limit_ns: int | None  # a longer call is an outlier
    typical_ns: dict[str, int | None]  # the median of each part
    source: str | None  # "perf_event", "schedstat" or "counters"
    source_reason: str | None  # why it is not a better one
    estimated: tuple[str, ...]  # the parts that are estimates
    warnings: tuple[str, ...]
    open_calls: tuple[Outlier, ...] = ()  # the oldest that never ended
    slow_workers: tuple[SlowWorker, ...] = ()

    def __repr__(self) -> str:
        return f"<optix explanation of {self.name!r}: {len(self.outliers):,} slow calls>"


@dataclass(frozen=True, eq=False)
class Baseline:
    """All that explaining a call needs to know of typical ones. It holds none of their rows."""

    typical: Typical
    children: UsualChildren
    running: tuple[list[tuple[int, int, int, int]], ...] = ()  # with sampling: see _running()


def baseline(evidence: Evidence, table: Spans, rows: Int64s) -> Baseline:
    """Of the ordinary calls ``rows``."""
    few = typical_rows(evidence, table, rows)
    paths = follow(evidence, table, few)
    typical = summarize(evidence, table, few, paths)
    sampled = evenly(np.arange(len(few)), _MOST_SAMPLED if _is_sampled(evidence.data) else 0)
    running = tuple(_running(paths, at) for at in sampled.tolist())
    if table is not evidence.data.spans:  # steps have neither children nor arguments
        return Baseline(typical, UsualChildren(), running)
    typical = replace(typical, arguments=usual_arguments(evidence.data, rows))
    return Baseline(typical, usual_children(evidence, few, paths), running)


def _is_sampled(data: TraceData) -> bool:
    return bool(data.samples.duration.any() or len(data.waits))


def _running(paths: Paths, at: int) -> list[tuple[int, int, int, int]]:
    """The track, task, start and end of each stretch in which a call's own code had a thread."""
    own = paths.stretches.take(paths.rows_of(at))
    own = own.take(own.doing <= Doing.UNWATCHED)
    # A sample has the task that last began a span. A run is exact, so whatever is in it counts.
    columns = (
        own.track,
        own.task * (own.doing == Doing.UNWATCHED),
        own.start,
        own.start + own.duration,
    )
    return list(zip(*(column.tolist() for column in columns), strict=True))


def _stack(
    data: TraceData, verdicts: Verdicts, at: int, held: Holding | None, usual: Baseline
) -> tuple[StackFrame, ...] | None:
    """The holder's, if the call waited for one; none if the call's code had no part in it."""
    preempted = int(verdicts.paths.ns[at, [PREEMPTED, HOLDER_PREEMPTED]].sum())
    if held:
        task = 0 if verdicts.column[at] in (EVENT_LOOP, GIL) else held.task
        times = zip(held.start.tolist(), (held.start + held.duration).tolist(), strict=True)
        return extra_stack(data, [(held.track, task, *each) for each in times], (), preempted)
    if verdicts.column[at] in (PREEMPTED, EVENT_LOOP, AWAITING, GIL):
        return None
    running = _running(verdicts.paths, at)
    return extra_stack(data, running, usual.running, preempted) if running else None


def warming_up(first: Mask, cause: Int64s) -> Mask:
    """Of a process's first calls, those that were not just unlucky."""
    mask: Mask = first & (cause != PREEMPTED)
    return mask


def explain(
    recording: Recording,
    name: str,
    call: int | None = None,
    where: Mapping[str, object] | None = None,
) -> Explanation:
    named = calls_named(recording, name, call, where or {})
    data, calls, scenes = named.data, named.calls, Scenes(recording, details=True)
    census = census_of(data, calls)
    ordinary = scenes.typical(calls)
    usual = baseline(ordinary.evidence, ordinary.table, ordinary.rows)
    source, reason, estimated = _source(ordinary.evidence, np.flatnonzero(census.calls))
    del ordinary
    first = np.zeros(len(calls.rows), np.bool_)
    first[calls.slow] = among_first(data, calls, census)

    def explained(positions: Int64s, *, in_full: bool) -> tuple[Outlier, ...]:
        def of_scene(scene: Scene) -> list[Outlier]:
            evidence, table, rows, at = scene.evidence, scene.table, scene.rows, scene.positions
            slow, index = table.duration[rows] > (calls.limit_ns or 2**62), calls.numbers(at)
            return [
                outlier
                for own, against in ((slow, usual), (~slow, None))
                for outlier in outliers(
                    evidence, table, rows[own], index[own], first[at[own]], against, in_full
                )
            ]

        found = chain.from_iterable(scenes.each(calls, positions, of_scene))
        return tuple(sorted(found, key=lambda outlier: outlier.index))

    still_open: tuple[Outlier, ...] = ()
    if named.asked is not None:
        listed = explained(named.asked, in_full=True)
    else:
        listed = explained(calls.slow, in_full=False)
        is_open = calls.table.flags[calls.rows] & np.uint8(SpanFlag.OPEN)
        still_open = explained(np.flatnonzero(is_open)[:MOST_OPEN], in_full=True)
    typical = usual.typical
    return Explanation(
        name=name,
        median_ns=calls.median_ns,
        outliers=listed,
        calls=calls.count,
        limit_ns=calls.limit_ns,
        typical_ns=by_part(typical.ns[None, : len(PARTS)], typical.measured[None])[0],
        source=source,
        source_reason=reason,
        estimated=estimated,
        warnings=tuple(map(str, warnings_of(recording))),
        open_calls=still_open,
        slow_workers=slow_workers(data, calls, census),
    )


def _source(evidence: Evidence, tracks: Int64s) -> tuple[str | None, str | None, tuple[str, ...]]:
    """The weakest source of the processes of these tracks, and the parts that it estimates."""
    stalls, stalled = evidence.data.stalls, evidence.stalled
    sources = [stalled.sources[n] for n in np.unique(stalled.process_of[tracks]).tolist()]
    source = min(sources, key=lambda each: (each.name == "perf_event", each.name == "schedstat"))
    estimated: tuple[str, ...] = ("page_faults",) if source.name == "perf_event" else ()
    # A thread that got no perf buffer is polled, whatever the source of its process.
    if source.name == "schedstat" or np.isin(stalls.track[stalls.detail < 0], tracks).any():
        estimated = ("preempted", "blocked", "page_faults")
    return source.name, source.reason, estimated


def by_part(ns: Int64s, measured: Mask) -> list[dict[str, int | None]]:
    values = ns.astype(object)
    values[~measured] = None
    return [dict(zip(PARTS, row, strict=True)) for row in values.tolist()]


def outliers(
    evidence: Evidence,
    table: Spans,
    rows: Int64s,
    index: Int64s,
    first: Mask,
    usual: Baseline | None,
    in_full: bool = False,
    with_path: bool = False,
) -> tuple[Outlier, ...]:
    """Explains the calls ``rows``, whose numbers are ``index``. ``first`` says which are among the
    first of their process. With no ``usual`` they are not slow, and are compared with nothing."""
    if not len(rows):
        return ()
    data, are_spans = evidence.data, table is evidence.data.spans
    against = usual or Baseline(Typical(), UsualChildren())
    verdicts = judge(evidence, table, rows, against.typical)
    paths = verdicts.paths
    children = {}
    if are_spans and usual:
        children = grown_children(
            evidence, rows, paths, verdicts.column, verdicts.growth, usual.children
        )
    nodes = trees(evidence.work, rows) if in_full and are_spans else [None] * len(rows)
    parts, warmup = (
        by_part(verdicts.parts, paths.measured),
        warming_up(first, verdicts.cause).tolist(),
    )
    longest = np.argsort(-table.duration[rows])[: _MOST_STACKS if _is_sampled(data) else 0]
    with_stack, found = set(longest.tolist()), []
    for at, row in enumerate(rows.tolist()):
        track = data.tracks[table.track[row]]
        args = arguments_of(data, row) if are_spans else {}
        child, inner = children.get(at, (None, None))
        culprit, held = (
            _culprit(evidence, verdicts, at, row, against) if are_spans else (None, None)
        )
        found.append(
            Outlier(
                index=index.item(at),
                pid=data.processes[track.process].pid,
                tid=track.tid,
                start_ns=table.start.item(row),
                duration_ns=table.duration.item(row),
                cause=CAUSES[verdicts.cause[at]],
                parts_ns=parts[at],
                detail=DETAILS[verdicts.detail[at]],
                warmup=warmup[at],
                child=child,
                arguments=_unusual(evidence.work, row, args, inner, usual)
                if usual and are_spans
                else (),
                args=args,
                culprit=culprit,
                stack=_stack(data, verdicts, at, held, against) if at in with_stack else None,
                slow=usual is not None,
                open=bool(table.flags[row] & SpanFlag.OPEN),
                tree=nodes[at],
                path=path_of(paths.stretches.take(paths.rows_of(at)))
                if in_full or with_path
                else None,
            )
        )
    return tuple(found)


def _unusual(
    work: Work, row: int, args: dict[str, Any], inner: int | None, usual: Baseline
) -> tuple[Argument, ...]:
    """Of the call, and of the spans from there down to the child that grew."""
    data, label = work.data, work.data.spans.label
    found = list(differences(data.labels[label[row]].name, args, usual.typical.arguments))
    between = takewhile(lambda each: each != row, () if inner is None else work.chain(inner))
    for each in reversed(list(between)):
        if (known := usual.children.arguments.get(label.item(each))) is not None:
            found += differences(data.labels[label[each]].name, arguments_of(data, each), known)
    return tuple(found)


def _culprit(
    evidence: Evidence, verdicts: Verdicts, at: int, row: int, usual: Baseline
) -> tuple[Culprit | None, Holding | None]:
    """The span to blame, if one accounts for half of the wait, and when its code had the thread."""
    work, paths, column = evidence.work, verdicts.paths, verdicts.column.item(at)
    if DETAILS[verdicts.detail[at]] not in _HELD_BY_A_SPAN:
        return None, None
    if at in verdicts.batches:
        shared, maker = verdicts.batches[at]
        return culprits.as_culprit(work, shared, row, maker), None
    own = paths.rows_of(at)
    stretches, time = paths.stretches.take(own), paths.stretch_ns[own, column]
    if column == GIL:
        stretches = stretches.take(
            2 * (time + paths.stretch_ns[own, HOLDER_PREEMPTED]) > stretches.duration
        )
        held = culprits.gil_holder(evidence, stretches) if len(stretches) else None
    else:
        stretches = stretches.take((time > 0) & (stretches.doing >= Doing.LOOP))
        # The holder's time includes its preemption, and so must the time that it is compared with.
        half = (int(stretches.duration.sum()) - usual.typical.ns.item(column)) // 2
        held = culprits.holder(work, stretches, half)
        if (
            column == QUEUE
            and (batch := culprits.batch_ahead(work, row, stretches, half)) is not None
        ):
            made = culprits.maker_of(
                work, batch, work.data.spans.label.item(row), usual.typical.arguments
            )
            return culprits.as_culprit(work, batch, row, made[0] if made else batch), held
    span = culprits.span_of(work, held, gave_way=column != GIL) if held else None
    return (
        None if span is None or span in work.chain(row) else culprits.as_culprit(work, span, row)
    ), held
