"""A progress bar."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn


def can_show() -> bool:
    return _screen().is_terminal


def _screen() -> Console:
    return Console(stderr=True, markup=False, emoji=False, highlight=False)


@contextmanager
def progress_bar(title: str, *, show: bool = True) -> Iterator[Callable[[int, int], None]]:
    """A bar on stderr, if that is a terminal. It gives what takes the work done and the total.

    `title` is our own wording, never a store's.
    """
    screen = _screen()
    columns = *Progress.get_default_columns(), TimeElapsedColumn()
    if not (show and screen.is_terminal):  # some releases of rich end a disabled bar with a newline
        yield lambda done, total: None
        return
    with Progress(*columns, console=screen, transient=True) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
