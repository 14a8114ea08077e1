"""No secret shows in a name, an identity, or an error with everything attached to it."""

import traceback

import pytest

from tests.stores.kinds import opened, whole
from xr_backend.errors import XrBackendError
from xr_backend.stores.redact import public_url

SECRET = "hunter2hunter2"


def sources(server):
    url = server.url
    with_user = url.replace("//", f"//me:{SECRET}@")
    connection = f"AccountName=me;BlobEndpoint={url};SharedAccessSignature=sv=1&sig={SECRET}"
    return {
        "password": (with_user, None),
        "query": (f"{url}/s?sig={SECRET}", None),
        "zip": (f"{url}/s.zip?sig={SECRET}", None),
        "header": (url, {"headers": {"Authorization": f"Bearer {SECRET}"}}),
        "bad header": (url, {"headers": {"Authorization": f"Bearer {SECRET}\n"}}),
        "bad port": (f"{with_user}x/s", None),
        "fsspec": (f"{with_user}/s?sig={SECRET}", {"block_size": 0}),
        "chained": (f"zip::{with_user}/s.zip?sig={SECRET}", None),
        "unknown": (f"nosuch://me:{SECRET}@host/s", None),
        "s3": ("s3://b", {"key": SECRET, "secret": SECRET, "token": SECRET, "endpoint_url": url}),
        "azure": ("az://b", {"connection_string": connection}),
    }


@pytest.mark.parametrize("fault", [400, 403, 503, "reset", "redirect"])
def test_nothing_shows_a_secret(web, fault):
    def answer(request):
        if fault == "redirect":
            return 302, {"Location": request.target}
        echo = f"\x1b[31m{request.target} {request.headers}".encode()
        return (fault, {}, echo) if isinstance(fault, int) else fault

    web.fault = answer
    for name, (url, options) in sources(web).items():
        shown = []
        with pytest.raises(XrBackendError) as caught:  # noqa: PT012 - either step may fail
            store = opened(url, options, retries=0)
            shown += [repr(store), store.name, repr(store.identity)]
            whole(store, "k")
        error = caught.value
        shown += traceback.format_exception(error)
        while error:
            shown.append(repr(error))
            error = error.__cause__ or error.__context__
        assert SECRET not in " ".join(shown), name
        assert str(caught.value).isprintable(), name


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:p@ss@host/a@b?x=1", "https://host/a@b"),
        ("zip://a::https://host/b.zip?x=1", "zip://a::https://host/b.zip"),
        ("abfs://box@me.dfs.core.windows.net/a", "abfs://box@me.dfs.core.windows.net/a"),
    ],
)
def test_public_url(url, shown):
    assert public_url(url) == shown
