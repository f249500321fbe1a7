"""A flatbuffer's tables as dictionaries, with every offset and length checked on the way in."""

from __future__ import annotations

import struct
from functools import cache
from typing import Any, NamedTuple, NoReturn

import numpy as np

from snugnet.errors import ModelError
from snugnet.formats.tflite.schema import TABLES, UNIONS
from snugnet.ir import limits

Table = dict[str, Any]
"""Strings are bytes, byte vectors are views of the file, other vectors are tuples, and what is absent is None."""

UNKNOWN = "unknown"
"""The key under which a table keeps the fields that are newer than the schema."""

SCALARS = {
    "bool": "?", "byte": "b", "ubyte": "B", "ushort": "H", "int": "i", "uint": "I", "long": "q", "ulong": "Q",
    "float": "f",
}  # fmt: skip
_OFFSET = struct.Struct("<I")
_VTABLE_OFFSET = struct.Struct("<i")
_VTABLE_HEAD = struct.Struct("<HH")
_MOST_SLOTS = 256
# Tables may share strings and vectors, but a file that unfolds to many times its size is built to exhaust memory.
_UNFOLDING = 8
_BYTES_PER_TABLE = 32


class Field(NamedTuple):
    name: str
    type: str
    default: int | None
    scalar: struct.Struct | None


class UnknownField(NamedTuple):
    """`content` is None where the bytes may be an offset, and so cannot be moved."""

    slot: int
    content: bytes | None


@cache
def fields_of(table: str) -> tuple[Field, ...]:
    fields = []
    for entry in TABLES.get(table, "").split():
        name, _, rest = entry.partition(":")
        kind, _, default = rest.partition("=")
        scalar = struct.Struct("<" + SCALARS[kind]) if kind in SCALARS else None
        fields.append(Field(name, kind, int(default or 0) if scalar else None, scalar))
    return tuple(fields)


@cache
def _defaults(table: str) -> Table:
    return {field.name: field.default for field in fields_of(table)}


def new_table(table: str, /, **values: Any) -> Table:
    return _defaults(table) | values


def member(union: str, tag: int) -> str:
    """The name of the table that a union holds."""
    return UNIONS[union][tag] if tag < len(UNIONS[union]) else f"{union} {tag}"


def decode(data: bytes, root: str) -> Table:
    decoder = _Decoder(data)
    return decoder.table(decoder.follow(0), root)


class _Layout(NamedTuple):
    size: int
    known: list[tuple[Field, int]]
    unknown: list[tuple[int, int, int]]
    """The slot, the offset and the room of each field that the schema lacks."""


class _Decoder:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.allowance = min(_UNFOLDING * len(data), limits.MAX_STRUCTURE_BYTES)
        self.layouts: dict[tuple[int, str], _Layout] = {}

    def require(self, start: int, length: int, what: str) -> None:
        if start < 0 or start + length > len(self.data):
            raise ModelError(f"the file is truncated or damaged: {what} lies outside its {len(self.data):,} bytes")

    def spend(self, cost: int) -> None:
        self.allowance -= cost
        if self.allowance < 0:
            _damaged("its tables unfold to more than a model can hold")

    def follow(self, at: int) -> int:
        target: int = at + _OFFSET.unpack_from(self.data, at)[0]
        self.require(target, 4, "a table or a vector")
        return target

    def table(self, at: int, name: str) -> Table:
        self.spend(_BYTES_PER_TABLE)
        key = (at - _VTABLE_OFFSET.unpack_from(self.data, at)[0], name)
        layout = self.layouts.get(key) or self.layouts.setdefault(key, self.layout(*key))
        self.require(at, layout.size, name)
        table = _defaults(name).copy()
        for field, offset in layout.known:
            if field.scalar:
                table[field.name] = field.scalar.unpack_from(self.data, at + offset)[0]
            elif field.type not in UNIONS:
                table[field.name] = self.referent(self.follow(at + offset), field)
            elif tag := table[field.name + "_type"]:
                table[field.name] = self.table(self.follow(at + offset), member(field.type, tag))
        if layout.unknown:
            self.spend(_BYTES_PER_TABLE * len(layout.unknown))
            table[UNKNOWN] = tuple(
                UnknownField(slot, self.inline_bytes(at + offset, room, at + layout.size))
                for slot, offset, room in layout.unknown
            )
        return table

    def layout(self, vtable: int, name: str) -> _Layout:
        self.require(vtable, 4, name)
        length, size = _VTABLE_HEAD.unpack_from(self.data, vtable)
        self.require(vtable, length, name)
        self.spend(length)
        if not 4 <= length <= 4 + 2 * _MOST_SLOTS:
            _damaged(f"a {name} table has no valid list of fields")
        offsets = struct.unpack_from(f"<{length // 2 - 2}H", self.data, vtable + 4)
        fields = fields_of(name)
        known = [(field, offset) for field, offset in zip(fields, offsets, strict=False) if offset]
        # Builders share one vtable among tables that differ in their padding, so `size` is only a guide.
        ends = [offset + (field.scalar or _OFFSET).size for field, offset in known]
        unknown = [
            (slot, offset, min((other for other in (*offsets, size) if other > offset), default=offset + 1) - offset)
            for slot, offset in enumerate(offsets[len(fields) :], len(fields))
            if offset
        ]
        return _Layout(max([4, *ends, *(offset + room for _, offset, room in unknown)]), known, unknown)

    def inline_bytes(self, at: int, room: int, table_end: int) -> bytes | None:
        """A field of unknown type: the widest scalar that could lie here, unless it could be an offset."""
        width = next(width for width in (8, 4, 2, 1) if width <= room and at % width == 0)
        if width >= 4:
            target = at + _OFFSET.unpack_from(self.data, at)[0]
            if target % 4 == 0 and table_end <= target <= len(self.data) - 4:
                return None
        return self.data[at : at + width]

    def referent(self, at: int, field: Field) -> Any:
        if field.type[0].isupper():
            return self.table(at, field.type)
        element = field.type.strip("[]")
        count, start = _OFFSET.unpack_from(self.data, at)[0], at + 4
        length = count * (1 if element == "string" else struct.calcsize("<" + SCALARS.get(element, "I")))
        self.require(start, length, f"the field {field.name!r}")
        if element == "ubyte":
            return np.frombuffer(self.data, np.uint8, count, start)
        self.spend(length)
        if element == "string":
            return self.data[start : start + count]
        if element in SCALARS:
            return struct.unpack_from(f"<{count}{SCALARS[element]}", self.data, start)
        most = limits.MAX_OPERATORS if element == "Operator" else limits.MAX_TENSORS
        if count > most:
            raise ModelError(f"the model has {count:,} {field.name.replace('_', ' ')}; the limit is {most:,}")
        return tuple(self.table(self.follow(entry), element) for entry in range(start, start + length, 4))


def _damaged(problem: str) -> NoReturn:
    raise ModelError(f"the file is damaged: {problem}")
