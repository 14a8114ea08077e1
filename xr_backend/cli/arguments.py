"""Arguments that several commands take."""

from __future__ import annotations

import argparse
import json
from contextlib import suppress
from typing import Any


def add_store_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE", help="a path or a URL")
    parser.add_argument("--group", default="", help="the group to look in (default: the root)")
    parser.add_argument(
        "--storage-options", type=json_object, metavar="JSON", help="as for open_dataset"
    )


def json_object(given: str) -> dict[str, Any]:
    """argparse's own message would repeat the value, and any secret in it."""
    with suppress(ValueError):
        if isinstance(value := json.loads(given), dict):
            return value
    raise argparse.ArgumentTypeError('must be a JSON object, such as {"anon": true}')
