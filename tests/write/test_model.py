"""Seeded histories of writes. After each step, zarr-python reads what a model in memory holds."""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np
import pytest
import xarray as xr

import xr_backend as xb
from tests.cases import choose
from xr_backend.stores.local import LocalStore
from xr_backend.stores.objects import ObjectStore

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SEEDS = int(os.environ.get("XR_BACKEND_SEEDS", 0))  # for a longer hunt
CHANGES = {
    LocalStore: ["_put", "move", "_delete"],
    ObjectStore: ["_put", "_put_on_condition", "move_if", "copy", "_delete"],
}


class Injected(xb.errors.StoreError):
    pass


class History:
    """A step is a write that is drawn, and what the model is after it."""

    def __init__(self, place, rng, client):
        self.place, self.rng, self.client = place, rng, client
        self.model, self.stale, self.clock = None, [], 0

    def values(self, like):
        """New values for the variables of `like`, which packing keeps exactly."""
        fresh = {n: self.rng.integers(1, 999, v.shape) / 2 for n, v in like.data_vars.items()}
        return like.copy(data=fresh)

    def steps(self, like, count):
        self.clock += count
        return self.values(like.reindex(time=range(self.clock - count, self.clock)))

    def disguised(self, ds):
        """The same dataset, as another program might hold it."""
        rng = self.rng
        ds = ds.isel(x=rng.permutation(ds.sizes["x"])) if rng.random() < 0.4 else ds
        ds = ds.transpose() if rng.random() < 0.2 else ds
        return ds.chunk(time=int(rng.integers(1, 4))) if rng.random() < 0.5 else ds

    def part(self, names=None):
        model, rng = self.model, self.rng
        names = names or [
            n for n in model.data_vars if "time" in model[n].dims and rng.random() < 0.7
        ]
        spans = {d: np.sort(rng.choice(n + 1, 2, replace=False)) for d, n in model.sizes.items()}
        return self.values(model[names or ["t"]].isel({d: slice(*s) for d, s in spans.items()}))

    def merged(self, part, model=None):
        model = (self.model if model is None else model).copy(deep=True)
        for name, values in part.data_vars.items():
            model[name].loc[dict(part.coords)] = values
        return model

    def joined(self, part):
        timed = [ds.drop_vars("height") for ds in (self.model, part)]
        return xr.concat(timed, "time").assign(height=part.height)

    def create(self):
        rng, like = self.rng, xr.Dataset(coords={"time": [0], "x": np.arange(5) * 1.5})
        like = like.assign(t=(("time", "x"), np.zeros((1, 5)), {"units": "K"}), height=like.x * 0)
        ds = self.steps(like, int(rng.integers(1, 7)))
        chunks = rng.integers(1, 4, 2) + np.array([0, 1])
        encoding = {"chunks": chunks.tolist(), "shards": (chunks * rng.integers(1, 4, 2)).tolist()}
        encoding |= choose(rng, [{}, {}, {"shards": None}])
        encoding |= choose(rng, [{}, {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}])
        data = ds.chunk(time=2) if rng.random() < 0.5 else ds
        return data, {"mode": "w", "encoding": {"t": encoding}}, ds

    def append(self):
        part = self.steps(self.model, int(self.rng.integers(1, 6)))
        if self.rng.random() < 0.3:
            part["t"] *= np.nan
        keywords = {"append_dim": "time", "write_empty_chunks": self.rng.random() < 0.5}
        return self.disguised(part), keywords, self.joined(part)

    def template(self):
        part = self.steps(self.model, int(self.rng.integers(1, 6))).assign(height=self.model.height)
        after = self.joined((part * np.nan).assign(height=part.height))
        return part.chunk(), {"append_dim": "time", "compute": False}, after

    def region(self):
        return self.disguised(part := self.part()), {"region": "auto"}, self.merged(part)

    def overwrite(self):
        new = self.values(self.model[["t"]])
        new.t.attrs["units"] = choose(self.rng, ["K", "degC"])
        return self.disguised(new), {"mode": "a"}, self.model.assign(t=new.t)

    def add(self):
        new = self.values(self.model[["t"]]).rename(t="u").drop_attrs()
        return self.disguised(new).transpose("time", "x"), {"mode": "a"}, self.model.assign(u=new.u)

    def draw(self, *kinds):
        kind = choose(
            self.rng, kinds or ["create", "overwrite", "add", "template"] + 2 * ["append", "region"]
        )
        return getattr(self, kind)()

    def succeed(self):
        data, keywords, self.model = self.draw()
        self.place.write(data, **keywords)

    def fail_in_a_task(self):
        data, keywords, _ = self.draw("create", "append", "region", "overwrite", "add")
        name = next(name for name in data.data_vars if "time" in data[name].dims)
        data, last = data.chunk(time=1), data.sizes["time"] - 1

        def block(values, block_id=None):
            return 1 // 0 if max(block_id) >= last else values

        failing = data[name].copy(
            data=data[name].data.map_blocks(block, dtype=float, meta=np.empty(0))
        )
        before = self.place.keys()
        with pytest.raises(ZeroDivisionError):
            self.place.write(data.assign({name: failing}), **keywords)
        assert self.place.keys() == before

    def fail_in_the_store(self):
        data, keywords, after = self.draw()
        with self.faults(lasting=False), suppress(Injected):
            self.place.write(data, **keywords)
            self.model = after

    def be_killed(self):
        """Nothing that it does has any effect from some moment on. The next write clears up."""
        data, keywords, after = self.draw("create", "append", "template")
        if "append_dim" in keywords:
            keywords, after = keywords | {"mode": "a-"}, after.assign(height=self.model.height)
        with self.faults(lasting=True), suppress(Injected):
            self.place.write(data, **keywords)
        self.place.write(xr.Dataset(), mode="a")
        assert not any(key.startswith(".") for key in self.place.keys())  # noqa: SIM118
        self.model = after if self.place.read().identical(after) else self.model

    def meet(self):
        """Two appends, and regions that lie side by side, from threads or processes."""
        parts = [self.steps(self.model, 2).assign(height=self.model.height) for _ in range(2)]
        writes = [(part, {"append_dim": "time", "mode": "a-"}) for part in parts]
        last = self.values(self.model[["t"]].isel(time=[-1]))
        writes += [(last.isel(x=x), {"region": "auto"}) for x in ([0], [1, 2], [3, 4])]
        with ThreadPoolExecutor(5) as threads:
            submit = choose(self.rng, [threads, self.client]).submit
            for done in [submit(self.place.write, data, **keywords) for data, keywords in writes]:
                done.result()
        self.model, order = self.merged(last), self.place.read().time.values.tolist()
        for part in sorted(parts, key=lambda part: order.index(part.time[0])):
            self.model = self.joined(part)

    def plan_for_later(self):
        part = self.part(["t"])
        delayed = self.place.write(part.chunk(), region="auto", compute=False)
        self.stale.append((delayed, self.place.open("t"), part, self.model))

    def use_what_is_stale(self):
        """It lands where it was meant to, or is refused because the array has been replaced."""
        if not self.stale:
            return self.plan_for_later()
        delayed, handle, part, then = self.stale.pop(0)
        same_store = bool(then.time[0] == self.model.time[0])
        packed = [each.dtype == "i2" for each in (handle, self.place.open("t"))]
        same_store &= packed[0] == packed[1]  # new units make the array anew
        if same_store and then.t.attrs == self.model.t.attrs:
            delayed.compute()
            self.model = self.merged(part)
        else:
            with pytest.raises(xb.errors.ConflictError):
                delayed.compute(scheduler="synchronous")
        if same_store:
            handle[-1, 1:] = 6
            self.model.t[len(handle) - 1, 1:] = 3 if handle.dtype == "i2" else 6

    @contextmanager
    def faults(self, *, lasting):
        calls, moment = itertools.count(), self.rng.integers(22 if self.place.options else 14)
        with pytest.MonkeyPatch.context() as patch:
            for kind, name in [(each, name) for each in CHANGES for name in CHANGES[each]]:
                original = getattr(kind, name)

                def faulty(*arguments, original=original):
                    if (call := next(calls)) == moment or (lasting and call > moment):
                        raise Injected("The store has failed.")
                    return original(*arguments)

                patch.setattr(kind, name, faulty)
            yield


STEPS = [
    *[History.succeed] * 3,
    *[History.fail_in_the_store, History.use_what_is_stale] * 2,
    History.fail_in_a_task,
    History.be_killed,
    History.meet,
    History.plan_for_later,
]


@pytest.mark.parametrize(
    ("place", "seed"),
    [*(("folder", n) for n in range(SEEDS or 4)), *(("s3", n) for n in range(SEEDS or 1))],
    indirect=["place"],
)
def test_a_history_of_writes(place, client, seed):
    history = History(place, np.random.default_rng(seed), client)
    data, keywords, history.model = history.create()
    place.write(data, **keywords)
    rounds = 1 if place.options and not SEEDS else 2  # the S3 server is slow
    for number in history.rng.permutation(rounds * len(STEPS)):
        STEPS[number % len(STEPS)](history)
        xr.testing.assert_identical(place.read(), history.model)
    xr.testing.assert_identical(place.read(consolidated=False), history.model)
