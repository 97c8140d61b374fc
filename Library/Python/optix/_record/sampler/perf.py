"""Runs Linux perf, for native stacks that py-spy cannot give.

Those are the stacks of programs that are not Python, and stacks inside a library linked by lld,
such as Triton's: py-spy's unwinder stops at the first frame of one.
"""

from __future__ import annotations

import contextlib
import fcntl
import mmap
import os
import re
import select
import shutil
import signal
import struct
import subprocess
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from optix._record.sampler.py_spy import SamplerError
from optix._record.sampler.result import Frame, Sample, unnamed

_STACK_BYTES = 32768
_PIPE_BYTES = 1 << 20
_TIMEOUT_S = 60
_HEADER = re.compile(r"\s*(\d+)/(\d+)\s+(\d+)\.(\d{9}):")
_FRAME = re.compile(r"\s+[0-9a-f]+ (.+) \((/.*|\[.*\])\)$")
INTERPRETER = "_PyEval_EvalFrameDefault"
_ROOT = unnamed("")  # marks a stack as whole


class Perf:
    """Samples a process and its later children. Copies of stacks are unwound as they arrive."""

    def __init__(self, pid: int, rate: int, folder: Path) -> None:
        if (program := shutil.which("perf")) is None:
            raise SamplerError("perf is not installed (on Debian it is linux-perf)")
        self._text = folder / "perf.txt"
        complaints = folder / "perf.log"
        (commands, self._commands), (self._replies, replies) = os.pipe(), os.pipe()
        # Without this, perf may wait on the network for debug information.
        env = {**os.environ, "DEBUGINFOD_URLS": ""}
        with self._text.open("wb") as text, complaints.open("wb") as log:
            self._record = subprocess.Popen(
                [
                    *(program, "record", "--event=cpu-clock:u", f"--freq={rate}", f"--pid={pid}"),
                    *(f"--call-graph=dwarf,{_STACK_BYTES}", "--clockid=realtime", "--output=-"),
                    *("--no-buildid", "--no-buildid-cache", "--no-bpf-event"),
                    f"--control=fd:{commands},{replies}",
                ],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                pass_fds=(commands, replies),
                env=env,
            )
            fields = "--fields=pid,tid,time,ip,sym,dso"
            self._script = subprocess.Popen(
                [program, "script", "--input=-", "--ns", "--no-inline", fields],
                stdin=self._record.stdout,
                stdout=text,
                stderr=subprocess.DEVNULL,
                env=env,
            )
        assert self._record.stdout is not None
        with contextlib.suppress(OSError):  # room for the samples that come while symbols load
            fcntl.fcntl(self._record.stdout, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self._record.stdout.close()
        os.write(self._commands, b"ping\n")
        os.close(commands)
        os.close(replies)
        if not (select.select([self._replies], [], [], 10)[0] and os.read(self._replies, 16)):
            self.abandon()
            raise SamplerError(_explain(complaints.read_text(errors="replace")))

    def abandon(self) -> None:
        for process in (self._record, self._script):
            process.kill()
            process.wait()

    def samples(self) -> Iterator[Sample]:
        """Stop, and give what was sampled."""
        self._record.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._script.wait(_TIMEOUT_S)
        self.abandon()
        header, frames = None, []
        with self._text.open(errors="replace") as text:
            for line in text:
                if found := _FRAME.match(line):
                    frames.append(_frame(found[1], found[2]))
                    continue
                if header and frames:
                    pid, tid, seconds, nanoseconds = map(int, header.groups())
                    yield Sample(seconds * 10**9 + nanoseconds, pid, tid, tuple(reversed(frames)))
                header, frames = _HEADER.match(line), []


def _explain(complaint: str) -> str:
    if re.search(r"paranoid|[Pp]ermission|not permitted", complaint):
        return (
            "perf is not permitted here: run sysctl kernel.perf_event_paranoid=2, "
            "or give the container --cap-add=PERFMON"
        )
    return f"perf did not start: {' '.join(complaint.split())[:200]}"


@cache
def _frame(symbol: str, library: str) -> Frame:
    if symbol == "[unknown]":
        return unnamed(library)
    return Frame(_without_parameters(symbol.partition("@")[0]), library, 0, native=True)


def _without_parameters(name: str) -> str:
    """perf leaves them on the names of a compiler's clones, such as ``f(int) [clone .cold]``."""
    name = re.sub(r"(?<=\))(?: const)?(?: \[clone [^]]*\]| \(\.[^)]*\))*$", "", name)
    depth = 0
    for index in range(len(name) - 1, 0, -1):
        depth += (name[index] == ")") - (name[index] == "(")
        if depth == 0:
            whole = name[index] != "(" or name[:index].endswith("operator")
            return name if whole else name[:index]
    return name


@cache
def stops_py_spy(library: str) -> bool:
    """Whether a file's code starts in the middle of a page, where libunwind does not look."""
    try:
        with open(library, "rb") as file:
            magic, table, count = struct.unpack("<6s26xQ16xH", file.read(58))
            if magic != b"\x7fELF\x02\x01":
                return False
            file.seek(table)
            headers = struct.iter_unpack("<IIQ40x", file.read(56 * count))
    except (OSError, struct.error):
        return False
    return any(kind == 1 and flags & 1 and start % mmap.PAGESIZE for kind, flags, start in headers)


def is_needed(pid: int) -> bool:
    """Whether a process has loaded a library that stops py-spy."""
    try:
        maps = Path(f"/proc/{pid}/maps").read_text(errors="replace")
    except OSError:
        return False
    return any(map(stops_py_spy, re.findall(r" r-xp \S+ \S+ \d+ +(/.*)", maps)))


def is_cut_short(sample: Sample) -> bool:
    """A whole stack begins in the C library. Where unwinding stopped, it begins in Python."""
    stack = sample.stack
    return bool(stack) and not sample.waiting and not stack[0].native and stack[-1].native


def complete(samples: Sequence[Sample], deep: Sequence[Sample]) -> list[Sample]:
    """Give each sample that was cut short the native frames of the nearest one from perf.

    The two are not taken at the same instant, so perf's must lie between this sample and a
    neighbour that has the same Python stack: inside one long native call, or a loop of them.
    """
    by_thread: dict[int, list[Sample]] = defaultdict(list)
    for sample in sorted(deep):
        native = _innermost_native(sample.stack)
        if native and any(stops_py_spy(frame.file) for frame in sample.stack):
            by_thread[sample.tid].append(sample._replace(stack=native))
    ordered = sorted(samples, key=lambda sample: (sample.tid, sample.time))
    completed = []
    for index, sample in enumerate(ordered):
        if is_cut_short(sample):
            python = _python(sample)
            alike = [
                other.time
                for other in ordered[max(index - 1, 0) : index + 2]
                if other.tid == sample.tid and _python(other) == python
            ]
            if near := _nearest(by_thread[sample.tid], sample.time, alike[0], alike[-1]):
                sample = sample._replace(stack=(_ROOT, *python, *near.stack))
        completed.append(sample)
    return completed


def _nearest(samples: Sequence[Sample], time: int, low: int, high: int) -> Sample | None:
    after = bisect_left(samples, time, key=lambda sample: sample.time)
    around = [row for row in samples[max(after - 1, 0) : after + 1] if low <= row.time <= high]
    return min(around, key=lambda row: abs(row.time - time), default=None)


def _python(sample: Sample) -> tuple[Frame, ...]:
    return tuple(frame for frame in sample.stack if not frame.native)


def _innermost_native(stack: tuple[Frame, ...]) -> tuple[Frame, ...]:
    """What the interpreter called last, without the interpreter's own frames."""
    for index in range(len(stack) - 1, -1, -1):
        if stack[index].name.startswith(INTERPRETER):
            return tuple(frame for frame in stack[index:] if frame.file != stack[index].file)
    return stack
