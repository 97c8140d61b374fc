"""Small Kineto-style traces whose right answers can be worked out by hand. Times are in µs."""

import itertools
import json

NCCL = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
US = 1000
BASE = 1_700_000_000_000_000

_correlations = itertools.count(1)


def span(name, start, duration, *, cat="cpu_op", pid=100, tid=1, **args):
    where = {"pid": pid, "tid": tid, "ts": BASE + start, "dur": duration}
    return {"ph": "X", "name": name, "cat": cat, **where, "args": args}


def launch(name, at, start, duration, *, cat="kernel", device=0, stream=7, tid=1):
    """A runtime call of 1 µs at ``at``, and the device work that it starts."""
    correlation = next(_correlations)
    work = span(name, start, duration, cat=cat, pid=device, tid=stream, correlation=correlation)
    work["args"].update(device=device, stream=stream)
    call = span("cudaLaunchKernel", at, 1, cat="cuda_runtime", tid=tid, correlation=correlation)
    return [call, work]


def save(path, events, **top):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"schemaVersion": 1, **top, "traceEvents": events}))
    return path


def training(*, load=100, compute=300, slowest=400, steps=(1, 2, 3)):
    """Steps of loading, computing and an all-reduce that ends 50 µs after the last rank arrives."""
    events = []
    for step in steps:
        at = step * 10_000
        arrival = load + compute
        events += [
            span(f"ProfilerStep#{step}", at, slowest + 60, cat="user_annotation"),
            span("load", at, load - 5),
            *launch("gemm", at + load - 4, at + load, compute),
            *launch(NCCL, at + load - 2, at + arrival, slowest - arrival + 50, stream=9),
        ]
    return events


def save_job(folder, ranks, world_size=None):
    """A file for each item of ``ranks``, a dict from rank to events."""
    for rank, events in ranks.items():
        info = {"rank": rank, "world_size": world_size or len(ranks)}
        save(folder / f"worker{rank}.json", events, distributedInfo=info)
    return folder


def by_name(summary):
    return {row.name: row for row in summary.names}
