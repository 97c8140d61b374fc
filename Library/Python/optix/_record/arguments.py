"""What a span's argument is stored as, when it is not a plain number or string.

The program's own ``__repr__`` is never called: it may be slow, raise, or wait for a GPU.
"""

import enum
import itertools
import json
import math
import os
import sys

_MOST_ITEMS = 64
_DEEPEST = 3


def _simplified(value: object, depth: int) -> object:
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, int):
        return int(value) if value.bit_length() <= 1024 else "<huge int>"
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else float.__repr__(value)
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, bytes):
        return value[:4096].decode(errors="replace")
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if depth < _DEEPEST and isinstance(value, list | tuple):
        return [_simplified(item, depth + 1) for item in itertools.islice(value, _MOST_ITEMS)]
    if depth < _DEEPEST and isinstance(value, dict):
        items = itertools.islice(value.items(), _MOST_ITEMS)
        return {
            str(_simplified(key, _DEEPEST)): _simplified(item, depth + 1) for key, item in items
        }
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(value, numpy.generic) and value.dtype.kind in "biuf":
        return _simplified(float(value) if value.dtype.kind == "f" else value.item(), _DEEPEST)
    if type(value).__module__.partition(".")[0] in ("numpy", "torch", "jax", "jaxlib", "cupy"):
        dtype = getattr(value, "dtype", None)
        if dtype is not None and isinstance(shape := getattr(value, "shape", None), tuple):
            return f"{dtype}{list(shape)}"
        if type(value).__name__.lower().endswith(("dtype", "device")):
            return str(value)
    return f"<{type(value).__qualname__}>"


def plain(value: object) -> str | bytes:
    """Text, or JSON as bytes."""
    simple = _simplified(value, 0)
    if isinstance(simple, str):
        return simple
    return json.dumps(simple, separators=(",", ":"), ensure_ascii=False).encode(errors="replace")
