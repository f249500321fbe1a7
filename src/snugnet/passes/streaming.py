"""Forms of streaming buffers and recurrent layers that need less memory."""

from __future__ import annotations

from snugnet.ir import Value, ops
from snugnet.passes.engine import Editor, Outcome, rule

_SMALL_SEQUENCE_BYTES = 2048


@rule(ops.Recurrence)
def project_frame_by_frame(op: ops.Recurrence, edit: Editor) -> Outcome:
    """The input's share of the gates is then never held for the whole sequence, but its weights are read anew."""
    layer = op.input.producer
    if not isinstance(layer, ops.FullyConnected) or not layer.keep_dims or edit.only_reader(op.input) is not op:
        return None
    if any(value.data is None for value in layer.inputs[1:]) or op.inputs.count(op.input) > 1:
        return None
    if (op.input.type.nbytes or 0) <= max(layer.input.type.nbytes or 0, _SMALL_SEQUENCE_BYTES):
        return None
    body, sequence = op.body.copy(), layer.input
    frame = Value(body.fresh_name(sequence.name), sequence.type.with_shape(sequence.sizes[1:]))
    constants = [value.detached() for value in layer.inputs[1:]]
    body.add(layer.clone([frame, *constants], outputs=body.inputs[:1]), before=body.ops[0])
    body.inputs[0] = frame
    return edit.update(op, input=sequence, bodies=(body,))


@rule(ops.Concat)
def drop_oldest_frames_last(op: ops.Concat, edit: Editor) -> Outcome:
    """Some models drop a variable's oldest frames and then add new ones. The other order can work in place."""
    cut = op.input.producer
    if (
        not isinstance(cut, ops.Slice)
        or not isinstance(cut.input.producer, ops.ReadState)
        or cut.squeeze
        or cut.unsqueeze
    ):
        return None
    old, is_kept = cut.input, any(isinstance(reader, ops.WriteState) for reader in op.output.uses)
    if not is_kept or op.fused_activation is not ops.Activation.NONE or not op.output.type.is_static:
        return None
    if old.quant != op.input.quant or any(size > 1 for size in old.sizes[: op.axis]):
        return None
    taken = [range(size)[slice(*bounds)] for size, bounds in zip(old.sizes, cut.ranges, strict=True)]
    dropped = old.sizes[op.axis] - len(taken[op.axis])
    if not dropped or taken != [range(dropped * (axis == op.axis), size) for axis, size in enumerate(old.sizes)]:
        return None
    make = edit.builder(op)
    whole = make.emit(ops.Concat([old, *op.inputs[1:]], axis=op.axis), op.output)
    return make.finish(make.cut(whole, {op.axis: range(dropped, whole.sizes[op.axis])}))
