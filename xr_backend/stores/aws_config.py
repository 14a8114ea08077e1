"""The S3 endpoint and region that AWS's own tools would use. obstore reads none of their files."""

from __future__ import annotations

import configparser
import os
import re
from contextlib import suppress

from xr_backend.errors import StoreError

ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
_FILES = {"AWS_CONFIG_FILE": "~/.aws/config", "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}
_SECTION_OR_SETTING = re.compile(r"\s*(?:\[[^]#]+\]|\w[^=:#]*[=:])")

Sections = dict[str, dict[str, str]]


def paths() -> list[str]:
    """Those of the config file and of the credentials file."""
    return [os.path.expanduser(os.environ.get(name, usual)) for name, usual in _FILES.items()]


def configured() -> dict[str, str]:
    """`endpoint` and `region`, where they are set. The order of the sources is botocore's."""
    config, credentials = map(_read, paths())
    name = os.getenv("AWS_DEFAULT_PROFILE") or os.getenv("AWS_PROFILE") or "default"
    profile = config.get(f"profile {name}", config.get("default", {}) if name == "default" else {})
    profile |= credentials.get(name, {})
    region = os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION") or profile.get("region")
    found = {"endpoint": _endpoint(profile, config), "region": region}
    return {setting: value for setting, value in found.items() if value}


def _endpoint(profile: dict[str, str], config: Sections) -> str | None:
    ignore = "ignore_configured_endpoint_urls"
    if (os.getenv(f"AWS_{ignore.upper()}") or profile.get(ignore, "")).lower() == "true":
        return None
    if endpoint := next(filter(None, map(os.getenv, ENDPOINT_VARIABLES)), None):
        return endpoint
    if (name := profile.get("services")) and f"services {name}" not in config:
        raise StoreError(
            f"The AWS profile names the section [services {name}], which {paths()[0]!r} lacks. "
            "Add it, or pass 'endpoint_url' in storage_options."
        )
    lines = config.get(f"services {name}", {}).get("s3", "").splitlines()
    s3 = {key.strip(): value.strip() for key, _, value in (line.partition("=") for line in lines)}
    return s3.get("endpoint_url") or profile.get("endpoint_url")


def _read(path: str) -> Sections:
    """A line that means nothing to us must not hide the others, or stop the store."""
    parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=["#"])
    with suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
        parser.read_file(["[before any section]", *filter(_SECTION_OR_SETTING.match, file)])
    sections = parser.sections()
    return {" ".join(name.replace('"', "").split()): dict(parser[name]) for name in sections}
