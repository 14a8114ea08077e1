"""An open gives the same result whoever calls it, and whether or not the engine can see who."""

import dask
import numpy as np
import pytest
import xarray as xr
from xarray.backends import BackendEntrypoint

import xr_backend as xb
from tests.engine.test_drop_in import weather
from xr_backend.compat import xarray_opening
from xr_backend.compat.xarray_variables import data_of, is_in_memory
from xr_backend.engine.entrypoint import Entrypoint
from xr_backend.graph.array import SourceArray

pytestmark = pytest.mark.filterwarnings(
    "ignore::zarr.errors.ZarrUserWarning",
    "ignore::FutureWarning",
    "ignore:xarray.open_groups does not pass",
)
OURS = {"engine": "xr_backend"}


class Wrapper(BackendEntrypoint):
    """Another package's engine, which has ours do the reading and always decodes."""

    open_dataset_parameters = ("filename_or_obj", "drop_variables")

    def open_dataset(self, filename_or_obj, *, drop_variables=None, **keywords):
        return Entrypoint().open_dataset(filename_or_obj, **keywords)


WAYS = {
    "open_dataset": lambda path, **k: xr.open_dataset(path, **OURS, **k),
    "load_dataset": lambda path, **k: xr.load_dataset(path, **OURS, **k),
    "open_mfdataset": lambda path, **k: xr.open_mfdataset(
        [path], combine="nested", parallel=True, **OURS, **k
    ),
    "open_datatree": lambda path, **k: xr.open_datatree(path, **OURS, **k).to_dataset(),
    "open_groups": lambda path, **k: xr.open_groups(path, **OURS, **k)["/"],
    "open_dataarray": lambda path, **k: xr.open_dataarray(
        path, variables="rain", drop_variables="time_bnds", **OURS, **k
    ).to_dataset(),
    "wrapper": lambda path, **k: xr.open_dataset(path, engine=Wrapper, **k),
}
KEYWORDS = [
    {},
    {"chunks": {}},
    {"chunks": "auto"},
    {"create_default_indexes": False},
    {"decode_cf": False},
    pytest.param({"prototype": "cupy", "chunks": {}}, marks=pytest.mark.gpu),
]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("callers") / "weather.zarr"
    weather().to_zarr(path, encoding={"time": {"chunks": (2,)}})
    return path


def makeup(dataset):
    """All about a dataset but its values."""
    return [*dataset.xindexes], {
        name: (
            type(variable),
            type(data := data_of(variable)),
            type(getattr(data, "_meta", None)),
            is_in_memory(variable),
            variable.dtype,
            variable.chunks,
        )
        for name, variable in dataset.variables.items()
    }


def assert_same(one, other):
    assert makeup(one) == makeup(other)
    one, other = one.compute(), other.compute()
    assert makeup(one) == makeup(other)
    xr.testing.assert_identical(xb.to_host(one), xb.to_host(other))


def blind(monkeypatch):
    monkeypatch.setattr(xarray_opening, "will_index", lambda: False)


@pytest.mark.parametrize("keywords", KEYWORDS, ids=str)
@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_results_are_the_same_without_the_look(store, way, keywords, monkeypatch):
    seen = way(store, **keywords)
    blind(monkeypatch)
    assert_same(way(store, **keywords), seen)


@pytest.mark.parametrize("keywords", KEYWORDS[:4], ids=str)
def test_another_engine_can_wrap_ours(store, keywords):
    wrapped = WAYS["wrapper"](store, **keywords)
    assert isinstance(data_of(wrapped.t2m.variable), SourceArray) == ("chunks" in keywords)
    assert_same(wrapped, WAYS["open_dataset"](store, **keywords))


@pytest.mark.parametrize("outer", [{"chunks": "auto"}, {"decode_cf": False}, {}], ids=str)
def test_a_direct_call_takes_nothing_from_an_open_further_out(store, outer):
    inside = []

    class Other(Wrapper):
        def open_dataset(self, filename_or_obj, **keywords):
            inside.append(Entrypoint().open_dataset(filename_or_obj))
            return xr.Dataset()

    xr.open_dataset(store, engine=Other, **outer)
    assert_same(*inside, Entrypoint().open_dataset(store))


def test_a_direct_call_keeps_the_order_of_dimensions(store):
    normal = weather().t2m.variable[0].T
    assert (normal < Entrypoint().open_dataset(store).t2m.variable).dims == ("lon", "lat", "time")


@pytest.mark.parametrize("looks", [True, False])
@pytest.mark.parametrize("way", ["open_dataset", "open_datatree", "open_groups", "wrapper"])
@pytest.mark.parametrize("limit", ["coordinate_bytes", "objects"])
def test_limits_apply_to_just_what_xarray_goes_on_to_do(store, limit, way, looks, monkeypatch):
    if not looks:
        blind(monkeypatch)
    unindexed = {"create_default_indexes": False}
    with dask.config.set({f"xr_backend.limits.{limit}": 2}):
        for keywords in [{}, {"chunks": {}} | unindexed][: 1 + (limit == "objects")]:
            with pytest.raises(xb.errors.LimitError, match=limit) as raised:
                WAYS[way](store, **keywords)
            assert raised.value.store == str(store)
        for dataset in WAYS[way](store, **unindexed), Entrypoint().open_dataset(store):
            np.testing.assert_array_equal(dataset.lat, range(4))


def test_the_look_spares_reads(store, monkeypatch):
    def decoded(**keywords):
        with xb.counters() as counted:
            xr.open_dataset(store, variables="rain", **OURS, **keywords)
        return counted.chunks_decoded

    # time has three chunks, of which xarray samples the first and last, and lat has one.
    assert (decoded(), decoded(create_default_indexes=False)) == (4, 2)
    blind(monkeypatch)
    assert decoded() > 4


def test_other_engines_are_left_alone(store):
    xr.open_dataset(store, **OURS)  # which installs the hooks
    with dask.config.set({"xr_backend.limits.objects": 2}):
        theirs = xr.open_dataset(store, engine="zarr", chunks={})
    assert type(theirs.t2m.data) is dask.array.Array
