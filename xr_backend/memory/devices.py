"""Working on several devices at once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from numbers import Integral
from typing import Any

from xr_backend.memory.cuda import device_count, load_cupy


class Running:
    """Keeps blocks out of CuPy's pool, which knows only their own stream, until work is done."""

    def __init__(self, done: Any, blocks: list[Any]) -> None:
        self.done, self.blocks = done, blocks

    def __del__(self) -> None:
        self.done.synchronize()


def known_devices(devices: Iterable[int]) -> list[int]:
    load_cupy()
    wanted, known = list(devices), list(range(device_count()))
    valid = all(isinstance(device, Integral) and device in known for device in wanted)
    if not wanted or not valid or len(set(wanted)) < len(wanted):
        raise ValueError(f"devices is {wanted}. Name some of this process's {known}, each once.")
    return list(map(int, wanted))


def on_each(devices: Iterable[int], work: Callable[[int], Any]) -> dict[int, Any]:
    """Run `work(device)` for all at once, with the device and the caller's stream on it current."""
    streams = {device: current_stream(device) for device in devices}

    def run(device: int) -> Any:
        with load_cupy().cuda.Device(device), streams[device]:
            return work(device)

    with ThreadPoolExecutor(len(streams) or 1, "xr_backend-device") as pool:
        futures = {device: pool.submit(copy_context().run, run, device) for device in streams}
    return {device: future.result() for device, future in futures.items()}


def current_stream(device: int) -> Any:
    return load_cupy().cuda.get_current_stream(device)


@functools.cache
def own_stream(device: int) -> Any:
    """One for all time, since CuPy reuses memory only on the stream that allocated it."""
    with load_cupy().cuda.Device(device):
        return load_cupy().cuda.Stream(non_blocking=True)
