"""Rules that put in an operator's place the graph that it stands for. They suit a model that is run or converted."""

from __future__ import annotations

from typing import Any

from snugnet.errors import UnsupportedError
from snugnet.ir import Graph, Op, Value
from snugnet.ir.ops import Composite, Deferred, Identity, Opaque
from snugnet.passes.engine import Applied, Declined, Editor, Outcome, Rule, rule
from snugnet.passes.keras_loops import recognise_recurrence
from snugnet.passes.tensor_arrays import join_rows_once, take_joined_rows
from snugnet.passes.unrolling import take_branch, unroll_loop
from snugnet.reference.refusals import branches


def may_be_inlined(op: Op) -> bool:
    """A graph within a branch finds its tensors by name, and inlined ones get new names."""
    return isinstance(op, Composite) or {len(body.nested()) for body in branches(op)} == {1}


@rule(Composite)
def inline_definition(op: Composite, edit: Editor) -> Outcome:
    if any(value.shape is None for value in op.inputs):
        return None
    try:
        body = op.define(op.inputs)
    except UnsupportedError as error:
        return Declined(str(error))
    return _inline(op, body, dict(zip(body.inputs, op.inputs, strict=True)), edit)


@rule(Opaque)
def inline_branch(op: Opaque, edit: Editor) -> Outcome:
    """Exporters guard a squeeze with an If on a size, which is known once the input's sizes are."""
    if isinstance(op, Composite) or not may_be_inlined(op):
        return None
    if not op.inputs or op.input.data is None or op.input.data.size != 1:
        return None
    body, outer = branches(op)[0 if op.input.data.item() else 1], {value.name: value for value in op.inputs}
    if body.defaults or any(value.name not in outer for value in body.inputs):
        return None
    if [value.dtype for value in body.outputs] != [value.dtype for value in op.outputs]:
        return None
    return _inline(op, body, {value: outer[value.name] for value in body.inputs}, edit)


def _inline(op: Opaque, body: Graph, arguments: dict[Value, Value], edit: Editor) -> Applied:
    copies = {
        value: arguments.get(value) or Value(edit.graph.fresh_name(value.name), value.type, value.data)
        for value in body.values()
    }
    for inner in body:
        source = inner.source if isinstance(inner, Opaque | Deferred) else None
        inputs, outputs = [copies[value] for value in inner.inputs], [copies[value] for value in inner.outputs]
        edit.insert(inner.clone(inputs, outputs=outputs, source=source))
    return edit.replace_each(op, [Identity([copies[value]], rounding=op.rounding) for value in body.outputs])


CONTROL_RULES: list[Rule[Any]] = [take_branch, recognise_recurrence, unroll_loop, take_joined_rows, join_rows_once]
INLINING_RULES: list[Rule[Any]] = [inline_definition, inline_branch, *CONTROL_RULES]
