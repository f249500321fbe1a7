"""An operator as the file has it, with checked access to its operands and options."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

from snugnet.errors import ModelError, UnsupportedError
from snugnet.formats.tflite.tables import Table
from snugnet.formats.tflite.vocabulary import ACTIVATIONS, SAME, VALID
from snugnet.ir import Pads, Shape, TensorType, Value, limits
from snugnet.ir.ops import Activation


@dataclass(frozen=True)
class Node:
    """Its methods raise ModelError where the file is wrong, and UnsupportedError where the IR cannot follow it."""

    name: str
    label: str
    options: Table
    results: tuple[TensorType, ...]
    inputs: Sequence[Value] = ()

    def fail(self, problem: str) -> NoReturn:
        raise ModelError(f"{self.label}: {problem}")

    def shape(self, position: int = 0, rank: int | None = None) -> Shape:
        shape = self.inputs[position].shape or ()
        if rank is not None and len(shape) != rank:
            self.fail(f"its input {self.inputs[position].name!r} must have {rank} axes, not {len(shape)}")
        return shape

    def integers(self, position: int, count: int | None = None) -> tuple[int, ...]:
        value = self.inputs[position]
        if value.dtype.kind != "i":
            self.fail(f"its input {value.name!r} must hold integers, not {value.dtype}")
        if count not in (None, value.array.size) or value.array.size > max(2 * limits.MAX_RANK, len(self.results)):
            self.fail(f"its input {value.name!r} cannot hold {value.array.size} numbers")
        return tuple(value.array.reshape(-1).tolist())

    def pairs(self, position: int, count: int) -> Pads:
        flat = self.integers(position, 2 * count)
        if min(flat, default=0) < 0:
            self.fail(f"its widths {list(flat)} must not be negative")
        return tuple(zip(flat[::2], flat[1::2], strict=True))

    def scalar(self, position: int) -> float:
        value = self.inputs[position]
        if value.array.size != 1 or value.dtype.kind not in "biuf":
            self.fail(f"its input {value.name!r} must be one number")
        number: float = value.array.item()
        return number

    def axis(self, axis: int, position: int = 0, added: int = 0) -> int:
        """An axis of an input, or of one with `added` axes more, counted from 0."""
        rank = len(self.shape(position)) + added
        if not -rank <= axis < rank:
            self.fail(f"axis {axis} does not suit a tensor of rank {rank}")
        return axis % rank

    def axes(self, axes: Sequence[int]) -> tuple[int, ...]:
        return tuple(dict.fromkeys(map(self.axis, axes)))

    def spatial(self, pattern: str, axes: str = "hw") -> tuple[int, ...]:
        """An option that there is one of for each axis, as in "stride_{}"."""
        return tuple(self.options[pattern.format(axis)] for axis in axes)

    @property
    def activation(self) -> Activation:
        code = self.options.get("fused_activation_function", 0)
        if code not in range(len(ACTIVATIONS)):
            raise UnsupportedError("its fused activation is not a clamp")
        return ACTIVATIONS[int(code)]

    @property
    def is_same(self) -> bool:
        if self.options["padding"] not in (SAME, VALID):
            self.fail("its padding is neither SAME nor VALID")
        return bool(self.options["padding"] == SAME)
