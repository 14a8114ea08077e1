"""Output for a terminal, in which text from a store stays text."""

from __future__ import annotations

from rich.console import Console
from rich.text import Text


def console(*, stderr: bool = False) -> Console:
    """It takes nothing in a string for markup. Pass what comes from a store through `text`."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def text(value: object, style: str = "") -> Text:
    """`value` on one line, with escape codes and other unprintable characters spelled out."""
    return Text("".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value)), style)
