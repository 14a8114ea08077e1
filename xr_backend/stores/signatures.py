"""What a file's first bytes, and its name, say that it is."""

from __future__ import annotations

import re
from contextlib import suppress

HDF5 = b"\x89HDF\r\n\x1a\n"
CLASSIC = (b"CDF\1", b"CDF\2", b"CDF\5")

_NAME = re.compile(r"\.(?:nc[34]?|cdf|netcdf|h5|he5|hdf5?|emd)\Z", re.I)
_HTML = re.compile(rb"(?:\xef\xbb\xbf)?\s*<(?:!doctype\s+html|html|head|body)[\s>]", re.I)
_OTHERS = {
    b"\x0e\x03\x13\x01": "It is HDF4. Open it with engine='netcdf4', or convert it to HDF5.",
    b"GRIB": "It is GRIB. Open it with engine='cfgrib', or use `xr-backend convert`.",
    b"\x1f\x8b": "It is compressed with gzip. Unpack it first.",
    b"BZh": "It is compressed with bzip2. Unpack it first.",
    b"PK\3\4": "It is a zip file. Unpack it first.",
    b"version https://git-lfs": "It only points at a file in Git LFS. Run `git lfs pull`.",
}


def is_netcdf(start: bytes | memoryview) -> bool:
    return bytes(start[:8]).startswith((HDF5, *CLASSIC))


def is_netcdf_path(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return is_netcdf(file.read(8))
    return False


def is_named_as_netcdf(name: str) -> bool:
    """Only a hint of what to try first, or of what the user expected."""
    return _NAME.search(name) is not None


def is_html(start: memoryview) -> bool:
    """Whether a body that begins like this is a web page."""
    return _HTML.match(start[:256]) is not None


def what_else(start: memoryview) -> str:
    """What a file that begins so is, and what to do about it."""
    if is_html(start) or bytes(start[:256]).lstrip().startswith(b"<?xml"):
        return (
            "It is a web page, as a server sends when it wants a login or refuses a request. Log "
            "in, and download it again."
        )
    if not start:
        return "It is empty. Download or copy it again."
    if any(magic.startswith(start[:8]) for magic in (HDF5, *CLASSIC)):
        return "It is cut off after its first bytes. Download or copy it again."
    known = (text for magic, text in _OTHERS.items() if start[: len(magic)] == magic)
    return next(known, f"It starts with {bytes(start[:24])!r}. Check the path.")
