"""Tells a thread that waits from one that runs, which py-spy's timed output does not."""

from __future__ import annotations

import os
import re
import time
from bisect import bisect_right
from collections.abc import Iterable, Iterator

from optix._record.sampler.result import Frame, Sample

_STALE_NS = 300_000_000
_WAITING_FUNCTION = re.compile(
    r"_*(?:GI_+)?(?:libc_)?(?:pthread_(?:cond_\w*wait\w*|\w*join\w*)|(?:new_)?sem_\w*wait\w*"
    r"|futex\w*wait\w*|lll_lock_wait\w*|(?:clock_)?nanosleep|p?poll|p?select|epoll_p?wait2?"
    r"|wait(?:4|pid|id)|read|recv(?:from|msg)?|accept4?|connect|pause|sig(?:timedwait|suspend)"
    r"|flock|PyThread_acquire_lock\w*)"
)


class Waits:
    """Watches from /proc where, and when, a process's threads block in system calls."""

    def __init__(self, pid: int) -> None:
        self._tasks = f"/proc/{pid}/task"
        self._addresses: set[str] = set()  # written as py-spy names a function with no symbol
        self._times: list[int] = []
        self._blocked: list[frozenset[int]] = []

    def look(self) -> None:
        blocked = set()
        for tid, fields in self._system_calls():
            # A thread on a CPU shows "running", and one stopped outside a system call shows -1.
            if fields and fields[0].isdigit():
                blocked.add(tid)
                self._addresses.add(fields[-1])
        if not self._blocked or blocked != self._blocked[-1]:
            self._times.append(time.time_ns())
            self._blocked.append(frozenset(blocked))

    def mark(self, samples: Iterable[Sample]) -> Iterator[Sample]:
        latest: dict[int, Sample] = {}  # the sample with which each thread's stack last changed
        for sample in samples:
            first = latest.get(sample.tid)
            if first is None or first.stack is not sample.stack:
                first = latest[sample.tid] = sample._replace(waiting=self._is_wait(sample.stack))
            yield sample._replace(waiting=first.waiting or self._blocked_since(first, sample.time))

    def _blocked_since(self, first: Sample, now: int) -> bool:
        """Whether a thread has blocked without its stack changing.

        That is a wait in a function not known here, or a native thread that has left Python,
        whose last stack py-spy keeps.
        """
        look = bisect_right(self._times, now) - 1
        return now - first.time > _STALE_NS and look >= 0 and first.tid in self._blocked[look]

    def _is_wait(self, stack: tuple[Frame, ...]) -> bool:
        if not stack or not stack[-1].native:
            return False
        named = next((frame for frame in reversed(stack) if not frame.name.startswith("0x")), None)
        return stack[-1].name in self._addresses or bool(
            named and named.native and _WAITING_FUNCTION.fullmatch(named.name)
        )

    def _system_calls(self) -> Iterator[tuple[int, list[str]]]:
        try:
            tids = os.listdir(self._tasks)
        except OSError:
            return
        for tid in tids:
            try:
                with open(f"{self._tasks}/{tid}/syscall", encoding="ascii") as file:
                    yield int(tid), file.read().split()
            except OSError:
                continue
