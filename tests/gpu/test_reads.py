"""Every prototype, with chunks decompressed on either side, gives zarr-python's bits."""

from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import xarray as xr
import zarr
from zarr import codecs
from zarr.core.buffer import cpu, gpu

import xr_backend as xb
from tests import cases
from tests.engine.test_against_zarr import check_case
from tests.gpu import prototypes as own
from tests.gpu.conftest import open_field
from tests.servers import serve
from xr_backend.errors import MissingChunkError
from xr_backend.memory.cuda import is_on_device
from xr_backend.memory.resolve import resolve_prototype

pytestmark = pytest.mark.filterwarnings(
    "ignore::xarray.SerializationWarning", "ignore::RuntimeWarning"
)

PROTOTYPES = {
    "numpy": ("numpy", "ndarray"),
    "subclass": (own.TaggedBlocks(), "Tagged"),
    "remote": (own.RemoteBlocks(), "Remote"),
    "zarr-cpu": (cpu.buffer_prototype, "ndarray"),
    "zarr-custom": (own.ZARR_TAGGED, "Tagged"),
    "cupy": ("cupy", "cupy"),
    "own-cupy": (own.OwnCuPyBlocks(), "cupy"),
    "zarr-gpu": (gpu.buffer_prototype, "cupy"),
}


def kind_of(block):
    return "cupy" if is_on_device(block) else type(block).__name__


@pytest.fixture
def mostly_nvcomp(monkeypatch):
    """Turns most of the random chains into ones that nvCOMP decodes."""
    random_layout = cases.random_layout

    def layout(rng, shape, zarr_format):
        chosen = random_layout(rng, shape, zarr_format)
        if zarr_format == 3 and rng.random() < 0.7:
            compressor = cases.choose(rng, [codecs.ZstdCodec(), codecs.GzipCodec(level=1)])
            chosen["compressors"] = [compressor, *[codecs.Crc32cCodec()] * rng.integers(2)]
        return chosen

    monkeypatch.setattr(cases, "random_layout", layout)


@pytest.mark.parametrize("seed", range(30))
def test_keys_orders_and_outs_for_every_prototype(
    cupy, tmp_path, seed, where, mostly_nvcomp, small_batches
):
    rng = np.random.default_rng(seed)
    expected = np.asarray(cases.write_random_store(tmp_path, rng)[...])
    small_batches(cases.choose(rng, [64, 1024, 2**23]))
    array = xb.open_array(tmp_path, "v", decompress=where)
    for choice, kind in PROTOTYPES.values():
        prototype, key = resolve_prototype(choice), cases.random_key(rng, array.shape)
        order = cases.choose(rng, "CF")
        block = array.read(
            (*key, ...) if not any(k is ... for k in key) else key,
            order=order,
            prototype=choice,
        )
        assert kind_of(block) == kind
        assert getattr(block, "hidden", block).flags[f"{order}_CONTIGUOUS"]
        cases.assert_same_bits(prototype.to_host(block), expected[key])

        out = prototype.empty(block.shape, array.dtype, "F")
        assert array.read(key, out=out, prototype=choice) is out
        cases.assert_same_bits(prototype.to_host(out), expected[key])


@pytest.mark.parametrize("seed", range(70))
def test_decoded_selections(cupy, tmp_path, seed, where, mostly_nvcomp, small_batches):
    rng = np.random.default_rng(seed)
    cases.write_random_store(tmp_path, rng, cf=True)
    small_batches(cases.choose(rng, [64, 1024, 2**23]))
    options = {"engine": "xr_backend"}
    options |= cases.choose(rng, [{}, {}, {"missing_chunks": "nan"}, {"unpack_dtype": "float32"}])
    # zarr-python has neither of those options. The host's values are compared with it elsewhere.
    reference = xr.load_dataset(tmp_path, **(options if len(options) > 1 else {"engine": "zarr"})).v
    if reference.dtype == object:  # xarray's type for masked booleans, which stays on the host
        assert isinstance(xr.load_dataset(tmp_path, prototype="cupy", **options).v.data, np.ndarray)
        return
    opened = xr.open_dataset(tmp_path, prototype="cupy", decompress=where, cache=False, **options).v
    for steps in (0, 1, 3):
        actual, expected = opened, reference
        for _ in range(steps):
            step = cases.random_step(rng, expected.sizes)
            actual, expected = step(actual), step(expected)
        block = actual.compute().data
        assert isinstance(block, cupy.ndarray)
        cases.assert_same_bits(xb.to_host(block), expected.values)


@pytest.mark.parametrize("seed", range(2000, 2003))
def test_through_dask(cupy, tmp_path, seed, where, mostly_nvcomp):
    check_case(tmp_path, seed, cupy.ndarray, prototype="cupy", decompress=where)


@pytest.mark.parametrize("name", ["subclass", "zarr-custom", "own-cupy", "zarr-gpu"])
def test_a_users_prototype_gets_its_own_blocks_from_dask(cupy, packed, name):
    (choice, kind), (path, expected) = PROTOTYPES[name], packed
    data = open_field(path, chunks={}, prototype=choice)[3:12, ::-3].data
    blocks = [block.compute() for block in data.to_delayed().ravel()]
    assert set(map(kind_of, [data._meta, *blocks])) == {kind}
    cases.assert_same_bits(xb.to_host(data.compute()), expected[3:12, ::-3])


@pytest.mark.parametrize("kind", [own.TaggedBlocks, own.OwnCuPyBlocks])
def test_a_users_prototype_allocates_the_fetch_buffers(packed, kind, where):
    prototype = kind()
    open_field(packed[0], prototype=prototype, decompress=where).load()
    assert prototype.buffers >= 8


def test_out_may_be_a_view_with_gaps_whatever_the_prototype(cupy, packed, where):
    array = xb.open_array(packed[0], "t2m", decompress=where)
    whole = cupy.asarray(np.zeros((4, 64, 256), "int16"))
    array.read(np.s_[:4], out=whole[::-1, :, ::2])
    np.testing.assert_array_equal(whole.get()[::-1, :, ::2], array[:4])
    assert not whole.get()[..., 1::2].any()


@pytest.mark.gpu(devices=2)
@pytest.mark.parametrize("chunks", [None, {}, -1], ids=["lazy", "blocks", "one block"])
def test_a_named_device_is_used_whichever_is_current(cupy, packed, where, small_batches, chunks):
    small_batches(2**16)
    field = open_field(packed[0], prototype="cupy:1", decompress=where, chunks=chunks)
    for key in (..., np.s_[3:, ::-2, [1, 70, 2]]):
        block = field[key].compute().data
        assert (block.device.id, cupy.cuda.Device().id) == (1, 0)
        cases.assert_same_bits(xb.to_host(block), packed[1][key])


@pytest.mark.gpu(devices=2)
def test_dask_computes_on_a_named_device_with_threads_that_use_it(cupy, packed):
    field = open_field(packed[0], prototype="cupy:1", chunks={})
    with ThreadPoolExecutor(initializer=cupy.cuda.Device(1).use) as pool:
        block = (field + 1).compute(pool=pool).data
    assert block.device.id == 1
    cases.assert_same_bits(xb.to_host(block), packed[1] + 1)


@pytest.mark.parametrize("batch", [2**15, 2**26])
def test_a_remote_store(packed, where, small_batches, batch):
    small_batches(batch)
    with serve(packed[0]) as server:
        field = open_field(server.url, decompress=where, variables=["t2m"])
        for key in (..., np.s_[5:20, 40:, ::7]):
            cases.assert_same_bits(field[key].data.get(), packed[1][key])


def test_a_boolean_is_zero_or_one_whatever_byte_is_stored(tmp_path, where):
    zarr.create_array(tmp_path, data=np.array([0, 1, 2, 255], "uint8"))
    document = tmp_path / "zarr.json"
    text = document.read_text().replace('"uint8"', '"bool"')
    document.write_text(text.replace('"fill_value": 0', '"fill_value": false'))
    block = xb.open_array(tmp_path, prototype="cupy", decompress=where)[...]
    assert block.get().view("uint8").tolist() == [0, 1, 1, 1]


def test_bfloat16(tmp_path, where):
    values = np.linspace(-3, 3, 10).astype(ml_dtypes.bfloat16)
    zarr.create_array(tmp_path, shape=(12,), chunks=(5,), dtype="uint16")[:10] = values.view("u2")
    document = tmp_path / "zarr.json"
    document.write_text(document.read_text().replace('"uint16"', '"bfloat16"'))
    array = xb.open_array(tmp_path, prototype="cupy", decompress=where, missing_chunks="nan")
    read = array[...].get()
    assert read[:10].tobytes() == values.tobytes()
    assert np.isnan(read[10:]).all()


@pytest.fixture
def holed(tmp_path):
    """Packed values, with an absent chunk in the first shard and an absent second shard."""
    group = zarr.create_group(tmp_path)
    layout = {"shape": (4, 8), "chunks": (2, 2), "shards": (4, 4), "dimension_names": "yx"}
    array = group.create_array("t2m", dtype="int16", attributes={"scale_factor": 0.5}, **layout)
    array[:2, :4], array[2:, :2] = 2, 4
    return tmp_path


def test_each_policy_for_missing_chunks(holed, where):
    def read(policy, key=...):
        return open_field(holed, decompress=where, missing_chunks=policy)[key].data.get()

    filled = np.zeros((4, 8))
    filled[:2, :4], filled[2:, :2] = 1, 2
    np.testing.assert_array_equal(read("fill"), filled)
    np.testing.assert_array_equal(read("nan"), np.where(filled, filled, np.nan))
    with pytest.warns(RuntimeWarning, match="A chunk is absent"):
        np.testing.assert_array_equal(read("warn"), filled)
    with pytest.raises(MissingChunkError, match="t2m/c/0/0"):
        read("raise", np.s_[:, :4])
    np.testing.assert_array_equal(read("raise", np.s_[:, :2]), filled[:, :2])


def test_nested_shards_with_holes(tmp_path, where):
    inner = codecs.ShardingCodec(chunk_shape=(2,))
    outer = codecs.ShardingCodec(chunk_shape=(4,), codecs=[inner])
    layout = {"shape": (8,), "chunks": (8,), "serializer": outer, "compressors": None}
    zarr.create_array(tmp_path, dtype="f4", **layout)[2:6] = 1
    array = xb.open_array(tmp_path, prototype="cupy", decompress=where, missing_chunks="nan")
    np.testing.assert_array_equal(array[1:].get(), [np.nan, 1, 1, 1, 1, np.nan, np.nan])


@pytest.mark.parametrize("batch", [2**16, 2**23])
def test_the_chunk_cache_spares_the_second_decode(packed, where, small_batches, batch):
    small_batches(batch)
    field = open_field(packed[0], decompress=where, chunk_cache="10MB")
    first = field.compute().data
    with xb.counters() as counted:
        second = field.compute().data
    assert counted.chunks_decoded == 0
    cases.assert_same_bits(first.get(), packed[1])
    cases.assert_same_bits(second.get(), packed[1])


def test_many_threads_share_one_read(packed, where, small_batches, monkeypatch):
    small_batches(2**15)
    monkeypatch.setattr("xr_backend.read.fetch.stage._THREADED_BYTES", 0)
    cases.assert_same_bits(open_field(packed[0], decompress=where).data.get(), packed[1])


@pytest.mark.parametrize("prototype", ["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_dlpack_exports_written_and_absent_chunks_row_by_row(tmp_path, prototype):
    array = zarr.create_array(tmp_path, shape=(4, 4), chunks=(2, 2), dtype="f4", fill_value=-1)
    array[:2, :2] = [[0, 1], [2, 3]]
    tensor = xb.as_dlpack(xb.open_array(tmp_path, prototype=prototype)[:2])
    rows = np.from_dlpack(tensor, device="cpu")
    assert rows.flags.c_contiguous
    assert rows.ravel().tolist() == [0, 1, -1, -1, 2, 3, -1, -1]
