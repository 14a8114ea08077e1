import json
import sys

import dask
import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec, GzipCodec, ShardingCodec

from tests import cases
from xr_backend.cli.main import main
from xr_backend.kernels import native

pytestmark = pytest.mark.filterwarnings("ignore:Combining a `sharding_indexed`")


def info(capsys, *words):
    assert main(["info", *map(str, words)]) == 0
    out = capsys.readouterr().out
    return json.loads(out) if "--json" in words else out


@pytest.mark.parametrize("seed", range(12))
def test_json_says_what_zarr_python_says(tmp_path, capsys, seed):
    array = cases.write_random_store(tmp_path, np.random.default_rng(seed))
    report = info(capsys, tmp_path, "--json")
    (variable,) = report["variables"]
    assert (report["zarr_format"], report["consolidated"]) == (array.metadata.zarr_format, True)
    assert (variable["path"], variable["dtype"]) == ("/v", array.dtype.name)
    for key in ("shape", "chunks", "shards"):
        assert tuple(variable[key] or ()) == (getattr(array, key) or ())
    assert variable["bytes"] == array.nbytes
    names = [getattr(c, "codec_id", None) or c.to_dict()["name"] for c in array.compressors]
    found = [codec["name"] for codec in variable["codecs"]]
    assert found[found.index("bytes") + 1 :] == names
    assert array.dtype.name in info(capsys, tmp_path)


def test_the_tree(tmp_path, capsys):
    root = zarr.create_group(tmp_path)
    layout = {"chunks": (2, 3), "shards": (4, 6), "compressors": BloscCodec(cname="lz4")}
    root.create_array("ocean/deep/t", shape=(8, 6), dtype="f4", dimension_names="yx", **layout)
    root.create_array("count", shape=(), dtype="i2")
    lines = info(capsys, tmp_path).splitlines()
    ocean, deep, t = (
        next(line.index(name) for line in lines if name in line)
        for name in ("ocean/", "deep/", "t  float32 (y: 8, x: 6)  192 B")
    )
    assert ocean < deep < t
    assert any("chunks (2, 3), shards (4, 6), 2 objects" in line for line in lines)
    assert any("blosc(cname=lz4" in line for line in lines)
    assert info(capsys, tmp_path, "--json")["groups"] == ["/", "/ocean", "/ocean/deep"]
    assert "count" not in info(capsys, tmp_path, "--group", "ocean")
    assert "float32" in info(capsys, tmp_path / "ocean/deep/t")


GOOD = {"shape": (4000, 720, 1440), "chunks": (8, 90, 90), "shards": (32, 360, 720)}
ADVICE = {
    "": {},
    "handling them": {"chunks": (1, 10, 10)},
    "one core can decode": {"chunks": (200, 360, 720), "shards": None},
    "larger shards": {"shards": None},
    "gzip is slow": {"compressors": GzipCodec()},
    "whole maps": {"chunks": (1, 720, 1440), "shards": (8, 720, 1440)},
    "decoded whole": {
        "chunks": GOOD["shards"],
        "shards": None,
        "serializer": ShardingCodec(chunk_shape=GOOD["chunks"]),
    },
    "every open": {"shape": (4000,), "chunks": (1,), "shards": None, "dimension_names": ["v"]},
}


@pytest.mark.parametrize("words", ADVICE)
def test_advice(tmp_path, capsys, words):
    zarr.create_group(tmp_path).create_array("v", dtype="f4", **GOOD | ADVICE[words])
    (variable,) = info(capsys, tmp_path, "--json")["variables"]
    assert [words in line for line in variable["advice"]] == [True] * bool(words)
    assert words in " ".join(info(capsys, tmp_path).split())


def test_advice_to_consolidate(tmp_path, capsys):
    root = zarr.create_group(tmp_path, zarr_format=2)
    for n in range(12):
        root.create_group(f"g{n}")
    assert "Consolidate" in info(capsys, tmp_path, "--json")["advice"][0]
    zarr.consolidate_metadata(tmp_path)
    assert info(capsys, tmp_path, "--json")["advice"] == []


def test_an_unreadable_variable_hides_no_other_and_names_stay_text(tmp_path, capsys):
    root, name = zarr.create_group(tmp_path), "[bold]x\x1b[2J"
    root.create_array("odd", shape=(2,), dtype="f4")
    root.create_array(name, shape=(2,), dtype="f4", dimension_names=[name])
    document = tmp_path / "odd/zarr.json"
    document.write_text(document.read_text().replace('"zstd"', '"unheard-of"'))
    out = info(capsys, tmp_path)
    assert "unheard-of" in out
    assert out.count("[bold]x\\x1b[2J") == 2
    assert "\x1b" not in out + json.dumps(info(capsys, tmp_path, "--json"))


def test_bad_input(tmp_path, capsys):
    assert main(["info", str(tmp_path / "nothing")]) == 2
    assert "nothing" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main(["info", str(tmp_path), "--storage-options", "{secret"])
    assert "secret" not in capsys.readouterr().err


def test_it_says_which_kernels_are_in_use(tmp_path, capsys, monkeypatch):
    zarr.create_array(tmp_path, shape=(2,), dtype="i2")
    with dask.config.set({"xr_backend.kernels": "numpy"}):
        assert info(capsys, tmp_path).endswith("Kernels: numpy, as set\n")
    monkeypatch.setitem(sys.modules, "xr_backend.kernels._native", None)
    monkeypatch.setattr(native, "_load", native._load.__wrapped__)
    with dask.config.set({"xr_backend.kernels": "compiled"}):
        assert info(capsys, tmp_path, "--json")["kernels"] == "numpy, since none were built"
