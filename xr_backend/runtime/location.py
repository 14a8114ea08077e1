"""Tell an error where it happened: low layers know what went wrong, high layers know where."""

from __future__ import annotations

from dataclasses import dataclass

from xr_backend.errors import XrBackendError


@dataclass(frozen=True, slots=True)
class Location:
    """As a context, it fills in the store, variable and key of our errors that pass through."""

    store: str | None = None
    variable: str | None = None
    key: str | None = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, XrBackendError):
            error.store = error.store or self.store
            error.variable = error.variable or self.variable
            error.key = error.key or self.key
