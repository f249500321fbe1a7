"""Copies that keep a compiler from fusing an operator with its neighbour."""

from __future__ import annotations

from snugnet.ir import Op, Value, is_quantized, ops
from snugnet.passes.engine import Editor, Outcome, rule


def _can_copy(value: Value) -> bool:
    return is_quantized(value) and value.q.per_tensor and value.data is None and value.type.rank in range(5)


def _is_copy(op: Op | None) -> bool:
    return op is not None and op.kind == "maximum" and op.inputs[0] is op.inputs[1]


def _copied(edit: Editor, value: Value) -> Value:
    """Vela removes every plainer copy."""
    return edit.emit(ops.Binary([value, value], function="maximum"), f"{value.name}/copy")


@rule(Op)
def copy_input(op: Op, edit: Editor) -> Outcome:
    if not op.inputs or not _can_copy(op.input) or op.input.producer is None or _is_copy(op.input.producer):
        return None
    return edit.update(op, input=_copied(edit, op.input))


@rule(Op)
def copy_output(op: Op, edit: Editor) -> Outcome:
    if len(op.outputs) != 1 or not _can_copy(op.output) or all(map(_is_copy, op.output.uses)) or op.has_effects:
        return None
    twin = op.clone(op.inputs, name="", source=None)
    result = edit.emit(twin, f"{op.output.name}/own", dtype=op.output.dtype, quant=op.output.quant)
    return edit.replace(op, ops.Binary([result, result], function="maximum"), keep_name=False)
