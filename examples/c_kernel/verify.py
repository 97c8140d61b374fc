"""Verifies a C kernel against NumPy, and catches a subtly wrong one. Needs a C compiler."""

import ctypes
import os
import shlex
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import optix

Array = NDArray[np.float64]


def build() -> ctypes.CDLL:
    source = Path(__file__).with_name("variance.c")
    compiler = shlex.split(os.environ.get("CC", "cc"))
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "variance.so")
        subprocess.run([*compiler, "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
        return ctypes.CDLL(str(library))


def bind(library: ctypes.CDLL, name: str) -> Callable[[Array], Array]:
    kernel = library[name]
    kernel.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_void_p]
    kernel.restype = None

    def call(matrix: Array) -> Array:
        matrix = np.ascontiguousarray(matrix, np.float64)
        out = np.empty(len(matrix))
        kernel(matrix.ctypes.data, *matrix.shape, out.ctypes.data)
        return out

    call.__name__ = name
    return call


def numpy_variance(matrix: Array) -> Array:
    variance: Array = matrix.var(axis=1)
    return variance


def main() -> None:
    library = build()
    random = np.random.default_rng(0)
    inputs = [
        (random.normal(size=(2000, 16)),),
        (random.normal(size=(2000, 32))[:, ::2],),  # not contiguous
        (random.normal(101_325, 2, size=(2000, 16)),),  # air pressure in pascals: far from zero
    ]

    right = optix.compare(numpy_variance, bind(library, "row_variance"), inputs)
    print(right, end="\n\n")

    wrong = optix.compare(numpy_variance, bind(library, "row_variance_one_pass"), inputs)
    print(wrong)

    assert right.mismatch is None
    assert wrong.verdict == "wrong"


if __name__ == "__main__":
    main()
