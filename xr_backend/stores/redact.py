"""Keep credentials out of everything that is shown."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

_USER = re.compile(r"(?<=://)([^/\s]*)@")
_QUERY = re.compile(r"(\b(?:https?|s3a?|gc?s|az|abfss?)://[^\s?]*)\?((?:(?!::)[^\s'\"])*)", re.I)
_CONTAINER = re.compile(r"\b(abfss?)://([\w$-]+)@")  # names a container, not a user
_SECRET_NAME = re.compile(r"key|secret|token|passw|sas|auth|cred|connection|header|cookie", re.I)


def public_url(text: str) -> str:
    """The text, with no user, password or query in its URLs."""
    text = _CONTAINER.sub("\\1://\\2\0", text)
    return _QUERY.sub(r"\1", _USER.sub("", text)).replace("\0", "@")


def digest(*values: Any) -> str:
    """Tells values apart without showing them."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]


def cloud_variables() -> dict[str, str]:
    """The part of the environment that obstore reads when it makes a client."""
    prefixes = ("AWS_", "AZURE_", "GOOGLE_")
    return {name: os.environ[name] for name in sorted(os.environ) if name.startswith(prefixes)}


def describe(error: BaseException, *holders: Any) -> str:
    """One printable line on another library's error, without the secrets in any of `holders`.

    Raise it outside the `except` block, so that the original does not stay attached.
    """
    text = str(error).partition("\n\nDebug source")[0]
    # An error document may quote the signed request, so only its code is kept.
    code = re.search(r"<Code>([\w.]+)</Code>", text)
    text = re.split(r"<\?xml|<Error|<!DOCTYPE|<html", text)[0] + (code[1] if code else "")
    known = _secrets([cloud_variables(), *holders])
    secrets = {form for s in known for form in (s, quote(s, ""), unquote(s))}
    text = public_url(text)
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) > 3:
            text = text.replace(secret, "***")
    line = "".join(c if c.isprintable() else " " for c in " ".join(text.split()))[:500]
    return f"{type(error).__name__}: {line}".rstrip(".: ")


def _secrets(value: Any, secret: bool = False) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            if name not in ("fo", "refs") or isinstance(item, str):  # references are many
                yield from _secrets(item, secret or bool(_SECRET_NAME.search(str(name))))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _secrets(item, secret)
    elif isinstance(value, str):
        if secret:
            yield value
        yield from (user.partition(":")[2] or user for user in _USER.findall(value))
        yield from (query for _, query in _QUERY.findall(value))
