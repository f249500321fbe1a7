"""Tables as a flatbuffer, laid out front to back, with all byte vectors last and aligned for vector loads."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from snugnet.errors import UnsupportedError
from snugnet.formats.tflite.archive import moved
from snugnet.formats.tflite.schema import IDENTIFIER, UNIONS
from snugnet.formats.tflite.tables import SCALARS, UNKNOWN, Table, fields_of, member
from snugnet.ir import Array, limits

_ALIGNMENT = 16
_OFFSET = struct.Struct("<I")
_BLANK_OFFSET = bytes(_OFFSET.size)


def serialise(model: Table, archive: bytes = b"") -> bytes:
    """A byte vector may be given as any array. It is copied once, into the result."""
    serialiser = _Serialiser()
    serialiser.link(0, serialiser.table("Model", model))
    pieces: list[Any] = [serialiser.head]
    size = len(serialiser.head)
    for origin, array in serialiser.arrays:
        gap = -(size + _OFFSET.size) % _ALIGNMENT
        end = size + gap + _OFFSET.size + array.nbytes
        if end + len(archive) >= limits.MAX_FILE_BYTES:
            raise UnsupportedError(f"the model does not fit a .tflite file of {limits.MAX_FILE_BYTES >> 30} GiB")
        serialiser.link(origin, size + gap)
        pieces += [bytes(gap), _OFFSET.pack(array.nbytes), np.ascontiguousarray(array).reshape(-1).view(np.uint8).data]
        size = end
    gap = -size % _ALIGNMENT
    return b"".join([*pieces, bytes(gap), moved(archive, size + gap)])


class _Serialiser:
    def __init__(self) -> None:
        self.head = bytearray(_BLANK_OFFSET + IDENTIFIER)
        self.vtables: dict[bytes, int] = {}
        self.arrays: list[tuple[int, Array]] = []

    def append(self, content: bytes, alignment: int = 4) -> int:
        """What follows the content's first word, which is a length or an offset, gets the alignment."""
        self.head += bytes(-(len(self.head) + 4) % max(alignment, 4))
        self.head += content
        return len(self.head) - len(content)

    def link(self, origin: int, target: int) -> None:
        _OFFSET.pack_into(self.head, origin, target - origin)

    def table(self, name: str, table: Table) -> int:
        inline, referents = _split(name, table)
        offsets = [0] * (max(inline, default=-1) + 1)
        body = _BLANK_OFFSET
        for slot in sorted(inline, key=lambda slot: -len(inline[slot])):
            offsets[slot] = len(body)
            body += inline[slot]
        vtable = struct.pack(f"<{len(offsets) + 2}H", 2 * len(offsets) + 4, len(body), *offsets)
        if vtable not in self.vtables:
            self.vtables[vtable] = self.append(vtable)
        at = self.append(body, max(map(len, inline.values()), default=0))
        _OFFSET.pack_into(self.head, at, at - self.vtables[vtable])
        for slot, kind, value in referents:
            if kind == "[ubyte]":
                self.arrays.append((at + offsets[slot], value))
            else:
                self.link(at + offsets[slot], self.referent(kind, value))
        return at

    def referent(self, kind: str, value: Any) -> int:
        if kind == "string":
            return self.append(_OFFSET.pack(len(value)) + value + b"\0")
        if not kind.startswith("["):
            return self.table(kind, value)
        element = kind[1:-1]
        if code := SCALARS.get(element):
            return self.append(struct.pack(f"<I{len(value)}{code}", len(value), *value), struct.calcsize("<" + code))
        at = self.append(_OFFSET.pack(len(value)) + _BLANK_OFFSET * len(value))
        for number, entry in enumerate(value, 1):
            self.link(at + _OFFSET.size * number, self.table(element, entry))
        return at


def _split(name: str, table: Table) -> tuple[dict[int, bytes], list[tuple[int, str, Any]]]:
    """The bytes that each slot has within the table, and the slot, type and value of what lies outside it."""
    inline, referents = {}, []
    for slot, field in enumerate(fields_of(name)):
        value = table.get(field.name)
        if value is None or (field.scalar and value == field.default):
            continue
        if field.scalar:
            try:
                inline[slot] = field.scalar.pack(value)
            except (struct.error, OverflowError):
                raise UnsupportedError(f"a .tflite file cannot hold {value} as {name}.{field.name}") from None
        else:
            kind = member(field.type, table[field.name + "_type"]) if field.type in UNIONS else field.type
            inline[slot] = _BLANK_OFFSET
            referents.append((slot, kind, value))
    for slot, content in table.get(UNKNOWN, ()):
        if content is None:
            raise UnsupportedError(f"field {slot} of {name} is newer than snugnet, which cannot write it back safely")
        inline[slot] = content
    return inline, referents
