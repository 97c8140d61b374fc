"""The Python side of a recording: its settings, its children's environment, and its features."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from optix._errors import OptixError
from optix._native import recorder
from optix._record import backends
from optix._record.options import Options

# Each module has a context manager ``record(options, path)``, which is entered once the capture at
# ``path`` is open and left before it closes. It is left in a forked child, too.
FEATURES: dict[str, Callable[[Options], object]] = {
    "os_events": lambda options: options.os_events,
    "alerts": lambda options: True,
    "memory": lambda options: options.memory,
    "compilation": lambda options: options.compile,
    "sampling": lambda options: options.sample or options.compile,
    "torch_ops": lambda options: options.torch or options.itt,
    "modules": lambda options: options.modules,
    "functions": lambda options: options.functions,
}


def native_settings(options: Options) -> dict[str, str]:
    settings = {"os_events": str(int(options.os_events)), "backend": options.backend}
    settings["memory"] = str(int(options.memory))
    if options.alert:  # in hexadecimal, because a name or a path may hold a newline
        limits = options.alert_limits.items()
        settings["alerts"] = " ".join(
            f"{min(ns, 2**62)}:{os.fsencode(name).hex()}" for name, ns in limits
        )
        settings["alert_save"] = os.fsencode(options.alert_save or "").hex()
    if options.warmup:
        settings["warmup"] = str(options.warmup)
    if options.max_size:
        settings["max_size"] = str(options.max_size)
    return settings | backends.settings(options)


def run_environment(
    options: Options, settings: dict[str, str], path: Path, run: int
) -> dict[str, str]:
    """The variables through which a child process joins a run."""
    return {
        "XSIGMA_CAPTURE": os.fspath(path),
        "XSIGMA_RUN": str(run),
        "XSIGMA_SETTINGS": "".join(f"{key}={value}\n" for key, value in settings.items()),
        "OPTIX_OPTIONS": options.to_json(),
    }


@contextmanager
def in_environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {key: os.environ.get(key) for key in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for key, value in before.items():
            if value is None:
                os.environ.pop(key, None)
            else:
                os.environ[key] = value


def start_features(options: Options, path: Path) -> ExitStack:
    """Switch on what the options ask for. A feature that fails is warned of, and left out."""
    stack = ExitStack()
    for name, wanted in FEATURES.items():
        if wanted(options):
            try:
                module = importlib.import_module(f"optix._record.{name}")
                stack.enter_context(module.record(options, path))
            except Exception as error:
                _report(error)
    return stack


def stop_features(features: ExitStack) -> None:
    try:
        features.close()
    except Exception as error:
        _report(error)


def _report(error: Exception) -> None:
    known = isinstance(error, OptixError)
    recorder.warn(str(error) if known else f"part of the recording failed: {error!r}")
