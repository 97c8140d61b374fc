"""Copies of an input that a function cannot tell from the original.

``copy.deepcopy`` alone packs a strided array, and parts arrays that share memory. That would hide
the very bugs that such inputs are chosen to find.
"""

from __future__ import annotations

import copy
import ctypes
from collections import deque
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optix._compare.arrays import is_tensor

_ATOMS = {int, float, complex, bool, str, bytes, type(None)}
_CACHE_LINE = 64


def _is_flat(value: Any) -> bool:
    """Whether a shallow copy is a full one: it holds numbers and text, alone or in tuples."""
    if type(value) not in (list, set, dict):
        return False
    items = [*value, *value.values()] if type(value) is dict else value
    types = set(map(type, items))
    if tuple in types:
        types.remove(tuple)
        types |= {type(part) for item in items if type(item) is tuple for part in item}
    return types <= _ATOMS


def reachable(root: object) -> Iterator[Any]:
    """Every object but numbers and text that ``root`` holds in containers and attributes."""
    seen: set[int] = set()
    pending = [root]
    while pending:
        value = pending.pop()
        if type(value) in _ATOMS or id(value) in seen or isinstance(value, type):
            continue
        seen.add(id(value))
        yield value
        if _is_flat(value) or isinstance(value, ModuleType):
            continue
        if isinstance(value, dict):
            pending.extend(value.values())
        elif isinstance(value, list | tuple | deque):
            pending.extend(value)
        elif isinstance(attributes := getattr(value, "__dict__", None), dict):
            pending.extend(attributes.values())


def _address(array: NDArray[Any]) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


def _bounds(array: NDArray[Any]) -> tuple[int, int]:
    reach = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    low = _address(array) + sum(step for step in reach if step < 0)
    return low, low + sum(map(abs, reach)) + array.itemsize


def _regions(arrays: list[NDArray[Any]]) -> list[tuple[int, int, list[NDArray[Any]]]]:
    """The stretches of memory that a plain copy would lay out differently, with their arrays."""
    regions: list[tuple[int, int, list[NDArray[Any]]]] = []
    for array in sorted(arrays, key=_bounds):
        low, high = _bounds(array)
        if regions and low < regions[-1][1]:
            start, end, members = regions.pop()
            members.append(array)
            regions.append((start, max(end, high), members))
        else:
            regions.append((low, high, [array]))
    return [
        (low, high, members)
        for low, high, members in regions
        if len(members) > 1
        or not (members[0].flags.owndata and members[0].flags.behaved and members[0].flags.forc)
    ]


class Copier:
    """Makes copies of one value. What needs care is looked for once."""

    def __init__(self, value: Any) -> None:
        self._value = value
        parts = list(reachable(value))
        self._flat = [part for part in parts if _is_flat(part)]
        self._unique = {
            id(part): part for part in parts if type(part) is object or isinstance(part, ModuleType)
        }
        self._views = [part for part in parts if isinstance(part, memoryview)]
        self._regions = _regions(
            [
                part
                for part in parts
                if type(part) is np.ndarray and part.size and part.dtype.kind in "biufcmMSU"
            ]
        )
        self._computed = [part for part in parts if is_tensor(part) and not part.is_leaf]

    def __call__(self) -> Any:
        memo: dict[int, Any] = {id(part): part.copy() for part in self._flat}
        memo.update(self._unique)
        for view in self._views:
            data = view.tobytes() if view.readonly else bytearray(view)
            fresh = memoryview(data)
            memo[id(view)] = fresh.cast(view.format, view.shape) if data else fresh  # type: ignore[call-overload]
        for tensor in self._computed:
            memo[id(tensor)] = tensor.detach().clone().requires_grad_()
        for low, high, members in self._regions:
            block = np.empty(high - low + _CACHE_LINE, np.uint8)
            start = (low - _address(block)) % _CACHE_LINE
            ctypes.memmove(_address(block) + start, low, high - low)
            for array in members:
                offset = start + _address(array) - low
                twin: NDArray[Any] = np.ndarray(
                    array.shape, array.dtype, block, offset, array.strides
                )
                twin.flags.writeable = array.flags.writeable
                memo[id(array)] = twin
        return copy.deepcopy(self._value, memo)
