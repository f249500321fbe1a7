"""Reading and writing files, so that a failure is one clear line and leaves nothing half written."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from snugnet.errors import InputError

PathLike = str | os.PathLike[str]


def read_bytes(path: PathLike) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


@contextlib.contextmanager
def atomic_writer(path: PathLike, mode: int = 0o666) -> Iterator[BinaryIO]:
    """A stream whose content appears at `path` whole, when the block ends without an error, or not at all."""
    target = Path(os.path.realpath(path))
    scratch = target.parent / f".snugnet-{os.urandom(6).hex()}.part"
    try:
        if target.exists() and not target.is_file():
            raise InputError(f"cannot write {path}: it is not a regular file")
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
        with os.fdopen(os.open(scratch, flags, mode), "wb") as stream:
            yield stream
        os.replace(scratch, target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def write_bytes(path: PathLike, content: bytes | bytearray | memoryview, mode: int = 0o666) -> None:
    with atomic_writer(path, mode) as stream:
        stream.write(content)


def refuse_overwrite(output: PathLike, *inputs: PathLike) -> None:
    """Raise if writing `output` would replace one of `inputs`."""
    for source in inputs:
        if os.path.exists(output) and os.path.exists(source) and os.path.samefile(output, source):
            raise InputError(f"{output} is the input file; choose another name for the output")
