"""Raising the opset of a model that was read from an old file."""

from __future__ import annotations

from dataclasses import replace

from onnx import ModelProto

from snugnet.formats.onnx import protos
from snugnet.formats.onnx.records import ModelRecord, NodeRecord
from snugnet.ir import Model, ops

_PER_CHANNEL_OPSET, _ITS_IR_VERSION = 13, 7
# The writer spells modelled operators anew. These others have meant the same from the given opset on.
_SETTLED_SINCE = {
    "ConstantOfShape": 9, "Expand": 8, "Pad": 11, "Range": 11, "Reshape": 5, "Resize": 11, "Slice": 10, "Tile": 6,
}  # fmt: skip


def allow_per_channel_scales(model: Model) -> None:
    """Raise the model's opset in place, if it is older than DequantizeLinear's `axis`."""
    record = model.source
    if not isinstance(record, ModelRecord) or protos.opsets_of(record.proto).get("", 0) >= _PER_CHANNEL_OPSET:
        return
    proto = ModelProto()
    proto.CopyFrom(record.proto)
    proto.ir_version = max(proto.ir_version, _ITS_IR_VERSION)
    for entry in proto.opset_import:
        if not protos.domain_of(entry.domain):
            entry.version = _PER_CHANNEL_OPSET
    model.source = replace(record, proto=proto)
    for op in model.graph:
        node, since = op.source, _SETTLED_SINCE.get(op.kind, _PER_CHANNEL_OPSET)
        if isinstance(op, ops.Deferred) and isinstance(node, NodeRecord) and node.opsets.get("", 0) >= since:
            op.source = replace(node, opsets=node.opsets | {"": _PER_CHANNEL_OPSET})
