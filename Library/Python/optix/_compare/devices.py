"""Waits for work that a call queued on a device. Only frameworks already imported are asked."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from functools import partial

from optix._compare.copying import reachable

Wait = Callable[[object], None]  # given the last call's result


def _torch_waits(values: Iterable[object]) -> list[Callable[[], object]]:
    torch = sys.modules.get("torch")
    if torch is None:
        return []
    waits: list[Callable[[], object]] = []
    devices = {value.device for value in values if isinstance(value, torch.Tensor)}
    for name in ("cuda", "xpu"):  # ROCm goes by "cuda"
        module = getattr(torch, name, None)
        # Synchronising a device that nobody uses would start it.
        if module is not None and module.is_initialized():
            indices = {device.index for device in devices if device.type == name}
            waits += [partial(module.synchronize, at) for at in {module.current_device(), *indices}]
    if any(device.type == "mps" for device in devices):
        waits.append(torch.mps.synchronize)
    return waits


def _block_until_ready(result: object) -> None:
    for part in reachable(result):
        if hasattr(type(part), "block_until_ready"):
            part.block_until_ready()


def waiter(seen: object, sync: Callable[[], object] | None) -> Wait:
    """A wait for the devices behind ``seen``, which holds a call's arguments and its result."""
    values = list(reachable(seen))
    waits = _torch_waits(values)
    cupy = sys.modules.get("cupy")
    if cupy is not None:
        devices = {value.device.id for value in values if isinstance(value, cupy.ndarray)}
        waits += [cupy.cuda.Device(device).synchronize for device in devices]
    if sync is not None:
        waits.append(sync)
    # JAX has no wait for a whole device, only for an array.
    futures = any(hasattr(type(value), "block_until_ready") for value in values)

    def wait(result: object) -> None:
        if futures:
            _block_until_ready(result)
        for each in waits:
            each()

    return wait
