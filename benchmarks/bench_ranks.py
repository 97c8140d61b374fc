"""A folder of ranks: peak memory must not grow with their number."""

from __future__ import annotations

import argparse
import gzip
import json
import shutil
import sys
from pathlib import Path

from harness import measure, row

CACHE = Path(__file__).resolve().parents[1] / "build" / "bench" / "ranks"
STEPS = 10
OPERATORS = 5_000
GROWTH = 1.10

# The largest process is usually a reader, which would hide growth in the one that adds up.
REPORT = r"""
import pathlib, re, sys
from optix._cli.main import main
status = main(sys.argv[2:])
kib = re.search(r"VmHWM:\s*(\d+)", pathlib.Path("/proc/self/status").read_text())[1]
pathlib.Path(sys.argv[1]).write_text(f"{int(kib) * 1024 / 1e6:.0f}")
sys.exit(status)
"""


def events(operators: int) -> str:
    """Training steps as Kineto writes them: operators, their launches and their kernels."""

    def event(name: str, cat: str, pid: int, tid: int, ts: int, dur: int, **args: int) -> str:
        where = {"pid": pid, "tid": tid, "ts": 1_700_000_000_000_000 + ts, "dur": dur}
        return json.dumps({"ph": "X", "cat": cat, "name": name, **where, "args": args})

    per_step = operators // STEPS
    lines = [
        event(f"ProfilerStep#{n}", "user_annotation", 1, 1, 100 * n * per_step, 100 * per_step)
        for n in range(STEPS)
    ]
    for i in range(operators):
        kernel = f"void kernel_{i % 200}<{'at::native::Functor<float>, ' * 20}4>(float*)"
        if i % 50 == 49:
            kernel = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*)"
        on_device = {"correlation": i + 1, "device": 0, "stream": 7}
        lines += [
            event(f"aten::op{i % 200}", "cpu_op", 1, 1, 100 * i, 20 + i % 61),
            event("cudaLaunchKernel", "cuda_runtime", 1, 1, 100 * i + 5, 5, correlation=i + 1),
            event(kernel, "kernel", 0, 7, 100 * i + 15, 10 + i % 73, **on_device),
        ]
    return ",\n".join(lines)


def job(ranks: int, operators: int) -> Path:
    """A cached folder. Its files are gzip members end to end, so the events are packed once."""
    folder = CACHE / f"{ranks}x{operators}"
    if not folder.exists():
        partial = folder.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        body = gzip.compress(f'"traceEvents": [{events(operators)}]}}'.encode(), 1)
        for rank in range(ranks):
            head = f'{{"distributedInfo": {{"rank": {rank}, "world_size": {ranks}}}, '
            (partial / f"rank{rank}.json.gz").write_bytes(gzip.compress(head.encode()) + body)
        partial.rename(folder)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a small run")
    counts = (16, 64) if parser.parse_args().quick else (16, 128, 1024)
    peaks = []
    for ranks in counts:
        folder, own_peak = job(ranks, OPERATORS), CACHE / "peak"
        usage = measure([sys.executable, "-c", REPORT, own_peak, "report", folder, "--json"])
        peaks.append(usage.peak_mb)
        row(
            f"report, {ranks:,} ranks of {3 * OPERATORS:,} spans",
            f"{usage.seconds:.1f} s, {usage.peak_mb:.0f} MB, parent {own_peak.read_text()} MB",
        )
    growth = peaks[-1] / peaks[0]
    row(
        f"peak memory, {counts[-1]:,} ranks against {counts[0]}",
        f"{growth:.2f}x",
        f"at most {GROWTH:.2f}x",
        growth <= GROWTH,
    )


if __name__ == "__main__":
    main()
