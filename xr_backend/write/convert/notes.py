"""Warnings, gathered so that a thousand files do not repeat one a thousand times."""

from __future__ import annotations

import warnings
from collections.abc import Hashable
from dataclasses import dataclass, field


@dataclass
class Notes:
    _topics: dict[Hashable, dict[str, str]] = field(default_factory=dict)

    def add(self, topic: Hashable, owner: str, message: str) -> None:
        """A topic gets its first message, and the names of its other variables and groups."""
        self._topics.setdefault(topic, {}).setdefault(owner, message)

    def warn(self) -> None:
        for messages in self._topics.values():
            first, *others = messages
            also = f" Likewise for {', '.join(map(repr, others))}." if others else ""
            warnings.warn(messages[first] + also, stacklevel=1)
