"""Finds the XSigma CMake package that the wheel carries."""

from __future__ import annotations

import os

import optix
from optix._errors import OptixError


def cmake_dir() -> str:
    """The folder of XSigmaConfig.cmake, to pass to CMake as ``-DXSigma_DIR=...``."""
    # An editable install keeps the built files apart from the Python sources.
    for root in optix.__path__:
        folder = os.path.join(root, "lib", "cmake", "XSigma")
        if os.path.isfile(os.path.join(folder, "XSigmaConfig.cmake")):
            return folder
    raise OptixError("this optix has no CMake package; install it again from its wheel or folder")
