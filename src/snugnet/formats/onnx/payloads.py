"""Large tensor data, kept out of the protobuf so that parsing, editing and serialising it copy no weights.

A tensor whose bytes are held here has a token for its `raw_data`.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from snugnet.errors import ModelError
from snugnet.ir import Array, limits

LARGE = 1024
"""The bytes from which a tensor counts as large."""

_TOKEN_PREFIX = b"\0snugnet"
_FLOAT_DATA, _RAW_DATA = 4, 9
_VARINT, _DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}
# The field numbers by which each kind of message leads to tensors.
_CHILDREN = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 11: "graph"},
    "tensor": {},
}

_Pieces: TypeAlias = list[bytes | memoryview]
_Swap: TypeAlias = Callable[[int, memoryview], tuple[int, bytes | memoryview] | None]


@dataclass(eq=False)
class Payload:
    """`field` is the number of the TensorProto field that held the bytes."""

    array: Array
    field: int = _RAW_DATA
    external: bool = False

    @property
    def content(self) -> memoryview:
        return np.ascontiguousarray(self.array).reshape(-1).view(np.uint8).data


class Payloads(dict[bytes, Payload]):
    """Payloads by their tokens."""

    def add(self, payload: Payload) -> bytes:
        # Random, so that no file's own data can pass for a token.
        token = _TOKEN_PREFIX + os.urandom(12)
        self[token] = payload
        return token

    def lift(self, data: bytes, copy: bool) -> bytes:
        """A serialised model without its large tensors, which are added here. A `copy` aligns them."""

        def swap(field: int, content: memoryview) -> tuple[int, bytes]:
            return _RAW_DATA, self.add(Payload(np.array(np.frombuffer(content, np.uint8), copy=copy), field))

        return b"".join(_rewrite(memoryview(data), "model", lambda content: len(content) >= LARGE, swap))

    def splice(self, data: bytes) -> _Pieces:
        """The pieces of a serialised model with its tokens replaced by their bytes."""

        def swap(field: int, content: memoryview) -> tuple[int, memoryview] | None:
            payload = self.get(bytes(content))
            return None if payload is None else (payload.field, payload.content)

        return _rewrite(memoryview(data), "model", lambda content: _TOKEN_PREFIX in bytes(content), swap)


def _rewrite(
    message: memoryview, kind: str, matters: Callable[[memoryview], bool], swap: _Swap, depth: int = 0
) -> _Pieces:
    if depth > limits.MAX_NESTING + 1:
        raise ModelError(f"the model's graphs are nested more than {limits.MAX_NESTING} deep")
    pieces: _Pieces = []
    copied = 0
    for field, head, start, end in _delimited_fields(message):
        child, content = _CHILDREN[kind].get(field), message[start:end]
        if child is not None and matters(content):
            inner = _rewrite(content, child, matters, swap, depth + (child == "graph"))
        elif kind == "tensor" and field in (_FLOAT_DATA, _RAW_DATA) and matters(content):
            field, replacement = swap(field, content) or (field, content)
            inner = [replacement]
        else:
            continue
        pieces += [message[copied:head], _varint(field << 3 | _DELIMITED) + _varint(sum(map(len, inner))), *inner]
        copied = end
    return [*pieces, message[copied:]]


def _delimited_fields(message: memoryview) -> Iterator[tuple[int, int, int, int]]:
    """Each field that has a length: its number, where its tag starts, and where its content starts and ends."""
    position = 0
    while position < len(message):
        head = position
        tag, position = _read_varint(message, position)
        if tag & 7 == _VARINT:
            _, position = _read_varint(message, position)
        elif tag & 7 == _DELIMITED:
            length, start = _read_varint(message, position)
            position = start + length
            if position > len(message):
                raise ModelError("the ONNX file is truncated or damaged: a field runs past its end")
            yield tag >> 3, head, start, position
        elif tag & 7 in _FIXED_WIDTHS:
            position += _FIXED_WIDTHS[tag & 7]
        else:
            raise ModelError("the ONNX file is damaged: it is not a valid protobuf")


def _read_varint(message: memoryview, start: int) -> tuple[int, int]:
    number = 0
    for position in range(start, min(start + 10, len(message))):
        number |= (message[position] & 0x7F) << 7 * (position - start)
        if message[position] < 0x80:
            return number, position + 1
    raise ModelError("the ONNX file is truncated or damaged: a number has no end")


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])
