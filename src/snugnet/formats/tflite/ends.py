"""What a file says about its inputs and outputs beside the graph, which goes stale when they change."""

from __future__ import annotations

from dataclasses import replace

from snugnet.formats.tflite.records import ModelRecord, OperatorRecord, SubgraphRecord
from snugnet.formats.tflite.tables import Table, new_table
from snugnet.formats.tflite.tensor_writer import record_of
from snugnet.ir import Model, Value

_DESCRIPTION = b"TFLITE_METADATA"


def variable_of(value: Value) -> object:
    """The names of the variable that a tensor is a handle of, or None."""
    record = value.producer and value.producer.source
    if not isinstance(record, OperatorRecord) or record.name != "VAR_HANDLE":
        return None
    options = record.table["builtin_options"] or {}
    return options.get("container") or b"", options.get("shared_name") or b""


def restate_ends(model: Model) -> None:
    """Give the signatures the graph's present ends, and drop the metadata that describes the old ones."""
    record, graph = model.source, model.graph
    if not isinstance(record, ModelRecord) or not isinstance(graph.source, SubgraphRecord):
        return
    ends = {
        end: {own.index: value.name for value in getattr(graph, end) if (own := record_of(value))}
        for end in ("inputs", "outputs")
    }

    def entries(signature: Table, end: str) -> list[Table]:
        old = {entry["tensor_index"]: entry for entry in signature[end] or ()}
        return [
            old.get(index) or new_table("TensorMap", name=name.encode(errors="replace"), tensor_index=index)
            for index, name in ends[end].items()
        ]

    table = dict(record.table)
    if table["signature_defs"]:
        table["signature_defs"] = [
            each if each["subgraph_index"] else each | {end: entries(each, end) for end in ends}
            for each in table["signature_defs"]
        ]
    if table["metadata"]:
        table["metadata"] = [entry for entry in table["metadata"] if entry["name"] != _DESCRIPTION]
    model.source = replace(record, table=table)
    # An operator count that matches nothing marks the graph as edited, so that a memory plan is not carried over.
    stated = graph.source.table | {end: list(indices) for end, indices in ends.items()}
    graph.source = replace(graph.source, table=stated, operator_count=-1)
