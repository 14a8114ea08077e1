"""Names and attributes stay text."""

import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import xr_backend as xb
from tests.faults.conftest import array_document, open_ours, posix_only, store_values, write_group
from xr_backend.errors import XrBackendError

pytestmark = posix_only  # for the names of files
MARKUP, ESCAPE = "<img src=x onerror=alert(1)>", "\x1b[2J\x9b31m\u202e"


def write(path, name):
    attributes = {name: name, "units": name}
    write_group(
        path, {name: array_document((64,), (32,), dims=[f"{name}!"], attributes=attributes)}
    )
    store_values(path / name, 5)


@pytest.mark.parametrize("name", ["a?b=1#c", "%2e%2e", "a b+c;d", "@x:1", "é\r\nX-A: 1", "a\\.."])
def test_in_urls(web, name):
    write(web.root / "in", "plain")
    (web.root / "in/plain").rename(web.root / "in" / name)
    write_group(web.root / "in", {name: array_document((64,), (32,))})
    assert_array_equal(open_ours(f"{web.url}/in")[name], [5] * 64)
    chunks = {request.path for request in web.requests if "/c/" in request.path}
    assert chunks == {f"/in/{name}/c/0", f"/in/{name}/c/1"}


def test_in_html(tmp_path):
    pytest.importorskip("jinja2")
    write(tmp_path / MARKUP, MARKUP)
    dataset = open_ours(tmp_path / MARKUP, chunks={})
    field, lazy = dataset[MARKUP], open_ours(tmp_path / MARKUP)
    tree = xr.open_datatree(tmp_path / MARKUP, engine="xr_backend", chunks={})
    shown = [dataset, lazy, lazy[MARKUP], tree, field, field.data, xb.explain(field[:1])]
    shown += [field.data.dask, field[3:9].data.dask, (field + 1).data.dask]
    for thing in shown:
        assert "<img" not in thing._repr_html_()


def test_in_a_terminal(tmp_path):
    path = tmp_path / ESCAPE
    write(path, ESCAPE)
    array, field = xb.open_array(path, ESCAPE), open_ours(path, chunks={})[ESCAPE]
    shown = [array, array.to_dask(), field.data.dask, xb.explain(field[:1])]
    (path / ESCAPE / "c/0").write_bytes(b"")
    (path / ESCAPE / "c/1").unlink()
    report = xb.verify(path)
    shown += [report, *report.damaged, *report.missing, *report.warnings]
    with pytest.warns(RuntimeWarning) as said:
        xb.open_array(path, ESCAPE, missing_chunks="warn")[40]
    with pytest.raises(XrBackendError) as raised:
        array[0]
    for thing in [*shown, said[0].message, raised.value]:
        assert not set("\x1b\x9b\u202e") & set(str(thing))
