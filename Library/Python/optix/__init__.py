"""optix: cheap probes, captures that survive a crash, and reports that say why.

PYTEST_DONT_REWRITE: under ``optix run``, this is imported before pytest could rewrite it.
"""

import os as _os

if hasattr(_os, "add_dll_directory"):  # Windows has no RPATH
    for _folder in __path__:
        if _os.path.isdir(_os.path.join(_folder, "lib")):
            _os.add_dll_directory(_os.path.join(_folder, "lib"))

from optix._errors import OptixError
from optix._native.probe import counter, mark, span, step
from optix._version import version as __version__

__all__ = [
    "OptixError",
    "Trace",
    "__version__",
    "alert",
    "capabilities",
    "cmake_dir",
    "compare",
    "counter",
    "hotspots",
    "itt",
    "listen",
    "load",
    "mark",
    "profile",
    "span",
    "step",
]

# Importing optix loads the probes alone; the rest is imported on first use.
_MODULE_OF = {
    "Trace": "_trace",
    "alert": "_record.alerts",
    "capabilities": "_capabilities",
    "cmake_dir": "_cmake_package",
    "compare": "_compare.api",
    "hotspots": "_record.hotspots",
    "itt": "itt",
    "listen": "_record.on_demand",
    "load": "_trace",
    "profile": "_record.session",
}

TYPE_CHECKING = False  # type checkers know the name; importing typing would triple our start-up
if TYPE_CHECKING:
    from optix import itt
    from optix._capabilities import capabilities
    from optix._cmake_package import cmake_dir
    from optix._compare.api import compare
    from optix._record.alerts import alert
    from optix._record.hotspots import hotspots
    from optix._record.on_demand import listen
    from optix._record.session import profile
    from optix._trace import Trace, load
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'optix' has no attribute {name!r}")
        from importlib import import_module

        module = import_module(f"optix.{_MODULE_OF[name]}")
        return globals().setdefault(name, module if name == "itt" else getattr(module, name))


del TYPE_CHECKING


def __dir__() -> list[str]:
    return list(__all__)


if "XSIGMA_CAPTURE" in _os.environ:
    from optix._record.inherited import join as _join

    _join()
