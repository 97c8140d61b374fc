"""optix: cheap probes, captures that survive a crash, and reports that say why."""

from optix._errors import OptixError

__version__ = "0.3.0"

# Importing optix loads the probes alone; the rest is imported on first use.
_LAZY = {
    "Trace": "_trace",
    "load": "_trace",
    "compare": "_compare.api",
    "hotspots": "_record.hotspots",
    "alert": "_record.alerts",
    "listen": "_record.on_demand",
    "capabilities": "_capabilities",
    "cmake_dir": "_cmake_package",
}

__all__ = ["OptixError"]


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module 'optix' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"optix.{_LAZY[name]}"), name)
