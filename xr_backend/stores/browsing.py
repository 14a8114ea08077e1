"""One GET, with its retries, through whatever redirects and logins it meets."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable
from functools import cached_property, partial
from typing import Any, TypeVar
from urllib.parse import unquote

from urllib3 import BaseHTTPResponse

from xr_backend.errors import StoreError
from xr_backend.runtime.options import Remote
from xr_backend.stores.connections import Origin, answer, retry_after
from xr_backend.stores.logins import Login, LoginAttempt, login_for
from xr_backend.stores.redirects import LOGIN_REMEDY, shown
from xr_backend.stores.retry import Transient, may_pass, retrying

T = TypeVar("T")

Use = Callable[[BaseHTTPResponse, str | None], T]
"""Makes something of a reply. It is also given the URL where redirects ended, if there were any."""

_REQUESTS = 16  # in one chain of redirects


class Browser:
    """It asks the server at `home`. Only that sees `headers`, and only `user` its cookies."""

    def __init__(
        self, home: str, headers: dict[str, str], user: Hashable, use_netrc: bool, settings: Remote
    ) -> None:
        self.home, self.settings = home, settings
        self._headers, self._user, self._use_netrc = headers, user, use_netrc
        self._known: Login | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker has its own proxy, netrc file and cookies."""
        return Browser, (self.home, self._headers, self._user, self._use_netrc, self.settings)

    def get(self, target: str, headers: dict[str, str], use: Use[T]) -> T:
        """What `use` makes of the reply. Failures that may pass, in `use` too, are retried."""
        return retrying(lambda: self._attempt(target, headers, use), self.settings)

    @cached_property
    def _origin(self) -> Origin:
        return Origin(self.home, self.settings)

    @property
    def _login(self) -> Login:
        """A forked child takes a new one, since a thread may have held a lock of the old."""
        if self._known is None or self._known.pid != os.getpid():
            self._known = login_for(self.home, self._headers, self._user, use_netrc=self._use_netrc)
        return self._known

    def _attempt(self, asked: str, headers: dict[str, str], use: Use[T]) -> T:
        login, origin, target, was_secure = self._login, self._origin, asked, False
        turn, result = LoginAttempt(login), list[T]()

        def receive(url: str, moved: bool, response: BaseHTTPResponse) -> str | None:
            """Where the reply redirects to, if it is not the last."""
            if cookies := response.headers.getlist("Set-Cookie"):
                login.keep_cookies(url, cookies)
                turn.got_cookie = True
            if may_pass(response.status):
                raise Transient(answer(response), wait=retry_after(response))
            if location := response.get_redirect_location():
                return location
            turn.end()
            result.append(use(response, url if moved else None))
            return None

        try:
            hop = 0
            while hop < _REQUESTS:
                sent = login.headers(origin.url, target, was_secure=was_secure) | headers
                location = origin.get(target, sent, partial(receive, origin.url + target, hop > 0))
                if location is None:
                    return result[0]
                was_secure |= origin.url.startswith("https:")
                origin, target = origin.follow(target, location)
                hop += 1
                if _name(target) != _name(asked):
                    if not turn.leave():
                        origin, target, hop = self._origin, asked, 0
                elif login.is_home(origin.url):
                    turn.arrive()
        finally:
            turn.end()
        raise StoreError(
            f"The server redirects to {shown(origin.url + target)!r}, which leads nowhere. "
            + LOGIN_REMEDY
        )


def _name(target: str) -> str:
    return unquote(target.partition("?")[0]).rpartition("/")[2]
