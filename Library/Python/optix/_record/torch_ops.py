"""``--itt`` and ``--torch``: other libraries' ITT tasks, and PyTorch's operators."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType

from optix._errors import OptixError, warn
from optix._native import recorder
from optix._record import itt_collector, torch_sources
from optix._record.compilers.imports import when_imported
from optix._record.itt_collector import VARIABLE
from optix._record.options import Options


def _goes_elsewhere(collector: str) -> str:
    return f"ITT tasks go to {collector}, not into the capture; unset {VARIABLE} to record them"


def child_environment(options: Options) -> dict[str, str]:
    """What makes a program that ``optix run`` starts load our collector."""
    if not (options.itt or options.torch):
        return {}
    try:
        if (collector := itt_collector.users_collector()) is None:
            return {VARIABLE: itt_collector.path()}
        if options.itt:
            warn(_goes_elsewhere(collector))
    except OptixError as error:
        warn(str(error))
    return {}


@contextmanager
def _naming_our_collector() -> Iterator[None]:
    before = os.environ.get(VARIABLE)
    os.environ[VARIABLE] = itt_collector.path()
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(VARIABLE, None)
        else:
            os.environ[VARIABLE] = before


def _source(torch: ModuleType, reaches_collector: bool) -> torch_sources.Source:
    try:
        return torch_sources.AllThreads(torch)
    except (OSError, ValueError, AttributeError) as error:
        cause = f"optix cannot observe torch {torch.__version__} on all threads ({error})"
    if not (reaches_collector and torch.profiler.itt.is_available()):
        raise OptixError(
            f"{cause}; start the recording before importing torch, with {VARIABLE} unset, "
            "and use a torch built with ITT"
        )
    recorder.warn(f"{cause}, so only the thread that imported it has its operators recorded")
    return torch_sources.OneThread(torch)


@contextmanager
def _giving_way(torch: ModuleType, source: torch_sources.Source) -> Iterator[None]:
    """Keeps ``source`` on, except while one of the program's own profilers runs."""
    profiler = torch.autograd.profiler
    # torch.profiler, emit_itt and emit_nvtx all call this before they start and after they stop.
    announce = profiler._set_is_profiler_enabled
    lock = threading.RLock()
    recording = True

    def follow(is_running: bool) -> None:
        with lock:
            if is_running or not recording:
                source.switch_off()
            else:
                source.switch_on()
        if is_running and recording:
            recorder.warn("operators are left to the program's own torch profiler while it runs")

    def announce_and_follow(enable: bool) -> None:
        announce(enable)
        follow(enable)

    follow(profiler._is_profiler_enabled)
    profiler._set_is_profiler_enabled = announce_and_follow
    try:
        yield
    finally:
        recording = False
        follow(False)
        if profiler._set_is_profiler_enabled is announce_and_follow:
            profiler._set_is_profiler_enabled = announce


@contextmanager
def record(options: Options, path: Path) -> Iterator[None]:
    collect = itt_collector.library().xsigma_itt_collect
    operators = not options.activities or "operators" in options.activities
    users_collector = itt_collector.users_collector()
    named_late = not os.environ.get(VARIABLE)
    reaches_collector = not users_collector and not (named_late and "torch" in sys.modules)

    with ExitStack() as stack:

        def observe(torch: ModuleType) -> None:
            try:
                stack.enter_context(_giving_way(torch, _source(torch, reaches_collector)))
            except OptixError as error:
                recorder.warn(f"operators are not recorded: {error}")

        if users_collector is None:
            stack.enter_context(_naming_our_collector())
        elif options.itt and "XSIGMA_CAPTURE" in os.environ:  # the parent has printed it
            recorder.note("warning", os.fsencode(_goes_elsewhere(users_collector)))
        elif options.itt:
            recorder.warn(_goes_elsewhere(users_collector))
        collect(itt_collector.TASKS | (itt_collector.OPERATORS if operators else 0))
        if options.torch and operators:
            stack.enter_context(when_imported("torch", observe))
        try:
            yield
        finally:
            any_event = collect(0)
    if options.itt and named_late and not any_event:
        recorder.warn(
            "no ITT event came, and a library that was loaded before the recording began can "
            "send none; start the recording first, or use 'optix run --itt'"
        )
