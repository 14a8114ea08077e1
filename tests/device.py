"""Choose the device that CuPy uses in this process: a real GPU, the emulator, or none.

Importing this module makes the choice, so it must come before anything imports CuPy:

- pytest loads it as a plugin, through ``addopts`` in pyproject.toml;
- a script makes ``import tests.device`` its first import;
- a Dask cluster takes ``preload=["tests.device"]``.

A test that takes the ``cupy`` or ``emulator`` fixture gets the ``gpu`` marker. Others set it
themselves: ``pytest.param("cupy", marks=pytest.mark.gpu)``, ``@pytest.mark.gpu(devices=2)``,
``@pytest.mark.gpu(nvcomp=True)``.
"""

import ctypes
import functools
import importlib.metadata
import importlib.util
import os
import platform
import shutil
from dataclasses import dataclass

import pytest

# The emulator hooks the internals of exactly this build.
EMULATED_CUPY = ("cupy-cuda13x", "14.2.0")


@dataclass(frozen=True)
class Devices:
    count: int
    description: str
    emulated: bool = False


def real_gpus():
    """Return the names of the GPUs that the driver offers, without importing CuPy."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return []
    count = ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    names = []
    for ordinal in range(count.value):
        device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
        driver.cuDeviceGet(ctypes.byref(device), ordinal)
        driver.cuDeviceGetName(name, len(name), device)
        names.append(name.value.decode())
    return names


def emulator_lacks():
    """Return what the emulator needs and this machine lacks, or None."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return "Linux on x86-64"
    if shutil.which("g++") is None:
        return "g++"
    name, version = EMULATED_CUPY
    if [found.version for found in importlib.metadata.distributions(name=name)][:1] != [version]:
        return f"{name}=={version}"
    return None


def choose():
    if names := real_gpus():
        if importlib.util.find_spec("cupy") is None:
            return Devices(0, "there is a GPU, but CuPy is not installed; use `make test-gpu`")
        return Devices(len(names), "real GPU: " + ", ".join(names))
    if lacking := emulator_lacks():
        return Devices(0, f"there is no GPU, and the emulator needs {lacking}")

    from tests import emulated_gpu

    emulated_gpu.install()
    emulated_gpu.stand_in_for_nvcomp()
    count = len(emulated_gpu.machine.current().arenas)
    return Devices(count, f"emulated, {count} devices (there is no GPU)", emulated=True)


DEVICES = choose()
# The values of `decompress=`, as parameters.
DECOMPRESS = ["host", pytest.param("device", marks=pytest.mark.gpu(nvcomp=True))]


@functools.cache
def has_nvcomp():
    """Whether nvCOMP loads, or on the emulator, the stand-in that is built on its headers."""
    try:
        from nvidia import libnvcomp

        return libnvcomp.load_library() is not None
    except (ImportError, OSError):
        return False


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "gpu(devices=1, nvcomp=False): needs CuPy devices, real or emulated"
    )
    if not DEVICES.count and os.environ.get("CI"):
        raise pytest.UsageError(f"CI may not skip the GPU tests, but {DEVICES.description}.")


def pytest_report_header():
    if DEVICES.count:
        return f"device: {DEVICES.description}"
    return f"device: none, so GPU tests skip: {DEVICES.description}"


@pytest.hookimpl(tryfirst=True)  # before `-m gpu` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if "cupy" in getattr(item, "fixturenames", ()):
            item.add_marker("gpu")
        needed = [marker.kwargs.get("devices", 1) for marker in item.iter_markers("gpu")]
        if max(needed, default=0) > DEVICES.count:
            reason = f"needs {max(needed)} CuPy device(s): {DEVICES.description}"
            item.add_marker(pytest.mark.skip(reason=reason))
        elif any(m.kwargs.get("nvcomp") for m in item.iter_markers("gpu")) and not has_nvcomp():
            item.add_marker(pytest.mark.skip(reason="needs nvCOMP"))


@pytest.fixture(scope="session")
def cupy():
    """The ``cupy`` module, on a device that works."""
    if not DEVICES.count:
        pytest.skip(DEVICES.description)
    import cupy

    return cupy


@pytest.fixture
def emulator(cupy):
    """``tests.emulated_gpu``, with idle devices and its counters at zero."""
    if not DEVICES.emulated:
        pytest.skip("looks inside the emulator, and this is a real GPU")
    from tests import emulated_gpu

    for device in range(DEVICES.count):
        with cupy.cuda.Device(device) as current:
            current.synchronize()
            cupy.get_default_memory_pool().free_all_blocks()
    emulated_gpu.reset_counters()
    return emulated_gpu
