"""Stand in front of another library's function."""

from __future__ import annotations

import functools
import importlib
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def wrap(module_name: str, name: str, diverted: Callable[..., Any], positional: int = 1) -> None:
    """Replace a module's function, or `Class.method`, by `diverted`, which gets the original first.

    A call that names the arguments which `diverted` looks at goes to the original. If the
    function has gone, nothing is done.
    """
    with suppress(ImportError, AttributeError):
        with warnings.catch_warnings(action="ignore"):  # the user did not ask for this import
            module = importlib.import_module(module_name)
        *path, name = name.split(".")
        owner = functools.reduce(getattr, path, module)
        own = getattr(owner, name)

        @functools.wraps(own)
        def wrapper(*args: Any, **options: Any) -> Any:
            if len(args) < positional:
                return own(*args, **options)
            return diverted(own, *args, **options)

        setattr(owner, name, wrapper)
