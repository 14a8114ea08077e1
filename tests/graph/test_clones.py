"""`dask.graph_manipulation` on our arrays."""

import time

import dask
import numpy as np
import pytest
from dask.graph_manipulation import bind, checkpoint, clone, wait_on

import xr_backend as xb
from tests import cases

STEPS = {
    "whole": lambda x: x,
    "slice": lambda x: x[1:],
    "list": lambda x: x[[40, 3, 4], 2],
    "joined": lambda x: np.concatenate([x[50:60], x[:3]]),
    "arithmetic": lambda x: x[:40] + 1,
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("clones")
    return path, cases.write_climate(path).t2m.values


@pytest.fixture(params=STEPS.values(), ids=STEPS)
def pair(request, store):
    return request.param(xb.open_zarr(store[0]).t2m.data), request.param(store[1])


def decoded(*collections):
    with xb.counters() as counted:
        results = dask.compute(*collections)
    return counted.chunks_decoded, *results


def test_each_clone_of_a_clone_reads_by_itself(pair):
    array, values = pair
    copies = [array, first := clone(array), second := clone(first), clone(second)]
    assert len({key for each in copies for key in each.dask}) == 4 * len(array.dask)
    count, *results = decoded(*copies)
    assert count == 4 * decoded(array)[0]
    np.testing.assert_array_equal(results, [values] * 4)


WAITING = {
    "bind": bind,
    "bind a clone": lambda array, first: bind(clone(array), first),
    "clone what is bound": lambda array, first: clone(bind(array, first), omit=first),
    "bind twice": lambda array, first: bind(bind(array, first), first, omit=first),
}


@pytest.mark.parametrize("make_wait", WAITING.values(), ids=WAITING)
def test_reads_can_be_made_to_wait(pair, make_wait):
    array, values = pair
    with xb.counters() as counted:
        before = []
        first = dask.delayed(lambda: time.sleep(0.02) or before.append(counted.chunks_decoded))()
        result = make_wait(array, first).compute(num_workers=2)
    assert set(before) == {0}
    np.testing.assert_array_equal(result, values)


@pytest.mark.parametrize("assume_layers", [False, True])
def test_what_is_omitted_is_shared(store, assume_layers):
    array = xb.open_zarr(store[0]).t2m.data
    copy = clone(array + 1, omit=array, assume_layers=assume_layers)
    count, _, result = decoded(array, copy)
    assert count == 192
    np.testing.assert_array_equal(result, store[1] + 1)


def test_a_selection_waits_though_its_source_is_omitted(store):
    array, ran = xb.open_zarr(store[0]).t2m.data, []
    bound = bind(array[3], dask.delayed(lambda: ran.append(1))(), omit=array, assume_layers=False)
    np.testing.assert_array_equal(bound, store[1][3])
    assert ran == [1]


def test_checkpoint_wait_on_and_persist(pair):
    array, values = pair
    count = decoded(array)[0]
    assert decoded(checkpoint(array)) == (count, None)
    for lazy, cost in (wait_on(clone(array)), count), (clone(array.persist()), 0):
        found, result = decoded(lazy)
        assert found == cost
        np.testing.assert_array_equal(result, values)
