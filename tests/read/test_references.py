"""Kerchunk references as a chunk index: neighbours in a file are fetched together."""

import json

import numpy as np
import pytest

import xr_backend as xb

pytest.importorskip("aiohttp")

VALUES = np.arange(1, 49, dtype="<i4").reshape(12, 4)
ROW = 16  # bytes


@pytest.fixture
def references(web):
    """A chunk for each row: five in one file, four backwards in another, and the odd ones."""
    (web.root / "a").write_bytes(b"header" + VALUES[:5].tobytes())
    (web.root / "b").write_bytes(VALUES[8:4:-1].tobytes())
    (web.root / "c").write_bytes(VALUES[9].tobytes())
    array = {"zarr_format": 2, "shape": [12, 4], "chunks": [1, 4], "dtype": "<i4", "order": "C"}
    array |= {"compressor": None, "filters": None, "fill_value": 0}
    return {
        ".zarray": json.dumps(array),
        **{f"{n}.0": [f"{web.url}/a", 6 + n * ROW, ROW] for n in range(5)},
        **{f"{n}.0": [f"{web.url}/b", (8 - n) * ROW, ROW] for n in range(5, 9)},
        "9.0": [f"{web.url}/c"],
        "10.0": VALUES[10].tobytes(),
    }


def opened(references):
    return xb.open_array("reference://", storage_options={"fo": references})


def test_a_file_costs_one_request(web, references):
    array, expected = opened(references), np.where(np.arange(12)[:, None] < 11, VALUES, 0)
    np.testing.assert_array_equal(array[...], expected)
    assert sorted(request.path for request in web.requests) == ["/a", "/b", "/c"]
    web.requests.clear()
    np.testing.assert_array_equal(array[[2, 1], 1:], VALUES[[2, 1], 1:])
    assert [request.headers["range"] for request in web.requests] == ["bytes=22-53"]
    for chunks in (5, -1):
        np.testing.assert_array_equal(array.to_dask(chunks=chunks), expected)


def test_chunks_that_lie_far_apart_are_fetched_apart(web, references):
    (web.root / "a").write_bytes(VALUES[0].tobytes() + bytes(2**20) + VALUES[1].tobytes())
    references |= {"0.0": [f"{web.url}/a", 0, ROW], "1.0": [f"{web.url}/a", ROW + 2**20, ROW]}
    np.testing.assert_array_equal(opened(references)[:2], VALUES[:2])
    assert len(web.requests) == 2


def test_a_damaged_chunk_is_named_and_not_its_neighbour(references):
    references["3.0"][2] -= 1
    with pytest.raises(xb.errors.CorruptDataError, match=r"key '3\.0'"):
        opened(references)[...]


def test_a_file_that_is_short_or_gone_is_an_error(web, references):
    array = opened(references)
    (web.root / "a").write_bytes(bytes(50))
    with pytest.raises(xb.errors.CorruptDataError, match="Make the references again"):
        array[:5]
    (web.root / "a").unlink()
    with pytest.raises(xb.errors.StoreError, match="/a', which does not exist"):
        array[:5]


@pytest.fixture
def parquet(web, references):
    """The same in Parquet, four to a file, in Kerchunk's layout."""
    import pandas as pd

    (path := web.root / "refs.parq").joinpath("t").mkdir(parents=True)
    metadata = {".zgroup": {"zarr_format": 2}, "t/.zarray": json.loads(references[".zarray"])}
    (path / ".zmetadata").write_text(json.dumps({"metadata": metadata, "record_size": 4}))
    given = (references.get(f"{n}.0") for n in range(12))
    rows = [(*[*r, 0, 0][:3], None) if isinstance(r, list) else (None, 0, 0, r) for r in given]
    for n in range(3):
        table = pd.DataFrame(rows[4 * n : 4 * n + 4], columns=["path", "offset", "size", "raw"])
        table.astype({"path": "category"}).to_parquet(
            path / "t" / f"refs.{n}.parq", engine="fastparquet", object_encoding={"raw": "bytes"}
        )
    return path


def test_references_in_parquet_are_fetched_together_too(web, parquet):
    array, expected = xb.open_array(parquet, "t"), np.where(np.arange(12)[:, None] < 11, VALUES, 0)
    with xb.counters() as counted:
        np.testing.assert_array_equal(array[...], expected)
    assert sorted(request.path for request in web.requests) == ["/a", "/b", "/c"]
    assert counted.requests <= 3 + 2  # and for the two rows that name no file
    np.testing.assert_array_equal(xb.open_array(f"{web.url}/refs.parq", "t")[...], expected)


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_damaged_parquet_file_is_no_stretch_of_holes(parquet, kept):
    content = (part := parquet / "t" / "refs.1.parq").read_bytes()
    part.write_bytes(content[: int(kept * len(content))])
    with pytest.raises(xb.errors.XrBackendError, match="Parquet"):
        xb.open_array(parquet, "t")[...]


def test_icechunk_is_asked_for_many_chunks_at_once(tmp_path, monkeypatch):
    import icechunk
    import zarr

    from xr_backend.stores.zarr_stores import ZarrStore

    repository = icechunk.Repository.create(icechunk.local_filesystem_storage(str(tmp_path)))
    session = repository.writable_session("main")
    expected = np.arange(40 * 600, dtype="i4").reshape(40, 600)
    expected[8:10] = 0  # which is left out
    zarr.create_array(session.store, name="t", data=expected, chunks=(2, 300))
    array = xb.open_array(session, "t")
    calls, call = [], ZarrStore.call
    monkeypatch.setattr(ZarrStore, "call", lambda *a, **k: calls.append(1) or call(*a, **k))
    with xb.counters() as counted:
        np.testing.assert_array_equal(array[::-1], expected[::-1])
    assert (len(calls), counted.requests, counted.chunks_decoded) == (1, 40, 38)
    np.testing.assert_array_equal(array.to_dask(chunks=(14, -1))[3:].sum(0), expected[3:].sum(0))
    with pytest.raises(xb.errors.MissingChunkError, match="t/c/4/0"):
        xb.open_array(session, "t", missing_chunks="raise")[...]
