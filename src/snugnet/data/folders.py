"""The files of a data set."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

SAMPLE_SUFFIXES = (
    ".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".pbm", ".pnm", ".avif",
    ".jp2", ".tga", ".npy", ".npz", ".wav",
)  # fmt: skip


def is_sample_name(name: str) -> bool:
    return name.lower().endswith(SAMPLE_SUFFIXES)


def _warn(path: Path, problem: str) -> None:
    warnings.warn(f"skipped a file: {problem}", stacklevel=3)


def files_below(folder: Path, skip: Callable[[Path, str], None] = _warn) -> Iterator[Path]:
    """In order and to any depth, without hidden ones. Links are followed, but into no folder twice.

    `skip` is told of each thing that cannot be read, and why.
    """
    real = Path(os.path.realpath(folder))
    seen = set(real.parents)
    waiting = [folder]
    while waiting:
        path = waiting.pop()
        try:
            if path.is_file():
                yield path
            elif not path.is_dir():
                problem = "is not a regular file" if path.exists() else "is a broken link"
                skip(path, f"{path} {problem}")
            elif (real := path.resolve()) not in seen:
                seen.add(real)
                waiting += sorted((each for each in path.iterdir() if not each.name.startswith(".")), reverse=True)
        except OSError as error:
            skip(path, f"{path}: {error.strerror}")
