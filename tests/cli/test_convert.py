"""`xr-backend convert`, and through it the frame that all commands share."""

import os
import subprocess
import sys
import tracemalloc
import warnings
from pathlib import Path

import dask
import numpy as np
import pytest
import xarray as xr
import zarr

import xr_backend as xb
from tests.write.oracles import PACKED, assert_stored, files, weather
from xr_backend.cli.main import main
from xr_backend.write.convert import opening

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def convert(*words):
    return main(["convert", *map(str, words)])


@pytest.fixture
def netcdf(tmp_path):
    ds = weather().assign(name=("lat", np.array(list("abcdefghi"), "S")), kind="model")
    ds.t[0, 0] = np.nan
    ds.to_netcdf(tmp_path / "a.nc", encoding={"t": PACKED})
    return tmp_path / "a.nc"


@pytest.mark.parametrize("name", ["A1B_north_america.nc", "ostia_monthly.nc"])
def test_the_corpus_reads_back_identical(tmp_path, name):
    if "XR_BACKEND_CORPUS" not in os.environ:
        pytest.skip("XR_BACKEND_CORPUS does not name the corpus")
    source = Path(os.environ["XR_BACKEND_CORPUS"], "climate", name)
    assert convert(source, tmp_path) == 0
    assert_stored(tmp_path, xr.load_dataset(source))


@pytest.mark.parametrize(
    ("flags", "chunks", "shards", "codecs"),
    [
        ("", (12, 9, 10), (12, 9, 10), ["zstd", "crc32c"]),
        ("--chunks time=5 --codec gzip:9", (5, 9, 10), (15, 9, 10), ["gzip", "crc32c"]),
        ("--shards time=4,lon=-1 --codec none", (4, 9, 10), (4, 9, 10), ["crc32c"]),
        (
            "--chunks lat=4 --shards time=6 --codec blosc",
            (6, 4, 10),
            (6, 12, 10),
            ["blosc", "crc32c"],
        ),
    ],
)
def test_netcdf_is_copied_as_it_is_packed(netcdf, tmp_path, flags, chunks, shards, codecs):
    assert convert(netcdf, tmp_path / "s", *flags.split()) == 0
    assert_stored(tmp_path / "s", xr.load_dataset(netcdf))
    t = zarr.open_array(tmp_path / "s/t")
    assert (t.chunks, t.shards, t.dtype, t.fill_value) == (chunks, shards, "int16", -32768)
    assert [codec.to_dict()["name"] for codec in t.compressors] == codecs


def test_a_file_of_one_day_takes_hourly_appends(tmp_path):
    hours = weather(3, freq="h")
    hours.isel(time=[0]).to_netcdf(tmp_path / "a.nc")
    assert convert(tmp_path / "a.nc", tmp_path / "s") == 0
    xb.to_zarr(hours.isel(time=[1, 2]), tmp_path / "s", append_dim="time")
    assert_stored(tmp_path / "s", hours)


def test_netcdf3(tmp_path):
    weather().to_netcdf(tmp_path / "a.nc", format="NETCDF3_64BIT")
    assert convert(tmp_path / "a.nc", tmp_path / "s") == 0
    assert_stored(tmp_path / "s", weather())


@pytest.mark.parametrize("offset", [280.0, 1000.0])
def test_files_are_joined_whatever_their_units_and_packing(tmp_path, offset):
    parts = [weather(5, "2020-01-06 03:00", "h"), weather(5)]
    parts[0].t.values += offset - 280
    for n, (part, packing) in enumerate(zip(parts, [{"add_offset": offset}, {}], strict=True)):
        part.assign(height=("lat", np.arange(9))).to_netcdf(
            tmp_path / f"{n}.nc", encoding={"t": PACKED | packing}
        )
    assert convert(tmp_path / "*.nc", tmp_path / "s", "--chunks", "time=10,lat=2") == 0
    loaded = [xr.load_dataset(tmp_path / f"{n}.nc") for n in (1, 0)]
    assert_stored(tmp_path / "s", xr.concat(loaded, "time", data_vars="minimal"))
    assert zarr.open_array(tmp_path / "s/t").dtype == ("int16" if offset == 280 else "float64")


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_zarr_store_with_groups(tmp_path, zarr_format):
    tree = xr.DataTree.from_dict({"/": weather(), "/a/b": xr.Dataset({"u": ("time", range(12))})})
    tree.to_zarr(tmp_path / "a", zarr_format=zarr_format, encoding={"/": {"t": PACKED}})
    assert convert(tmp_path / "a", tmp_path / "b") == 0
    found, expected = (xr.open_datatree(tmp_path / name, engine="zarr") for name in "ba")
    xr.testing.assert_identical(found.load(), expected.load())
    assert found["a/b/u"].encoding["shards"] == (12,)


def test_a_variable_that_zarr_cannot_store_is_named(netcdf, tmp_path, capsys):
    import netCDF4

    with netCDF4.Dataset(netcdf, "a") as file:
        file.createVariable("ragged", file.createVLType("i4", "list"), ("lat",))
    assert convert(netcdf, tmp_path / "s") == 2
    assert f"'ragged' of {str(netcdf)!r}" in capsys.readouterr().err


def test_a_file_that_does_not_open_is_named(netcdf, tmp_path, capsys):
    (tmp_path / "b.nc").write_bytes(netcdf.read_bytes()[:100])
    assert convert(tmp_path / "*.nc", tmp_path / "s") == 2
    assert f"{str(tmp_path / 'b.nc')!r}: The file is cut off" in capsys.readouterr().err


def test_what_is_left_out_is_named_with_its_file(netcdf, tmp_path, monkeypatch, capsys):
    def open_groups(*args, real=xr.open_groups, **kwargs):
        warnings.warn("variable 'blob' has unsupported datatype, skipping", stacklevel=1)
        groups = real(*args, **kwargs)
        groups["/"].t.attrs["phase"] = 1j
        return groups

    monkeypatch.setattr(xr, "open_groups", open_groups)
    with warnings.catch_warnings(action="always", category=UserWarning):
        assert convert(netcdf, tmp_path / "s") == 0
    lines = [line for line in capsys.readouterr().err.splitlines() if str(netcdf) in line]
    assert "'blob'" in lines[0]
    assert "'phase' of 't'" in lines[1]


@pytest.mark.parametrize("count", [1, 8])
def test_memory_stays_within_the_budget(tmp_path, monkeypatch, count):
    monkeypatch.setattr(opening, "BLOCK_BYTES", 2**20)
    values = np.arange(2**23, dtype="f4").reshape(64, 256, 512)
    ds = xr.Dataset({"v": (("t", "y", "x"), values)}, {"t": np.arange(64)})
    for n, steps in enumerate(np.split(np.arange(64), count)):
        ds.isel(t=steps).to_netcdf(tmp_path / f"{n}.nc")
    tracemalloc.start()
    try:
        with dask.config.set(num_workers=2):
            flags = "--shards", "y=8", "--memory", "8MB", "--temp-store", tmp_path / "temp"
            assert convert(tmp_path / "*.nc", tmp_path / "s", *flags) == 0
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < values.nbytes / 2
    assert np.array_equal(xb.open_array(tmp_path / "s", "v")[:], values)
    assert not files(tmp_path / "temp")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("a.nc s", "--overwrite"),
        ("b.nc new", "no file"),
        ("notes.txt new", "No installed engine"),
        ("a.nc a.nc new", "do not join"),
        ("s s --overwrite", "lies in the target"),
        ("a.nc . --overwrite", "lies in the target"),
        ("a.nc s --overwrite --chunks day=3", "no dimension 'day'"),
        ("a.nc s --overwrite --chunks time=3 --shards time=4", "variable 't'"),
        ("a.nc s --overwrite --codec gzip:99", "level"),
    ],
)
def test_a_mistake_is_one_message_and_changes_nothing(netcdf, monkeypatch, capsys, words, message):
    monkeypatch.chdir(netcdf.parent)
    Path("notes.txt").write_text("no data")
    xb.to_zarr(weather(), "s")
    before = files(".")
    assert convert(*words.split()) == 2
    error = capsys.readouterr().err
    assert error.startswith("error: ")
    assert message in error
    assert files(".") == before


@pytest.mark.parametrize("flags", ["--chunks 3", "--shards t=0", "--codec x", "--source-options 1"])
def test_a_malformed_flag_is_explained(capsys, flags):
    with pytest.raises(SystemExit, match="2"):
        convert("a", "b", *flags.split())
    assert f"argument {flags.split()[0]}: " in capsys.readouterr().err


def test_a_terminal_gets_a_bar_and_names_as_text(netcdf, tmp_path):
    target = tmp_path / "[red]\x1b[2J"
    done = subprocess.run(
        [sys.executable, "-m", "xr_backend", "convert", netcdf, target],
        env=os.environ | {"FORCE_COLOR": "1", "TERM": "xterm", "PYTHONUTF8": "1"},
        capture_output=True,
        encoding="utf-8",
        check=True,
    )
    assert "100%" in done.stderr
    assert "[red]\\x1b[2J" in done.stdout


def test_a_zarr_source_in_a_process_that_has_not_looked_for_engines(tmp_path):
    xb.to_zarr(weather(), tmp_path / "a")
    command = [sys.executable, "-m", "xr_backend", "convert", tmp_path / "a", tmp_path / "b"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert_stored(tmp_path / "b", weather())


@pytest.mark.parametrize(
    "words",
    [
        "info a --storage-options",
        "verify a --storage-options",
        "bench a --storage-options",
        "convert a b --source-options",
        "convert a b --target-options",
    ],
)
def test_storage_options_for_a_folder(tmp_path, monkeypatch, capsys, words):
    monkeypatch.chdir(tmp_path)
    assert main([*words.split(), '{"anon": true}']) == 2
    assert f"{words.split()[-1]} applies only to a URL" in capsys.readouterr().err


def test_shards_that_split_a_chunk(netcdf, tmp_path, capsys):
    assert convert(netcdf, tmp_path / "s", "--chunks", "time=5", "--shards", "time=7") == 2
    assert "a multiple of the chunk's" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<html>Please sign in</html>", "a web page"),
        (b"", "is empty"),
        (b"\x1f\x8b", "leave it out"),
        (b"CD", "is not NetCDF"),
        (b"CDF\1\0\0\0\0" + b"\xff" * 40, "copy the file again"),
        (b"\x89HDF\r\n\x1a\n", "copy the file again"),
    ],
)
def test_a_file_that_is_not_netcdf_is_blamed(tmp_path, capsys, content, message):
    pytest.importorskip("netCDF4")
    (tmp_path / "junk.nc").write_bytes(content)
    assert convert(tmp_path / "junk.nc", tmp_path / "new") == 2
    error = capsys.readouterr().err
    assert "junk.nc" in error
    assert message in error
    assert "pip install" not in error


def test_netcdf_without_a_package_for_it(netcdf, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "h5py", None)
    assert convert(netcdf, tmp_path / "by-netcdf4") == 0
    monkeypatch.setitem(sys.modules, "netCDF4", None)
    assert convert(netcdf, tmp_path / "new") == 2
    assert "pip install h5py h5netcdf" in capsys.readouterr().err
