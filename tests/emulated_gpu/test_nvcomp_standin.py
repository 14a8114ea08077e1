"""Call the nvCOMP stand-in through ctypes, the way a real binding would."""

import ctypes
import gzip
import zlib
from collections.abc import Callable
from ctypes import c_size_t, c_void_p

import cupy
import numcodecs
import numpy as np
import pytest

from tests.emulated_gpu import nvcomp_standin

pytestmark = [pytest.mark.usefixtures("emulator"), pytest.mark.gpu(nvcomp=True)]

CHUNK_BYTES = 4000
CHUNKS = np.arange(3000, dtype="int32").reshape(3, -1) // 7

ENCODERS: dict[str, Callable[[bytes], bytes]] = {
    "Zstd": numcodecs.Zstd().encode,
    "LZ4": lambda data: numcodecs.LZ4().encode(data)[4:],  # drop the size prefix
    "Gzip": gzip.compress,
    "Deflate": lambda data: zlib.compress(data)[2:-4],  # drop the zlib wrapper
}


class Options(ctypes.Structure):
    """All zeros selects the defaults, for each of the four codecs."""

    _fields_ = (("words", ctypes.c_int * 16),)


def decompress(
    codec: str, inputs: list[cupy.ndarray], *, with_scratch: bool = True
) -> tuple[np.ndarray, list[int]]:
    """Decode one batch on a stream of its own; return the data and the statuses."""
    library = nvcomp_standin.load_library()
    count = len(inputs)
    scratch_size = c_size_t()
    stream = cupy.cuda.Stream(non_blocking=True)
    status = library[f"nvcompBatched{codec}DecompressGetTempSize"](
        c_size_t(count),
        c_size_t(CHUNK_BYTES),
        Options(),
        ctypes.byref(scratch_size),
        c_size_t(count * CHUNK_BYTES),
        c_void_p(stream.ptr),
    )
    assert status == nvcomp_standin.SUCCESS

    with stream:
        output = cupy.empty((count, CHUNK_BYTES), "uint8")
        scratch = cupy.empty(scratch_size.value if with_scratch else 0, "uint8")
        input_pointers = cupy.asarray([item.data.ptr for item in inputs], "uint64")
        input_sizes = cupy.asarray([item.size for item in inputs], "uint64")
        output_pointers = cupy.asarray([row.data.ptr for row in output], "uint64")
        capacities = cupy.asarray([CHUNK_BYTES] * count, "uint64")
        output_sizes = cupy.empty(count, "uint64")
        statuses = cupy.empty(count, "int32")
        status = library[f"nvcompBatched{codec}DecompressAsync"](
            c_void_p(input_pointers.data.ptr),
            c_void_p(input_sizes.data.ptr),
            c_void_p(capacities.data.ptr),
            c_void_p(output_sizes.data.ptr),
            c_size_t(count),
            c_void_p(scratch.data.ptr),
            c_size_t(scratch.size),
            c_void_p(output_pointers.data.ptr),
            Options(),
            c_void_p(statuses.data.ptr),
            c_void_p(stream.ptr),
        )
        assert status == nvcomp_standin.SUCCESS
        assert not stream.done
        return output.get().view("int32"), statuses.get().tolist()


def upload(data: bytes, offset: int = 0) -> cupy.ndarray:
    return cupy.asarray(np.frombuffer(bytes(offset) + data, "uint8"))[offset:]


@pytest.mark.parametrize("codec", ENCODERS)
def test_batch_is_decoded(codec: str) -> None:
    inputs = [upload(ENCODERS[codec](chunk.tobytes())) for chunk in CHUNKS]
    decoded, statuses = decompress(codec, inputs)
    assert statuses == [nvcomp_standin.SUCCESS] * 3
    np.testing.assert_array_equal(decoded, CHUNKS)


def test_each_bad_entry_gets_its_own_status() -> None:
    encoded = ENCODERS["Deflate"](CHUNKS[0].tobytes())
    inputs = [upload(encoded), upload(encoded, offset=2), upload(encoded[:20])]
    assert decompress("Deflate", inputs)[1] == [
        nvcomp_standin.SUCCESS,
        nvcomp_standin.MISALIGNED,
        nvcomp_standin.CANNOT_DECOMPRESS,
    ]


def test_missing_scratch_is_refused() -> None:
    inputs = [upload(ENCODERS["Zstd"](CHUNKS[0].tobytes()))]
    _, statuses = decompress("Zstd", inputs, with_scratch=False)
    assert statuses == [nvcomp_standin.INVALID_VALUE]
