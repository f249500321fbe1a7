"""Reading and writing files, so that a failure is one clear line and loses nothing."""

from snugnet.files.ledger import PathLike, guarded, note_read, refuse_overwrite, was_read
from snugnet.files.reading import read_bytes, read_text
from snugnet.files.writing import atomic_writer, atomic_writers, reserve, reserve_folder, write_bytes

__all__ = [
    "PathLike",
    "atomic_writer",
    "atomic_writers",
    "guarded",
    "note_read",
    "read_bytes",
    "read_text",
    "refuse_overwrite",
    "reserve",
    "reserve_folder",
    "was_read",
    "write_bytes",
]
