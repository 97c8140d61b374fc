"""The helper process behind the program's stderr: it keeps timing reports and passes on the rest.

A thread could not do this. Compilers print while they hold the GIL, so a full pipe would never
be emptied, and a crash would take the last messages with it.
"""

from __future__ import annotations

import json
import os
import re
import select
import signal
import sys
from collections.abc import Callable

from optix._record.helper import finish_result, reply

_BANNER = b"===" + b"-" * 73 + b"===\n"
_HEAD_LINES = 6  # banner, title, banner, total, blank line, columns
_ROW = re.compile(rb" *(?:-?\d+\.\d+ \( *-?[\w.]+%\)|----- )")
_HOLD_S = 1.0
_MAX_LINE_BYTES = 1 << 16

# The program writes marks into the same stream, so their order against the reports is exact.
_MARK = re.compile(rb"\0optix:(\d{20})\0")
_MARK_BYTES = 28
_PARTIAL_MARK = re.compile(rb"\0(?:o(?:p(?:t(?:i(?:x(?::\d{0,20})?)?)?)?)?)?\Z")
STOP = 0


def mark(time_ns: int) -> bytes:
    return b"\0optix:%020d\0" % time_ns


class ReportFilter:
    """Splits a stream of bytes into timing reports and everything else."""

    def __init__(self, pass_on: Callable[[bytes], None], keep: Callable[[bytes], None]) -> None:
        self._pass_on, self._keep = pass_on, keep
        self._pending = b""
        self._report: list[bytes] = []
        self._in_rows = False
        self._blank_follows = False

    @property
    def holding(self) -> bool:
        """Whether it holds text back that may turn out to be no report."""
        return not self._in_rows and bool(self._pending or self._report)

    def feed(self, data: bytes) -> None:
        self._pending += data
        while self._pending and (self._take_line() if self._report else self._seek_banner()):
            pass

    def flush(self) -> None:
        """Wait for no more: keep the part of a report that came, and pass on anything else."""
        (self._keep if self._in_rows else self._pass_on)(b"".join(self._report))
        self._pass_on(self._pending)
        self._pending, self._report, self._in_rows = b"", [], False

    def _seek_banner(self) -> bool:
        if self._blank_follows:
            self._pending, self._blank_follows = self._pending.removeprefix(b"\n"), False
        before, banner, after = self._pending.partition(_BANNER)
        if banner:
            self._report = [banner]
        else:
            starts = range(max(len(before) - len(_BANNER), 0), len(before) + 1)
            held = next(start for start in starts if _BANNER.startswith(before[start:]))
            before, after = before[:held], before[held:]
        self._pass_on(before)
        self._pending = after
        return bool(banner)

    def _take_line(self) -> bool:
        end = self._pending.find(b"\n") + 1
        if not end:
            if len(self._pending) > _MAX_LINE_BYTES:
                self.flush()
            return False
        line, self._pending = self._pending[:end], self._pending[end:]
        if self._in_rows:
            self._take_row(line)
        elif not self._continues_head(line):
            # Some other section with a banner, such as -stats. A report may start on this line.
            self._pass_on(b"".join(self._report))
            self._pending, self._report = line + self._pending, []
        else:
            self._report.append(line)
            self._in_rows = b"--Wall Time--" in line
        return True

    def _continues_head(self, line: bytes) -> bool:
        if len(self._report) < 3:
            return line.endswith(_BANNER) == (len(self._report) == 2)
        expected = not line.strip() or b"Total Execution Time" in line or b"--Wall Time--" in line
        return expected and len(self._report) < _HEAD_LINES

    def _take_row(self, line: bytes) -> None:
        if line.endswith(_BANNER):  # the writer died in the middle of its report
            self._end_report()
            self._pending = line + self._pending
        elif not _ROW.match(line):
            self._pass_on(line)
        else:
            self._report.append(line)
            if line.endswith(b" Total\n"):
                # LLVM ends a report with a blank line, and MLIR does not.
                self._blank_follows = any(b"--- Name ---" in head for head in self._report)
                self._end_report()

    def _end_report(self) -> None:
        self._keep(b"".join(self._report))
        self._report, self._in_rows = [], False


class _Relay:
    def __init__(self, source: int, target: int) -> None:
        self._source, self._target = source, target
        self._filter: ReportFilter | None = ReportFilter(self._pass_on, self._keep)
        self._last_mark = 0
        self._pending = b""

    def run(self) -> None:
        """Until every writer has gone: the program's children can outlive the recording."""
        while True:
            holding = self._filter is not None and (self._filter.holding or self._pending)
            if not select.select([self._source], [], [], _HOLD_S if holding else None)[0]:
                self._flush()
            elif data := self._read():
                self._take(data)
            else:
                self._stop()
                return

    def _read(self) -> bytes:
        try:
            return os.read(self._source, 1 << 16)
        except OSError:  # how a pseudo-terminal says that its other end is closed
            return b""

    def _take(self, data: bytes) -> None:
        data, self._pending = self._pending + data, b""
        while found := _MARK.search(data):
            self._feed(data[: found.start()])
            self._last_mark, data = int(found[1]), data[found.end() :]
            if self._last_mark == STOP:
                self._stop()
        if self._filter and (
            partial := _PARTIAL_MARK.search(data, max(len(data) - _MARK_BYTES, 0))
        ):
            data, self._pending = data[: partial.start()], partial[0]
        self._feed(data)

    def _feed(self, data: bytes) -> None:
        (self._filter.feed if self._filter else self._pass_on)(data)

    def _flush(self) -> None:
        self._feed(self._pending)
        self._pending = b""
        if self._filter:
            self._filter.flush()

    def _stop(self) -> None:
        if self._filter:
            self._flush()
            self._filter = None
            finish_result()
            reply("done")

    def _pass_on(self, data: bytes) -> None:
        while data:
            try:
                data = data[os.write(self._target, data) :]
            except BlockingIOError:
                select.select([], [self._target], [])
            except OSError:  # nobody reads it any more; the program must not block on that
                return

    def _keep(self, report: bytes) -> None:
        line = json.dumps({"after": self._last_mark, "text": report.decode(errors="replace")})
        try:
            os.write(sys.stdout.fileno(), f"{line}\n".encode())
        except OSError:  # a full disk: better seen than lost
            self._pass_on(report)


def main(source: str, target: str) -> None:
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # it writes to the terminal from the background
    reply("ready")
    _Relay(int(source), int(target)).run()
