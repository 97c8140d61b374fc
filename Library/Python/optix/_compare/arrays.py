"""Compares numbers and arrays of any framework, as NumPy arrays."""

from __future__ import annotations

import array
import ctypes
import reprlib
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Room for a different order of summation, and little more.
_RTOL = {
    "float16": 2e-3,
    "bfloat16": 1.6e-2,
    "float32": 1e-5,
    "complex64": 1e-5,
}
_RTOL_DOUBLE = 1e-9
_SIZE_OF_ZERO = 1e-3  # stands in for the size of values that are all exactly 0
_PROTOCOLS = ("__array__", "__array_interface__", "__dlpack__")


@dataclass(frozen=True)
class Tolerance:
    """None follows the dtype."""

    rtol: float | None = None
    atol: float | None = None


EXACT = Tolerance(0.0, 0.0)


@dataclass(frozen=True)
class Difference:
    where: str
    detail: str
    error: float | None = None


def is_array(value: object) -> bool:
    if isinstance(value, array.array | memoryview | ctypes.Array):
        return True
    if isinstance(value, type | str | bytes):
        return False
    return any(hasattr(value, protocol) for protocol in _PROTOCOLS)


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def to_numpy(value: Any) -> tuple[NDArray[Any], str]:
    """The values on the host, and the name of their own dtype."""
    if is_tensor(value):
        name = str(value.dtype).removeprefix("torch.")
        value = value.detach().cpu()
        value = value.dequantize() if value.is_quantized else value.to_dense()
        if value.is_floating_point() and value.element_size() < 4:
            value = value.float()  # NumPy has no bfloat16 or float8
        return value.resolve_conj().resolve_neg().numpy(), name
    if hasattr(value, "__cuda_array_interface__") and hasattr(value, "get"):
        value = value.get()  # CuPy refuses an implicit copy to the host
    only_dlpack = [name for name in _PROTOCOLS if hasattr(value, name)] == ["__dlpack__"]
    values = np.from_dlpack(value) if only_dlpack else np.asarray(value)
    name = (
        str(values.dtype) if values.dtype.kind in "SU" or values.dtype.names else values.dtype.name
    )
    if name == "bfloat16" or name.startswith("float8"):
        values = values.astype(np.float32)
    return values, name


def brief(value: object) -> str:
    """A value as a message shows it."""
    if isinstance(value, np.number | np.bool_):
        return str(value)
    try:
        return reprlib.repr(value)
    except ValueError:  # an int past Python's limit of digits
        return f"<{type(value).__name__}>"


def subscript(shape: tuple[int, ...], flat: int) -> str:
    return f"[{', '.join(map(str, np.unravel_index(flat, shape)))}]" if shape else ""


def _limits(expected: NDArray[Any], dtype: str, tolerance: Tolerance) -> tuple[float, float]:
    default = _RTOL.get(dtype, 0.125 if dtype.startswith("float8") else _RTOL_DOUBLE)
    rtol = default if tolerance.rtol is None else tolerance.rtol
    if tolerance.atol is not None:
        return rtol, tolerance.atol
    # An element that cancels to nearly zero carries the rounding error of its neighbours' size. A
    # fixed atol would instead pass any answer at all for an array of small numbers.
    sizes = np.abs(expected[np.isfinite(expected) & (expected != 0)])
    typical = float(np.quantile(sizes, 0.5, method="lower")) if sizes.size else _SIZE_OF_ZERO
    return rtol, min(rtol, default) * typical


def _distance(expected: NDArray[Any], actual: NDArray[Any]) -> NDArray[Any]:
    if expected.dtype.kind in "fc":
        wide = np.result_type(expected, np.float64)
        distance = np.abs(expected.astype(wide) - actual.astype(wide))
    else:
        # Unsigned arithmetic is exact for every pair of 64-bit integers, where floats would round.
        high, low = np.maximum(expected, actual), np.minimum(expected, actual)
        distance = high.astype(np.uint64) - low.astype(np.uint64)
    return np.asarray(distance)


def compare_values(
    expected: NDArray[Any], actual: NDArray[Any], dtype: str, where: str, tolerance: Tolerance
) -> Difference | None:
    """The worst element of two arrays of one shape and one kind, if it is out of tolerance."""
    shape, kind = expected.shape, expected.dtype.kind
    expected, actual = expected.ravel(), actual.ravel()
    # NaN and NaT equal themselves here.
    rows = np.flatnonzero((expected != actual) & ((expected == expected) | (actual == actual)))
    if not rows.size:
        return None
    worst, error, how_far = rows[0], None, ""
    if kind in "iufc":
        with np.errstate(all="ignore"):
            rtol, atol = (
                _limits(expected, dtype, tolerance) if kind in "fc" else (0, tolerance.atol or 0)
            )
            distance = _distance(expected[rows], actual[rows])
            allowed = atol + rtol * _distance(expected[rows], np.zeros_like(expected[rows]))
            outside = ~np.isfinite(distance) | (distance > allowed)
        if not outside.any():
            return None
        rows, distance, allowed = rows[outside], distance[outside], allowed[outside]
        at = np.argmax(distance)  # a NaN comes first
        worst = rows[at]
        if np.isfinite(distance[at]):
            error = float(distance[at])
            how_far = f" (off by {error:.3g}, allowed {float(allowed[at]):.3g})"
    count = f"; {rows.size} of {expected.size} elements differ" if expected.size > 1 else ""
    detail = f"expected {brief(expected[worst])}, got {brief(actual[worst])}{how_far}{count}"
    return Difference(where + subscript(shape, int(worst)), detail, error)
