"""The one form in which a plan recognises a streaming buffer."""

from __future__ import annotations

from snugnet.ir import ops
from snugnet.passes.engine import Editor, Outcome, rule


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
