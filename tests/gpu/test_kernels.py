"""All of our kernels, under NVIDIA's compiler. The emulator's accepts more."""

from pathlib import Path

import numpy as np
import pytest

import xr_backend as xb
from tests.emulated_gpu.nvrtc_check import compile_cubin, resources
from xr_backend.read.cuda.launch import kernel_source

ARCHITECTURES = pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
FILES = {
    "read/cuda/place.cu": {"place"},
    "read/cuda/streams.cu": {"unshuffle", "check_adler32", "check_fletcher32"},
    "reduce/fold.cu": {"take", "join", "finish"},
}


def assert_lean(kernel):
    """With 80 registers, a multiprocessor still holds three blocks of 256 threads."""
    assert kernel.registers <= 80
    assert kernel.stack == kernel.spilled == 0


def test_every_file_is_listed():
    root = Path(xb.__file__).parent
    found = {file.relative_to(root).as_posix() for file in root.rglob("*.cu")}
    assert found == {*FILES, "read/cuda/transform.cu"}


@ARCHITECTURES
@pytest.mark.parametrize("file", FILES)
def test_nothing_spills(emulator, file, architecture):
    kernels = resources(kernel_source(file), architecture, ["-ftz=true"])
    assert kernels.keys() == FILES[file]
    for kernel in kernels.values():
        assert_lean(kernel)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_120"])
@pytest.mark.parametrize("file", FILES)
def test_the_oldest_and_newest_gpus(cupy, file, architecture):
    if architecture == "sm_120" and cupy.cuda.nvrtc.getVersion() < (12, 8):
        pytest.skip("this NVRTC is older than that GPU")
    assert compile_cubin(kernel_source(file), architecture, ["-ftz=true"]).startswith(b"\x7fELF")


def launched():
    """Each of the block class's kernels, once it has run on several types."""
    from xr_backend.memory.device_array import arithmetic, digest, products, segments

    for dtype in ("?", "u1", "i8", "f2", "f4", "f8"):
        block = xb.to_device(np.ones((2, 3), dtype))
        np.maximum.reduceat(block, [0], 1), block @ block.T, digest.digest(block), block // 0.5
    yield from (arithmetic._DIVMOD, digest._KERNEL)
    yield from map(products._kernel, ("float64", "int64"))
    yield from (segments._kernel("maximum", in_double) for in_double in (True, False))


@pytest.mark.filterwarnings("error:.* ran on the host")
@ARCHITECTURES
def test_those_of_the_block_class(cupy, emulator, monkeypatch, architecture):
    sources = {code for kernel in launched() for code in kernel.cached_codes.values()}
    kernels = []

    def compile_for_real(source, options, *_, **__):
        kernels.extend(resources(source, architecture, [*options, "-ftz=true"]).values())

    monkeypatch.setattr(cupy.cuda.compiler, "_compile_module_with_cache", compile_for_real)
    for source in sources:
        cupy._core.core.compile_with_cache(source)
    assert len(kernels) >= 18
    for kernel in kernels:
        assert_lean(kernel)
