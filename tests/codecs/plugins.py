"""Codecs such as other packages register with numcodecs."""

import numcodecs
import numpy as np
from numcodecs.abc import Codec
from numcodecs.compat import ensure_bytes


class Repeat(Codec):
    """Stores each byte several times."""

    codec_id = "example.repeat"

    def __init__(self, times):
        self.times = times

    def encode(self, buf):
        return np.frombuffer(ensure_bytes(buf), "u1").repeat(self.times).tobytes()

    def decode(self, buf, out=None):
        return ensure_bytes(buf)[:: self.times]


class Image(Codec):
    """Stores an array with its type and shape, as image formats do."""

    codec_id = "example.image"

    def encode(self, buf):
        return numcodecs.JSON().encode(buf)

    def decode(self, buf, out=None):
        return numcodecs.JSON().decode(buf)


class Differences(Codec):
    """Along the last axis. It knows the type and the shape only from the array that it is given."""

    codec_id = "example.differences"

    def encode(self, buf):
        return np.diff(buf, prepend=buf.dtype.type(0))

    def decode(self, buf, out=None):
        return buf.cumsum(-1, buf.dtype)


class Wrapper(Codec):
    codec_id = "example.wrapper"

    def __init__(self, codecs, allow_pickle=False):
        self._inner = numcodecs.get_codec(codecs[0])

    def encode(self, buf):
        return self._inner.encode(buf)

    def decode(self, buf, out=None):
        return self._inner.decode(buf)


class Renamed(numcodecs.Pickle):
    codec_id = "example.renamed"


CLASSES = [Repeat, Image, Differences, Wrapper, Renamed]
