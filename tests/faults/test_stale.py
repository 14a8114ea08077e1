"""Consolidated metadata that no longer describes the store."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.faults.conftest import (
    LAYOUTS,
    array_document,
    open_ours,
    put,
    store_values,
    write_field,
    write_group,
)
from xr_backend.errors import CorruptDataError, NotFoundError


def test_a_chunk_of_another_size(tmp_path):
    write_field(tmp_path, "chunks")
    put(tmp_path / "t2m/zarr.json", array_document((46, 22), (5, 6), LAYOUTS["chunks"][1]))
    store_values(tmp_path / "t2m", 7)
    with pytest.raises(CorruptDataError, match="consolidated metadata may be stale"):
        open_ours(tmp_path).load()
    assert (open_ours(tmp_path, consolidated=False).t2m == 7).all()

    (tmp_path / "t2m/c/0/0").write_bytes(b"")
    with pytest.raises(CorruptDataError) as raised:
        open_ours(tmp_path, consolidated=False).load()
    assert "stale" not in str(raised.value)


def test_an_array_that_is_not_listed(tmp_path):
    write_field(tmp_path)
    put(tmp_path / "new/zarr.json", array_document((46,), (46,)))
    with pytest.raises(NotFoundError, match="may be stale"):
        open_ours(tmp_path, variables=["new"])
    with pytest.warns(RuntimeWarning, match="'new'.*may be stale"):
        assert open_ours(tmp_path, group="new").new.shape == (46,)


def grown(path, listed, real):
    """Sixteen values in one shard, of which each kind of metadata shows only some."""
    document = array_document((16, 12), *LAYOUTS["shards"])
    write_group(path, {"v": document | {"shape": [listed, 12]}})
    put(path / "v/zarr.json", document)
    store_values(path / "v", np.ones((16, 12)))
    put(path / "v/zarr.json", document | {"shape": [real, 12]})


def test_an_index_shows_that_an_array_has_grown(tmp_path):
    grown(tmp_path, 8, 16)
    dataset = open_ours(tmp_path)
    with pytest.warns(RuntimeWarning, match=r"\[8, 12\], but now has shape \[16, 12\]"):
        assert_array_equal(dataset.v, np.ones((8, 12)))


@pytest.mark.parametrize(("length", "confirmations"), [(8, 1), (15, 0), (16, 0)])
def test_a_shrunk_array_is_asked_about_once_and_others_never(web, length, confirmations):
    grown(web.root, length, length)
    field = open_ours(web.url).v
    with warnings.catch_warnings(action="error"):
        assert field.sum() == field.sum() == 12 * length
    assert sum(request.path == "/v/zarr.json" for request in web.requests) == confirmations
