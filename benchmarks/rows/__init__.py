"""Every row by name. To add rows, add a module here with a dict ``ROWS`` of ``row.Row``.

The part of a name before its first hyphen is the row's kind, by which results are summed up.
"""

import importlib
import pkgutil

from ..row import Row

ROWS: dict[str, Row] = {}
for module in sorted(pkgutil.iter_modules(__path__), key=lambda module: module.name != "reads"):
    rows = importlib.import_module(f"{__name__}.{module.name}").ROWS
    if taken := ROWS.keys() & rows.keys():
        raise ValueError(f"{module.name}.py repeats the names of other rows: {sorted(taken)}")
    ROWS |= rows
