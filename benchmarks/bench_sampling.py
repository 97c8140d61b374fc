"""What --sample costs a program, beside py-spy at its own default rate.

A workload runs in turns with and without a sampler, in one process, so that drift cancels.
"""

from __future__ import annotations

import argparse
import os
import shutil
import signal
import statistics
import subprocess
import sysconfig
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial

import numpy as np
from harness import row

import optix

TARGET = 0.05
MATRIX = np.random.default_rng(0).random(50_000)


def python_loop() -> None:
    total = 0
    for number in range(20_000):
        total += number * number


def numpy_calls() -> None:
    np.sort(np.sin(MATRIX))


def deep_stack(depth: int = 30) -> None:
    """Each level passes through native code, as a model's nested modules do."""
    if depth:
        list(map(deep_stack, [depth - 1]))
    else:
        python_loop()


@contextmanager
def idle_threads(count: int) -> Iterator[None]:
    done = threading.Event()
    for _ in range(count):
        threading.Thread(target=done.wait).start()
    try:
        yield
    finally:
        done.set()


@contextmanager
def py_spy() -> Iterator[None]:
    program = shutil.which("py-spy") or os.path.join(sysconfig.get_path("scripts"), "py-spy")
    with tempfile.TemporaryDirectory() as folder:
        command = [program, "record", "--native", f"--pid={os.getpid()}", "-o", f"{folder}/out.svg"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout is not None
            if b"Sampling" not in process.stdout.readline():
                raise SystemExit("py-spy cannot attach: set kernel.yama.ptrace_scope to 0")
            yield
            process.send_signal(signal.SIGINT)
            process.communicate()


def seconds_per_call(work: Callable[[], None], seconds: float) -> float:
    calls, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < seconds:
        work()
        calls += 1
    return elapsed / calls


def overheads(work: Callable[[], None], seconds: float, rounds: int) -> dict[str, float]:
    samplers: dict[str, Callable[[], AbstractContextManager[object]]] = {
        "none": partial(optix.profile, backend="none"),
        "optix": partial(optix.profile, backend="none", sample=True),
        "py-spy": py_spy,
    }
    times: dict[str, list[float]] = {name: [] for name in samplers}
    for _ in range(rounds):
        for name, sampler in samplers.items():
            with sampler():
                times[name].append(seconds_per_call(work, seconds))
    plain = times.pop("none")
    return {
        name: statistics.median(a / b for a, b in zip(sampled, plain, strict=True)) - 1
        for name, sampled in times.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    seconds, rounds = (0.7, 3) if parser.parse_args().quick else (1.5, 7)
    workloads: list[tuple[str, Callable[[], None], int]] = [
        ("a Python loop", python_loop, 0),
        ("NumPy calls", numpy_calls, 0),
        ("a deep stack", deep_stack, 0),
        ("8 idle threads", python_loop, 8),
    ]
    for name, work, threads in workloads:
        with idle_threads(threads):
            found = overheads(work, seconds, rounds)
        measured = f"{found['optix']:+.1%} (py-spy --native {found['py-spy']:+.1%})"
        row(f"--sample, {name}", measured, f"at most {TARGET:.0%}", found["optix"] <= TARGET)

    began = time.perf_counter()
    with optix.profile(backend="none", sample=True):
        pass
    row("--sample, starting and stopping", f"{time.perf_counter() - began:.2f} s a process")


if __name__ == "__main__":
    main()
