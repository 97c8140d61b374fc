"""A service with three kinds of latency spike. They look alike on a timeline.

optix run examples/spikes.py
optix explain run.optix request
"""

import gc
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import optix

# Another program, which keeps a CPU busy from one byte that it is sent until the next.
NEIGHBOUR = """
import os, threading
def spin():
    while True:
        busy.wait()
busy = threading.Event()
threading.Thread(target=spin, daemon=True).start()
while os.read(0, 1):
    busy.set()
    os.read(0, 1)
    busy.clear()
    os.write(1, b".")
"""


class Neighbours:
    def __init__(self, count: int) -> None:
        command = [sys.executable, "-I", "-S", "-c", NEIGHBOUR]
        self.programs = [
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
            for _ in range(count)
        ]
        with self.busy():
            pass  # until they have started

    @contextmanager
    def busy(self) -> Iterator[None]:
        self._tell()
        yield
        self._tell()
        for program in self.programs:
            assert program.stdout
            program.stdout.read(1)

    def _tell(self) -> None:
        for program in self.programs:
            assert program.stdin
            program.stdin.write(b".")

    def close(self) -> None:
        for program in self.programs:
            program.communicate()


@optix.span
def parse() -> int:
    return sum(range(20_000))


@optix.span
def score(batch: int) -> int:
    # A typical request outlasts a time slice. A shorter one may slip past busy neighbours.
    return sum(sum(range(80_000)) for _ in range(batch))


def main() -> None:
    if sys.platform == "linux":  # share one CPU with the neighbours
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    neighbours = Neighbours(6)
    with optix.span("fill_cache"):
        cache = [[key] for key in range(1_000_000)]
    for number in range(100):
        batch = 64 if number in (20, 60) else 8
        load = neighbours.busy() if number in (30, 70) else nullcontext()
        with load, optix.span("request", batch=batch):
            parse()
            score(batch)
            if number in (40, 80):
                gc.collect()  # as Python does by itself, now and then
    neighbours.close()
    print(f"served 100 requests from a cache of {len(cache):,}")


if __name__ == "__main__":
    main()
