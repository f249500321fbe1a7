"""Turning a whole graph to one layout.

Each operator that names its layout is put between two transposes. One sweep in running order then pushes every
transposition down through the operators that can work in any order, until it meets its inverse.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

from snugnet.ir import Graph, Op, Value
from snugnet.ir.ops import AlongAxis, Spatial, Transpose
from snugnet.ir.orders import Order, inverse, keeps_cells
from snugnet.passes.constants import drop_identity
from snugnet.passes.engine import Applied, Editor, Outcome, Rule, apply_rules, rule
from snugnet.passes.fusion import matmul_as_fully_connected
from snugnet.passes.layout.carry import (
    merge_transposes,
    needs_no_order,
    operands,
    plain_transpose,
    transpose_around,
)
from snugnet.passes.layout.regions import follows
from snugnet.passes.layout.rules import LAYOUT_RULES, transpose_as_view, transpose_fewer_bytes
from snugnet.passes.operands import stored_constant, transposed_quant
from snugnet.passes.shuffles import SHUFFLE_RULES


def to_channels_last(graph: Graph, *, interface: bool = False) -> dict[str, Order]:
    """Make every convolution, pool and resize of `graph` channels-last, in place. Channel shuffles become gathers.

    Inputs and outputs keep their layout. With `interface`, those that are channels-first images keep their names and
    become channels-last; the result gives the transposition from the old tensor to the new for each such name.
    """
    return _turn(graph, channels_last=True, interface=interface)


def to_channels_first(graph: Graph) -> None:
    """The reverse of `to_channels_last`. Inputs and outputs keep their layout."""
    _turn(graph, channels_last=False, interface=False)


def _turn(graph: Graph, channels_last: bool, interface: bool) -> dict[str, Order]:
    wrong = [op for op in graph if isinstance(op, Spatial) and op.channels_last != channels_last]
    if not wrong and not any(isinstance(op, Transpose) for op in graph):
        return {}
    if any(isinstance(op, Transpose) for op in graph):
        apply_rules(graph, SHUFFLE_RULES)
    turned = _turn_interface(graph) if interface else {}
    if wrong:
        _sweep(graph, channels_last)
    tidy: list[Rule[Any]] = [drop_identity, matmul_as_fully_connected, *LAYOUT_RULES]
    apply_rules(graph, [*tidy, transpose_fewer_bytes])
    apply_rules(graph, [*tidy, transpose_as_view])
    return turned


def _sweep(graph: Graph, channels_last: bool) -> None:
    waiting = set(graph)

    @rule(Op)
    def push_transposes_down(op: Op, edit: Editor) -> Outcome:
        if op not in waiting:
            return None
        waiting.remove(op)
        if isinstance(op, Spatial):
            if op.channels_last == channels_last:
                return None
            order = inverse(_to_last(_rank(op))) if channels_last else _to_last(_rank(op))
            transpose_around(edit, op, order, (op.clone(op.inputs, channels_last=channels_last), order))
            return Applied()
        order = _prevailing_order(op)
        if not order or (carried := op.permuted(order)) is None:
            return None
        transpose_around(edit, op, order, carried)
        return Applied()

    apply_rules(graph, [merge_transposes, push_transposes_down])


def _rank(op: Spatial) -> int:
    attributes = op.attributes()
    return 2 + len(attributes.get("strides") or attributes.get("sizes") or attributes.get("scales") or "hw")


def _to_last(rank: int) -> Order:
    return (0, *range(2, rank), 1)


def _prevailing_order(op: Op) -> Order:
    """The transposition that at least half of the operands come from, counting those that cost a copy, or ()."""
    rank = max((value.type.rank or 0 for value in operands(op)), default=0)
    live = [value for value in operands(op) if stored_constant(value) is None and not needs_no_order(value, rank)]
    turns = (plain_transpose(value.producer) for value in live)
    votes = Counter(turn.order for turn in turns if turn is not None and len(turn.order) == rank)
    for order, count in votes.most_common(1):
        free = sum(value.type.rank == rank and keeps_cells(inverse(order), value.shape) for value in live)
        return order if 2 * max(count, free) >= len(live) else ()
    return ()


def _turn_interface(graph: Graph) -> dict[str, Order]:
    """Let channels-last tensors take the names and the places of the image inputs and outputs."""
    images = _channels_first_tensors(graph)
    # An input that is also an output has one name for both ends, and keeps its layout.
    ends = [value for value in (*graph.inputs, *graph.outputs) if value in images]
    ends = [value for value in dict.fromkeys(ends) if (value in graph.inputs) != (value in graph.outputs)]
    orders = {}
    for old in ends:
        assert old.shape is not None
        order = orders[old.name] = _to_last(len(old.shape))
        kind = replace(
            old.type,
            shape=tuple(old.shape[axis] for axis in order),
            quant=transposed_quant(old.quant, order),
            resizable=frozenset(order.index(axis) for axis in old.type.resizable),
        )
        new, old.name = Value(old.name, kind), graph.fresh_name(f"{old.name}_channels_first")
        if old in graph.inputs:
            graph.add(Transpose([new], outputs=[old], order=inverse(order)), before=graph.ops[0])
        else:
            graph.add(Transpose([old], outputs=[new], order=order))
        graph.inputs, graph.outputs = ([new if v is old else v for v in end] for end in (graph.inputs, graph.outputs))
    return orders


def _channels_first_tensors(graph: Graph) -> set[Value]:
    """The tensors of channels-first operators, and those that share their axes through other operators."""
    pending = [v for op in graph if isinstance(op, Spatial) and not op.channels_last for v in (op.input, op.output)]
    found: set[Value] = set()
    seen: set[Op] = set()
    while pending:
        value = pending.pop()
        if value in found or value.shape is None or value.data is not None:
            continue
        found.add(value)
        rank = len(value.shape)
        for op in (value.producer, *value.uses):
            if op is None or op in seen or not op.outputs or value not in (*operands(op), *op.outputs):
                continue
            is_whole = any(operand.type.rank == rank for operand in operands(op))
            if is_whole and (isinstance(op, AlongAxis) or follows(op, inverse(_to_last(rank)))):
                seen.add(op)
                pending += [other for other in (*operands(op), *op.outputs) if other.type.rank == rank]
    return found
