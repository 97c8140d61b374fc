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


def timed(work: Callable[[], None], seconds: float) -> tuple[float, float]:
    """The seconds that a call takes, and the share of them in which its thread did not run."""
    calls, began, cpu = 0, time.perf_counter(), time.thread_time()
    while (elapsed := time.perf_counter() - began) < seconds:
        work()
        calls += 1
    return elapsed / calls, 1 - (time.thread_time() - cpu) / elapsed


def overheads(work: Callable[[], None], seconds: float, rounds: int) -> dict[str, list[float]]:
    """How much slower the work is, and how much of the time it is stopped. Only the first counts
    colder caches, and only the second is steady on a machine whose speed varies."""
    samplers: dict[str, Callable[[], AbstractContextManager[object]]] = {
        "optix": partial(optix.profile, backend="none", sample=True),
        "none": partial(optix.profile, backend="none"),
        "py-spy": py_spy,
    }
    runs: dict[str, list[tuple[float, float]]] = {name: [] for name in samplers}
    for _ in range(rounds):
        for name, sampler in samplers.items():
            with sampler():
                runs[name].append(timed(work, seconds))
    plain = runs.pop("none")
    return {
        name: [
            statistics.median(a[0] / b[0] - 1 for a, b in zip(sampled, plain, strict=True)),
            statistics.median(a[1] - b[1] for a, b in zip(sampled, plain, strict=True)),
        ]
        for name, sampled in runs.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    seconds, rounds = (0.7, 3) if parser.parse_args().quick else (0.8, 21)
    workloads: list[tuple[str, Callable[[], None], int]] = [
        ("a Python loop", python_loop, 0),
        ("NumPy calls", numpy_calls, 0),
        ("a deep stack", deep_stack, 0),
        ("8 idle threads", python_loop, 8),
    ]
    for name, work, threads in workloads:
        with idle_threads(threads):
            found = overheads(work, seconds, rounds)
        ours, peer = ("{:+.1%}, stopped {:.1%}".format(*found[key]) for key in ("optix", "py-spy"))
        row(f"--sample, {name}", ours, f"at most {TARGET:.0%}", max(found["optix"]) <= TARGET)
        row("  py-spy --native", peer)
    began = time.perf_counter()
    with optix.profile(backend="none", sample=True):
        pass
    row("--sample, starting and stopping", f"{time.perf_counter() - began:.2f} s a process")


if __name__ == "__main__":
    main()
