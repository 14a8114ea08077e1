"""Every name, signature, setting and flag that programs may rely on is in public_surface.txt.

A line there may be added, or gain a keyword with a default. None may be removed or changed.
"""

import dataclasses
import inspect
from pathlib import Path

import xr_backend as xb
from xr_backend.api.counting import Counters
from xr_backend.api.explanation import Explanation
from xr_backend.api.verification import Report
from xr_backend.check.findings import Finding
from xr_backend.cli import main
from xr_backend.engine.entrypoint import Entrypoint
from xr_backend.runtime.options import Options

RESULTS = [Counters, Explanation, Finding, Report]  # programs get these, and never make them
NOT_CONSTRUCTED = [xb.Array, xb.MultiArray, xb.Prototype, *RESULTS]
PROTOCOLS = (
    "array",
    "bool",
    "cupy_get_ndarray",
    "dlpack",
    "dlpack_device",
    "getitem",
    "len",
    "setitem",
)


def signature(function):
    found = inspect.signature(function)
    kept = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return str(inspect.Signature(kept))


def members(kind):
    if kind not in NOT_CONSTRUCTED:
        yield kind.__name__ + signature(kind)
    public = {name for name in dir(kind) if name[0] != "_" or name.strip("_") in PROTOCOLS}
    for name in sorted(public | set(getattr(kind, "__dataclass_fields__", ()))):
        member = getattr(kind, name, None)
        yield f"{kind.__name__}.{name}{signature(member) if callable(member) else ''}"


def settings(section, prefix):
    for name, value in vars(section).items():
        if dataclasses.is_dataclass(value):
            yield from settings(value, f"{prefix}.{name}")
        else:
            yield f"{prefix}.{name}"


def flags(command):
    parser = main._parser([command])._subparsers._group_actions[0].choices[command]
    for action in parser._actions:
        choices = f" {'|'.join(action.choices)}" if action.choices else ""
        yield f"xr-backend {command} {' '.join(action.option_strings) or action.metavar}{choices}"


def surface():
    for name in xb.__all__:
        if inspect.isclass(value := getattr(xb, name)):
            yield from members(value)
        elif callable(value):
            yield name + signature(value)
    for kind in RESULTS:
        yield from members(kind)
    for name in xb.errors.__all__:
        yield f"errors.{name}({', '.join(b.__name__ for b in getattr(xb.errors, name).__bases__)})"
    for keyword in list(inspect.signature(Entrypoint.open_dataset).parameters.values())[2:]:
        yield f"engine keyword {keyword.name}={keyword.default!r}"
    yield from settings(Options(), "setting xr_backend")
    for command in main.COMMANDS:
        yield from flags(command)


def test_the_surface_is_the_promised_one():
    promised = Path(__file__).with_name("public_surface.txt").read_text().splitlines()
    assert list(surface()) == promised
