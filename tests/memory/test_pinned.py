import pytest

from xr_backend.memory import pinned
from xr_backend.memory.pinned import PinnedPool

MB = 2**20


@pytest.fixture
def is_pinned(cupy):
    runtime = cupy.cuda.runtime
    return lambda b: runtime.pointerGetAttributes(b.ctypes.data).type == runtime.memoryTypeHost


def test_a_buffer_comes_back_with_its_last_view(is_pinned):
    pool = PinnedPool(4 * MB)
    view = pool.take(MB - 5)[8:16].view("f4")
    address = view.ctypes.data - 8
    other = pool.take(MB)
    assert is_pinned(other)
    assert other.ctypes.data != address
    del view
    assert (pool.take(MB).ctypes.data, pool.nbytes) == (address, 2 * MB)


def test_past_its_limit_the_pool_lends_ordinary_memory(is_pinned):
    pool = PinnedPool(2 * MB)
    held = [pool.take(MB) for _ in range(3)]
    assert list(map(is_pinned, held)) == [True, True, False]
    assert [len(buffer) for buffer in held] == [MB] * 3
    held.clear()
    assert not is_pinned(pool.take(3 * MB))
    assert is_pinned(pool.take(2 * MB))  # the idle ones made way
    assert pool.nbytes == 2 * MB


def test_at_its_limit_the_pool_waits_for_an_upload(cupy, is_pinned, monkeypatch):
    monkeypatch.setattr(pinned, "POOL", pool := PinnedPool(MB))
    held, target = [pool.take(MB)], cupy.empty(MB, "u1")
    held[0][:] = 7
    with cupy.cuda.Stream(non_blocking=True):
        again = pool.take(MB, make_room=lambda: pinned.upload(held.pop(), target.data))
        again[:] = 8
        assert is_pinned(again)
        assert (target.get() == 7).all()
