"""Edits to nodes that are otherwise written back as they were read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from onnx import NodeProto, helper

from snugnet.formats.onnx import decoders
from snugnet.formats.onnx.decoders.definitions import INTEGER_CONVOLUTIONS
from snugnet.formats.onnx.encoders.window import unpaired
from snugnet.formats.onnx.records import NodeRecord, TensorRecord
from snugnet.ir import Model, Op, Pads, Value, ops

_MOST_COPIED_BYTES = 1 << 16
_ZERO_POINT = 2
"""Its position among the inputs of DequantizeLinear, ConvInteger and QLinearConv."""


def separate_int8_constants(model: Model) -> None:
    """Let no two readers share an int8 constant or its zero point, as ONNX Runtime's session.x64quantprecision needs.

    The writer gives a DequantizeLinear that it spells anew its own of both. Large constants are not copied.
    """
    seen: set[TensorRecord | Value] = set()
    for graph, op in [(each, op) for each in model.graphs() for op in each]:
        if not isinstance(op, ops.Dequantize) or op.input.data is None or op.input.dtype != "int8":
            continue
        is_small, record = op.input.data.size <= _MOST_COPIED_BYTES, op.source
        if isinstance(record, NodeRecord) and record.reading is not None and (is_small or len(op.input.uses) == 1):
            shared = {op.input, record.reading.settings.get(_ZERO_POINT, op.input)}
            op.source = record if seen.isdisjoint(shared) else replace(record, reading=None)
            seen |= shared
        # ONNX Runtime gives each reader a copy of the node.
        for reader in op.output.readers[1:] if is_small else ():
            if not (isinstance(reader, ops.Opaque) and reader.bodies):
                own = graph.emit(op.clone(op.inputs, name="", source=None), op.output.name, dtype="f4", before=reader)
                graph.set_inputs(reader, [own if value is op.output else value for value in reader.inputs])


def input_zero_point(op: Op) -> Value | None:
    """What an integer convolution whose zero point is computed reads its padding as."""
    if not isinstance(op, ops.Opaque) or op.type_name not in INTEGER_CONVOLUTIONS:
        return None
    given = op.source.proto.input[: _ZERO_POINT + 1] if isinstance(op.source, NodeRecord) else []
    return op.inputs[_ZERO_POINT] if sum(map(bool, given)) > _ZERO_POINT else None


def with_more_padding(op: Op, inputs: Sequence[Value], pads: Pads) -> Op | None:
    """Such a convolution on other inputs, and with these cells added to its pads. None if it pads automatically."""
    assert isinstance(op, ops.Opaque) and isinstance(op.source, NodeRecord)
    attributes = {each.name: each for each in op.source.proto.attribute}
    automatic, own = attributes.pop("auto_pad", None), attributes.pop("pads", None)
    amounts = list(own.ints) if own else [0] * 2 * len(pads)
    if (automatic and automatic.s.startswith(b"SAME")) or len(amounts) != 2 * len(pads):
        return None
    proto = NodeProto()
    proto.CopyFrom(op.source.proto)
    del proto.attribute[:]
    total = [first + second for first, second in zip(amounts, unpaired(pads), strict=True)]
    proto.attribute.extend([*attributes.values(), helper.make_attribute("pads", total)])
    padded = decoders.unmodelled(replace(op.source, proto=proto), inputs, op.reason)
    padded.rounding = op.rounding
    return padded
