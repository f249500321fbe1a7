"""Checking one rewritten region by itself, on smaller tensors than the model gives it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from snugnet.errors import SnugnetError
from snugnet.ir import Array, Op, Value, ops
from snugnet.ir.ops.base import known_product
from snugnet.passes.pads.bounds import least_value
from snugnet.reference import evaluate_op, refusal
from snugnet.verification.trials import Trial

_LEAST_SIZE = 24
_MOST_CELLS = 8 << 20
_OF_ANY_SIZE = (
    ops.Conv, ops.Pool, ops.Pad, ops.Elementwise, ops.Transpose, ops.Concat, ops.SpaceToDepth, ops.DepthToSpace,
    ops.SpaceToBatch, ops.BatchToSpace,
)  # fmt: skip


@dataclass(frozen=True)
class Piece:
    """The operators of both graphs that compute one tensor from `leaves`, which are the original's tensors."""

    leaves: list[Value]
    operators: list[Op]
    old_end: Value
    new_end: Value
    twin: Mapping[Value, Value]

    @classmethod
    def ending_in(cls, end: Value, twin: Mapping[Value, Value], places: Mapping[Op, int]) -> Piece:
        """`places` has each operator's position in its own graph."""
        new_ops, read_by_new, pending = set[Op](), set[Value](), [end]
        while pending:
            value = pending.pop()
            if value in twin and value is not end:
                read_by_new.add(twin[value])
            elif (op := value.producer) is not None and op not in new_ops:
                new_ops.add(op)
                pending += op.inputs
        # What only one side reads may depend on what the other reads, so it is followed back.
        leaves, old_ops, read_by_old = [], set[Op](), {twin[end]}
        frontier = {value for value in (*read_by_old, *read_by_new) if value.data is None}
        while frontier:
            value = max(frontier, key=lambda value: (places[value.producer] if value.producer else -1, value.name))
            frontier.remove(value)
            op = value.producer
            if op is None or refusal(op) or (value in read_by_old and value in read_by_new):
                leaves.append(value)
                continue
            old_ops.add(op)
            for readers in (read_by_old, read_by_new):
                readers.update(op.inputs if value in readers else ())
            frontier.update(each for each in op.inputs if each.data is None)
        operators = [op for group in (old_ops, new_ops) for op in sorted(group, key=places.__getitem__)]
        return cls(leaves, operators, twin[end], end, twin)

    @property
    def suits_any_size(self) -> bool:
        """Whether a difference at a smaller size is one at the model's size too."""
        return all(isinstance(op, _OF_ANY_SIZE) or op.input.data is not None for op in self.operators)

    def results(self, trial: Trial) -> Iterator[tuple[Array, Array]]:
        """The end in both graphs, for each way of shrinking the leaves on which they run."""
        if any(value.shape is None or value.dtype.kind not in "biuf" for value in self.leaves):
            return
        # Either axis may hold the channels.
        for kept_axes in ((-1,), (1,), (1, -1)):
            small = [self._shrunk(value, kept_axes) for value in self.leaves]
            if any(known_product(value.shape) > _MOST_CELLS for value in small):
                continue
            known = {old: trial.tensor(new, least_value(old)) for old, new in zip(self.leaves, small, strict=True)}
            try:
                yield self._run(known)
            except SnugnetError:
                continue

    def _shrunk(self, value: Value, kept_axes: Sequence[int]) -> Value:
        """Each size keeps its remainder by the strides, on which padding depends."""
        period = math.lcm(*(math.prod(_step(op) for op in side) for side in self._sides()))
        reach = max(
            (max(op.spans) for op in self.operators if isinstance(op, ops.Windowed) and _has_taps(op)), default=1
        )
        least, shape = _LEAST_SIZE + reach, value.shape or ()
        kept = {axis % len(shape) for axis in kept_axes} if shape else set()
        sizes = tuple(
            least + (size - least) % period if isinstance(size, int) and size > least and axis not in kept else size
            for axis, size in enumerate(shape)
        )
        return Value(value.name, value.type.with_shape(sizes))

    def _sides(self) -> tuple[list[Op], list[Op]]:
        last_old = self.operators.index(self.old_end.producer) + 1 if self.old_end.producer in self.operators else 0
        return self.operators[:last_old], self.operators[last_old:]

    def _run(self, known: dict[Value, Array]) -> tuple[Array, Array]:
        def array_of(value: Value) -> Array:
            return value.data if value.data is not None else known[value if value in known else self.twin[value]]

        for op in self.operators:
            known.update(zip(op.outputs, evaluate_op(op, list(map(array_of, op.inputs))), strict=True))
        return array_of(self.old_end), array_of(self.new_end)


def _has_taps(op: Op) -> bool:
    return all(value.type.is_static for value in op.inputs[1:2])


def _step(op: Op) -> int:
    """The operator treats sizes alike that differ by a multiple of this."""
    if isinstance(op, ops.Conv | ops.Pool):
        return math.lcm(*op.strides)
    if isinstance(op, ops.SpaceToBatch):
        return math.lcm(*op.blocks)
    return op.block if isinstance(op, ops.SpaceToDepth) else 1
