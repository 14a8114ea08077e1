"""What crosses the bus, in what order, and how much memory it takes, seen from the device."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import zarr

import xr_backend as xb
from tests.cases import assert_same_bits
from tests.device import DEVICES
from tests.gpu.conftest import open_field
from xr_backend.engine.lazy import unwrapped
from xr_backend.errors import DeviceError
from xr_backend.indexing.keys import outer_selection
from xr_backend.memory import pinned
from xr_backend.memory.stream import ReadStream
from xr_backend.read.cuda.read import read_tiles
from xr_backend.read.plan import Plan
from xr_backend.read.source import Source
from xr_backend.runtime import threads
from xr_backend.runtime.pool import Pool

BATCHES = pytest.mark.parametrize("batch", [2**15, 2**26], ids=["many batches", "one batch"])


@pytest.fixture
def pool(cupy):
    """An empty pool of device memory, from which CuPy allocates during the test."""
    pool = cupy.cuda.MemoryPool()
    cupy.cuda.set_allocator(pool.malloc)
    yield pool
    cupy.cuda.set_allocator(cupy.get_default_memory_pool().malloc)
    pool.free_all_blocks()


@BATCHES
@pytest.mark.parametrize("chunks", [None, {}], ids=["lazy", "dask"])
def test_values_cross_packed_or_compressed(emulator, packed, where, small_batches, batch, chunks):
    path, expected = packed
    small_batches(batch)
    stored = sum(file.stat().st_size for file in (path / "t2m/c").rglob("*") if file.is_file())
    assert stored < 0.9 * 2 * expected.size
    field = open_field(path, decompress=where, chunks=chunks)
    with xb.counters() as counted:
        block = field.compute().data
    seen = emulator.counters()
    size = stored if where == "device" else 2 * expected.size
    assert 0.95 * size <= seen.host_to_device_bytes <= 1.05 * size
    assert seen.device_to_host_bytes == (12 * 64 if where == "device" else 0)  # nvCOMP's reports
    assert counted.downloads == 0
    assert counted.chunks_decoded == 64
    if chunks is None:  # CuPy uploads a table when Dask joins blocks
        assert counted.uploads == seen.host_to_device_copies
    assert_same_bits(block.get(), expected)


@BATCHES
def test_of_a_chunk_only_what_is_selected_crosses(emulator, packed, small_batches, batch):
    small_batches(batch)
    block = open_field(packed[0])[1:, 3::2, 5:100].data
    assert 2 * block.size <= emulator.counters().host_to_device_bytes <= 1.05 * 2 * block.size


@BATCHES
def test_a_block_is_ready_for_any_stream(cupy, packed, where, small_batches, batch):
    small_batches(batch)
    with cupy.cuda.Stream(non_blocking=True):
        block = open_field(packed[0], decompress=where).data
    with cupy.cuda.Stream(non_blocking=True):
        assert_same_bits(block.get(), packed[1])


@BATCHES
def test_a_read_waits_for_the_last_user_of_its_memory(
    cupy, pool, packed, where, small_batches, batch
):
    small_batches(batch)
    field = open_field(packed[0], decompress=where)
    with cupy.cuda.Stream(non_blocking=True):
        first = field[:16].data
        address, result = first.data.ptr, first.copy()
        del first  # as Dask drops a block whose consumer is queued, and has not run
        second = field[16:].data
        assert second.data.ptr == address
        assert_same_bits(result.get(), packed[1][:16])
        assert_same_bits(second.get(), packed[1][16:])


def source_of(path, **keywords):
    return unwrapped(open_field(path, **keywords).variable._data).source


def tiles_of(path, key, take, whole=False, **keywords):
    source = source_of(path, **keywords)
    selection = outer_selection(source.shape, key)
    read_tiles(source, Plan.of(source.array.meta, selection.groups), take, 1, whole=whole)


def test_the_host_works_on_and_waits_once(cupy, emulator, packed, where, small_batches):
    small_batches(2**13)
    events, pending = [], []

    def take(batch):
        pending.append(len(events) and not events[-1].done)
        events.append(cupy.cuda.get_current_stream().record())

    tiles_of(packed[0], np.s_[:8], take, decompress=where)
    seen = emulator.counters()
    assert pending == [0] + [True] * 15
    assert all(event.done for event in events)
    assert (seen.waits, seen.pageable_uploads) == (1, 0)


def test_tiles_can_be_had_whole(packed, where):
    stacks = []

    def take(batch):
        stacks.extend(stack for _, stack in batch.stacks())

    tiles_of(packed[0], np.s_[5, 40, 3:70], take, True, decompress=where)
    assert [stack.shape for stack in stacks] == [(2, 4, 32, 32), (1, 4, 32, 32)]
    chunks = [chunk for stack in stacks for chunk in stack.get()]
    assert_same_bits(np.concatenate(chunks, axis=2), packed[1][4:8, 32:, :96])


def noting(sizes, allocate, size, flags):
    sizes.append(size)
    return allocate(size, flags)


@pytest.mark.parametrize("limit", [0, 2**17, 2**19])
def test_pinned_memory_is_bounded_and_reused(
    cupy, packed, where, small_batches, monkeypatch, limit
):
    small_batches(2**13)
    monkeypatch.setattr(pinned, "POOL", pool := pinned.PinnedPool(limit))
    pins = []
    monkeypatch.setattr(cupy.cuda, "PinnedMemory", partial(noting, pins, cupy.cuda.PinnedMemory))
    for _ in range(2):
        assert_same_bits(open_field(packed[0], decompress=where).data.get(), packed[1])
    assert bool(limit) <= pool.nbytes == sum(pins) <= limit  # for 128 batches


@pytest.mark.parametrize("reads", [1, 64], ids=["one read", "a read each"])
def test_memory_is_bounded_with_64_threads(
    cupy, emulator, pool, packed, where, small_batches, monkeypatch, reads
):
    small_batches(batch := 2**17)
    monkeypatch.setattr(pinned, "POOL", pinned.PinnedPool(128 * batch))
    monkeypatch.setattr(pinned, "_SMALLEST", 2**9)
    monkeypatch.setattr("xr_backend.read.fetch.stage._THREADED_BYTES", 0)
    monkeypatch.setattr(threads, "CORES", 64)
    monkeypatch.setattr(threads, "_computing", Pool("many", 64, computes=True))
    source = Source.raw(source_of(packed[0], decompress=where).array)
    selection = outer_selection(source.shape, np.s_[: 32 if reads == 1 else 8])
    outs = [cupy.empty(selection.shape, source.dtype) for _ in range(reads)]
    before, together = pool.total_bytes(), threading.Barrier(reads)

    def read(out):
        together.wait()
        plan = Plan.of(source.array.meta, selection.groups)
        read_tiles(source, plan, lambda batch: batch.put(out), 64 // reads)

    with ThreadPoolExecutor(reads) as executor:
        list(executor.map(read, outs))
    assert pool.total_bytes() - before <= 2 * 2 * batch  # on two streams
    assert emulator.counters().pageable_uploads == 0
    expected = zarr.open_array(packed[0] / "t2m")[: len(outs[0])]
    for out in outs:
        assert_same_bits(out.get(), expected)


def test_scratch_is_small_and_shared_between_reads(cupy, pool, packed, where, small_batches):
    small_batches(2**15)
    array = xb.open_array(packed[0], "t2m", decompress=where)
    out = cupy.empty(array.shape, array.dtype)
    before, totals = pool.total_bytes(), []
    for _ in range(3):
        array.read(out=out)
        totals.append(pool.total_bytes() - before)
    assert totals[0] == totals[2] > 0
    if where == "host" or DEVICES.emulated:  # what nvCOMP asks for depends on the GPU
        assert totals[0] <= 10 * 2**15


@pytest.mark.gpu(nvcomp=True)
def test_chunks_that_outweigh_a_batch_share_their_scratch(emulator, pool, tmp_path, small_batches):
    small_batches(2**16)
    values = np.random.default_rng(0).integers(0, 256, (16, 2**15), "u1")
    values *= np.arange(2**15) < 2**9 * np.arange(16)[:, None]  # each is stored in more bytes
    zarr.create_array(tmp_path, data=values, chunks=(1, 2**15))
    array = xb.open_array(tmp_path, prototype="cupy", decompress="device")
    for n, expected in enumerate(values):
        assert_same_bits(array[n].get(), expected)
    assert pool.total_bytes() < 3 * 8 * 2**15


@pytest.mark.gpu(nvcomp=True)
def test_a_batch_is_halved_until_its_scratch_fits(emulator, pool, packed):
    field = open_field(packed[0], decompress="device")
    pool.set_limit(2**21 + 2**20 + 2**16)
    assert_same_bits(field.data.get(), packed[1])
    assert 2 < emulator.counters().nvcomp_calls <= 8


@BATCHES
def test_no_scratch_is_held_while_a_read_waits(
    pool, packed, where, small_batches, monkeypatch, batch
):
    """Or each waiting thread would have a block of its own."""
    small_batches(batch)
    held, leave = [], ReadStream.__exit__
    monkeypatch.setattr(
        ReadStream, "__exit__", lambda *given: (held.append(pool.used_bytes()), leave(*given))[1]
    )
    block = open_field(packed[0], decompress=where).data
    assert held == [block.nbytes]


@BATCHES
def test_a_dropped_block_is_freed_at_once(pool, packed, where, small_batches, batch):
    small_batches(batch)
    field = open_field(packed[0], decompress=where)
    gc.disable()
    try:
        field.compute()
        assert pool.used_bytes() == 0 < pool.total_bytes()
    finally:
        gc.enable()


@pytest.mark.parametrize("limit", [2**20, 2**21 + 2**12], ids=["for the block", "for scratch"])
def test_running_out_of_memory_names_the_block(pool, packed, where, limit):
    field = open_field(packed[0], decompress=where)
    pool.set_limit(limit)
    with pytest.raises(DeviceError, match=r"block of 2.00 MiB.*smaller chunks="):
        field.compute()
    pool.set_limit(0)
    assert_same_bits(field.data.get(), packed[1])
