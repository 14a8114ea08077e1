"""The block class's own kernels, under NVIDIA's compiler. The emulator's accepts more."""

import numpy as np
import pytest

import xr_backend as xb
from tests.emulated_gpu.nvrtc_check import compile_cubin


def launched():
    """Each of our kernels, once it has run on several types."""
    from xr_backend.memory.device_array import arithmetic, digest, products, segments

    for dtype in ("?", "u1", "i8", "f2", "f4", "f8"):
        block = xb.to_device(np.ones((2, 3), dtype))
        np.maximum.reduceat(block, [0], 1), block @ block.T, digest.digest(block), block // 0.5
    yield from (arithmetic._DIVMOD, digest._KERNEL)
    yield from map(products._kernel, ("float64", "int64"))
    yield from (segments._kernel("maximum", in_double) for in_double in (True, False))


@pytest.mark.filterwarnings("error:.* ran on the host")
def test_they_compile_for_a_real_gpu(cupy, emulator, monkeypatch):
    sources = {code for kernel in launched() for code in kernel.cached_codes.values()}
    cubins = []

    def compile_for_real(source, options, *_, **__):
        cubins.append(compile_cubin(source, "sm_90", [*options, "-ftz=true"]))

    monkeypatch.setattr(cupy.cuda.compiler, "_compile_module_with_cache", compile_for_real)
    for source in sources:
        cupy._core.core.compile_with_cache(source)
    assert len(cubins) >= 18
    assert all(cubin.startswith(b"\x7fELF") for cubin in cubins)
