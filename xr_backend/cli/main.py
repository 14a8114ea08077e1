"""Choose a command, run it, and turn its failure into one message and an exit status."""

from __future__ import annotations

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any

import xr_backend
from xr_backend.errors import XrBackendError

# Each is a module of this package, with `add_arguments(parser)` and `run(args) -> int`.
COMMANDS = {
    "info": "Show a store's variables and their layout, with advice where it will be slow.",
    "verify": "Decode every chunk, and list what is damaged or absent.",
    "bench": "Measure how fast a store reads, beside the ceiling and zarr-python.",
    "convert": "Turn NetCDF files or a Zarr store into a sharded store.",
}
FAILED, INTERRUPTED = 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            args = _parser(words).parse_args(words)
            with _settings(args):
                return args.run(args)
    except BrokenPipeError:  # as in `xr-backend info STORE | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except (XrBackendError, OSError, ValueError) as error:
        _report("error", "bold red", error)
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED


def _parser(words: Sequence[str]) -> argparse.ArgumentParser:
    """Only the command that `words` name is imported, and given its arguments."""
    parser = argparse.ArgumentParser(prog="xr-backend", description=xr_backend.__doc__)
    parser.add_argument("--version", action="version", version=xr_backend.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name in words[:1]:
            module = import_module(f"{__package__}.{name}")
            module.add_arguments(command)
            command.add_argument(
                "--extra-codecs", metavar="ID,...", help="codecs of other packages to allow"
            )
            command.set_defaults(run=module.run)
    return parser


def _settings(args: argparse.Namespace) -> AbstractContextManager[Any]:
    """The flags that stand for settings, and so reach every store that a command opens."""
    import dask.config

    given = {"xr_backend.extra_codecs": args.extra_codecs}
    return dask.config.set({key: value for key, value in given.items() if value is not None})


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _report("warning", "yellow", message)


def _report(kind: str, style: str, message: object) -> None:
    from xr_backend.cli.terminal import console, text

    lines = [text(line) for line in str(message).splitlines()]
    console(stderr=True).print(text(f"{kind}:", style), *lines, soft_wrap=True)
