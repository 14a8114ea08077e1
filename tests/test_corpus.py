"""Stores that other implementations wrote, against the digests in their manifest."""

import importlib.util
import json
import os
import runpy
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import xr_backend as xb
from xr_backend.errors import CorruptDataError, UnsupportedError

if not os.environ.get("XR_BACKEND_CORPUS"):
    pytest.skip("set XR_BACKEND_CORPUS to the corpus's folder", allow_module_level=True)

CORPUS = Path(os.environ["XR_BACKEND_CORPUS"])
MANIFEST = json.loads((CORPUS / "manifest.json").read_text(encoding="utf-8"))
digest = runpy.run_path(str(CORPUS / "digest.py"))["digest"]

ARRAYS = MANIFEST["arrays"] + MANIFEST["unread"]
KNOWN = [array for array in ARRAYS if "sha256" in array]
# zarr-python, which made the digests, fills an absent chunk with "0". The store's writer meant "":
# https://github.com/zarr-developers/zarr-python/issues/2792
for array in KNOWN:
    if array["store"] == "stores/zarrs/str_v2_fv_0.zarr":
        array["sha256"] = digest(np.array(["a", "bb", "", "", ""], "T"))
# Nobody knows the values of these: they break the specification, or use private extensions.
UNKNOWN = [array for array in ARRAYS if "sha256" not in array]
TREES = [
    store["store"]
    for store in MANIFEST["stores"]
    if store["root"] != "none" and store["store"] not in {array["store"] for array in UNKNOWN}
]


def arrays_of(store):
    arrays = [array for array in KNOWN if array["store"] == store]
    codecs = {name.removeprefix("numcodecs.") for array in arrays for name in array["codecs"]}
    if "zfpy" in codecs and not importlib.util.find_spec("zfpy"):
        pytest.skip("zfpy has no wheel for this platform")
    return arrays


@pytest.mark.parametrize("store", sorted({array["store"] for array in KNOWN}))
def test_values(store):
    for array in arrays_of(store):
        values = xb.open_array(CORPUS / store, array["array"])[...]
        assert (list(values.shape), digest(values)) == (array["shape"], array["sha256"]), array
        if "dtype" in array:
            assert str(values.dtype) == array["dtype"] or ">" in array["dtype"], array


@pytest.mark.parametrize("array", UNKNOWN, ids=lambda array: array["store"])
def test_refusals(array):
    with pytest.raises((CorruptDataError, UnsupportedError), match=Path(array["store"]).name):
        xb.open_array(CORPUS / array["store"], array["array"])[...]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("store", TREES)
def test_trees(store):
    arrays = arrays_of(store)
    with xr.open_datatree(CORPUS / store, engine="xr_backend") as tree:
        tree.load()
        for array in arrays:
            group, _, name = array["array"].rpartition("/")
            if store == "stores/zarr-java/ome_v0.5_hcs":  # its folder "A" is no group
                assert name in xr.open_dataset(CORPUS / store, engine="xr_backend", group=group)
                continue
            node = tree[group] if group else tree
            assert name in node.variables if name else len(node.data_vars) == 1
