"""From the `prototype=` option to a prototype."""

from __future__ import annotations

from typing import Any

from xr_backend.memory.prototype import NUMPY, Prototype


def resolve_prototype(choice: Any) -> Prototype:
    if isinstance(choice, Prototype):
        return choice
    if choice == "numpy":
        return NUMPY
    raise ValueError(f"prototype must be 'numpy' or a Prototype, not {choice!r}.")
