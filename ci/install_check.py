"""Install the project as a user would, and open a store with it.

A wheel, a source distribution and a git+file:// URL, which gives the last commit, are each
installed outside the checkout, with a compiler and without. Run it with `ci/job.sh install`.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import xarray as xr

ROOT = Path(__file__).resolve().parent.parent

# Runs in the new environment, given the store, its values and the kernels that should be in use.
USE = """
import contextlib, importlib.metadata, importlib.util, io, pathlib, sys
import numpy as np, xarray as xr, xr_backend as xb

store, expected = sys.argv[1], np.load(sys.argv[2])
package = pathlib.Path(xb.__file__).parent
assert package.is_relative_to(sys.prefix), f"imported {package}"
assert (package / "py.typed").exists(), "py.typed is missing"
assert importlib.util.find_spec("zarr") is None, "zarr-python came along"
for ds in (
    xr.open_dataset(store, engine="xr_backend"),
    xr.open_dataset(store, engine="xr_backend", chunks={}),
    xr.open_dataset(store),
    xb.open_zarr(store),
):
    np.testing.assert_array_equal(ds.t2m.values, expected, strict=True)
for name in xb.__all__:
    getattr(xb, name)
for entry in importlib.metadata.distribution("xr_backend").entry_points:
    entry.load()
with contextlib.redirect_stdout(io.StringIO()) as said:
    sys.modules["xr_backend.cli.main"].main(["info", store])
assert f"Kernels: {sys.argv[3]}" in said.getvalue(), said.getvalue()
"""


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    if subprocess.run(command, cwd=cwd, env=environment, check=False).returncode:
        sys.exit("Failed: " + " ".join(map(str, command)))


def write_store(folder):
    """Write a sharded, packed store with zarr-python. Return its path and that of its values."""
    store, values = folder / "sample.zarr", folder / "sample.npy"
    field = np.random.default_rng(0).uniform(250, 300, (10, 12, 14))
    field[0, 0] = np.nan
    time = xr.date_range("2020-01-01", periods=10)
    encoding = {"chunks": (2, 4, 4), "shards": (4, 8, 8), "dtype": "int16"}
    encoding |= {"scale_factor": 0.01, "add_offset": 270.0, "_FillValue": -32768}
    dataset = xr.Dataset({"t2m": (("time", "lat", "lon"), field)}, {"time": time})
    warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
    dataset.to_zarr(store, encoding={"t2m": encoding}, consolidated=True)
    np.save(values, xr.open_zarr(store).t2m.values)
    return store, values


def main():
    uv = os.environ.get("UV", "uv")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        sample = write_store(folder)
        (folder / "use.py").write_text(USE)
        run(uv, "build", "-q", "--python", sys.executable, "--out-dir", folder, ROOT, cwd=folder)
        (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
        python, git = folder / "env" / "bin" / "python", f"git+{ROOT.as_uri()}"
        run(uv, "venv", "-q", "--python", sys.executable, "env", cwd=folder)
        for kind, source, compiler, kernels in [
            ("a wheel", wheel, "absent", "compiled"),
            ("an sdist", sdist, "absent", "numpy"),
            ("git", git, "cc", "compiled"),
            ("git", git, "absent", "numpy"),
        ]:
            # The dependencies are cached, but a wheel that was built the other way must not be.
            fresh = ["--no-cache", "--no-deps", "--reinstall"] * (source != wheel)
            install = uv, "pip", "install", "-q", *fresh, "--python"
            run("env", "XR_BACKEND_BUILD=", f"CC={compiler}", *install, python, source, cwd=folder)
            run(python, "-I", "use.py", *sample, kernels, cwd=folder)
            print(f"From {kind}, with CC={compiler}: reads a store, with {kernels} kernels")


if __name__ == "__main__":
    main()
