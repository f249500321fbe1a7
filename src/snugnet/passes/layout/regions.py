"""Regions of operators that work in any order of axes, turned to the order that needs the fewest transposes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from graphlib import TopologicalSorter
from typing import NamedTuple

from snugnet.ir import Op, Value
from snugnet.ir.ops import AlongAxis, Transpose, View
from snugnet.ir.ops.base import known_product
from snugnet.ir.orders import Order, composed, inverse, is_identity, keeps_cells
from snugnet.passes.engine import Applied, Editor, Outcome, rule
from snugnet.passes.layout.carry import needs_no_order, operands, plain_transpose, transpose_around
from snugnet.passes.operands import stored_constant

_LARGEST_REGION = 256
"""Beyond this a region is left alone, which keeps the time linear."""


class Cost(NamedTuple):
    transposes: int
    copies: int
    cells: int

    @classmethod
    def of(cls, transposes: Iterable[tuple[Value, Order]]) -> Cost:
        real = [(value, order) for value, order in transposes if not is_identity(order)]
        copied = [value for value, order in real if not keeps_cells(order, _broadcast_shape(value, len(order)))]
        return cls(len(real), len(copied), sum(known_product(value.shape) for value in copied))

    def beats(self, other: Cost) -> bool:
        return self[:2] != other[:2] and all(ours <= theirs for ours, theirs in zip(self, other, strict=True))


def _broadcast_shape(value: Value, rank: int) -> tuple[int | str | None, ...] | None:
    shape = value.type.open_shape
    return None if shape is None else (1,) * (rank - len(shape)) + shape


@rule(Transpose)
def turn_region(op: Transpose, edit: Editor) -> Outcome:
    """Move a transposition through the operators before or after it, where it then meets and cancels others."""
    if plain_transpose(op) is None or is_identity(op.order):
        return None
    for seeds, order in ((op.output.readers, op.order), ([op.input.producer], inverse(op.order))):
        region = _region([seed for seed in seeds if seed is not None], order)
        if not region:
            continue
        before, after = _transposes_around(region, order, edit)
        if Cost.of(after).beats(Cost.of(before)):
            for member in _in_running_order(region):
                carried = member.permuted(order)
                assert carried is not None
                transpose_around(edit, member, order, carried)
            return Applied()
    return None


def follows(op: Op, order: Order) -> bool:
    """Whether `op` can work in this order, and then gives its outputs in it too."""
    if isinstance(op, View) or op.output.type.rank != len(order) or stored_constant(op.output) is not None:
        return False
    if isinstance(op, AlongAxis) and order[op.axis] != len(order) - 1:
        return False
    carried = op.permuted(order)
    return carried is not None and carried[1] == order


def _region(seeds: list[Op], order: Order) -> dict[Op, None]:
    region = dict.fromkeys(op for op in seeds if op.outputs and _is_member(op, order))
    pending = list(region)
    for op in pending:
        makers = (value.producer for value in operands(op) if value.producer is not None)
        readers = (reader for value in op.outputs for reader in value.uses)
        for neighbour in (*makers, *readers):
            if neighbour not in region and neighbour.outputs and _is_member(neighbour, order):
                region[neighbour] = None
                pending.append(neighbour)
        if len(region) > _LARGEST_REGION:
            return {}
    return region


def _is_member(op: Op, order: Order) -> bool:
    return any(value.type.rank == len(order) for value in operands(op)) and follows(op, order)


def _transposes_around(
    region: dict[Op, None], order: Order, edit: Editor
) -> tuple[list[tuple[Value, Order]], list[tuple[Value, Order]]]:
    """The transposes at the region's edge, now and once it is turned."""
    before: list[tuple[Value, Order]] = []
    after: list[tuple[Value, Order]] = []
    back = inverse(order)

    def is_needed(value: Value, by: Iterable[Op]) -> bool:
        return edit.is_output(value) or any(op not in region or value in op.inputs[len(operands(op)) :] for op in by)

    for value in dict.fromkeys(value for op in region for value in operands(op)):
        if value.producer in region or stored_constant(value) is not None or needs_no_order(value, len(order)):
            continue
        maker = plain_transpose(value.producer) if value.type.rank == len(order) else None
        if maker is None:
            after.append((value, back))
            continue
        if maker.input.producer in region:
            after.append((value, composed(order, composed(maker.order, back))))
            continue
        after.append((maker.input, composed(maker.order, back)))
        if not is_needed(value, value.uses):
            before.append((maker.input, maker.order))
    for value in (value for op in region for value in op.outputs):
        turns = [reader for reader in value.uses if plain_transpose(reader) is not None]
        if is_needed(value, (reader for reader in value.uses if reader not in turns)):
            after.append((value, back))
        for turn in turns:
            assert isinstance(turn, Transpose)
            before.append((value, turn.order))
            # The turned tensor's transposition is measured from the result's side, which has the same cost.
            after.append((turn.output, inverse(composed(order, turn.order))))
    return before, after


def _in_running_order(region: dict[Op, None]) -> Iterator[Op]:
    needs = {op: [value.producer for value in op.inputs if value.producer in region] for op in region}
    return (op for op in list(TopologicalSorter(needs).static_order()) if op is not None)
