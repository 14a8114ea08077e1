"""Make obstore sign in with the credentials that were given, and with no one else's.

It starts from the environment's variables, and cannot be told to forget one.
"""

from __future__ import annotations

import json
import os
from typing import Any

from xr_backend.errors import UnsupportedError

CREDENTIALS = {
    "s3": {"access_key_id", "secret_access_key", "session_token"},
    "gcs": {"service_account_key", "application_credentials"},
    "azure": {"account_key", "sas_key", "client_secret"},
}
"""The entries of a bucket's config that say who is asking."""

_AZURE_TYPES = {
    "account_key": "access_key",
    "sas_key": "sas_token",
    "client_secret": "client_secret",
}
_GOOGLE_TYPES = ("service_account", "authorized_user")
_GOOGLE_RIVALS = (  # these outrank a credentials file
    "GOOGLE_BEARER_TOKEN",
    "GOOGLE_SERVICE_ACCOUNT",
    "GOOGLE_SERVICE_ACCOUNT_PATH",
    "GOOGLE_SERVICE_ACCOUNT_KEY",
    "SERVICE_ACCOUNT",
)


def given(service: str, config: dict[str, Any]) -> set[str]:
    return {name for name in CREDENTIALS[service] if config.get(name)}


def are_whole(service: str, config: dict[str, Any]) -> bool:
    """Whether the config's credentials need no others."""
    names = given(service, config)
    return names >= {"access_key_id", "secret_access_key"} if service == "s3" else bool(names)


def s3_keys(config: dict[str, Any]) -> dict[str, str]:
    """The given credentials. The environment adds to them only if the key is its own."""
    keys = {name: config[name] for name in given("s3", config)}
    if (own := os.getenv("AWS_ACCESS_KEY_ID")) == keys.get("access_key_id", own):
        around = {name: os.getenv(f"AWS_{name.upper()}") for name in CREDENTIALS["s3"]}
        keys = {name: value for name, value in around.items() if value} | keys
    if not are_whole("s3", keys):
        raise UnsupportedError(
            "storage_options hold only part of a credential, and the environment does not hold "
            "the rest of it. Give 'key' and 'secret' together, with their 'token' if any."
        )
    return keys


def signs(config: dict[str, Any]) -> bool:
    """Whether obstore signs its requests to S3."""
    skips = os.getenv("AWS_SKIP_SIGNATURE", "").lower() in ("1", "true", "on", "yes", "y")
    return not config.get("skip_signature", skips and not given("s3", config))


def client_arguments(service: str, config: dict[str, Any]) -> dict[str, Any]:
    """The `config` and, if one is needed, the `credential_provider` for obstore's store."""
    if config.get("skip_signature"):
        # Without a provider, Google's default credentials file is parsed even so.
        unused = _provider(token="") if service == "gcs" else {}
        return {"config": config} | unused
    if not (names := given(service, config)):
        return {"config": config}
    config = config | {"skip_signature": False}
    if service == "azure":
        kind = next(kind for name, kind in _AZURE_TYPES.items() if name in names)
        return {"config": config | {"credential_type": kind}}
    if service == "gcs":
        if rival := google_rival(config):
            raise UnsupportedError(
                f"obstore would use {rival} in place of the 'token' in storage_options. Unset "
                "that variable, or: pip install gcsfs"
            )
        return {"config": config}
    keys = s3_keys(config)
    token = keys.pop("session_token", None)
    return {"config": config | keys} | _provider(**keys, token=token)


def google_rival(config: dict[str, Any]) -> str | None:
    """A variable that obstore would prefer to the credentials in the config."""
    replaced = "GOOGLE_SERVICE_ACCOUNT_KEY" if config.get("service_account_key") else None
    return next((name for name in _GOOGLE_RIVALS if name in os.environ and name != replaced), None)


def foreign_google_type(config: dict[str, Any]) -> str | None:
    """The type of the credentials file that obstore would read, if it cannot use that type."""
    if config.get("skip_signature") or config.get("service_account_key") or google_rival({}):
        return None
    folder = os.getenv("APPDATA", "") if os.name == "nt" else os.path.expanduser("~/.config")
    path = (
        config.get("application_credentials")
        or os.getenv("GOOGLE_APPLICATION_CREDENTIALS")
        or os.path.join(folder, "gcloud", "application_default_credentials.json")
    )
    try:
        with open(path, "rb") as file:
            kind = json.load(file)["type"]
    except (OSError, ValueError, LookupError, TypeError):
        return None
    return None if kind in _GOOGLE_TYPES else str(kind)


def _provider(**credential: Any) -> dict[str, Any]:
    return {"credential_provider": lambda: credential | {"expires_at": None}}
