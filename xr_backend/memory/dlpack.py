"""Hand a block to any library that reads DLPack."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np

from xr_backend.errors import UnsupportedError
from xr_backend.memory.cuda import dense, device_of, download, is_on_device, load_cupy

CPU = (1, 0)  # a DLDevice
_BFLOAT = 4  # a DLDataTypeCode
_IS_COPIED = 2  # a flag of DLManagedTensorVersioned


def as_dlpack(block: Any) -> Tensor:
    """Hand an array to the `from_dlpack` of another library, such as PyTorch or JAX.

    Parameters
    ----------
    block : NumPy or CuPy array
        Its dtype must be bool, an integer, float16, float32, float64 or bfloat16.

    Returns
    -------
    object
        A row-major DLPack tensor. It shares the array's memory if that is row-major and in native
        byte order, and is a copy otherwise.

    Raises
    ------
    UnsupportedError
        For any other dtype.

    Examples
    --------
    >>> import numpy as np, xr_backend as xb
    >>> patch = xb.open_array("era.zarr", "t2m")[0, :4, :4]
    >>> np.from_dlpack(xb.as_dlpack(patch)).shape
    (4, 4)
    """
    if not is_on_device(block):
        foreign = hasattr(block, "__cuda_array_interface__")
        block = load_cupy().asarray(block) if foreign else np.asarray(block)
    if block.dtype.char not in "?bBhHiIlLqQefd" and block.dtype.name != "bfloat16":
        raise UnsupportedError(
            f"as_dlpack cannot export dtype {block.dtype}. Convert the block with .astype() to "
            "bool, an integer, float16, float32, float64 or bfloat16."
        )
    return Tensor(block)


@dataclass(frozen=True, eq=False)
class Tensor:
    """The producer's side of the DLPack protocol. Each capsule keeps its memory alive."""

    _block: Any

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._block.__dlpack_device__()

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        versioned = max_version is not None and max_version[0] >= 1
        here = self.__dlpack_device__()
        moves = dl_device is not None and tuple(dl_device) != here
        if moves and dl_device != CPU:
            raise BufferError(f"The block is on DLPack device {here}, not {dl_device}.")
        copies = bool(copy) or moves or not self._can_share(versioned)
        if copies and copy is False:
            raise BufferError("This block cannot be exported without a copy, and copy=False.")

        block = self._copy(to_host=moves) if copies else self._block
        bfloat16 = block.dtype.name == "bfloat16"
        if bfloat16:
            block = block.view("uint16")
        with device_of(block):
            capsule = block.__dlpack__(stream=stream, max_version=max_version)

        managed = _contents(capsule, versioned)
        if bfloat16:
            managed.tensor.type_code = _BFLOAT
        if copies and versioned:
            managed.flags |= _IS_COPIED
        return capsule

    def _can_share(self, versioned: bool) -> bool:
        block, flags = self._block, self._block.flags
        if is_on_device(block):
            return flags.c_contiguous
        # A legacy capsule has no way to say that its memory is read-only.
        permitted = flags.writeable or versioned
        return flags.c_contiguous and flags.aligned and block.dtype.isnative and permitted

    def _copy(self, to_host: bool) -> Any:
        block = self._block
        if not is_on_device(block):
            dtype = block.dtype if block.dtype.isnative else block.dtype.newbyteorder("=")
            return np.array(block, dtype, order="C")
        rows = dense(block, "C")
        if to_host:
            return download(rows)
        with block.device:
            return rows.copy() if rows is block else rows


class _DLTensor(ctypes.Structure):
    """As much of dlpack.h's structure as leads up to the type code."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


class _Legacy(ctypes.Structure):
    _fields_ = (("tensor", _DLTensor),)


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


def _contents(capsule: Any, versioned: bool) -> Any:
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    pointer = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
    if versioned:
        return _Versioned.from_address(pointer(capsule, b"dltensor_versioned"))
    return _Legacy.from_address(pointer(capsule, b"dltensor"))
