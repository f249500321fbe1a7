"""A progress bar that appears only on a terminal, and only once the work has proved slow."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

T = TypeVar("T")


def track(items: Iterable[T], label: str, total: int | None = None, delay: float = 1.0) -> Iterator[T]:
    """Yield `items`, with a bar on standard error after `delay` seconds."""
    if total is None and isinstance(items, Sized):
        total = len(items)
    remaining = iter(items)
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    deadline = time.monotonic() + delay
    for done, item in enumerate(remaining, 1):
        yield item
        if on_terminal and done != total and time.monotonic() >= deadline:
            yield from _with_bar(remaining, label, total, done)
            return


def _with_bar(items: Iterator[T], label: str, total: int | None, done: int) -> Iterator[T]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total, completed=done)
        for item in items:
            yield item
            bar.advance(task)
