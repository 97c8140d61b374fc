"""Runs a program under a recording, from outside, so that its crash is not ours."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from optix._errors import OptixError, warn
from optix._native import recorder
from optix._record import backends, features
from optix._record.options import Options

# A terminal sends these to the program as well as to us.
_FROM_TERMINAL = ("SIGINT", "SIGQUIT")
_PASSED_ON = ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", *_FROM_TERMINAL)


@dataclass(frozen=True)
class Finished:
    returncode: int  # negative for a signal
    path: Path | None  # None if the capture could not be written


def _environment(options: Options, path: Path, run: int) -> dict[str, str]:
    settings = features.native_settings(options)
    environment = os.environ | features.run_environment(options, settings, path, run)
    environment |= backends.child_environment(options)
    if options.itt or options.torch:
        from optix._record import torch_ops

        environment |= torch_ops.child_environment(options)
    site = str(Path(__file__).with_name("site"))
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [site, os.environ.get("PYTHONPATH")]))
    return environment


def _in_foreground() -> bool:
    if sys.platform == "win32":
        return True
    try:
        with open(os.ctermid(), "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


@contextmanager
def _passing_signals(child: subprocess.Popen[bytes]) -> Iterator[None]:
    def pass_on(number: int, frame: object) -> None:
        if signal.Signals(number).name not in _FROM_TERMINAL or not _in_foreground():
            child.send_signal(number)

    numbers = [getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name)]
    previous = {number: signal.signal(number, pass_on) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def launch(command: Sequence[str], output: str, options: Options) -> Finished:
    """Run ``command`` to its end. It runs unrecorded if ``output`` cannot be written."""
    refusal = recorder.check(features.native_settings(options))
    if refusal:
        raise OptixError(os.fsdecode(refusal))
    outcome, message, resolved, run = recorder.prepare(os.fsencode(output))
    if outcome == "refused":
        raise OptixError(os.fsdecode(message))
    path = Path(os.fsdecode(resolved)) if outcome == "done" else None
    if path is None:
        warn(f"nothing is recorded: {os.fsdecode(message)}")
    environment = None if path is None else _environment(options, path, run)
    with ExitStack() as stack:
        if path is not None and sys.platform != "win32" and (options.sample or options.compile):
            from optix._record import native_programs

            stack.enter_context(native_programs.watching(command[0], options, path, run))
            if options.compile:
                command = native_programs.with_timing(command)
        # Descriptors that we were given, such as a make jobserver's, are the program's too.
        child = subprocess.Popen(command, env=environment, close_fds=False)
        with _passing_signals(child):
            return Finished(child.wait(), path)
