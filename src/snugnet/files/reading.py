"""A user's file as bytes or as text."""

from __future__ import annotations

from pathlib import Path

from snugnet.errors import InputError
from snugnet.files.ledger import PathLike, note_read


def read_bytes(path: PathLike) -> bytes:
    note_read(path)
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def read_text(path: PathLike) -> str:
    """By its byte order mark, or else as UTF-8, or else as Windows-1252."""
    # It tries encodings in order. Detectors that go by statistics misread short files, such as "°C" in UTF-8.
    from bs4.dammit import UnicodeDammit

    text = UnicodeDammit(read_bytes(path), user_encodings=["utf-8", "windows-1252", "latin-1"]).unicode_markup
    if text is None or "\0" in text:
        raise InputError(f"{path} is not a text file in UTF-8, Windows-1252, or UTF-16 with a byte order mark")
    return text
