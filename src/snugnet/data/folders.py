"""The files of a data set."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from pathlib import Path


def files_below(folder: Path) -> Iterator[Path]:
    """In order and to any depth, without hidden ones. Links are followed, but into no folder twice."""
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
                warnings.warn(f"skipped a file: {path} {problem}", stacklevel=2)
            elif (real := path.resolve()) not in seen:
                seen.add(real)
                waiting += sorted((each for each in path.iterdir() if not each.name.startswith(".")), reverse=True)
        except OSError as error:
            warnings.warn(f"skipped {path}: {error.strerror}", stacklevel=2)
