"""Connect the emulated machine to CuPy."""

import os
import sys

from . import hooks, kernels, machine, sorting
from .driver_api import DriverApi
from .runtime_api import RuntimeApi


def install() -> None:
    """Put the emulator under CuPy for the rest of this process.

    Call it before anything imports ``cupy``; later calls do nothing. Settings come
    from the environment so that child processes inherit them:
    ``EMULATED_GPU_DEVICES`` (default 4) and ``EMULATED_GPU_MEMORY`` (bytes per
    device, default 1 GiB).
    """
    if machine.is_started():
        return
    if "cupy" in sys.modules:
        raise RuntimeError(
            "emulated_gpu.install() must run before cupy is imported "
            "(zarr, dask.array and cupy_xarray all import it)"
        )

    # CUB and cuTENSOR come as GPU machine code, which cannot run here.
    os.environ["CUPY_ACCELERATORS"] = ""

    from cupy_backends.cuda.api import driver, runtime

    count = int(os.environ.get("EMULATED_GPU_DEVICES", "4"))
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        count = min(count, len(visible.split(",")))
    host = machine.start(
        device_count=count,
        device_bytes=int(os.environ.get("EMULATED_GPU_MEMORY", str(2**30))),
    )
    hooks.redirect(runtime, RuntimeApi(host))
    hooks.redirect(driver, DriverApi(host))

    from cupy.cuda import compiler, thrust

    compiler._compile_module_with_cache = kernels.make_cupy_module
    thrust.sort, thrust.argsort = sorting.sort, sorting.argsort


def stand_in_for_nvcomp() -> None:
    """Make ``nvidia.libnvcomp.load_library()`` return the stand-in, which is built on first use."""
    try:
        from nvidia import libnvcomp
    except ImportError:
        return

    def load_library() -> object:
        from . import nvcomp_standin

        return nvcomp_standin.load_library()

    libnvcomp.load_library = load_library
