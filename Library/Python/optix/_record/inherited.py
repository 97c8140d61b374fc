"""Joins the run of ``optix run``, or of a parent's ``optix.profile``."""

from __future__ import annotations

import atexit
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from optix._errors import OptixError
from optix._native import recorder
from optix._record import features
from optix._record.options import Options

_options: Options | None = None
_features = ExitStack()


def join() -> None:
    """Start recording, if the run that the environment names is still going."""
    global _options
    try:
        options = Options.from_json(os.environ.get("OPTIX_OPTIONS", "{}"))
        run = int(os.environ.get("XSIGMA_RUN", "0"))
    except (OptixError, ValueError) as error:
        recorder.warn(f"cannot join the parent's recording: {error}")
        return
    _options = options
    resume()
    atexit.register(_leave, run)


@contextmanager
def hosting(path: Path) -> Iterator[Path]:
    """Record this process as ``optix run`` would, so that the program can still record itself."""
    if recorder.capture_path():
        raise OptixError("a recording is already running in this process")
    outcome, message, resolved, run = recorder.prepare(os.fsencode(path))
    if outcome != "done":
        raise OptixError(os.fsdecode(message))
    options, path = Options(), Path(os.fsdecode(resolved))
    settings = features.native_settings(options)
    with features.in_environment(features.run_environment(options, settings, path, run)):
        recorder.inherit()
        join()
        try:
            yield path
        finally:
            _leave(run)


def pause() -> None:
    """Make way for a recording of the program's own."""
    features.stop_features(_features)


def resume() -> None:
    global _features
    if _options is not None and recorder.join({}):
        _features = features.start_features(_options, Path(os.fsdecode(recorder.capture_path())))


def _leave(run: int) -> None:
    global _options
    _options = None
    pause()
    recorder.stop(run)
