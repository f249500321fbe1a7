"""Shows or clears the cache of compiled kernels and plans."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from snugnet.codegen import cache as store


@dataclass(frozen=True)
class CacheUsage:
    """What the cache holds, or with `removed` what was deleted from it."""

    directory: Path
    files: int
    bytes: int
    removed: bool

    def __str__(self) -> str:
        return f"{self.directory}: {'removed ' * self.removed}{self.files:,} files, {self.bytes / 2**20:.1f} MiB"

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "directory": str(self.directory)}


def cache(*, clear: bool = False) -> CacheUsage:
    """Where the cache is and how large. `clear` deletes its entries, which are made again when needed."""
    files, size = store.usage()
    if clear:
        store.clear()
        files_left, size_left = store.usage()
        files, size = files - files_left, size - size_left
    return CacheUsage(store.directory(), files, size, clear)
