"""What a store shows to web servers: its headers, passwords from .netrc, and cookies."""

from __future__ import annotations

import base64
import functools
import netrc
import os
import re
import threading
import warnings
from collections.abc import Hashable
from email.message import Message
from http.cookiejar import CookieJar, DefaultCookiePolicy
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit
from urllib.request import Request

from xr_backend.stores.locks import thread_lock

_KEPT = 64  # the logins that a process remembers
_SIGNED = re.compile(r"[?&](?:x-\w+-)?sig(?:nature)?=", re.I)  # S3 refuses a password beside it


class Login:
    """One user's standing with the server at `home`, and with those that it redirects to."""

    def __init__(self, home: str, headers: dict[str, str], passwords: dict[str, str]) -> None:
        self._home, self._headers, self._passwords = home, headers, passwords
        strict = DefaultCookiePolicy.DomainStrictNonDomain  # no Domain means no subdomains
        self._jar = CookieJar(DefaultCookiePolicy(strict_domain=True, strict_ns_domain=strict))
        self._has_cookies = False
        self.pid, self.lock = os.getpid(), threading.Lock()
        self.count = 0  # how often a thread has logged in
        self.expected = True  # whether the last redirect to another name was a login
        self.helps = True  # whether one request's login serves the others

    def is_home(self, origin: str) -> bool:
        return origin in (self._home, self._home.replace("http:", "https:", 1))

    def headers(self, origin: str, target: str, *, was_secure: bool) -> dict[str, str]:
        """The secrets for one request. `was_secure` is whether HTTPS led to it."""
        at_home, headers = self.is_home(origin), {}
        password = self._passwords and self._passwords.get(urlsplit(origin).hostname or "")
        is_safe = at_home or not was_secure or origin.startswith("https:")
        if password and is_safe and not _SIGNED.search(target):
            headers["authorization"] = password
        if at_home:
            headers |= self._headers
        if self._has_cookies:
            self._jar.add_cookie_header(request := Request(origin + target))
            if cookies := request.get_header("Cookie"):
                headers["cookie"] = _merged(headers.get("cookie", ""), cookies)
        return headers

    def keep_cookies(self, url: str, values: list[str]) -> None:
        """One that came over HTTPS never goes back over HTTP, whether or not it says so."""
        message = Message()
        for value in values:
            message["Set-Cookie"] = f"{value}; Secure" if url.startswith("https:") else value
        reply: Any = SimpleNamespace(info=lambda: message)
        self._jar.extract_cookies(reply, Request(url))
        self._has_cookies = True


class LoginAttempt:
    """One request's part in letting one thread log in for all.

    A login leads away from the object's name and back again, and leaves a cookie. Where redirects
    turn out to do otherwise, requests stop waiting for each other.
    """

    def __init__(self, login: Login) -> None:
        self._login, self._count = login, login.count
        self._left = self._holding = self._came_back = self._restarted = self.got_cookie = False

    def leave(self) -> bool:
        """Wait to follow a redirect to another name. False if another thread has logged in since
        the request was sent, so that it had better be sent again. That happens only once."""
        login = self._login
        if self._left:
            return True
        if self._restarted:
            login.expected = login.helps = False
        if login.expected:
            self._holding = login.lock.acquire()
        self._left = self._restarted or login.count == self._count
        self._restarted = not self._left
        if not (self._left and login.expected):
            self._release()
        return self._left

    def arrive(self) -> None:
        """A redirect leads to the object's name at home."""
        self._came_back = self._left

    def end(self) -> None:
        if self._left:
            self._login.expected = self._came_back and self.got_cookie and self._login.helps
            self._login.count += self._login.expected
        self._left = False
        self._release()

    def _release(self) -> None:
        if self._holding:
            self._holding = False
            self._login.lock.release()


def login_for(home: str, headers: dict[str, str], user: Hashable, *, use_netrc: bool) -> Login:
    """Equal arguments share a login, as the copies of a store that a worker unpickles must."""
    lowered = tuple((name.lower(), value) for name, value in headers.items())
    passwords = tuple(_read_netrc().items()) if use_netrc else ()
    with thread_lock("logins"):
        return _login(home, lowered, passwords, (user, os.getpid()))


@functools.lru_cache(_KEPT)
def _login(home: str, headers: Any, passwords: Any, user: Hashable) -> Login:
    return Login(home, dict(headers), dict(passwords))


def _read_netrc() -> dict[str, str]:
    """The Authorization header for each host. The `default` entry belongs to none."""
    given = os.environ.get("NETRC")
    paths = map(os.path.expanduser, [given] if given else ["~/.netrc", "~/_netrc"])
    if (path := next(filter(os.path.exists, paths), None)) is None:
        return {}
    try:
        entries = netrc.netrc(path).hosts
    except OSError as error:
        problem = error.strerror
    except (netrc.NetrcParseError, UnicodeError):  # their messages may quote a password
        problem = "it is not in the netrc format"
    else:
        return {
            host.lower(): "Basic " + base64.b64encode(f"{user or account}:{word}".encode()).decode()
            for host, (user, account, word) in entries.items()
            if host != "default"
        }
    message = f"Going on without {path!r}: {problem}. Correct it, or name another in NETRC."
    warnings.warn(message, RuntimeWarning, stacklevel=1)
    return {}


def _merged(given: str, newer: str) -> str:
    pairs = filter(None, map(str.strip, f"{given};{newer}".split(";")))
    return "; ".join({pair.partition("=")[0]: pair for pair in pairs}.values()) if given else newer
