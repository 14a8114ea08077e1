"""Seeded random files, from each of three libraries."""

import h5netcdf
import h5py
import netCDF4
import numpy as np

CLASSIC_TYPES = ["i1", "i2", "i4", "f4", "f8"]
TYPES = [*CLASSIC_TYPES, "u1", "u2", "u4", "i8", "u8"]
FORMATS = [
    *["NETCDF4"] * 4,
    "NETCDF4_CLASSIC",
    "NETCDF3_CLASSIC",
    "NETCDF3_64BIT_OFFSET",
    "NETCDF3_64BIT_DATA",
]
WORDS = ["", "a", "Tromsø", "two words", "温度"]


class Dice:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def maybe(self, chance=0.5):
        return self.rng.random() < chance

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def lengths(self, names):
        """One may be so long that a variable without chunks is read in several."""
        sizes = {name: self.number(1, 9) for name in names}
        return sizes | {self.pick(*names): self.pick(5, 12, 701)}

    def dims(self, names):
        return tuple(name for name in names if self.maybe(0.7))

    def chunks(self, shape):
        return tuple(self.number(max(1, n // 6), max(1, n)) for n in shape)

    def values(self, shape, dtype):
        scale = 0.37 if np.dtype(dtype).kind == "f" else 1
        return np.asarray(self.rng.integers(0, 100, shape) * scale).astype(dtype)

    def words(self, shape):
        return np.array(self.rng.choice(WORDS, shape), object)

    def attributes(self, types):
        found = {
            "title": self.pick(*WORDS[2:]),
            "one": self.values((), self.pick(*types))[()],
            "some": self.values(3, self.pick(*types)),
        }
        return {name: value for name, value in found.items() if self.maybe()}

    def packing(self, dtype):
        real = self.pick(np.float32, np.float64)
        found = {"scale_factor": real(0.013), "add_offset": self.pick(real, np.float64)(271.3)}
        found["missing_value"] = self.values(self.pick((), 2), np.dtype(dtype).str[1:])
        return {name: value for name, value in found.items() if self.maybe(0.3)}

    def box(self, shape):
        """Usually all of it."""
        whole = self.maybe(0.7)
        return tuple(slice(0, n if whole else self.number(1, n)) for n in shape)


def by_netcdf4(path, seed):
    dice = Dice(seed)
    format = FORMATS[seed % len(FORMATS)]
    with netCDF4.Dataset(path, "w", format=format) as file:
        _netcdf4_group(file, dice, format, {})


def _netcdf4_group(group, dice, format, inherited):
    enhanced, hdf5 = format == "NETCDF4", format.startswith("NETCDF4")
    types = TYPES if enhanced or format.endswith("DATA") else CLASSIC_TYPES
    own = dice.lengths(["time", "y", "x"]) if not inherited else {f"z{len(inherited)}": 3}
    for name, length in own.items():
        group.createDimension(name, None if name == "time" and dice.maybe() else length)
    sizes = inherited | own
    group.setncatts(dice.attributes(types))
    for name in own:
        if dice.maybe():
            group.createVariable(name, "f8", (name,))[:] = np.arange(sizes[name])
    for n in range(dice.number(1, 4)):
        dims, dtype = dice.dims(sizes), np.dtype(dice.pick(*types))
        shape = [sizes[dim] for dim in dims]
        storage = {"fill_value": dice.pick(None, dtype.type(7))}
        if hdf5 and dice.maybe(0.3):
            dtype, storage["endian"] = dtype.newbyteorder(">"), "big"
        if hdf5 and dims and dice.maybe(0.8):
            storage |= {"chunksizes": dice.chunks(shape), "shuffle": dice.maybe()}
            storage["compression"] = dice.pick(None, "zlib", "zlib", *_compressions(group))
            storage["fletcher32"] = dice.maybe(0.2)
        variable = group.createVariable(f"v{n}", dtype, dims, **storage)
        variable.set_auto_maskandscale(False)
        variable.setncatts(dice.attributes(types) | dice.packing(dtype))
        if dice.maybe(0.9):
            box = dice.box(shape)
            variable[box] = dice.values(shape, dtype)[box]
    first = next(iter(sizes))
    if dice.maybe():
        group.createDimension(f"letters{len(sizes)}", 4)
        code = group.createVariable("code", "S1", (first, f"letters{len(sizes)}"))
        code[:] = dice.rng.choice([b"a", b"b", b""], (sizes[first], 4))
    if enhanced and dice.maybe():
        group.setncattr_string("sources", WORDS[: dice.number(1, 4)])
        group.createVariable("label", str, (first,))[:] = dice.words(sizes[first])
    if enhanced and dice.maybe(0.3):
        kinds = group.createEnumType("u1", f"kind{len(sizes)}", {"sea": 0, f"n{len(sizes)}": 1})
        group.createVariable("kind", kinds, (first,), fill_value=0)[:] = np.ones(sizes[first], "u1")
    if enhanced and len(sizes) < 5 and dice.maybe():
        _netcdf4_group(group.createGroup("inner"), dice, format, sizes)


def _compressions(group):
    return ["zstd"] * group.has_zstd_filter() + ["bzip2"] * group.has_bzip2_filter()


def _h5py_storage(dice, shape):
    storage = {"chunks": dice.chunks(shape), "shuffle": dice.maybe(), "fletcher32": dice.maybe(0.2)}
    return storage | {"compression": dice.pick(None, "gzip", "gzip")}


def by_h5netcdf(path, seed):
    dice = Dice(seed)
    with h5netcdf.File(path, "w") as file:
        sizes = dice.lengths(["time", "y", "x"])
        file.dimensions = sizes | {"time": dice.pick(None, sizes["time"])}
        if file.dimensions["time"].isunlimited():
            file.resize_dimension("time", sizes["time"])
        for name in dice.dims(sizes):
            file.create_variable(name, (name,), "f8", data=np.arange(sizes[name]))
        for group in (file, file.create_group("inner"))[: dice.number(1, 2)]:
            group.attrs.update(dice.attributes(TYPES) | {"sources": WORDS[1:3], "flag": "y"})
            for n in range(dice.number(1, 4)):
                dims, dtype = dice.dims(sizes), dice.pick("<", ">") + dice.pick(*TYPES)
                shape = tuple(sizes[dim] for dim in dims)
                storage = _h5py_storage(dice, shape) if dims and dice.maybe(0.7) else {}
                fill = dice.pick(None, 7)
                variable = group.create_variable(f"v{n}", dims, dtype, fillvalue=fill, **storage)
                variable.attrs.update(dice.attributes(TYPES) | dice.packing(dtype))
                box = dice.box(shape)
                variable[box or ...] = dice.values(shape, dtype)[box]
            if dice.maybe():
                label = group.create_variable("label", ("y",), h5py.string_dtype())
                label[:] = dice.words(sizes["y"])


def by_h5py(path, seed):
    """With no NetCDF conventions but, at times, a dimension scale."""
    dice = Dice(seed)
    options = {"libver": dice.pick("earliest", "v110"), "track_order": dice.maybe()}
    options["libver"] = options["libver"], "v112"
    with h5py.File(path, "w", userblock_size=dice.pick(0, 0, 1024), **options) as file:
        sizes = dice.lengths("abc")
        for where in ["/", "/z", "/z/deep", "/b"][: dice.number(1, 4)]:
            group = file.require_group(where)
            group.attrs.update(dice.attributes(TYPES) | _h5py_attributes(dice))
            for name in dice.rng.permutation(list("pqrs"))[: dice.number(1, 4)]:
                shape = tuple(
                    sizes[dice.pick(*"abc") if n else "a"] for n in range(dice.number(0, 3))
                )
                shape = tuple(n if n < 100 or axis == 0 else 4 for axis, n in enumerate(shape))
                dtype, storage = dice.pick("<", ">") + dice.pick(*TYPES), {}
                if shape and dice.maybe(0.7):
                    storage = _h5py_storage(dice, shape)
                    storage["maxshape"] = tuple(dice.pick(n, n, n + 20, None) for n in shape)
                    if dtype[1] != "f" and not storage["fletcher32"] and dice.maybe(0.2):
                        storage["scaleoffset"] = 0
                fill = dice.pick(None, 7)
                dataset = group.create_dataset(name, shape, dtype, fillvalue=fill, **storage)
                dataset.attrs.update(dice.attributes(TYPES) | dice.packing(dtype))
                box = dice.box(shape)
                dataset[box] = dice.values(shape, dtype)[box]
            if dice.maybe(0.3):
                group["axis"] = np.arange(13.0)
                group["axis"].make_scale()
                group.create_dataset("along", data=dice.values(13, "i2"))
                group["along"].dims[0].attach_scale(group["axis"])
            if dice.maybe(0.3):
                group.create_dataset("text", data=dice.words(3), dtype=h5py.string_dtype())
            if dice.maybe(0.3):
                group["fixed"] = np.array([b"ab", b"", b"wxyz"])
            if dice.maybe(0.3):
                group["record"] = np.array([(1, 2.5), (3, 4.5)], [("n", "i2"), ("x", "f8")])
            if dice.maybe(0.2):
                group["same"] = h5py.SoftLink(group[name].name)


def _h5py_attributes(dice):
    found = {
        "fixed": np.bytes_(b"a\0b"),
        "latin": np.bytes_(b"\xb0C"),
        "fixed_list": np.array([b"ab", b"c"]),
        "list": WORDS,
        "no_text": h5py.Empty("S1"),
        "no_numbers": h5py.Empty("f4"),
        "truth": True,
        "big": np.array([1, 2], ">i2"),
    }
    return {name: value for name, value in found.items() if dice.maybe(0.4)}
