"""A folder for the files that another program or a library wants."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from snugnet.files.signals import OrderlyStop


@contextlib.contextmanager
def temporary_folder() -> Iterator[Path]:
    """It goes when the block ends, even if a signal ends it. So does a child that `subprocess.run` waits for."""
    with OrderlyStop() as stop, tempfile.TemporaryDirectory(prefix="snugnet-", ignore_cleanup_errors=True) as folder:
        try:
            yield Path(folder)
        finally:
            stop.hold()
