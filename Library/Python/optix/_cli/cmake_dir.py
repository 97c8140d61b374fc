"""optix cmake-dir"""

from __future__ import annotations

import argparse

from optix._cmake_package import cmake_dir

EXAMPLE = 'cmake -B build -DXSigma_DIR="$(optix cmake-dir)"'


def configure(parser: argparse.ArgumentParser) -> None:
    """The command takes no arguments."""


def run(args: argparse.Namespace) -> int:
    print(cmake_dir())
    return 0
