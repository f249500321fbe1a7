"""Carrying an operator over to tensors whose axes are in another order."""

from __future__ import annotations

from snugnet.ir import Op, TensorType, Value
from snugnet.ir.ops import (
    Concat,
    Elementwise,
    Identity,
    Transpose,
    Unsqueeze,
)
from snugnet.ir.ops.base import Permuted
from snugnet.ir.orders import (
    Order,
    composed,
    inverse,
    is_identity,
)
from snugnet.ir.types import element_count
from snugnet.passes.engine import Editor, Outcome, rule
from snugnet.passes.operands import stored_constant, transposed_constant, transposed_quant
from snugnet.passes.redundancy import merge_twins


def operands(op: Op) -> list[Value]:
    """The inputs that follow the order of the operator's axes: all but indices, weights and statistics."""
    return op.inputs if isinstance(op, Elementwise | Concat) else op.inputs[:1]


def needs_no_order(value: Value, rank: int) -> bool:
    """Whether `value` is a single cell that broadcasts to a higher rank."""
    return value.shape is not None and len(value.shape) < rank and element_count(value.type.open_shape) == 1


def transposed(edit: Editor, value: Value, order: Order) -> Value:
    """`value`, broadcast to the rank of `order` and transposed, by the least that does it."""
    if is_identity(order) or needs_no_order(value, len(order)):
        return value
    if stored_constant(value) is not None:
        return transposed_constant(edit, value, order)
    if value.shape is not None and len(value.shape) < len(order):
        value = edit.emit(Unsqueeze([value], axes=tuple(range(len(order) - len(value.shape)))), value.name)
    stem = _turned_name(value)
    if (before := plain_transpose(value.producer)) is not None:
        value, order = before.input, composed(before.order, order)
    if is_identity(order):
        return value
    return edit.emit(Transpose([value], order=order), stem)


def _turned_name(value: Value) -> str:
    return f"{value.name.partition('_transposed')[0]}_transposed"


def plain_transpose(op: Op | None) -> Transpose | None:
    """`op`, if it is a transposition that leaves the meaning of the stored values alone."""
    if isinstance(op, Transpose) and op.output.quant == transposed_quant(op.input.quant, op.order):
        return op
    return None


def bypass(op: Op, source: Value, edit: Editor) -> Outcome:
    """Use `source` for the equal result of `op`, unless a copy has to stay for the sake of a name."""
    if edit.is_pinned(op.output) and not edit.can_take_over(op.output, source):
        is_direct = op.input is source
        return None if is_direct else edit.replace(op, Identity([source]))
    return edit.forward(op.output, source)


@rule(Transpose)
def merge_transposes(op: Transpose, edit: Editor) -> Outcome:
    if plain_transpose(op) is None:
        return None
    before = plain_transpose(op.input.producer)
    source, order = (op.input, op.order) if before is None else (before.input, composed(before.order, op.order))
    if is_identity(order):
        return bypass(op, source, edit)
    return None if before is None else edit.update(op, input=source, order=order)


def transpose_around(edit: Editor, op: Op, order: Order, carried: Permuted) -> None:
    """Replace `op` by its carried form, between transposes that merge with their neighbours."""
    moved, result_order = carried
    edit.cursor = op
    count = len(operands(op))
    made = {value: transposed(edit, value, inverse(order)) for value in dict.fromkeys(op.inputs[:count])}
    moved.inputs = [*(made[value] for value in op.inputs[:count]), *moved.inputs[count:]]
    if is_identity(result_order):
        edit.replace(op, moved)
    else:
        _replace_with_transposes(edit, op, moved, result_order)
    for position in range(count):
        if isinstance(turn := moved.inputs[position].producer, Transpose):
            merge_twins.apply(turn, edit)


def _replace_with_transposes(edit: Editor, op: Op, moved: Op, result_order: Order) -> None:
    for result in op.outputs:
        kind, back = result.type, inverse(result_order)
        shape = None if kind.shape is None else tuple(kind.shape[axis] for axis in back)
        resizable = frozenset(result_order[axis] for axis in kind.resizable)
        turned = TensorType(kind.dtype, shape, transposed_quant(kind.quant, back), resizable)
        moved.outputs.append(Value(edit.graph.fresh_name(_turned_name(result)), turned))
    edit.insert(moved)
    edit.replace_each(op, [Transpose([value], order=result_order) for value in moved.outputs])
    # At once, or a rule could take the new transposes for a reason to turn the operator back.
    for reader in [reader for value in op.outputs for reader in value.uses if isinstance(reader, Transpose)]:
        merge_transposes.apply(reader, edit)
