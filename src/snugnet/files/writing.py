"""Files that appear whole or not at all."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from snugnet.errors import InputError
from snugnet.files.ledger import PathLike, note_output, refuse_overwrite
from snugnet.files.signals import OrderlyStop


def reserve(path: PathLike) -> None:
    """Before the work: raise if `path` cannot be written, and let the job refuse to read it from now on."""
    note_output(path)
    with _parts([path], None):
        pass


def reserve_folder(path: PathLike) -> None:
    """Before the work: raise if files cannot be written to this folder, which need not exist yet."""
    nearest = next(folder for folder in (Path(path), *Path(path).absolute().parents) if os.path.lexists(folder))
    if not os.path.isdir(nearest):
        raise InputError(f"cannot make the directory {path}: {nearest} is not a directory")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"cannot write to the directory {path}: {nearest} is read-only")


@contextlib.contextmanager
def atomic_writers(*paths: PathLike, mode: int | None = None) -> Iterator[list[BinaryIO]]:
    """A stream for each path. When the block ends without an error all the files are replaced, and otherwise none.

    The first file is the one that refers to the others. Even a crash leaves it beside none of another generation.
    Without a `mode`, a file keeps the permissions of the one that it replaces.
    """
    with _parts(list(paths), mode) as (parts, stop):
        yield [part.stream for part in parts]
        for part in parts:
            part.close()
        stop.hold()
        if len(parts) == 1:
            os.replace(parts[0].scratch, parts[0].target)
        else:
            _replace_together(parts)


@contextlib.contextmanager
def atomic_writer(path: PathLike, mode: int | None = None) -> Iterator[BinaryIO]:
    """A stream whose content appears at `path` whole, when the block ends without an error, or not at all."""
    with atomic_writers(path, mode=mode) as [stream]:
        yield stream


def write_bytes(path: PathLike, content: bytes | bytearray | memoryview, mode: int | None = None) -> None:
    with atomic_writer(path, mode) as stream:
        stream.write(content)


class _Part:
    """A file that is being written beside the one that it will become."""

    stream: BinaryIO

    def __init__(self, path: PathLike) -> None:
        refuse_overwrite(path)
        self.replaced: os.stat_result | None = None
        with contextlib.suppress(FileNotFoundError):
            self.replaced = os.stat(path)
        if self.replaced and not stat.S_ISREG(self.replaced.st_mode):
            raise InputError(f"cannot write {path}: it is not a regular file")
        self.target = Path(os.path.realpath(path))
        self.scratch = self.target.parent / f".snugnet-{os.urandom(6).hex()}.part"

    def open(self, mode: int | None) -> None:
        inherited = self.replaced if mode is None else None
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
        self.stream = os.fdopen(os.open(self.scratch, flags, 0o600 if inherited else mode or 0o666), "wb")
        if inherited:
            # Not every user may give a file away, and not every file system has owners and modes.
            for owner in ((-1, inherited.st_gid), (inherited.st_uid, -1)) if hasattr(os, "chown") else ():
                with contextlib.suppress(OSError):
                    os.chown(self.scratch, *owner)
            with contextlib.suppress(OSError):
                os.chmod(self.scratch, stat.S_IMODE(inherited.st_mode))

    def close(self) -> None:
        self.stream.flush()
        if self.replaced:
            # Or a power cut could leave neither the old content nor the new.
            os.fsync(self.stream.fileno())
        self.stream.close()

    def discard(self) -> None:
        with contextlib.suppress(OSError, AttributeError):
            self.stream.close()
        with contextlib.suppress(OSError):
            self.scratch.unlink()


@contextlib.contextmanager
def _parts(paths: list[PathLike], mode: int | None) -> Iterator[tuple[list[_Part], OrderlyStop]]:
    parts: list[_Part] = []
    with OrderlyStop() as stop:
        try:
            for path in paths:
                parts.append(_Part(path))
                parts[-1].open(mode)
            yield parts, stop
        except OSError as error:
            raise InputError(f"cannot write {' and '.join(map(str, paths))}: {error.strerror or error}") from None
        finally:
            stop.hold()
            for part in parts:
                part.discard()


def _replace_together(parts: list[_Part]) -> None:
    """No system call renames two files, so the old ones step aside first, and return if anything fails."""
    aside = [(part.target, part.scratch.with_suffix(".old")) for part in parts if part.replaced]
    with contextlib.ExitStack() as undo:
        for source, destination in (*aside, *((part.scratch, part.target) for part in reversed(parts))):
            os.replace(source, destination)
            undo.callback(os.replace, destination, source)
        undo.pop_all()
    for _, old in aside:
        with contextlib.suppress(OSError):
            old.unlink()
