"""Codecs of other packages, which are read only when the user names them."""

import json
import pickle
from importlib.metadata import EntryPoint

import dask
import numcodecs
import numpy as np
import pytest
import xarray as xr
from numcodecs import registry
from numpy.testing import assert_array_equal

import xr_backend as xb
from tests.catalog.samples import (
    BIG,
    LITTLE,
    ZSTD,
    codec,
    numcodec,
    save,
    shard,
    v2_array,
    v3_array,
)
from tests.codecs import plugins
from xr_backend.cli.main import main
from xr_backend.errors import CorruptDataError, UnsupportedError

pytestmark = pytest.mark.filterwarnings("ignore:Failed to open Zarr store with consolidated")

VALUES = np.random.default_rng(0).integers(-900, 900, (4, 6)).astype("<i2")
REPEAT, IMAGE = {"id": "example.repeat", "times": 3}, {"id": "example.image"}
DIFFERENCES, ZLIB = {"id": "example.differences"}, {"id": "zlib"}
NAMES = [kind.codec_id for kind in plugins.CLASSES]


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    for kind in plugins.CLASSES:
        monkeypatch.setitem(registry.codec_registry, kind.codec_id, kind)


def encoded(values, *configs):
    for config in configs:
        values = numcodecs.get_codec(config).encode(values)
    return numcodecs.compat.ensure_bytes(values)


def v2_group(path, *configs, values=VALUES, stored=None, **fields):
    """With the array "v", of one chunk that numcodecs has encoded."""
    document = v2_array(configs[-1], configs[:-1], values.dtype.str, values.shape, **fields)
    attrs = json.dumps({"_ARRAY_DIMENSIONS": ["y", "x"]}).encode()
    stored = encoded(values, *configs) if stored is None else stored
    save(path / "v", document, {"0.0": stored, ".zattrs": attrs})
    (path / ".zgroup").write_text('{"zarr_format": 2}')
    return path


def v3_group(path, codecs, stored):
    document = v3_array(codecs, "int16", 0, VALUES.shape, dimension_names=["y", "x"])
    save(path / "v", document, {"c/0/0": stored})
    return save(path, {"zarr_format": 3, "node_type": "group"})


def entry(config):
    return numcodec(config["id"], **{k: v for k, v in config.items() if k != "id"})


def read(path, names=NAMES):
    return xb.open_array(path, "v", extra_codecs=names)[...]


OPENERS = {
    "open_dataset": lambda path, **k: xr.open_dataset(path, engine="xr_backend", **k).v,
    "open_datatree": lambda path, **k: xr.open_datatree(path, engine="xr_backend", **k).v,
    "open_groups": lambda path, **k: xr.open_groups(path, engine="xr_backend", **k)["/"].v,
    "open_zarr": lambda path, **k: xb.open_zarr(path, **k).v,
    "open_array": lambda path, **k: xb.open_array(path, "v", **k),
}


@pytest.mark.parametrize("opener", OPENERS.values(), ids=OPENERS)
def test_every_opener_needs_the_name(tmp_path, opener):
    v2_group(tmp_path, REPEAT)
    for others in (None, ["example.image"]):
        with pytest.raises(UnsupportedError, match=r"'v'.*extra_codecs=\['example.repeat'\]"):
            opener(tmp_path, extra_codecs=others)
    assert_array_equal(opener(tmp_path, extra_codecs="example.repeat"), VALUES)
    with dask.config.set({"xr_backend.extra-codecs": "other, example.repeat"}):
        opened = opener(tmp_path)
        with pytest.raises(UnsupportedError):
            opener(tmp_path, extra_codecs=[])
    assert_array_equal(opened, VALUES)


@pytest.mark.parametrize("names", [True, [plugins.Repeat]])
def test_only_names_opt_in(tmp_path, names):
    with pytest.raises(ValueError, match="ids of codecs"):
        read(v2_group(tmp_path, REPEAT), names)


@pytest.mark.parametrize(
    "configs",
    [
        [IMAGE],
        [REPEAT, ZLIB],
        [{"id": "delta", "dtype": "<i2"}, REPEAT],
        [ZLIB, REPEAT, {"id": "crc32"}, REPEAT],
        [DIFFERENCES, IMAGE],
        [{"id": "example.wrapper", "codecs": [ZLIB]}],
    ],
)
def test_v2_filters_and_compressors(tmp_path, configs):
    assert_array_equal(read(v2_group(tmp_path, *configs)), VALUES, strict=True)


def test_a_v2_filter_is_given_the_type_of_the_next(tmp_path):
    widen = {"id": "astype", "decode_dtype": "<i2", "encode_dtype": "<i4"}
    row = VALUES.reshape(1, -1)
    assert_array_equal(read(v2_group(tmp_path, DIFFERENCES, widen, ZLIB, values=row)), row)


def test_a_v2_filter_for_objects(tmp_path):
    words = VALUES.astype(str).astype(object)
    assert_array_equal(read(v2_group(tmp_path, IMAGE, ZLIB, values=words)), words, strict=True)
    with pytest.raises(CorruptDataError, match="18 values, not 24"):
        read(v2_group(tmp_path, IMAGE, values=words, stored=encoded(words[1:], IMAGE)))


def one_shard(chunk):
    return chunk + np.array([0, len(chunk)], "<u8").tobytes()


V3 = {
    "compressor": ([LITTLE, entry(REPEAT)], lambda: encoded(VALUES, REPEAT)),
    "optional": (
        [LITTLE, entry(REPEAT) | {"must_understand": False}],
        lambda: encoded(VALUES, REPEAT),
    ),
    "serializer": ([entry(IMAGE), ZSTD], lambda: encoded(VALUES, IMAGE, {"id": "zstd"})),
    "serializer of bytes": ([entry(REPEAT)], lambda: encoded(VALUES, REPEAT)),
    "filter": (
        [entry(DIFFERENCES), BIG],
        lambda: plugins.Differences().encode(VALUES).astype(">i2").tobytes(),
    ),
    "in a shard": (
        [shard(VALUES.shape, [LITTLE, entry(REPEAT)], [LITTLE])],
        lambda: one_shard(encoded(VALUES, REPEAT)),
    ),
}


@pytest.mark.parametrize(("codecs", "stored"), V3.values(), ids=V3)
def test_v3_codecs_of_each_kind(tmp_path, codecs, stored):
    path = v3_group(tmp_path / "a", codecs, stored())
    assert_array_equal(read(path), VALUES, strict=True)
    dataset = xb.open_zarr(path, extra_codecs=[f"numcodecs.{name}" for name in NAMES])
    dataset.to_zarr(tmp_path / "copy", consolidated=False)  # its encoding must not name the codec
    assert_array_equal(read(tmp_path / "copy", None), VALUES)


def test_a_codec_of_zarr_python_is_refused_by_that_name(tmp_path):
    v3_group(tmp_path, [LITTLE, codec("example.repeat", times=3)], b"")
    with pytest.raises(UnsupportedError, match=r"example\.repeat.*engine='zarr'"):
        read(tmp_path)


def test_an_entry_point_is_loaded_only_if_it_is_named(tmp_path, monkeypatch):
    v2_group(tmp_path, REPEAT)
    monkeypatch.delitem(registry.codec_registry, "example.repeat")
    with pytest.raises(UnsupportedError, match=r"No codec 'example\.repeat' is registered"):
        read(tmp_path)

    def point_to(place):
        point = EntryPoint("example.repeat", place, "numcodecs.codecs")
        monkeypatch.setitem(registry.entries, point.name, point)

    point_to("tests.codecs.absent:Repeat")
    with pytest.raises(UnsupportedError, match="does not import"):
        read(tmp_path)
    with pytest.raises(UnsupportedError, match="extra_codecs="):
        read(tmp_path, None)
    point_to("tests.codecs.plugins:Repeat")
    assert_array_equal(read(tmp_path), VALUES)


def test_settings_that_the_codec_does_not_take(tmp_path):
    with pytest.raises(UnsupportedError, match=r"cannot be set up.*speed"):
        read(v2_group(tmp_path, REPEAT | {"speed": 1}, stored=b""))


@pytest.mark.parametrize(
    "config",
    [
        {"id": "pickle"},
        {"id": "cloudpickle"},
        {"id": "example.dill"},
        {"id": "example.renamed"},
        {"id": "example.wrapper", "codecs": [{"id": "pickle"}]},
        {"id": "example.wrapper", "codecs": [{"id": "example.renamed"}]},
        {"id": "example.wrapper", "codecs": [ZLIB], "allow_pickle": True},
    ],
    ids=str,
)
def test_what_runs_code_cannot_be_named(tmp_path, config):
    stored = pickle.dumps(VALUES)
    for path in (
        v2_group(tmp_path / "numbers", config, stored=stored),
        v2_group(tmp_path / "objects", config, values=VALUES.astype(object), stored=stored),
        v3_group(tmp_path / "v3", [LITTLE, entry(config) | {"must_understand": False}], stored),
    ):
        with pytest.raises(UnsupportedError, match="run any code"):
            xb.open_array(path, "v", extra_codecs=[*NAMES, config["id"]])


def test_a_wrapped_codec_must_be_named_too(tmp_path):
    v2_group(tmp_path, {"id": "example.wrapper", "codecs": [REPEAT]})
    with pytest.raises(UnsupportedError, match=r"extra_codecs=\['example.repeat'\]"):
        read(tmp_path, ["example.wrapper"])
    assert_array_equal(read(tmp_path), VALUES)


@pytest.mark.parametrize(
    "wrong", [VALUES[1:], np.tile(VALUES, 2), VALUES.astype("i4"), VALUES.astype(object), None]
)
def test_what_the_codec_gives_is_checked(tmp_path, wrong):
    stored = b"no image" if wrong is None else encoded(wrong, IMAGE)
    for path in (
        v2_group(tmp_path / "v2", IMAGE, stored=stored),
        v3_group(tmp_path / "v3", [entry(IMAGE)], stored),
    ):
        with pytest.raises(CorruptDataError, match=r"key 'v/(0\.0|c/0/0)'"):
            read(path)


def test_a_serializer_may_not_change_the_type(tmp_path):
    with pytest.raises(CorruptDataError, match="gives float16, not int16"):
        read(v3_group(tmp_path, [entry(IMAGE)], encoded(VALUES.astype("f2"), IMAGE)))


def test_workers_need_not_register_the_codec(tmp_path, client, monkeypatch):
    class Local(plugins.Repeat):  # as in a notebook
        codec_id = "example.local"

    monkeypatch.setitem(registry.codec_registry, Local.codec_id, Local)
    v2_group(tmp_path, REPEAT, ZLIB, REPEAT | {"id": Local.codec_id})
    lazy = xb.open_zarr(tmp_path, extra_codecs=[*NAMES, Local.codec_id], chunk_cache="1MB")
    assert_array_equal(lazy.v.compute(scheduler=client), VALUES)


def test_a_write_is_refused_and_changes_nothing(tmp_path):
    v3_group(tmp_path, [LITTLE, entry(REPEAT)], encoded(VALUES, REPEAT))

    def files():
        return {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}

    before, dataset = files(), xr.Dataset({"v": (("y", "x"), VALUES + 1)})
    with pytest.raises(UnsupportedError, match="not written to"):
        xb.to_zarr(dataset, tmp_path, append_dim="y")
    with dask.config.set({"xr_backend.extra_codecs": NAMES}):
        for write in (
            lambda: xb.to_zarr(dataset, tmp_path, append_dim="y"),
            lambda: xb.to_zarr(dataset, tmp_path, mode="r+"),
            lambda: xb.open_array(tmp_path, "v", mode="r+").__setitem__(0, 1),
        ):
            with pytest.raises(UnsupportedError, match=r"example\.repeat codec but does not write"):
                write()
    assert files() == before


def test_commands(tmp_path, capsys):
    source, flag = str(v2_group(tmp_path / "a", REPEAT)), "--extra-codecs=example.repeat"
    assert main(["convert", source, str(tmp_path / "b")]) == 2
    assert "--extra-codecs" in capsys.readouterr().err
    assert main(["convert", source, str(tmp_path / "b"), flag]) == 0
    assert_array_equal(read(tmp_path / "b", None), VALUES)
    assert (main(["verify", source]), main(["verify", source, flag])) == (1, 0)
    capsys.readouterr()
    main(["info", source, "--json", flag])
    (variable,) = json.loads(capsys.readouterr().out)["variables"]
    assert variable["codecs"][-1]["name"] == "example.repeat"
    quick = "--workloads full-read --cache warm --io buffered --on inline --engines xr_backend"
    assert main(["bench", source, flag, *quick.split()]) == 0
