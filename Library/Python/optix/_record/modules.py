"""``--modules``: a span for each call of a ``torch.nn.Module``, with its inputs' shapes."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from optix._native import functions, recorder
from optix._record.compilers.imports import when_imported
from optix._record.options import Options


def _watch(torch: ModuleType) -> None:
    try:
        # Every way of calling a module ends up here, hooks included.
        call = inspect.unwrap(torch.nn.Module._call_impl)
        functions.watch_modules(call, torch.Tensor, torch._C.DisableTorchFunction)
    except (AttributeError, TypeError) as error:
        recorder.warn(f"module calls are not recorded: this torch is not one we know ({error})")


@contextmanager
def record(options: Options, path: Path) -> Iterator[None]:
    try:
        with when_imported("torch", _watch):
            yield
    finally:
        functions.unwatch_modules()
