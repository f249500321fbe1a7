"""The groups of operators that Vela treats as one."""

from __future__ import annotations

from snugnet.ir import Op, Value, ops

COMPILED = "CUSTOM:ethos-u"
"""The custom operator that stands for a subgraph which Vela has compiled."""
MAX_STRIDE = 3
"""The greatest stride of one NPU operation."""
VARIABLE_ACCESSES = ("READ_VARIABLE", "ASSIGN_VARIABLE")


def variable_data(access: Op) -> Value:
    """The tensor that is read from a variable, or assigned to it."""
    return (*access.inputs, *access.outputs)[-1]


def is_unpadded(op: ops.Windowed) -> bool:
    pads = op.pads_for(op.input.shape)
    return pads is not None and not any(map(any, pads))


def has_depth_multiplier(op: Op) -> bool:
    """Vela runs such a layer as several, and interleaves their results by a transpose."""
    if not isinstance(op, ops.Conv) or op.kind != "depthwise_conv" or not op.weights.type.is_static:
        return False
    return 1 < op.groups < op.filter_shape[0]


def absorbed_pad(op: Op) -> ops.Pad | None:
    """The pad before a convolution that Vela turns into the convolution's own padding."""
    pad = op.input.producer if isinstance(op, ops.Conv) else None
    if not isinstance(op, ops.Conv) or not isinstance(pad, ops.Pad) or not is_unpadded(op):
        return None
    if pad.mode != "constant" or pad.input.quant != pad.output.quant or pad.fill != pad.input.real_zero:
        return None
    batch, spatial, channels = op.split(pad.widths)
    narrow = all(max(widths) < span for widths, span in zip(spatial, op.spans, strict=True))
    return pad if narrow and batch == channels == (0, 0) else None


def space_to_batch_ends(op: Op) -> tuple[Op, ...] | None:
    """The SpaceToBatch and the BatchToSpace around a lone convolution, of which Vela makes a dilated one."""
    if not isinstance(op, ops.Conv) or len(op.input.uses) != 1 or len(op.output.uses) != 1:
        return None
    # Vela reads a fused activation as an operator of its own, which then stands in between.
    if op.activation is not ops.Activation.NONE:
        return None
    first, last = op.input.producer, op.output.readers[0]
    if first is not None and _only_moves_ones(first):
        first = first.input.producer
    if _only_moves_ones(last):
        last = last.output.readers[0]
    return (first, last) if isinstance(first, ops.SpaceToBatch) and isinstance(last, ops.BatchToSpace) else None


def _only_moves_ones(op: Op) -> bool:
    def wide(value: Value) -> list[object]:
        return [size for size in value.shape or () if size != 1]

    return (
        isinstance(op, ops.View)
        and len(op.input.uses) == len(op.output.uses) == 1
        and wide(op.input) == wide(op.output)
    )
