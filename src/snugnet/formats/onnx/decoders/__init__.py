"""From ONNX nodes to the IR's operators."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from onnx import NodeProto

from snugnet.formats.onnx import protos
from snugnet.formats.onnx.decoders import arithmetic, movement, quantised, window
from snugnet.formats.onnx.decoders.node import DECODERS, Decoder, Node, NotModelled, NotYet
from snugnet.formats.onnx.records import NodeRecord
from snugnet.ir import Op, Value, ops

__all__ = ["Decoder", "Node", "NotModelled", "NotYet", "arithmetic", "movement", "quantised", "window"]


def decoder_of(proto: NodeProto) -> Decoder | None:
    return DECODERS.get((protos.domain_of(proto.domain), proto.op_type))


def decode(decoder: Decoder, node: Node) -> Op:
    op = decoder.decode(node)
    if node.unread:
        raise NotModelled(f"snugnet does not model its attribute {next(iter(node.unread))!r}")
    if isinstance(op, ops.Windowed):
        # Inference looks at the window only once every input has a rank.
        op.check_window(op.input.shape or (None,) * (len(op.strides) + 2))
    op.name, op.rounding = node.proto.name, ops.Rounding.FLOAT
    return op


def bind(record: NodeRecord, inputs: Sequence[Value]) -> Op:
    """The operator that a Deferred one stood for. It is opaque if it turns out to be a variant that is not modelled."""
    proto, given = record.proto, iter(inputs)
    decoder = DECODERS[protos.domain_of(proto.domain), proto.op_type]
    node = Node(proto, record.opsets.get("", 0), [next(given) if name else None for name in proto.input])
    try:
        return replace(decode(decoder, node), source=record)
    except NotModelled as why:
        return ops.Opaque(list(inputs), type_name=proto.op_type, reason=str(why), name=proto.name, source=record)
