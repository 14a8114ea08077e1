"""Install the project as a user would, and open a store with it.

A wheel, built through the source distribution, and a git+file:// URL, which gives the last commit,
each go into an empty environment outside the checkout. Run it with `ci/job.sh install`.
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

# Runs in the new environment, given the store and its values.
USE = """
import importlib.metadata, importlib.util, pathlib, sys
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
        (wheel,) = folder.glob("*.whl")
        for kind, source in {"wheel": wheel, "git": f"git+{ROOT.as_uri()}"}.items():
            python = folder / kind / "bin" / "python"
            run(uv, "venv", "-q", "--python", sys.executable, kind, cwd=folder)
            run(uv, "pip", "install", "-q", "--python", python, source, cwd=folder)
            run(python, "-I", "use.py", *sample, cwd=folder)
            print(f"From {kind}: installs, and reads a store without zarr-python", flush=True)


if __name__ == "__main__":
    main()
