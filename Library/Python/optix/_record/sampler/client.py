"""Starts and stops the sampling helper."""

from __future__ import annotations

import os
import re
import shutil
import sys
import sysconfig
from pathlib import Path

from optix._errors import OptixError

_START_TIMEOUT_S = 60
_STOP_TIMEOUT_S = 600
_PR_SET_PTRACER = 0x59616D61

_tracers: list[int] = []  # Yama allows one at a time, and hotspots can be used during --sample


class Sampler:
    """Samples this process or, with ``children``, the native programs that it starts.

    One that ``adapts`` lowers its rate where that would cost the program over 5% of its time.
    The samples are in ``result`` after ``stop``, or soon after this process dies.
    """

    def __init__(
        self, rate: int, result: Path, *, adapts: bool = False, children: bool = False
    ) -> None:
        if sys.platform != "linux":
            raise OptixError("sampling needs Linux")
        from optix._record.helper import Helper

        arguments = os.getpid(), rate, adapts, "" if children else _find_py_spy()
        self._tracer = 0
        try:
            self._helper = Helper("optix._record.sampler.supervisor", arguments, result)
        except OSError as error:
            raise OptixError(f"the sampler did not start: {error}") from error
        try:
            self._tracer = int(self._helper.receive(_START_TIMEOUT_S))
            _tracers.append(self._tracer)
            _allow_tracing()
            self._helper.send("start")
            self._expect("ready", _START_TIMEOUT_S)
        except BaseException as error:
            self._close()
            if isinstance(error, OSError):
                raise OptixError(f"the sampler did not start: {error}") from error
            raise

    def stop(self) -> None:
        try:
            self._helper.send("stop")
            self._expect("done", _STOP_TIMEOUT_S)
        except OSError as error:
            raise OptixError(f"the sampler was lost: {error}") from error
        finally:
            self._close()

    def leave(self) -> None:
        """In a forked child: let go of the parent's sampler."""
        self._close()

    def _expect(self, word: str, timeout: float) -> None:
        answer = self._helper.receive(timeout)
        if answer != word:
            raise OptixError(_with_remedy(answer.removeprefix("failed ")))

    def _close(self) -> None:
        self._helper.close()
        if self._tracer in _tracers:
            _tracers.remove(self._tracer)
            _allow_tracing()


def _find_py_spy() -> str:
    """Beside this interpreter first: its environment need not be on the PATH."""
    folders = [sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]
    found = shutil.which("py-spy", path=os.pathsep.join(folders))
    if found is None:
        raise OptixError("py-spy is not installed: pip install py-spy, or optix's extra 'sample'")
    return found


def _allow_tracing() -> None:
    """Under Yama, as on Ubuntu, only an ancestor may trace a process unless it names another."""
    if os.path.exists("/proc/sys/kernel/yama"):
        import ctypes

        tracer = ctypes.c_ulong(_tracers[-1] if _tracers else 0)
        ctypes.CDLL(None).prctl(_PR_SET_PTRACER, tracer, 0, 0, 0)


def _with_remedy(complaint: str) -> str:
    refused = re.search(r"(?i)permission denied|not permitted|EPERM|failed to suspend", complaint)
    if not refused or complaint.startswith("perf "):
        return complaint
    return (
        "py-spy is not permitted to trace this process: run sysctl kernel.yama.ptrace_scope=1, "
        "give the container --cap-add=SYS_PTRACE, and detach any debugger"
    )
