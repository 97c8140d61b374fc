"""`optix report` on a trace from torch.profiler, beside json.load and HolisticTraceAnalysis."""

from __future__ import annotations

import argparse
import importlib.util
import json
import statistics
import subprocess
import sys
from pathlib import Path

from harness import Usage, measure, optix_command, row

CACHE = Path(__file__).resolve().parents[1] / "build" / "bench"

RECORD = """
import json, os, sys
os.environ["KINETO_LOG_LEVEL"] = "5"
import torch
from torch.profiler import ProfilerActivity, profile, record_function

path, wanted = sys.argv[1], int(sys.argv[2])
torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU(), torch.nn.Linear(8, 1))
x = torch.ones(4, 8)

def record(steps):
    with torch.no_grad(), profile(activities=[ProfilerActivity.CPU]) as profiler:
        profiler.add_metadata_json("distributedInfo", json.dumps({"rank": 0}))
        for _ in range(steps):
            with record_function("step"):
                model(x)
    return profiler

record(-(-wanted // len(record(1).events()))).export_chrome_trace(path)
os._exit(0)  # freeing a million events takes longer than recording them
"""
JSON_LOAD = "import json, sys; json.load(open(sys.argv[1]))"
HTA_LOAD = """
import logging, sys
logging.disable()
from hta.trace_analysis import TraceAnalysis
TraceAnalysis(trace_dir=sys.argv[1])
"""


def recorded(events: int) -> Path:
    """A trace alone in its folder, which is how HolisticTraceAnalysis takes one."""
    path = CACHE / f"read-{events}" / "trace.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        subprocess.run([sys.executable, "-c", RECORD, partial, str(events)], check=True)
        partial.rename(path)
    return path


def tenfold(path: Path) -> Path:
    """The trace's events ten times over, each copy later than the one before.

    torch.profiler itself needs more memory for ten million events than most machines have.
    """
    longer = CACHE / f"{path.parent.name}-tenfold.json"
    if longer.exists():
        return longer
    with path.open("rb") as file:
        first = file.read(1 << 16)
        begin = first.index(b"[", first.index(b'"traceEvents"')) + 1
        tail_at = file.seek(-(1 << 12), 2)
        end = tail_at + file.read().rindex(b"]")
        with longer.with_suffix(".partial").open("wb") as output:
            output.write(first[:begin])
            for copy in range(10):
                output.write(b"," if copy else b"")
                file.seek(begin)
                while (left := end - file.tell()) > 0:
                    text = file.read(min(left, 1 << 20))
                    text += file.readline(end - file.tell())
                    output.write(text.replace(b'"ts": ', b'"ts": %d' % copy) if copy else text)
            output.write(file.read())
    return longer.with_suffix(".partial").rename(longer)


def spans_in(path: Path) -> int:
    command = optix_command("report", path, "--json")
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    if report["truncated"]:
        raise SystemExit(f"{path} is damaged: delete it and run again")
    return int(report["spans"])


def median(runs: list[Usage]) -> Usage:
    return Usage(statistics.median(run.seconds for run in runs), max(run.peak_mb for run in runs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a small trace; targets not judged")
    quick = parser.parse_args().quick
    path = recorded(20_000 if quick else 1_000_000)
    longer = tenfold(path)
    size_mb = path.stat().st_size / 1e6
    spans = spans_in(path)
    if spans_in(longer) != 10 * spans:
        raise SystemExit(f"{longer} should have ten times the spans of {path}")

    runs: dict[str, list[Usage]] = {"optix": [], "json": [], "tenfold": []}
    hta_runs = []
    for _ in range(1 if quick else 3):
        runs["optix"].append(measure(optix_command("report", path)))
        runs["json"].append(measure([sys.executable, "-c", JSON_LOAD, path]))
        runs["optix"].append(measure(optix_command("report", path)))
        if importlib.util.find_spec("hta"):
            hta_runs.append(measure([sys.executable, "-c", HTA_LOAD, path.parent]))
            runs["optix"].append(measure(optix_command("report", path)))
        runs["tenfold"].append(measure(optix_command("report", longer)))
    optix, loading, ten = map(median, runs.values())

    def target(what: str, measured: str, goal: str, met: bool) -> None:
        row(what, measured, goal, None if quick else met)

    row("trace written by torch.profiler", f"{spans:,} spans, {size_mb:.0f} MB")
    ratio = optix.seconds / loading.seconds
    measured = f"{optix.seconds:.2f} s / {loading.seconds:.2f} s = {ratio:.2f}"
    target("optix report / json.load", measured, "at most 0.5", ratio <= 0.5)
    if hta_runs:
        hta = median(hta_runs)
        ratio = hta.seconds / optix.seconds
        measured = f"{hta.seconds:.1f} s / {optix.seconds:.2f} s = {ratio:.1f}"
        target("HolisticTraceAnalysis load / optix report", measured, "at least 10", ratio >= 10)
    else:
        row("HolisticTraceAnalysis load / optix report", "not measured: it is not installed")
    measured = f"{optix.peak_mb:.0f} MB (json.load: {loading.peak_mb:.0f} MB)"
    target("peak memory", measured, f"below {size_mb:.0f} MB", optix.peak_mb < size_mb)
    for what, ours, unit, base in (
        ("time", ten.seconds, "s", optix.seconds),
        ("peak memory", ten.peak_mb, "MB", optix.peak_mb),
    ):
        measured = f"{ours:.4g} {unit} = {ours / base:.1f}x"
        target(f"ten times the events: {what}", measured, "at most 10x", ours <= 10 * base)


if __name__ == "__main__":
    main()
