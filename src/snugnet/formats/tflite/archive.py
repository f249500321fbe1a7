"""The zip of label files that may follow a model. Its offsets count from the start of the whole file."""

from __future__ import annotations

import struct

from snugnet.errors import ModelError

_END = struct.Struct("<4s6xHIIH")
_END_MARK, _ENTRY_MARK, _FILE_MARK = b"PK\x05\x06", b"PK\x01\x02", b"PK\x03\x04"
_END_DIRECTORY_OFFSET = 16
_ENTRY = struct.Struct("<4s24xHHH8xI")
_ENTRY_FILE_OFFSET = 42
_LONGEST_COMMENT = 0xFFFF
_OFFSET = struct.Struct("<I")


def appended_archive(data: bytes) -> bytes:
    """The zip at the end of `data` as a file of its own, or nothing."""
    end = _find_end(data)
    if end is None:
        return b""
    _, _, size, stated, _ = _END.unpack_from(data, end)
    # A zip that was simply concatenated counts from its own start.
    origin = end - size - stated
    files = [origin + _OFFSET.unpack_from(data, at)[0] for at in _file_offsets(data, end)]
    if origin < 0 or any(at >= end - size or data[at : at + 4] != _FILE_MARK for at in files):
        raise _damaged()
    start = min(files, default=end - size)
    return moved(data[start:], origin - start)


def moved(archive: bytes, distance: int) -> bytes:
    """The zip with `distance` added to its offsets."""
    end = _find_end(archive)
    if end is None:
        return archive
    result = bytearray(archive)
    for at in (*_file_offsets(archive, end), end + _END_DIRECTORY_OFFSET):
        _OFFSET.pack_into(result, at, _OFFSET.unpack_from(archive, at)[0] + distance)
    return bytes(result)


def _find_end(data: bytes) -> int | None:
    end = data.rfind(_END_MARK, max(len(data) - _END.size - _LONGEST_COMMENT, 0))
    if end < 0 or end + _END.size > len(data):
        return None
    return end if end + _END.size + _END.unpack_from(data, end)[-1] == len(data) else None


def _file_offsets(data: bytes, end: int) -> list[int]:
    """Where the directory keeps each file's offset."""
    _, count, size, _, _ = _END.unpack_from(data, end)
    at, found = end - size, []
    for _ in range(count):
        if not 0 <= at <= end - _ENTRY.size or data[at : at + 4] != _ENTRY_MARK:
            raise _damaged()
        found.append(at + _ENTRY_FILE_OFFSET)
        at += _ENTRY.size + sum(_ENTRY.unpack_from(data, at)[1:4])
    return found


def _damaged() -> ModelError:
    return ModelError("the zip archive that is appended to the model is damaged")
