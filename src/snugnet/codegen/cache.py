"""Compiled kernels and planned images on disk. Whatever goes wrong here costs only the time to make them again."""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from llvmlite import binding

from snugnet.errors import SnugnetError
from snugnet.files import atomic_writer

_DIGEST_BYTES = 32


def directory() -> Path:
    """SNUGNET_CACHE, or the platform's place for a user's caches."""
    if chosen := os.environ.get("SNUGNET_CACHE"):
        return Path(os.path.expanduser(chosen))
    from platformdirs import user_cache_path

    return user_cache_path("snugnet", appauthor=False)


@cache
def source_digest(package: str) -> bytes:
    """Of LLVM's release and the code of one of snugnet's packages, or with "" of all."""
    digest = hashlib.sha256(f"{binding.llvm_version_info} {binding.get_process_triple()}".encode())
    for folder, inner, names in os.walk(Path(__file__).parents[1] / package):
        inner[:] = sorted(name for name in inner if name != "__pycache__")
        for name in sorted(name for name in names if name.endswith(".py")):
            with open(os.path.join(folder, name), "rb", buffering=0) as stream:
                digest.update(stream.read())
    return digest.digest()


def _is_private(status: os.stat_result) -> bool:
    """Entries are run as code, so only one that nobody else could have written counts."""
    return not hasattr(os, "geteuid") or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _digest(key: str, *pieces: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(key.encode())
    for piece in pieces:
        digest.update(piece)
    return digest.digest()


def _new_buffer(size: int) -> memoryview:
    return memoryview(bytearray(size))


class Shelf(NamedTuple):
    """The entries of one kind. Each kind has its own limit, so that large images do not push the kernels out."""

    suffix: str
    max_bytes: int

    def read(self, key: str, allocate: Callable[[int], memoryview] = _new_buffer) -> memoryview | None:
        flags = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)
        try:
            with open(os.open(os.path.join(directory(), key + self.suffix), flags), "rb") as stream:
                status = os.fstat(stream.fileno())
                size = status.st_size - _DIGEST_BYTES
                if not (stat.S_ISREG(status.st_mode) and _is_private(status) and 0 <= size <= self.max_bytes):
                    return None
                digest, content = stream.read(_DIGEST_BYTES), allocate(size)
                stream.readinto(content)
        except OSError:
            return None
        return content if digest == _digest(key, content) else None

    def write(self, key: str, *pieces: bytes | memoryview) -> None:
        if sum(map(len, pieces)) > self.max_bytes // 2:
            return
        with contextlib.suppress(OSError, SnugnetError):
            directory().mkdir(mode=0o700, parents=True, exist_ok=True)
            path = directory() / f"{key}{self.suffix}"
            # A replaced file would keep its mode, and a link would be followed.
            path.unlink(missing_ok=True)
            with atomic_writer(path, mode=0o600) as stream:
                stream.writelines([_digest(key, *pieces), *pieces])

    def _entries(self) -> list[tuple[str, os.stat_result]]:
        found = []
        with contextlib.suppress(OSError), os.scandir(directory()) as listing:
            for entry in listing:
                if entry.name.endswith(self.suffix):
                    with contextlib.suppress(OSError):
                        found.append((entry.path, entry.stat(follow_symlinks=False)))
        return found

    def usage(self) -> tuple[int, int]:
        """The number of entries, and their bytes."""
        entries = self._entries()
        return len(entries), sum(status.st_size for _, status in entries)

    def trim(self, limit: int | None = None) -> None:
        """Remove the entries that were used longest ago, until `limit` bytes are left."""
        total = 0
        for path, status in sorted(self._entries(), key=lambda entry: -max(entry[1].st_atime, entry[1].st_mtime)):
            total += max(status.st_size, 1)
            if total > (self.max_bytes if limit is None else limit):
                with contextlib.suppress(OSError):
                    os.unlink(path)


KERNELS = Shelf(".kernel", 128 << 20)
IMAGES = Shelf(".image", 512 << 20)


def usage() -> tuple[int, int]:
    """The number of files, and their bytes."""
    kernels, images = KERNELS.usage(), IMAGES.usage()
    return kernels[0] + images[0], kernels[1] + images[1]


def clear() -> None:
    KERNELS.trim(0)
    IMAGES.trim(0)
