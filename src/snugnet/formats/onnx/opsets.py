"""Choosing the opset in which a model is written."""

from __future__ import annotations

from dataclasses import replace

from onnx import ModelProto, helper

from snugnet.formats.onnx import protos, schemas
from snugnet.formats.onnx.payloads import Payloads
from snugnet.formats.onnx.records import ModelRecord, NodeRecord
from snugnet.ir import Model, ops

_PER_CHANNEL_OPSET = 13
_LEAST_IR_VERSION = 4
"""Before it, every initializer is an input too."""
# The writer spells modelled operators anew. These others have meant the same from the given opset on.
_SETTLED_SINCE = {
    "ConstantOfShape": 9, "Expand": 8, "Pad": 11, "Range": 11, "Reshape": 5, "Resize": 13, "Slice": 10, "Squeeze": 13,
    "Split": 18, "Tile": 6, "Unsqueeze": 13,
}  # fmt: skip


def opset_of(model: Model) -> int | None:
    return protos.opsets_of(model.source.proto).get("") if isinstance(model.source, ModelRecord) else None


def allow_per_channel_scales(model: Model) -> None:
    """Raise the model's opset in place, if it is older than DequantizeLinear's `axis`."""
    if isinstance(model.source, ModelRecord) and (opset_of(model) or 0) < _PER_CHANNEL_OPSET:
        set_opset(model, _PER_CHANNEL_OPSET)


def set_opset(model: Model, opset: int) -> None:
    """Change the model's opset in place. The writer refuses an operator that it cannot spell there."""
    record = model.source
    if not isinstance(record, ModelRecord):
        record = ModelRecord(ModelProto(producer_name="snugnet"), Payloads(), frozenset())
    proto = ModelProto()
    proto.CopyFrom(record.proto)
    others = [(entry.domain, entry.version) for entry in proto.opset_import if protos.domain_of(entry.domain)]
    del proto.opset_import[:]
    proto.opset_import.extend(helper.make_opsetid(*entry) for entry in (("", opset), *others))
    proto.ir_version = max(_LEAST_IR_VERSION, helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True))
    model.source = replace(record, proto=proto)
    for op in (op for graph in model.graphs() for op in graph):
        node = op.source
        if isinstance(op, ops.Deferred) and isinstance(node, NodeRecord) and _carries_over(node, opset):
            op.source = replace(node, opsets=node.opsets | {"": opset})


def _carries_over(node: NodeRecord, opset: int) -> bool:
    proto, own = node.proto, node.opsets.get("", 0)
    since = 11 if proto.op_type == "Resize" and own <= opset else _SETTLED_SINCE.get(proto.op_type)
    signature = schemas.signature(proto.op_type, "", opset)
    if since is None or signature is None or min(own, opset) < since or len(proto.input) not in signature.inputs:
        return False
    return all(each.name in signature.schema.attributes for each in proto.attribute)
