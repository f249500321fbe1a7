"""Scoring a stream of samples here, in several processes or on any executor, with the outcomes in order."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import uuid
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor
from dataclasses import replace
from typing import Any

from snugnet.data.image_files import Encoded, is_image
from snugnet.data.labelled import Unreadable
from snugnet.errors import SnugnetError
from snugnet.jobs.evaluate.scorer import Case, Outcome, Scorer

_Item = Case | Unreadable
_Scored = tuple[_Item, Outcome | None]

_TASK_SAMPLES = 32
_TASK_BYTES = 4 << 20
_TASKS_PER_WORKER = 2
_ASSUMED_WORKERS = 8

_held = threading.local()
"""A worker's last scorer. Each thread has its own, since calls on one session take turns."""


def outcomes(
    scorer: Scorer, items: Iterable[_Item], jobs: int, executor: Executor | None
) -> Generator[_Scored, None, None]:
    """Only a few samples for each worker are read ahead."""
    if executor is None and jobs == 1:
        yield from ((item, scorer.score(item) if isinstance(item, Case) else None) for item in items)
        return
    try:
        if executor is not None:
            yield from _on_executor(scorer, items, executor, _ASSUMED_WORKERS if jobs == 1 else jobs)
            return
        # A fork does not run the caller's script again, which would need a guard around its top level.
        context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        with ProcessPoolExecutor(jobs, context, initializer=_follow_parent) as pool:
            yield from _on_executor(scorer, items, pool, jobs)
    except BrokenExecutor:
        raise SnugnetError("a worker ended before its work was done; it may have run out of memory") from None


def _on_executor(scorer: Scorer, items: Iterable[_Item], executor: Executor, workers: int) -> Iterator[_Scored]:
    """The models go with the first tasks, and later only with a task that came back from a worker that lacks them."""
    key, packed = uuid.uuid4().hex, pickle.dumps(scorer)
    waiting: deque[tuple[list[_Item], Future[list[Outcome] | None]]] = deque()

    def submit(task: list[_Item], with_models: bool) -> Future[list[Outcome] | None]:
        cases = pickle.dumps([replace(item, label=None) for item in task if isinstance(item, Case)])
        return executor.submit(_score_task, key, packed if with_models else None, cases)

    def oldest() -> Iterator[_Scored]:
        task, future = waiting[0]
        results = future.result()
        if results is None:
            waiting[0] = task, submit(task, with_models=True)
            # The others that came back go again at once too, or new workers would start one after another.
            for place, (other, sent) in enumerate(list(waiting)):
                if sent.done() and not sent.exception() and sent.result() is None:
                    waiting[place] = other, submit(other, with_models=True)
            results = waiting[0][1].result() or []
        waiting.popleft()
        remaining = iter(results)
        return ((item, next(remaining) if isinstance(item, Case) else None) for item in task)

    try:
        for number, task in enumerate(_tasks(items)):
            waiting.append((task, submit(task, with_models=number < min(workers, _ASSUMED_WORKERS))))
            if len(waiting) > _TASKS_PER_WORKER * workers:
                yield from oldest()
        while waiting:
            yield from oldest()
    finally:
        for _, future in waiting:
            future.cancel()


def _tasks(items: Iterable[_Item]) -> Iterator[list[_Item]]:
    """The first ones are short, so that a small set is shared out too."""
    task: list[_Item] = []
    size, length = 0, 1
    for item in items:
        task.append(item)
        size += sum(map(_size, (*item.parts, item.truth))) if isinstance(item, Case) else 0
        if len(task) >= length or size >= _TASK_BYTES:
            yield task
            task, size, length = [], 0, min(length + 1, _TASK_SAMPLES)
    if task:
        yield task


def _size(part: Any) -> int:
    if isinstance(part, Encoded):
        return len(part.content)
    return int(4 * part.width * part.height if is_image(part) else getattr(part, "nbytes", 0))


def _score_task(key: str, packed: bytes | None, cases: bytes) -> list[Outcome] | None:
    if getattr(_held, "key", None) != key:
        if packed is None:
            return None
        _held.scorer, _held.key = pickle.loads(packed), key
    return [_held.scorer.score(case) for case in pickle.loads(cases)]


def _follow_parent() -> None:
    """Ctrl-C is the parent's to report, and a worker must not outlive a parent that was killed."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
