"""Writes an ONNX model. What was read from a file and has not changed comes back as it was."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from onnx import FunctionProto, ModelProto, helper

from snugnet.errors import SnugnetError, UnsupportedError
from snugnet.files import PathLike, atomic_writers, refuse_overwrite
from snugnet.formats.onnx import protos
from snugnet.formats.onnx.encoders import Refusal, encode
from snugnet.formats.onnx.external import data_path, external_tensors, store_external
from snugnet.formats.onnx.graph_writer import Context, GraphWriter, foreign_record
from snugnet.formats.onnx.payloads import Payloads
from snugnet.formats.onnx.records import GraphRecord, ModelRecord, NodeRecord
from snugnet.formats.onnx.scope import Names
from snugnet.formats.onnx.vocabulary import MICROSOFT
from snugnet.ir import Model, Op, Value, ops
from snugnet.ir.inference import output_types

MODERN_OPSET = 21
"""For models that were not read from ONNX. It is the first to quantise to 16 bits."""
_MODERN_IR_VERSION = 10


def write(model: Model) -> bytes:
    """The model as one whole file, with any external data inside it."""
    proto, payloads = _assemble(model)
    return b"".join(payloads.splice(proto.SerializeToString()))


def save(model: Model, path: PathLike) -> None:
    """Write the model's file. Data that was external goes to a file beside it, never to one that it was read from."""
    proto, payloads = _assemble(model)
    sources = model.source.data_files if isinstance(model.source, ModelRecord) else frozenset()
    refuse_overwrite(path, *sources)
    outside = external_tensors(proto, payloads) if sources else []
    paths = [Path(path), data_path(Path(path), sources)] if outside else [Path(path)]
    with atomic_writers(*paths) as streams:
        if outside:
            store_external(outside, streams[1], paths[1].name)
        streams[0].writelines(payloads.splice(proto.SerializeToString()))


def refusal(op: Op) -> str | None:
    """Why an ONNX file cannot hold this operator, in the opset that it was read from or else a modern one."""
    record = op.source if isinstance(op.source, NodeRecord) else None
    try:
        if isinstance(op, ops.Opaque | ops.Deferred):
            foreign_record(op)
        elif record is None or record.reading is None or not record.reading.describes(op):
            outputs = op.outputs or [Value("", type) for type in output_types(op)]
            encode(op.clone(op.inputs, outputs=outputs), record.opsets.get("", 0) if record else MODERN_OPSET)
    except (Refusal, SnugnetError) as why:
        return str(why)
    return None


def _assemble(model: Model) -> tuple[ModelProto, Payloads]:
    record = model.source if isinstance(model.source, ModelRecord) else None
    foreign = [op.source for graph in model.graphs() for op in graph if isinstance(op, ops.Opaque | ops.Deferred)]
    kept_nodes = [source for source in foreign if isinstance(source, NodeRecord)]
    proto = _outline(record, kept_nodes)
    graphs = [graph.source for graph in model.graphs() if isinstance(graph.source, GraphRecord)]
    names = Names(name for graph in graphs for name in protos.defined_names(graph.proto))
    context = Context(names, proto.ir_version, external=bool(record and record.data_files))
    stores = [graph.payloads for graph in graphs] + [node.payloads for node in kept_nodes]
    for payloads in {id(store): store for store in stores}.values():
        context.payloads.update(payloads)

    opsets = {"": MODERN_OPSET} | protos.opsets_of(proto)
    GraphWriter(context, model.graph, opsets).write(proto.graph)
    _import_domains(proto, context.domains, opsets)
    del proto.functions[:]
    for graph in model.others:
        if not isinstance(graph.source, GraphRecord) or not isinstance(graph.source.proto, FunctionProto):
            raise UnsupportedError(f"cannot write the further graph {graph.name!r} to an ONNX file: it is no function")
        context.domains.clear()
        function = proto.functions.add()
        GraphWriter(context, graph, opsets | protos.opsets_of(graph.source.proto)).write(function)
        _import_domains(function, context.domains, opsets)
    return proto, context.payloads


def _outline(record: ModelRecord | None, kept_nodes: list[NodeRecord]) -> ModelProto:
    """All of the model but its graphs."""
    if record is not None:
        proto = ModelProto()
        proto.CopyFrom(record.proto)
        return proto
    # A node that is written back untouched means what it did only in its own opset.
    opsets = kept_nodes[0].opsets if kept_nodes else {"": MODERN_OPSET}
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    ir_version = max(_MODERN_IR_VERSION, helper.find_min_ir_version_for(imports, ignore_unknown=True))
    return ModelProto(ir_version=ir_version, producer_name="snugnet", opset_import=imports)


def _import_domains(owner: ModelProto | FunctionProto, used: Iterable[str], opsets: dict[str, int]) -> None:
    """Import the domains that new nodes have brought in."""
    for domain in sorted({"", MICROSOFT}.intersection(used) - protos.opsets_of(owner).keys()):
        owner.opset_import.append(helper.make_opsetid(domain, opsets.get(domain, 1)))
