"""What all operators share."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum, StrEnum
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

from snugnet.errors import ModelError
from snugnet.ir.orders import Order
from snugnet.ir.types import Dim, Quant, Shape, TensorType, shape_text
from snugnet.ir.value import Value

if TYPE_CHECKING:
    from snugnet.ir.graph import Graph

_STRUCTURE = frozenset({"inputs", "outputs", "name", "source"})


class Rounding(StrEnum):
    """How a quantised operator reaches its output's scale."""

    INTEGER = "integer"
    """TFLite Micro's fixed-point arithmetic."""
    FLOAT = "float"
    """Float32 arithmetic with ties to even, as ONNX defines it."""


class Activation(StrEnum):
    """A clamp that is fused into an operator's output."""

    NONE = "none"
    RELU = "relu"
    RELU6 = "relu6"
    RELU_N1_TO_1 = "relu_n1_to_1"

    @property
    def bounds(self) -> tuple[float, float]:
        """The real values that the output is held between."""
        unbounded = float("inf")
        return {"relu": (0.0, unbounded), "relu6": (0.0, 6.0), "relu_n1_to_1": (-1.0, 1.0)}.get(
            self.value, (-unbounded, unbounded)
        )


class Int8Form(IntEnum):
    """How far an operator can work on 8-bit tensors."""

    NONE = 0
    OWN = 1
    """snugnet computes it so, but a TFLite file needs floats around it."""
    PORTABLE = 2
    """TFLite has integer kernels for it, or for a spelling of it. The quantiser chooses these."""


@dataclass(eq=False, repr=False)
class Op:
    """An operator. Subclasses add immutable, typed attributes, in which every axis counts from 0.

    `source` is the reader's record, for the writer of the same format. It outlives edits, so a writer compares
    `attributes()` with what was read before it reuses the record.
    """

    inputs: list[Value]
    outputs: list[Value] = field(default_factory=list, kw_only=True)
    name: str = field(default="", kw_only=True)
    rounding: Rounding = field(default=Rounding.INTEGER, kw_only=True)
    source: object = field(default=None, kw_only=True)

    arity: ClassVar[tuple[int, int | None]] = (1, 1)
    """The fewest and the most inputs."""
    moves_data: ClassVar[bool] = False
    """Whether every output cell is a copy of a stored input cell, or of a fill value."""
    has_effects: ClassVar[bool] = False
    """Whether it does more than compute its outputs. It is then never dropped, folded or run out of turn."""
    needs_one_scale: ClassVar[bool] = False
    """Whether, when it is quantised, its first input and its output can only have a single scale."""
    ranks_cells: ClassVar[bool] = False
    """Whether its input's greatest values decide the result, so that a quantiser must not clip them."""

    @property
    def picks_cells(self) -> bool:
        """Whether, activation aside, each output cell is an input cell whose choice no rising function changes."""
        return self.moves_data

    @property
    def selects_cells(self) -> bool:
        """As `picks_cells`, and with no activation."""
        return self.picks_cells and self.fused_activation is Activation.NONE

    @property
    def shares_quantization(self) -> bool:
        """Whether TFLite's kernel works on stored values, and so needs one quantisation for its data and outputs."""
        return self.picks_cells

    @property
    def joins_inputs(self) -> bool:
        """Whether it shares its quantisation, and may have several inputs that must."""
        return False

    @property
    def int8_form(self) -> Int8Form:
        return Int8Form.PORTABLE if self.picks_cells else Int8Form.NONE

    @property
    def int8_output(self) -> Quant | None:
        """The quantisation that TFLite's int8 kernel takes for granted."""
        return None

    @property
    def approximates(self) -> bool:
        """Whether TFLite's integer formula only approximates the function, beyond rounding its result."""
        return False

    @property
    def roundings(self) -> tuple[Rounding, ...]:
        """Those that it can be switched to when it is quantised. TFLite's formula may need a certain output scale."""
        return ()

    @property
    def fused_activation(self) -> Activation:
        return getattr(self, "activation", Activation.NONE)

    @property
    def data_inputs(self) -> list[Value]:
        """The inputs that are not indices. They come first."""
        return self.inputs

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        """The graphs within it. A subclass that has any keeps them in the attribute `bodies`."""
        return getattr(self, "bodies", ())

    @property
    def input(self) -> Value:
        return self.inputs[0]

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @classmethod
    def mnemonic(cls) -> str:
        """The class's name in snake case."""
        return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower()

    @property
    def kind(self) -> str:
        """What a user would call this operator."""
        return self.mnemonic()

    @property
    def label(self) -> str:
        """The operator in a message: its kind, and its name or else its output's."""
        name = self.name or (self.outputs[0].name if self.outputs else "")
        return f"{self.kind} {name!r}" if name else self.kind

    @classmethod
    @cache
    def attribute_names(cls) -> tuple[str, ...]:
        return tuple(entry.name for entry in fields(cls) if entry.name not in _STRUCTURE)

    def attributes(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.attribute_names()}

    def clone(self, inputs: Sequence[Value], **changes: Any) -> Self:
        """An operator like this one, in no graph and with no outputs yet."""
        return replace(self, inputs=list(inputs), **{"outputs": [], **changes})

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        """The outputs' shapes for these input shapes. Raises ModelError where they contradict the attributes."""
        raise NotImplementedError

    def new_output_types(self, types: Sequence[TensorType]) -> list[TensorType]:
        """The types for new outputs, given those that all share one dtype. With an unknown rank there is only one."""
        return list(types)

    def check_operands(self) -> None:
        """Raise ModelError where types, scales or constants contradict it. Its shapes must have been checked."""
        if not any(value.dtype.kind == "O" for value in (*self.inputs, *self.outputs)):
            self._check_operands()

    def _check_operands(self) -> None:
        raise NotImplementedError

    def permuted(self, order: Order) -> Permuted | None:
        """The operator for tensors that `order` would transpose into its present ones, if there is one."""
        return None

    def macs(self) -> int:
        """Multiply-accumulates in one run, counting a size that is not a number as 1."""
        return 0

    def fail(self, problem: str) -> NoReturn:
        raise ModelError(f"{self.label}: {problem}")

    def check_axes(self, axes: Sequence[int], rank: int) -> None:
        if len(set(axes)) != len(axes) or not all(0 <= axis < rank for axis in axes):
            self.fail(f"axes {list(axes)} do not suit a tensor of rank {rank}")

    def agree(self, first: Dim, second: Dim, what: str) -> Dim:
        """The one size that both stand for."""
        if isinstance(first, int) and isinstance(second, int) and first != second:
            self.fail(f"{what} disagree: {first} and {second}")
        return second if isinstance(second, int) or first is None else first

    def broadcast(self, shapes: Sequence[Shape]) -> Shape:
        rank = max(map(len, shapes))
        result: list[Dim] = []
        for column in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
            sizes = set(column) - {1}
            numbers = {size for size in sizes if isinstance(size, int)}
            if len(numbers) > 1:
                self.fail(f"shapes {' and '.join(map(shape_text, shapes))} do not broadcast")
            candidates = numbers or sizes or {1}
            result.append(next(iter(candidates)) if len(candidates) == 1 else None)
        return tuple(result)

    def __repr__(self) -> str:
        return f"<{self.label}>"


Permuted = tuple[Op, Order]
"""An operator with the inputs of the old one, and the transposition that turns its outputs into the old one's."""
BOTH_ROUNDINGS = tuple(Rounding)


def known_product(shape: Shape | None) -> int:
    """The product of the sizes that are numbers."""
    product = 1
    for size in shape or ():
        product *= size if isinstance(size, int) else 1
    return product
