import pickle

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from xr_backend.errors import DeviceError
from xr_backend.memory.cuda import upload
from xr_backend.memory.mirror import Mirror
from xr_backend.runtime import tally

PLACES = st.sampled_from(["host", 0, 1])
KEYS = st.sampled_from([(), np.s_[1:], np.s_[:, ::-2], np.s_[2], np.s_[1, 3], np.s_[None, ..., 0]])


def on_host(values):
    return values if isinstance(values, np.ndarray) else values.get()


def transfers():
    totals = tally.snapshot()[1]
    return np.array([totals["uploads"], totals["downloads"]])


@pytest.mark.gpu(devices=2)
def test_no_stale_value_and_no_needless_transfer(cupy, emulator):
    def bytes_moved():
        seen = emulator.counters()
        return seen.host_to_device_bytes + seen.device_to_host_bytes + seen.device_to_device_bytes

    class Machine(RuleBasedStateMachine):
        @initialize(place=PLACES, order=st.sampled_from("CF"))
        def start(self, place, order):
            self.truth, self.fresh = np.arange(12, dtype="uint32").reshape(3, 4), {place}
            with cupy.cuda.Device(0 if place == "host" else place):
                self.mirror = Mirror(
                    (np if place == "host" else cupy).array(self.truth, order=order)
                )

        def view(self, key):
            return self.mirror if key == () else self.mirror[key]

        def check(self, place, before):
            assert bytes_moved() - before == (0 if place in self.fresh else self.truth.nbytes)
            self.fresh.add(place)

        @rule(place=PLACES, key=KEYS)
        def get(self, place, key):
            before = bytes_moved()
            values = self.view(key).get(place)
            self.check(place, before)
            assert getattr(values.device, "id", "host") == place
            np.testing.assert_array_equal(on_host(values), self.truth[key])

        @rule(place=PLACES, key=KEYS, value=st.integers(0, 99))
        def edit(self, place, key, value):
            before = bytes_moved()
            with self.view(key).edit(place) as values:
                self.check(place, before)
                self.write(values, value)
            self.truth[key], self.fresh = value, {place}

        @rule(place=st.sampled_from([0, 1]), key=KEYS, value=st.integers(0, 99))
        def write_from_outside(self, place, key, value):
            self.write(self.view(key).get(place), value)
            self.view(key).mark_changed(place)
            self.truth[key], self.fresh = value, {place}

        def write(self, values, value):
            if isinstance(values, np.ndarray):
                values[...] = value
            else:
                upload(np.full(values.shape, value), values)

        @invariant()
        def describing_moves_nothing(self):
            before, view = bytes_moved(), self.mirror[1:]
            assert (view.shape, view.dtype, view.ndim, len(view)) == ((2, 4), "uint32", 2, 2)
            assert "(2, 4) uint32" in repr(view)
            assert bytes_moved() == before

    run_state_machine_as_test(Machine, settings=settings(max_examples=30, stateful_step_count=20))


def test_host_copies_are_read_only_outside_edit():
    original = np.zeros(3)
    mirror = Mirror(original)
    with mirror.edit("host") as values:
        values[0] = 1
    for view in (values, mirror.get("host"), np.asarray(mirror), np.from_dlpack(mirror)):
        with pytest.raises(ValueError, match="read-only"):
            view[1] = 1
    assert original.flags.writeable
    assert original.tolist() == [1, 0, 0]


def test_a_write_to_the_original_is_seen_once_marked(cupy):
    original = np.zeros(3, ">f4")
    mirror = Mirror(original)
    mirror.get("device")
    original[:] = 7
    mirror.mark_changed("host")
    assert cupy.asarray(mirror).get().tolist() == [7, 7, 7]


def test_a_read_only_original_is_left_alone(cupy):
    original = np.broadcast_to(np.float32(1), (3,))
    mirror = Mirror(original)
    with mirror.edit("device") as values:
        values += 1
    assert (np.asarray(mirror).tolist(), original.tolist()) == ([2, 2, 2], [1, 1, 1])


def test_an_edit_that_fails_still_makes_the_others_stale(cupy):
    mirror = Mirror(np.zeros(2, "float32"))

    def fail_midway():
        with mirror.edit("device") as values:
            mirror.get("host")
            values += 1
            raise KeyError

    with pytest.raises(KeyError):
        fail_midway()
    assert np.asarray(mirror).tolist() == [1, 1]


@pytest.mark.parametrize(
    "where", ["host", "device", pytest.param(1, marks=pytest.mark.gpu(devices=2))]
)
def test_a_write_on_one_stream_is_seen_from_another(cupy, where):
    mirror = Mirror(np.zeros(2, "float32"))
    with cupy.cuda.Stream(non_blocking=True) as writer, mirror.edit("device") as values:
        values += 1
    with cupy.cuda.Stream(non_blocking=True):
        assert on_host(mirror.get(where)).tolist() == [1, 1]
    writer.synchronize()


def test_empty_allocates_on_one_side_and_exports_from_there(cupy):
    before = transfers()
    mirror = Mirror.empty((2, 3), "float32", "F", "device")
    assert mirror.get("device").flags.f_contiguous
    assert cupy.from_dlpack(mirror[:, 1]).data.ptr == cupy.asarray(mirror)[:, 1].data.ptr
    assert (transfers() - before).tolist() == [0, 0]
    assert np.from_dlpack(mirror, device="cpu").shape == (2, 3)
    assert np.asarray(mirror).flags.f_contiguous
    assert (transfers() - before).tolist() == [0, 1]


def test_a_pickle_holds_the_latest_values_and_shares_nothing(cupy):
    mirror = Mirror(np.arange(4, dtype="float32"))
    with mirror.edit("device") as values:
        values += 1
    twin = pickle.loads(pickle.dumps(mirror[1:], protocol=5))
    with twin.edit("host") as values:
        values[0] = -1
    assert (np.asarray(twin).tolist(), np.asarray(mirror).tolist()) == ([-1, 3, 4], [1, 2, 3, 4])


def test_writes_that_would_be_lost_are_refused(cupy):
    mirror = Mirror(np.zeros(4))
    with pytest.raises(ValueError, match="no fresh copy on 0"):
        mirror.mark_changed(0)
    with mirror.edit(0), pytest.raises(ValueError, match="being edited on 0"), mirror.edit("host"):
        pass
    with pytest.raises(ValueError, match="no fresh copy on 'host'"):
        mirror[:2].mark_changed("host")


def test_bad_places_and_keys(cupy):
    mirror = Mirror(np.zeros(4))
    with pytest.raises(ValueError, match="not 'gpu'"):
        mirror.get("gpu")
    with pytest.raises(DeviceError, match="no GPU 99"):
        mirror.get(99)
    with pytest.raises(IndexError, match="not list"):
        mirror[[0, 1]]
    with pytest.raises(IndexError):
        mirror[4]
