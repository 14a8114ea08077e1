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
def store(web, tmp_path, client_kind):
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
    return opened(*given[client_kind], forbidden_is_missing=True)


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
        ("/login", (200, {}, PAGE)),
        ("/login", (200, {"Content-Type": "application/json"}, b'{"error": "sign in"}')),
        ("/login/{key}", (200, HTML, b"Sign in")),
        ("/error/0", 404),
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
