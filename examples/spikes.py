"""A service with three kinds of latency spike. They look alike on a timeline.

optix run examples/spikes.py
optix explain run.optix request
"""

import gc
import os
import subprocess
import sys

import optix

# Another program, which for each line that it is sent keeps a CPU busy for a moment.
NEIGHBOUR = """
import sys, time
for line in sys.stdin:
    end = time.monotonic() + 0.04
    while time.monotonic() < end:
        pass
    print(flush=True)
"""


class Neighbours:
    def __init__(self, count: int) -> None:
        command = [sys.executable, "-I", "-S", "-c", NEIGHBOUR]
        self.programs = [
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
            for _ in range(count)
        ]
        self.wake()
        self.wait()

    def wake(self) -> None:
        for program in self.programs:
            assert program.stdin
            program.stdin.write(b"\n")

    def wait(self) -> None:
        for program in self.programs:
            assert program.stdout
            program.stdout.readline()

    def close(self) -> None:
        for program in self.programs:
            program.communicate()


@optix.span
def parse() -> int:
    return sum(range(20_000))


@optix.span
def score(batch: int) -> int:
    return sum(sum(range(25_000)) for _ in range(batch))


def main() -> None:
    if sys.platform == "linux":  # share one CPU with the neighbours
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    neighbours = Neighbours(6)
    with optix.span("fill_cache"):
        cache = [[key] for key in range(500_000)]
    for number in range(200):
        batch = 64 if number in (40, 120) else 8
        with optix.span("request", batch=batch):
            if number in (60, 140):
                neighbours.wake()
            parse()
            score(batch)
            if number in (80, 160):
                gc.collect()  # as Python does by itself, now and then
        if number in (60, 140):
            neighbours.wait()
    neighbours.close()
    print(f"served 200 requests from a cache of {len(cache):,}")


if __name__ == "__main__":
    main()
