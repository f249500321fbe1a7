"""From ONNX nodes to the IR's operators."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from onnx import NodeProto

from snugnet.errors import UnsupportedError
from snugnet.formats.onnx import protos
from snugnet.formats.onnx.decoders import arithmetic, definitions, movement, quantised, recurrent, window
from snugnet.formats.onnx.decoders.node import DECODERS, Decoder, Node, NotModelled, NotYet
from snugnet.formats.onnx.records import NodeRecord
from snugnet.ir import Op, Value, ops

__all__ = ["Decoder", "Node", "NotModelled", "NotYet", "arithmetic", "movement", "quantised", "window"]


def decoder_of(proto: NodeProto) -> Decoder | None:
    return DECODERS.get((protos.domain_of(proto.domain), proto.op_type))


def decode(decoder: Decoder, node: Node) -> Op:
    op = decoder.decode(node)
    node.require_all_read()
    # Until it has outputs, an operator's name is all that a message can call it.
    op.name, op.rounding = node.proto.name or node.proto.output[0], ops.Rounding.FLOAT
    if isinstance(op, ops.Windowed):
        # Inference looks at the window only once every input has a rank.
        op.check_window(op.input.shape or (None,) * (len(op.strides) + 2))
    return op


def bind(record: NodeRecord, inputs: Sequence[Value]) -> Op:
    """The operator that a Deferred one stood for. It is opaque if it turns out to be a variant that is not modelled."""
    proto, given = record.proto, iter(inputs)
    decoder = DECODERS[protos.domain_of(proto.domain), proto.op_type]
    node = Node(proto, record.opsets.get("", 0), [next(given) if name else None for name in proto.input])
    try:
        return replace(decode(decoder, node), name=proto.name, source=record)
    except NotYet as why:
        raise UnsupportedError(f"{protos.label(proto)} cannot be modelled until its sizes are known: {why}") from None
    except NotModelled as why:
        return unmodelled(record, inputs, str(why))


def unmodelled(record: NodeRecord, inputs: Sequence[Value], reason: str) -> ops.Opaque:
    """A node that is written back as it is. Raises ModelError if it has a definition that its inputs contradict."""
    proto = record.proto
    fields: dict[str, Any] = {"type_name": proto.op_type, "reason": reason, "name": proto.name, "source": record}
    if recurrent.is_layer(record, inputs):
        return ops.Composite(list(inputs), define=partial(recurrent.define, record), **fields)
    if definitions.has_definition(record, inputs):
        return ops.Composite(list(inputs), define=partial(definitions.define, record), **fields)
    return ops.Opaque(list(inputs), **fields)
