import os

import pytest

from xr_backend.kernels import native
from xr_backend.runtime.options import Options


@pytest.fixture(autouse=True)
def _built():
    if not native.in_use(Options()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the kernels were not built")


@pytest.fixture
def handed_back(monkeypatch):
    """A list that grows with each tile that the kernel leaves to the NumPy path."""
    left, run = [], native.Placing._run

    def noting(self, function, *source):
        present = run(self, function, *source)
        if present is None:
            left.append(function.__name__)
        return present

    monkeypatch.setattr(native.Placing, "_run", noting)
    return left
