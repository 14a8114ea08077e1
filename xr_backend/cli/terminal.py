"""Output for a terminal, in which text from a store stays text."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn
from rich.text import Text


def console(*, stderr: bool = False) -> Console:
    """It takes nothing in a string for markup. Pass what comes from a store through `text`."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def text(value: object, style: str = "") -> Text:
    """`value` on one line, with escape codes and other unprintable characters spelled out."""
    return Text("".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value)), style)


@contextmanager
def progress(title: str) -> Iterator[Callable[[int, int], None]]:
    """A bar on stderr, if that is a terminal. Call it with the work done and the total.

    `title` is our own wording, never a store's.
    """
    screen = console(stderr=True)
    columns = *Progress.get_default_columns(), TimeElapsedColumn()
    with Progress(*columns, console=screen, transient=True, disable=not screen.is_terminal) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
