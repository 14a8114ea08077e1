"""What blocks are made of."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray


class Prototype(ABC):
    """Allocates blocks, and moves values between them and the host."""

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: np.dtype, order: Literal["C", "F"] = "C") -> Any:
        """A new block with undefined values."""

    @abstractmethod
    def from_host(self, values: NDArray[Any]) -> Any:
        """A block with these values. It may share their memory."""

    @abstractmethod
    def to_host(self, block: Any) -> NDArray[Any]:
        """The block's values. They may share its memory."""


@dataclass(frozen=True)
class NumPyPrototype(Prototype):
    def empty(self, shape: tuple[int, ...], dtype: np.dtype, order: Literal["C", "F"] = "C") -> Any:
        return np.empty(shape, dtype, order)

    def from_host(self, values: NDArray[Any]) -> Any:
        return values

    def to_host(self, block: Any) -> NDArray[Any]:
        return np.asarray(block)


NUMPY = NumPyPrototype()
