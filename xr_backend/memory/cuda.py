"""CuPy, its devices, and copies to and from them. CuPy is imported only when it is needed."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
from dask.utils import format_bytes
from numpy.typing import NDArray

from xr_backend.errors import DeviceError
from xr_backend.memory.prototype import Order, order_of
from xr_backend.runtime import tally


def load_cupy(device: int | None = None) -> Any:
    """CuPy, once it is known to have a usable GPU, and `device` if one is named."""
    cupy, count = _cupy_and_device_count()
    if device is not None and not 0 <= device < count:
        raise DeviceError(
            f"There is no GPU {device}: this process sees {list(range(count))}. "
            "Name one of those, or check CUDA_VISIBLE_DEVICES."
        )
    if sys.modules.get("distributed"):
        from xr_backend.compat.distributed_blocks import let_blocks_travel

        let_blocks_travel()
    return cupy


def uses_device() -> bool:
    """Whether this process has asked for a GPU, and found one."""
    return bool(_cupy_and_device_count.cache_info().currsize)


def device_count() -> int:
    """How many GPUs this process can use. Without CuPy or a driver, none."""
    try:
        return _cupy_and_device_count()[1]
    except DeviceError:
        return 0


@functools.cache
def _cupy_and_device_count() -> tuple[Any, int]:
    try:
        import cupy
    except ImportError as error:
        raise DeviceError(
            "Blocks on a GPU need CuPy, which could not be imported. Use prototype='auto' to "
            "fall back on NumPy, or install it for the CUDA version that nvidia-smi shows:\n"
            'CUDA 13: pip install "cupy-cuda13x[ctk]" cupy-xarray\n'
            'CUDA 12: pip install "cupy-cuda12x[ctk]" cupy-xarray'
        ) from error
    try:
        return cupy, cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise DeviceError(
            f"CuPy finds no usable GPU in this process ({error}). Install an NVIDIA driver, or use "
            "prototype='auto' to fall back on NumPy. If only your Dask workers have GPUs, open "
            "and compute in a function that returns xr_backend.to_host(result).compute(), and "
            "run it there with client.submit(function).result()."
        ) from error


@contextmanager
def allocating(device: int | None, shape: tuple[int, ...], dtype: np.dtype) -> Iterator[Any]:
    """Give CuPy with `device` current, for work on a block of this shape and dtype."""
    cupy = load_cupy(device)
    with cupy.cuda.Device(device) as current:
        try:
            yield cupy
        except cupy.cuda.memory.OutOfMemoryError as error:
            size = format_bytes(math.prod(shape) * dtype.itemsize)
            raise DeviceError(
                f"GPU {current.id} ran out of memory for a block of {size} (shape {shape}, "
                f"{dtype}). Open with smaller chunks=, select less at a time, use "
                "unpack_dtype='float32' for packed data, or give Dask fewer threads. "
                "decompress='host' needs the least scratch memory."
            ) from error


def is_on_device(block: Any) -> bool:
    """Whether this is a CuPy array. It cannot be one unless CuPy has been imported."""
    return isinstance(block, getattr(sys.modules.get("cupy"), "ndarray", ()))


def plain(block: Any) -> Any:
    """A device block's memory as CuPy's own class, which counts no copy and makes none unasked."""
    return block.view(type=sys.modules["cupy"].ndarray)


def device_of(block: Any) -> Any:
    """A context in which the block's device, if it has one, is current."""
    return block.device if is_on_device(block) else nullcontext()


def on_their_device(blocks: Any, function: Callable[[Any], Any]) -> Any:
    """`function(blocks)`, with the device of these blocks, which are in nested lists, current."""
    first = blocks
    while isinstance(first, list | tuple) and first:
        first = first[0]
    with device_of(first):
        return function(blocks)


def fits_device(dtype: np.dtype) -> bool:
    """Whether CuPy can compute with values of this type."""
    return dtype.char in "?bBhHiIlLqQefdFD" or dtype.name == "bfloat16"


def device_dtype(dtype: Any) -> np.dtype:
    """The type that such values have on a device, where bytes are always in native order."""
    dtype = np.dtype(dtype)
    if not fits_device(dtype):
        raise DeviceError(
            f"CuPy cannot hold values of type {dtype}, only booleans and the usual numbers. "
            "Keep them on the host, with prototype='numpy'."
        )
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def upload(values: NDArray[Any], block: Any) -> None:
    """Copy host values into a device block of their shape, and wait until they are there."""
    if not block.size:
        return
    with _dense_target(plain(block)) as (target, stream):
        values = np.asarray(values, block.dtype, order_of(target))
        target.data.copy_from_host_async(values.ctypes.data, values.nbytes, stream)
    tally.add(uploads=1)


def download(block: Any) -> NDArray[Any]:
    """A device block's values, once the current stream of its device has finished with it."""
    with block.device:
        order = order_of(block)
        values = dense(plain(block), order).get(order=order)
    tally.add(downloads=int(block.size > 0))
    return values


def copy_into(source: Any, target: Any) -> None:
    """Copy between NumPy or CuPy arrays of one shape and type, wherever each is, and wait."""
    if not is_on_device(target):
        target[...] = download(source) if is_on_device(source) else source
    elif not is_on_device(source):
        upload(source, target)
    elif target.size:
        with source.device:
            source = dense(source, order_of(target))
            load_cupy().cuda.get_current_stream().synchronize()
        with _dense_target(target) as (block, stream):
            block.data.copy_from_device_async(source.data, source.nbytes, stream)


def dense(block: Any, order: Order) -> Any:
    """A device block without gaps, in this order. It is a copy only if it has to be."""
    if block.flags.c_contiguous if order == "C" else block.flags.f_contiguous:
        return block
    with allocating(block.device.id, block.shape, block.dtype):
        copy = type(block)(block.shape, block.dtype, order=order)
        _bits(copy)[...] = _bits(block)
    return copy


@contextmanager
def _dense_target(block: Any) -> Iterator[tuple[Any, Any]]:
    """Gapless memory to fill in place of `block`, and the stream to fill it on."""
    with block.device as device:
        stream = load_cupy().cuda.get_current_stream()
        if block.flags.c_contiguous or block.flags.f_contiguous:
            yield block, stream
        else:
            with allocating(device.id, block.shape, block.dtype) as cupy:
                target = cupy.empty(block.shape, block.dtype)
            yield target, stream
            _bits(block)[...] = _bits(target)
        stream.synchronize()


def _bits(block: Any) -> Any:
    """The block as integers, which a kernel copies without touching a NaN or a denormal."""
    return plain(block).view(f"u{block.itemsize}" if block.itemsize <= 8 else None)
