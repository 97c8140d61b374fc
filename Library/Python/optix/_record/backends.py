"""Tells libxsigma where the back-end wheels are, and what to record with them."""

from __future__ import annotations

import os
import sys

from optix._errors import OptixError

TYPE_CHECKING = False  # importing typing would be most of the cost of starting a recording
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from typing import Any

    from optix._record.options import Options

_ENTRY_POINTS = "optix.backends"
_INJECTION_LIBRARY = "xsigma_cuda_injection.so"

# Where NVIDIA's wheels put CUPTI. It is the copy that PyTorch, JAX and CuPy would load later.
_CUPTI_IN_WHEELS = ("nvidia/cu13/lib/libcupti.so.13", "nvidia/cuda_cupti/lib/libcupti.so.12")


def parse_schedule(given: str | Sequence[int]) -> tuple[int, int, int, int]:
    """Steps to wait, to warm up and to record, and how many times (0, the default: without end)."""
    try:
        parts = [int(part) for part in given.split(",")] if isinstance(given, str) else list(given)
    except (TypeError, ValueError):
        parts = []
    whole = all(type(part) is int and 0 <= part < 2**32 for part in parts)
    if not whole or len(parts) not in (3, 4) or parts[2] == 0:
        raise OptixError(
            f"{given!r} is not a schedule; give the steps to wait, to warm up and to record "
            "(at least 1), and perhaps how often to repeat them, as in 10,2,5,3"
        )
    wait, warmup, record, repeat = [*parts, 0][:4]
    return wait, warmup, record, repeat


def _wheel_folders() -> Iterator[str]:
    """The folder of modules of each installed back-end wheel."""
    for site in sys.path:
        try:
            names = os.listdir(site or ".")
        except (OSError, TypeError):
            continue
        # Their interface is private, so only our own wheels can be back ends. That spares most
        # recordings the import of importlib.metadata, and its reading of every distribution.
        for name in sorted(names):
            if name.startswith("optix_") and name.endswith(".dist-info"):
                yield from _folders_of(os.path.join(site, name))


def _folders_of(dist_info: str) -> Iterator[str]:
    from importlib.metadata import Distribution
    from importlib.util import find_spec

    for entry in Distribution.at(dist_info).entry_points.select(group=_ENTRY_POINTS):
        spec = find_spec(entry.module)
        for package in (spec and spec.submodule_search_locations) or ():
            yield os.path.abspath(os.path.join(package, "lib"))


def locations() -> dict[str, str]:
    """The settings that say where modules and their vendors' libraries are."""
    folders = list(dict.fromkeys(_wheel_folders()))
    if not folders:
        return {}
    libraries = [
        os.path.abspath(path)
        for site in sys.path
        for library in _CUPTI_IN_WHEELS
        if isinstance(site, str) and os.path.isfile(path := os.path.join(site, library))
    ]
    return {
        "backend_folders": os.pathsep.join(folders),
        "backend_libraries": os.pathsep.join(libraries),
    }


def settings(options: Options) -> dict[str, str]:
    """The back end's share of a session's settings."""
    result = {"backend": options.backend}
    if options.backend != "none" or options.listen:
        result |= locations()
    if options.activities:
        result["activities"] = ",".join(options.activities)
    if options.schedule:
        result["schedule"] = ",".join(map(str, parse_schedule(options.schedule)))
    if options.listen:
        result["listen"] = "1"
        if options.backend == "auto":  # a recording that held libkineto would refuse every request
            result["backend"] = "none"
    return result


def child_environment(options: Options) -> dict[str, str]:
    """What makes the NVIDIA driver start the recording in a program that never linked us."""
    # A tool that is already named there, such as Nsight, keeps its place.
    if options.backend not in ("auto", "cuda") or os.environ.get("CUDA_INJECTION64_PATH"):
        return {}
    # Every cuda wheel has the same library, and each can load the module of any other.
    for folder in _wheel_folders():
        if os.path.isfile(library := os.path.join(folder, _INJECTION_LIBRARY)):
            return {"CUDA_INJECTION64_PATH": library}
    return {}


def status() -> dict[str, dict[str, Any]]:
    """For each back end: whether it is installed and usable, and what it is made of."""
    from optix._native import backend as native

    where = locations()
    result = {}
    for name in ("cpu", "cuda", "rocm", "xpu"):
        installed, problem, built_against, found = native.examine(name, where)
        result[name] = {
            "installed": installed,
            "usable": not problem,
            "reason": problem or None,
            "built_against": built_against or None,
            "found": found or None,
        }
    return result
