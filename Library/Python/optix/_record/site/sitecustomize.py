"""``optix run`` puts this folder on PYTHONPATH, so that Python joins the run as it starts.

The program then runs exactly as ``python`` would run it. Any Python may load this file, with or
without optix, and it hands over to the sitecustomize that it hides.
"""

import importlib.util
import os
import sys


def _join() -> None:
    spec = importlib.util.find_spec("optix")
    # Other packages go by the same name.
    folders = (spec.submodule_search_locations or ()) if spec else ()
    if any(os.path.isdir(os.path.join(folder, "_record")) for folder in folders):
        importlib.import_module("optix")


def _main() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    own = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__):
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, own)
        _join()


_main()
