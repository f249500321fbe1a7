"""The nodes that spell one operator, before their tensors have names, and the table of encoders."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike
from onnx.helper import np_dtype_to_tensor_dtype

from snugnet.formats.onnx import schemas
from snugnet.formats.onnx.tensors import NIBBLES, PLAIN_DTYPES
from snugnet.ir import Array, DType, Op, TensorType, Value

NodeInput: TypeAlias = Value | Array | None
"""A tensor, a constant of the writer's own, or an input that is left out."""

O = TypeVar("O", bound=Op)  # noqa: E741


class Refusal(Exception):
    """ONNX cannot say what the operator does. The message says why."""


@dataclass
class Draft:
    op_type: str
    domain: str
    inputs: list[NodeInput]
    outputs: list[Value]
    attributes: dict[str, Any]


class Emitter:
    def __init__(self, opset: int, stem: str) -> None:
        self.opset = opset
        self.drafts: list[Draft] = []
        self._stem = stem

    def scratch(self, dtype: DTypeLike, like: Value | None = None) -> Value:
        """A tensor between two of these nodes, with the shape of `like`."""
        shape = None if like is None else like.type.open_shape
        return Value(f"{self._stem}_step", TensorType(np.dtype(dtype), shape))

    def supports(self, op_type: str, dtype: DType) -> bool:
        signature = schemas.signature(op_type, "", self.opset)
        return signature is not None and signature.takes(0, dtype)

    def add(
        self,
        op_type: str,
        *inputs: NodeInput,
        to: Value | Sequence[Value] | None = None,
        domain: str = "",
        **attributes: Any,
    ) -> Value:
        """Add a node and return its first output, by default a new tensor like the first input.

        Attributes that are None are left out.
        """
        operands = list(inputs)
        while operands[-1] is None:
            operands.pop()
        if to is None:
            assert operands[0] is not None
            to = self.scratch(operands[0].dtype)
        stated = {name: value for name, value in attributes.items() if value is not None}
        draft = Draft(op_type, domain, operands, [to] if isinstance(to, Value) else list(to), stated)
        if not domain:
            self._check(draft)
        self.drafts.append(draft)
        return draft.outputs[0]

    def cast(self, value: Value, to: Value) -> Value:
        self.add("Cast", value, to=to)
        self.drafts[-1].attributes["to"] = np_dtype_to_tensor_dtype(to.dtype)
        return to

    def as_dtype(self, value: Value, dtype: DTypeLike) -> Value:
        return value if value.dtype == dtype else self.cast(value, self.scratch(dtype, value))

    def add_with_list(
        self, op_type: str, value: Value, name: str, entries: Sequence[int] | None, since: int, **others: Any
    ) -> Value:
        """Add a node with a list of integers that is an attribute before opset `since`, and an input from then on."""
        if self.opset < since:
            others[name] = entries
            return self.add(op_type, value, **others)
        return self.add(op_type, value, None if entries is None else indices(entries), **others)

    def _check(self, draft: Draft) -> None:
        signature = schemas.signature(draft.op_type, "", self.opset)
        where = f"ONNX's opset {self.opset}"
        if signature is None:
            raise Refusal(f"{where} has no {draft.op_type}")
        if unknown := draft.attributes.keys() - signature.schema.attributes.keys():
            raise Refusal(f"{draft.op_type} has no {min(unknown)} in {where}")
        dtypes: dict[str, DType] = {}
        for position, operand in enumerate(draft.inputs):
            if operand is None:
                continue
            if operand.dtype not in (*PLAIN_DTYPES, *NIBBLES) or not signature.takes(position, operand.dtype):
                raise Refusal(f"{draft.op_type} does not take {operand.dtype} in {where}")
            if (first := dtypes.setdefault(signature.variable(position), operand.dtype)) != operand.dtype:
                raise Refusal(f"ONNX's {draft.op_type} cannot mix {first} and {operand.dtype}")


def indices(entries: Sequence[int]) -> Array:
    return np.array(entries, np.int64)


def flag(state: bool) -> int | None:
    """An attribute that is 0 when it is left out."""
    return 1 if state else None


ENCODERS: dict[type[Op], Callable[[Any, Emitter], object]] = {}


def encodes(*kinds: type[O]) -> Callable[[Callable[[O, Emitter], object]], Callable[[O, Emitter], object]]:
    """Register a function that spells operators of these classes, on stored values and without a fused activation."""

    def register(encode: Callable[[O, Emitter], object]) -> Callable[[O, Emitter], object]:
        ENCODERS.update(dict.fromkeys(kinds, encode))
        return encode

    return register
