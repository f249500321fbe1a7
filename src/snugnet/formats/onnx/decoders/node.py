"""A node as a decoder sees it, and the table of decoders."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike
from onnx import AttributeProto, NodeProto, helper

from snugnet.errors import ModelError
from snugnet.formats.onnx import protos
from snugnet.ir import Array, DType, Op, Quant, Shape, Value


class NotModelled(Exception):
    """The IR cannot say exactly what the node does. The message says why."""


class NotYet(NotModelled):
    """The node can be modelled once more is known about its inputs."""


class Node:
    """A decoder takes the operator's inputs through `operands` or `quantised`, in the operator's order."""

    def __init__(self, proto: NodeProto, opset: int, inputs: Sequence[Value | None]) -> None:
        self.proto = proto
        self.opset = opset
        self.inputs = inputs
        self.unread = {attribute.name: attribute for attribute in proto.attribute}
        self.slots: list[int] = []
        self.quants: dict[int, Quant] = {}
        self._dtype: DType | None = None
        self.result_quant: Quant | None = None

    def fail(self, problem: str) -> NoReturn:
        raise ModelError(f"{protos.label(self.proto)}: {problem}")

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not None

    def input(self, position: int = 0) -> Value:
        value = self.inputs[position] if position < len(self.inputs) else None
        return self.fail(f"its input {position} is missing") if value is None else value

    def operands(self, *positions: int, optional: int | None = None) -> list[Value]:
        if optional is not None and self.has(optional):
            positions = (*positions, optional)
        self.slots += positions
        return [self.input(position) for position in positions]

    def quantised(self, position: int, quant: Quant) -> Value:
        """An operand that is read under these parameters."""
        self.quants[position] = quant
        return self.operands(position)[0]

    def gives(self, dtype: DTypeLike, quant: Quant | None = None) -> None:
        """State the outputs' type, where it is not the first input's."""
        self._dtype, self.result_quant = np.dtype(dtype), quant

    @property
    def result_dtype(self) -> DType:
        return self.input().dtype if self._dtype is None else self._dtype

    def shape(self, position: int = 0) -> Shape:
        value = self.input(position)
        if value.shape is None:
            raise NotYet(f"the rank of {value.name!r} is not known")
        return value.shape

    def rank(self, position: int = 0) -> int:
        return len(self.shape(position))

    def from_front(self, axis: int, added: int = 0) -> int:
        """An axis of the first input, or of a tensor with `added` more axes, counted from 0."""
        return axis if axis >= 0 else axis + self.rank() + added

    def constant(self, position: int) -> Array:
        value = self.input(position)
        if value.data is None:
            raise NotYet(f"{value.name!r} is not a constant")
        return value.data

    def scalar(self, position: int, default: Any) -> Any:
        if not self.has(position):
            return default
        array = self.constant(position)
        return array.item() if array.size == 1 else self.fail(f"its input {position} must be a single number")

    def index_list(self, position: int) -> tuple[int, ...]:
        array = self.constant(position)
        if array.dtype.kind != "i" or array.ndim > 1:
            self.fail(f"its input {position} must be a list of integers, not {self.input(position).type}")
        return tuple(array.reshape(-1).tolist())

    def setting(self, name: str, position: int, since: int) -> tuple[int, ...] | None:
        """A list of integers that is an attribute before opset `since`, and an input from then on."""
        if self.opset < since:
            return self.integers(name) if name in self.unread else None
        return self.index_list(position) if self.has(position) else None

    def required(self, name: str, position: int, since: int) -> tuple[int, ...]:
        found = self.setting(name, position, since)
        return self.fail(f"it has no {name}") if found is None else found

    def integer(self, name: str, default: int | None = None) -> int:
        return int(self.attribute(name, AttributeProto.INT, default))

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.integer(name, default))

    def integers(self, name: str, default: Sequence[int] | None = None) -> tuple[int, ...]:
        return tuple(self.attribute(name, AttributeProto.INTS, default))

    def real(self, name: str, default: float | None = None) -> float:
        return float(np.float32(self.attribute(name, AttributeProto.FLOAT, default)))

    def choice(self, name: str, *choices: str) -> Any:
        """A string attribute. The first choice is the default."""
        found = self.attribute(name, AttributeProto.STRING, choices[0].encode()).decode(errors="replace")
        if found not in choices:
            raise NotModelled(f"its {name} is {found!r}")
        return found

    def ignore(self, *names: str) -> None:
        for name in names:
            self.unread.pop(name, None)

    def require_all_read(self) -> None:
        if self.unread:
            raise NotModelled(f"snugnet does not model its attribute {next(iter(self.unread))!r}")

    def attribute(self, name: str, kind: int, default: Any = None) -> Any:
        """The attribute's value. Without a default it is required."""
        found = self.unread.pop(name, None)
        if found is None:
            return self.fail(f"it has no attribute {name!r}") if default is None else default
        if found.type != kind:
            wanted, given = map(AttributeProto.AttributeType.Name, (kind, found.type))
            self.fail(f"its attribute {name!r} must be of type {wanted}, not {given}")
        return helper.get_attribute_value(found)


Decode = Callable[[Node], Op]


@dataclass(frozen=True)
class Decoder:
    """Inputs from position `settings` on become attributes. With `selects`, each output cell is an input cell."""

    decode: Decode
    settings: int | None = None
    selects: bool = False
    quantised: bool = False


DECODERS: dict[tuple[str, str], Decoder] = {}


def decodes(*op_types: str, domain: str = "", **traits: Any) -> Callable[[Decode], Decode]:
    """Register a function as the decoder of these operators, with `Decoder`'s traits."""

    def register(decode: Decode) -> Decode:
        DECODERS.update({(domain, op_type): Decoder(decode, **traits) for op_type in op_types})
        return decode

    return register
