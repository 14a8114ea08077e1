"""What a redirect leads to is the object, or says that there is none, or is an error."""

import obstore.store
import pytest

from tests.stores.kinds import opened, whole, write_folder
from xr_backend.errors import StoreError
from xr_backend.stores.base import Absent

KEY, DATA = "t/c/0", b"0123456789"
PAGE, HTML = b"\n<!DOCTYPE html><title>Sign in</title>", {"Content-Type": "text/html"}
CLIENTS = ["ours", "fsspec", "fsspec cache", "bucket", "signed", "obstore"]


@pytest.fixture(params=CLIENTS)
def client_kind(request):
    return request.param


@pytest.fixture
def lenient():
    return True


@pytest.fixture
def store(web, tmp_path, client_kind, lenient):
    """It reads /b, where all is redirected. A 403 counts as absent, if it is the object's."""
    write_folder(tmp_path, {f"mirror/{KEY}": DATA, "blobs/1f2e": DATA})
    url, cache = f"{web.url}/b", {"cache_storage": str(tmp_path / "cache")}
    given = {
        "ours": (url,),
        "fsspec": (url, {"block_size": 0}),
        "fsspec cache": (f"simplecache::{url}", {"simplecache": cache}),
        "bucket": ("s3://b", {"anon": True, "endpoint_url": web.url}),
        "signed": ("s3://b", {"key": "k", "secret": "s", "endpoint_url": web.url}),
        "obstore": (obstore.store.HTTPStore(url, client_options={"allow_http": True}),),
    }
    return opened(*given[client_kind], forbidden_is_missing=lenient)


def lead(web, location, reply=None):
    def answer(request):
        if request.path.startswith("/b/"):
            return 302, {"Location": location.format(key=request.path[3:])}
        return reply

    web.fault = answer


@pytest.mark.parametrize("reply", [404, (404, HTML, PAGE), 403, (200, HTML, PAGE)], ids=str)
def test_a_login_page_is_neither_data_nor_a_hole(web, store, reply):
    lead(web, "/login;id=hunter2?state=hunter2&next=/b/{key}", reply)
    for read in (lambda: whole(store, KEY), lambda: store.open(KEY).read_tail(4)):
        with pytest.raises(StoreError, match="login") as caught:
            read()
        assert "hunter2" not in str(caught.value)


def test_a_login_that_is_asked_for_outright(web, store):
    web.fault = lambda _: 401
    with pytest.raises(StoreError, match="401"):
        whole(store, KEY)


def test_the_same_key_elsewhere_may_be_absent(web, store):
    lead(web, "/mirror/{key}?signature=1")
    assert whole(store, KEY) == DATA
    with pytest.raises(Absent):
        whole(store, "t/c/1")


def test_another_name_may_deliver_the_object(web, store):
    lead(web, "/blobs/1f2e")
    assert store.open(KEY).read(2, 5) == DATA[2:5]


@pytest.mark.parametrize("client_kind", ["ours"])
@pytest.mark.parametrize(
    ("location", "reply"),
    [
        ("/in", (200, {}, PAGE)),
        ("/in", (200, {"Content-Type": "application/json"}, b'{"error": "sign in"}')),
        ("/login/{key}", (200, HTML, b"Sign in")),
        ("/login?path={key}", 404),
        ("/portal?next=/b/{key}", 404),
    ],
)
def test_pages_in_disguise(web, store, location, reply):
    lead(web, location, reply)
    with pytest.raises(StoreError, match="redirects to"):
        whole(store, KEY)


@pytest.mark.parametrize("client_kind", ["bucket"])
def test_a_services_own_refusal_is_not_asked_for_twice(web, store):
    web.fault = lambda _: (404, {}, b"<Error><Code>NoSuchKey</Code></Error>")
    assert (store.get(KEY), len(web.requests)) == (None, 1)


@pytest.mark.parametrize("lenient", [False])
def test_other_ways_to_name_the_key(web, store):
    for location in ("/m/{key};jsessionid=1", "/m/{key}/content", "/download?path=/b/{key}"):
        lead(web, location, 404)
        assert store.get(KEY) is None


@pytest.mark.parametrize("lenient", [False, True])
def test_an_error_page_is_a_hole_only_if_declared(web, store, lenient):
    lead(web, "/404.html", 404)
    if lenient:
        assert store.get(KEY) is None
    else:
        with pytest.raises(StoreError, match="forbidden_is_missing"):
            store.get(KEY)


@pytest.mark.parametrize("client_kind", ["ours"])
def test_a_mirror_that_labels_everything_as_html(web, store):
    def mirror(body):
        def answer(request):
            if request.path.startswith("/b/"):
                return 302, {"Location": f"/m/{request.path[3:]}"}
            if "range" not in request.headers:
                return 200, HTML, body
            first, last = map(int, request.headers["range"][6:].split("-"))
            last = min(last, len(body) - 1)
            span = {"Content-Range": f"bytes {first}-{last}/{len(body)}"}
            return 206, HTML | span, body[first : last + 1]

        web.fault = answer

    mirror(b"\0" + DATA)
    assert (whole(store, KEY), store.open(KEY).read(3, 5)) == (b"\0" + DATA, b"23")
    mirror(b"{}")
    assert whole(store, "zarr.json") == b"{}"
    mirror(b"<!-- a comment -->" + PAGE)
    for key in (KEY, "zarr.json"):
        with pytest.raises(StoreError, match="sends a page"):
            store.open(key).read(3, 5)
