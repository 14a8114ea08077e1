"""The fill values that old writers gave to v2 arrays."""

import json

import numcodecs
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import xr_backend as xb
from tests.catalog.samples import parse, save, v2_array

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def opened(path, values, fill, codec=None):
    """A group with "other", and "v", which has the values and then an absent chunk."""
    arrays = {"v": (values, fill, codec), "other": (np.ones(len(values), "u1"), None, None)}
    for name, (data, value, each) in arrays.items():
        document = v2_array(None, each and [each.get_config()], data.dtype.str, data.shape)
        document |= {"fill_value": value, "shape": [2 * len(data)]}
        attrs = json.dumps({"_ARRAY_DIMENSIONS": ["x"]}).encode()
        stored = each.encode(data) if each else data.tobytes()
        save(path / name, document, {"0": stored, ".zattrs": attrs})
    (path / ".zgroup").write_text('{"zarr_format": 2}')
    return xr.open_dataset(path, engine="xr_backend", consolidated=False).load()


@pytest.mark.parametrize("fill", [0, 0.0, False, np.nan])
@pytest.mark.parametrize(
    ("words", "codec"),
    [
        (["0", "", "nan", "False"], numcodecs.VLenUTF8()),
        ([b"0", b"", b"\0"], numcodecs.VLenBytes()),
    ],
    ids=["text", "bytes"],
)
def test_a_default_that_is_no_string_masks_no_string(tmp_path, words, codec, fill):
    found = opened(tmp_path, np.array(words, object), fill, codec).v.values.tolist()
    assert found == words + [words[1]] * len(words)


def test_a_string_still_masks_itself(tmp_path):
    v = opened(tmp_path, np.array(["0", "1"], object), "0", numcodecs.VLenUTF8()).v
    assert v.isnull().values.tolist() == [True, False, True, True]


def test_zero_masks_no_list(tmp_path):
    rows = np.array([np.arange(1), np.arange(3)], object)
    v = opened(tmp_path, rows, 0, numcodecs.VLenArray("<i8")).v
    assert [row.tolist() for row in v.values[:2]] == [[0], [0, 1, 2]]


@pytest.mark.parametrize(
    ("dtype", "values", "fill"),
    [
        ("u1", [0, -9999 % 256, 255], -9999),
        (">u4", [0, 2**32 - 1], -1),
        ("i1", [-1, 127], 255),
        ("i8", [-(2**63), 2**63 - 1], 1e20),
        ("i2", [0, -(2**15)], "NaN"),
        ("i4", [0, -(2**31)], np.nan),
        ("i4", [0, 2**31 - 1], "Infinity"),
        ("i2", [-999, -1000], -999.9),
        ("f4", [0, 1], ""),
        ("f8", [0, 1], "NA"),
        ("?", [False, True], -127),
        ("U3", ["mis", ""], "missing"),
        ("S2", [b"N/", b""], "N/A"),
        ("M8[D]", ["2000-01-01"], "2000-01-01T12"),
        ("f4", [0, 1], {}),
    ],
    ids=str,
)
def test_what_the_type_cannot_hold_masks_nothing(tmp_path, dtype, values, fill):
    values = np.array(values, dtype)
    with pytest.warns(RuntimeWarning, match="fill_value of 'v' .* masks nothing"):
        dataset = opened(tmp_path, values, fill)
    assert_array_equal(dataset.v, np.concatenate([values, np.zeros_like(values)]))
    assert dataset.other[0] == 1


@pytest.mark.parametrize(
    ("dtype", "fill", "expected"),
    [
        ("|S3", "N/A", b"N/A"),
        ("|S3", "Ti9B", b"N/A"),
        ("<M8[s]", "2000-01-01", np.datetime64("2000-01-01")),
        (">M8[s]", "NaN", np.datetime64("NaT")),
        ("<m8[s]", "NaN", np.timedelta64("NaT")),
    ],
)
def test_old_spellings(dtype, fill, expected):
    assert_array_equal(parse(v2_array(dtype=dtype, fill_value=fill)).fill_value, expected)


def test_zeros_are_written_since_other_readers_fill_otherwise(tmp_path):
    save(tmp_path, v2_array(dtype="|u1", shape=(2,), fill_value=-1))
    with pytest.warns(RuntimeWarning, match="masks nothing"):
        xb.open_array(tmp_path, mode="r+", write_empty_chunks=False)[:] = 0
    assert (tmp_path / "0").read_bytes() == bytes(2)
