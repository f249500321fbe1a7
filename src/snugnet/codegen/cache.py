"""Compiled kernels on disk. Whatever goes wrong here costs only the time to compile again."""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
import sys
from pathlib import Path

from snugnet.errors import SnugnetError
from snugnet.files import write_bytes

MAX_BYTES = 128 << 20
_SUFFIX = ".kernel"
_DIGEST_BYTES = 32


def directory() -> Path:
    """SNUGNET_CACHE, or the platform's place for a user's caches."""
    if chosen := os.environ.get("SNUGNET_CACHE"):
        return Path(os.path.expanduser(chosen))
    home = Path(os.path.expanduser("~"))
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or home, "snugnet", "cache")
    default = home / "Library" / "Caches" if sys.platform == "darwin" else home / ".cache"
    return Path(os.environ.get("XDG_CACHE_HOME") or default, "snugnet")


def _is_private(status: os.stat_result) -> bool:
    """Entries are run as code, so only one that nobody else could have written counts."""
    return not hasattr(os, "geteuid") or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    path = directory() / f"{key}{_SUFFIX}"
    flags = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)
    try:
        with open(os.open(path, flags), "rb") as stream:
            status = os.fstat(stream.fileno())
            usable = stat.S_ISREG(status.st_mode) and _is_private(status) and status.st_size <= MAX_BYTES
            content = stream.read() if usable else b""
    except OSError:
        return None
    digest, code = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    return code if digest == _digest(key, code) else None


def write(key: str, code: bytes) -> None:
    with contextlib.suppress(OSError, SnugnetError):
        directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        path = directory() / f"{key}{_SUFFIX}"
        if path.is_symlink():
            path.unlink()
        write_bytes(path, _digest(key, code) + code, mode=0o600)


def _entries() -> list[tuple[Path, os.stat_result]]:
    found = []
    with contextlib.suppress(OSError):
        for path in directory().glob(f"*{_SUFFIX}"):
            with contextlib.suppress(OSError):
                found.append((path, path.lstat()))
    return found


def usage() -> tuple[int, int]:
    """The number of kernels, and their bytes."""
    entries = _entries()
    return len(entries), sum(status.st_size for _, status in entries)


def trim(limit: int = MAX_BYTES) -> None:
    """Remove the entries that were used longest ago, until `limit` bytes are left."""
    total = 0
    for path, status in sorted(_entries(), key=lambda entry: -max(entry[1].st_atime, entry[1].st_mtime)):
        total += max(status.st_size, 1)
        if total > limit:
            with contextlib.suppress(OSError):
                path.unlink()


def clear() -> None:
    trim(0)
