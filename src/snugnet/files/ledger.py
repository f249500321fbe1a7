"""Keeps a job from writing over what it reads, whichever of the two it comes to first."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple, NoReturn

from snugnet.errors import InputError

PathLike = str | os.PathLike[str]
_Identity = tuple[int, int]


class _Ledger(NamedTuple):
    inputs: set[_Identity]
    outputs: dict[_Identity, PathLike]


_current: ContextVar[_Ledger | None] = ContextVar("ledger", default=None)


@contextlib.contextmanager
def guarded() -> Iterator[None]:
    """Within the block no file is both read and written, by any name or link. An inner block joins the outer."""
    token = _current.set(_current.get() or _Ledger(set(), {}))
    try:
        yield
    finally:
        _current.reset(token)


def note_read(path: PathLike) -> None:
    """For code that opens a user's file by itself. `read_bytes` and `read_text` do it already."""
    if (ledger := _current.get()) and (file := _identity(path)):
        if file in ledger.outputs:
            _refuse(ledger.outputs[file])
        ledger.inputs.add(file)


def note_output(path: PathLike) -> None:
    if (ledger := _current.get()) and (file := _identity(path)):
        if file in ledger.inputs:
            _refuse(path)
        ledger.outputs[file] = path


def was_read(path: PathLike) -> bool:
    ledger = _current.get()
    return ledger is not None and _identity(path) in ledger.inputs


def refuse_overwrite(output: PathLike, *inputs: PathLike) -> None:
    """Raise if writing `output` would replace one of `inputs`, or a file that this job has read."""
    file = _identity(output)
    if file and (was_read(output) or file in map(_identity, inputs)):
        _refuse(output)


def _identity(path: PathLike) -> _Identity | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _refuse(output: PathLike) -> NoReturn:
    raise InputError(f"{output} is the input file, or one of them; choose another name for the output")
