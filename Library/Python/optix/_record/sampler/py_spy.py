"""Runs py-spy, and recovers its samples with their times.

No output of py-spy has both. Its Chrome trace gives each change of a thread's stack, relative to
its own start; its debug log gives the instant of each sample, since it stops the threads for one.
"""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import time
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import takewhile
from pathlib import Path
from statistics import median
from typing import Any

from optix._model.source_files import is_python
from optix._record.sampler.result import Frame, Sample

_LOG_LEVELS = "py_spy=info,remoteprocess::linux=debug,remoteprocess::linux::symbolication=off"
_LOG_LINE = re.compile(r"\[([\dT:-]{19})\.(\d{9})Z \w+ +([\w:]+)\] (?:(at|de)tached .* (\d+)$)?")
_THREAD = re.compile(r"thread \((\d+)\)")
_COUNTS = re.compile(r"Samples: (\d+) Errors: (\d+)")
_STOP_TIMEOUT_S = 60
_RECENT_PAUSES = 40


class SamplerError(Exception):
    """A sampler could not start. The message says why."""


@dataclass
class Pause:
    """The program was stopped for a sample."""

    start: int
    end: int
    sampled: int = 0  # when the first thread was let go: the stacks had been read by then
    tids: set[int] = field(default_factory=set)


class PySpy:
    def __init__(self, program: str, pid: int, rate: int, folder: Path) -> None:
        self._pid, self.rate = pid, rate
        self._trace, self._log = folder / f"trace-{rate}.json", folder / f"py-spy-{rate}.log"
        self._log_read = 0
        self._origin = 0  # the instant from which the trace counts
        self.pauses: list[Pause] = []
        self.failed_share = 0.0
        # Refused under the same rules as ptrace, but at once and with the reason.
        open(f"/proc/{pid}/mem", "rb").close()
        flags = ["--native", "--idle", "--threads", "--full-filenames", "--format=chrometrace"]
        # The log goes to a file: a full pipe would block py-spy while it has the program stopped.
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [program, "record", *flags, f"--pid={pid}", f"--rate={rate}", "-o", self._trace],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                env={**os.environ, "RUST_LOG": _LOG_LEVELS, "RUST_LOG_STYLE": "never"},
            )
        assert self._process.stdout is not None
        self._stdout = self._process.stdout
        self._said = b""
        while b"Sampling process" not in self._said:
            if not self.drain():
                self._process.wait()
                raise SamplerError(self._complaint())

    def fileno(self) -> int:
        return self._stdout.fileno()

    def drain(self) -> bool:
        """Take what py-spy has printed. False once it has ended, as it does with the program."""
        chunk = os.read(self.fileno(), 1 << 16)
        self._said = self._said[-4096:] + chunk
        return bool(chunk)

    def stop(self) -> None:
        # py-spy says that it samples before it can be told to stop and save.
        deadline = time.monotonic() + _STOP_TIMEOUT_S
        while self._process.poll() is None and time.monotonic() < deadline:
            if _catches_interrupt(self._process.pid):
                break
            time.sleep(0.002)
        self._process.send_signal(signal.SIGINT)
        try:
            self._said += self._process.communicate(timeout=_STOP_TIMEOUT_S)[0]
        except subprocess.TimeoutExpired:
            self._process.kill()
        if counts := _COUNTS.search(self._said.decode(errors="replace")):
            self.failed_share = int(counts[2]) / max(int(counts[1]) + int(counts[2]), 1)

    def samples(self) -> Iterator[Sample]:
        """Every thread's stack at each pause."""
        if not self._trace.exists():
            self.failed_share = 1.0
            return
        self._read_log()
        if not self.pauses:
            raise SamplerError("this py-spy does not log its samples: install version 0.4")
        sampled = [pause.sampled or pause.end for pause in self.pauses]
        stacks: dict[int, list[Frame]] = {}
        shared: dict[Any, Any] = {}  # one object for each distinct frame and stack
        events = _events(self._trace)
        event = next(events, None)
        excess = 0.0
        for index, pause in enumerate(self.pauses):
            while event and bisect_right(sampled, self._origin + 1000 * event["ts"]) - 1 <= index:
                _apply(event, stacks.setdefault(event["tid"], []), shared)
                event = next(events, None)
            # After a long pause py-spy catches up in a burst, which all finds the same stack.
            if excess >= 1:
                excess -= 1
                continue
            excess = (pause.end - pause.start) * self.rate / 1e9 - 1
            for thread, *frames in filter(None, stacks.values()):
                found = _THREAD.match(thread.name)
                if found and int(found[1]) in pause.tids:
                    stack = shared.setdefault(tuple(frames), tuple(frames))
                    yield Sample(pause.start, self._pid, int(found[1]), stack)

    def overhead(self) -> float:
        """The share of its time that the program has lately been stopped; 0 until that is known.

        It goes by the median pause, which the reading of a library's symbols does not move.
        """
        self._read_log()
        recent = [pause.end - pause.start for pause in self.pauses[-_RECENT_PAUSES:]]
        return median(recent) * self.rate / 1e9 if len(recent) == _RECENT_PAUSES else 0

    def _read_log(self) -> None:
        """Add the pauses that were logged since the last call."""
        with self._log.open("rb") as log:
            log.seek(self._log_read)
            for line in takewhile(lambda line: line.endswith(b"\n"), log):
                self._log_read += len(line)
                if not (found := _LOG_LINE.match(line.decode(errors="replace"))):
                    continue
                second, nanoseconds, module, verb, tid = found.groups()
                at = int(datetime.fromisoformat(f"{second}Z").timestamp()) * 10**9
                at += int(nanoseconds)
                # py-spy starts its clock between reading its options and opening the process.
                if not self._origin and module != "py_spy::config":
                    self._origin = at
                if verb == "at":
                    if not self.pauses or self.pauses[-1].sampled:
                        self.pauses.append(Pause(at, at))
                    self.pauses[-1].tids.add(int(tid))
                elif verb and self.pauses:
                    self.pauses[-1].sampled = self.pauses[-1].sampled or at
                    self.pauses[-1].end = at

    def _complaint(self) -> str:
        lines = self._log.read_text(errors="replace").splitlines()
        said = [line for line in lines if re.match(r"Error|Reason|Permission|thread '", line, re.I)]
        return " ".join(said[:3]) or "py-spy ended unexpectedly"


def _catches_interrupt(pid: int) -> bool:
    status = Path(f"/proc/{pid}/status").read_text(errors="replace")
    caught = re.search(r"SigCgt:\s*(\w+)", status)
    return caught is None or bool(int(caught[1], 16) >> (signal.SIGINT - 1) & 1)


def _apply(event: dict[str, Any], stack: list[Frame], shared: dict[Any, Any]) -> None:
    if event["ph"] == "E":
        del stack[-1:]
        return
    path, line = event["args"]["filename"], event["args"]["line"] or 0
    frame = Frame(event["name"], path, line, native=not is_python(path, line))
    stack.append(shared.setdefault(frame, frame))


def _events(path: Path) -> Iterator[dict[str, Any]]:
    """The objects of a JSON array, which after hours of sampling is too big to load whole."""
    decoder, text = json.JSONDecoder(), ""
    with path.open(encoding="utf-8", errors="replace") as file:
        while chunk := file.read(1 << 20):
            text, end = text + chunk, 0
            while (start := text.find("{", end)) >= 0:
                try:
                    event, end = decoder.raw_decode(text, start)
                except ValueError:
                    break
                yield event
            text = text[end:]
