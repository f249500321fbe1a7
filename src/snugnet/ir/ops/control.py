"""Operators that run graphs. A body takes all that it needs as inputs, by position."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from snugnet.ir.ops.base import Op
from snugnet.ir.ops.checks import require_kind, require_one_type
from snugnet.ir.types import Shape, element_count
from snugnet.ir.value import Value

if TYPE_CHECKING:
    from snugnet.ir.graph import Graph


@dataclass(eq=False, repr=False, kw_only=True)
class Control(Op):
    bodies: tuple[Graph, ...]

    arity: ClassVar[tuple[int, int | None]] = (1, None)

    def _require_match(self, given: Sequence[Value], taken: Sequence[Value]) -> None:
        if len(given) != len(taken):
            self.fail(f"a graph within it has {len(taken)} inputs or outputs where {len(given)} are needed")
        for pair in zip(given, taken, strict=True):
            require_one_type(self, pair)

    def _require_condition(self, value: Value) -> None:
        require_kind(self, "b", value)
        if element_count(value.shape) not in (1, None):
            self.fail(f"its condition {value.name!r} is not a single value")


def _common_shape(first: Shape | None, second: Shape | None) -> Shape | None:
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(a if a == b and isinstance(a, int) else None for a, b in zip(first, second, strict=True))


class If(Control):
    """Inputs: a condition, and the arguments of both bodies. The first body is for when the condition holds."""

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        columns = zip(*(body.outputs for body in self.bodies), strict=False)
        return [_common_shape(first.shape, second.shape) for first, second in columns]

    def _check_operands(self) -> None:
        self._require_condition(self.input)
        for body in self.bodies:
            self._require_match(self.inputs[1:], body.inputs)
            self._require_match(self.outputs, body.outputs)


@dataclass(eq=False, repr=False, kw_only=True)
class While(Control):
    """For as long as the first body gives true for the tensors, the second makes new ones of them.

    The second body may give further tensors. Those of all rounds are stacked, and follow among the outputs.
    """

    most_rounds: int | None = None
    """A run that needs more fails."""

    has_effects: ClassVar[bool] = True
    """It may never end."""

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        results = [value.shape for value in self.bodies[1].outputs]
        stacks = [None if shape is None else (None,) * (len(shape) + 1) for shape in results[len(shapes) :]]
        return [*map(_common_shape, shapes, results), *stacks]

    def _check_operands(self) -> None:
        test, body = self.bodies
        if len(test.outputs) != 1:
            self.fail(f"its condition has {len(test.outputs)} outputs")
        self._require_condition(test.outputs[0])
        for taken in (test.inputs, body.inputs, body.outputs[: len(self.inputs)]):
            self._require_match(self.inputs, taken)
        self._require_match(self.outputs, body.outputs)


@dataclass(eq=False, repr=False, kw_only=True)
class Recurrence(Control):
    """A recurrent layer. Inputs: a sequence along its first axis, the tensors that are carried, and any others.

    The body takes the same with one step of the sequence, and gives the carried tensors anew, in the same types.
    Outputs: the first of them after every step, in the sequence's order, and then each of them at the end.
    """

    reverse: bool = False

    arity: ClassVar[tuple[int, int | None]] = (2, None)

    @property
    def body(self) -> Graph:
        return self.bodies[0]

    @property
    def carried(self) -> list[Value]:
        return self.inputs[1 : 1 + len(self.body.outputs)]

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        if not shapes[0] or shapes[0][0] == 0:
            self.fail("its sequence has no frames")
        carried = shapes[1 : 1 + len(self.body.outputs)]
        if len(shapes[0]) > 2 and len(carried[0]) > 1:
            self.agree(shapes[0][1], carried[0][0], "the batch sizes of its sequence and its state")
        return [(shapes[0][0], *carried[0]), *carried]

    def _check_operands(self) -> None:
        self._require_match(self.inputs, self.body.inputs)
        self._require_match(self.carried, self.body.outputs)
        self._require_match(self.outputs[1:], self.body.outputs)

    def macs(self) -> int:
        steps = (self.input.shape or (1,))[0]
        return sum(op.macs() for op in self.body) * (steps if isinstance(steps, int) else 1)
