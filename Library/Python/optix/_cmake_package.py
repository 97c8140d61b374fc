"""Finds the XSigma CMake package that the wheel carries."""

from __future__ import annotations

from pathlib import Path

import optix
from optix._errors import OptixError


def cmake_dir() -> str:
    """The folder of XSigmaConfig.cmake, to pass to CMake as ``-DXSigma_DIR=...``."""
    # An editable install keeps the built files apart from the Python sources.
    for root in optix.__path__:
        folder = Path(root, "lib", "cmake", "XSigma")
        if (folder / "XSigmaConfig.cmake").is_file():
            return str(folder)
    raise OptixError("this optix has no CMake package; install it again from its wheel or folder")
