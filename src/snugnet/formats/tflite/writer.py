"""A model as a .tflite file. What the graph does not say comes back from the reader's records."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from snugnet.errors import UnsupportedError
from snugnet.formats.tflite.operator_writer import Written, write_operator
from snugnet.formats.tflite.records import ModelRecord, OperatorRecord, SubgraphRecord
from snugnet.formats.tflite.schema import VERSION
from snugnet.formats.tflite.serialiser import serialise
from snugnet.formats.tflite.tables import Table, new_table
from snugnet.formats.tflite.tensor_writer import record_of, write_tensor
from snugnet.formats.tflite.vocabulary import MEMORY_PLAN
from snugnet.ir import Array, Graph, Model, Value

_COMPILED_BY_VELA = "CUSTOM:ethos-u"
_PLAN_HEADER = 3


def write_model(model: Model) -> bytes:
    record = model.source
    if not isinstance(record, ModelRecord):
        record = ModelRecord(new_table("Model", version=VERSION, description=b"snugnet"), {}, b"")
    shared = _Shared()
    graphs = [_GraphWriter(graph) for graph in (model.graph, *model.others)]
    root = record.table | {"subgraphs": [graph.table(shared) for graph in graphs]}
    if root["signature_defs"]:
        root["signature_defs"] = [_signature(each, graphs) for each in root["signature_defs"]]
    root |= _metadata(record, graphs, shared)
    return serialise(root | {"operator_codes": shared.codes, "buffers": shared.buffers}, record.archive)


class _Shared:
    """The buffers and the operator codes, which all subgraphs index."""

    def __init__(self) -> None:
        self.buffers: list[Table] = [{}]
        self.codes: list[Table] = []
        self._indices: dict[Hashable, int] = {}

    def buffer(self, data: Array | None) -> int:
        if data is None or not data.size:
            return 0
        # Tensors that are views of the same bytes share a buffer, as they did in the file.
        layout = data.nbytes if data.flags.c_contiguous else (data.shape, data.strides, data.itemsize)
        return self._index(self.buffers, (data.__array_interface__["data"][0], layout), {"data": data})

    def code(self, table: Table) -> int:
        return self._index(self.codes, tuple(table.items()), table)

    def _index(self, tables: list[Table], key: Hashable, table: Table) -> int:
        if key not in self._indices:
            self._indices[key] = len(tables)
            tables.append(table)
        return self._indices[key]


class _GraphWriter:
    """Tensors keep the file's order, and new ones follow. Those that nothing mentions are left out."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.record = graph.source if isinstance(graph.source, SubgraphRecord) else None
        self.written = {op: write_operator(op) for op in graph}
        mentioned = [*graph.inputs]
        for op, written in self.written.items():
            mentioned += [*filter(None, written.operands), *op.outputs, *written.intermediates]
        distinct: dict[Hashable, Value] = {}
        for value in (*mentioned, *graph.outputs):
            # Of a constant's copies, the one in the graph knows its readers.
            if value.uses or _identity(value) not in distinct:
                distinct[_identity(value)] = value
        self.values = sorted(distinct.values(), key=lambda value: (_old_index(value) < 0, _old_index(value)))
        self._indices = {_identity(value): index for index, value in enumerate(self.values)}

    def indices(self, values: Sequence[Value | None]) -> list[int]:
        return [-1 if value is None else self._indices[_identity(value)] for value in values]

    def table(self, shared: _Shared) -> Table:
        table = self.record.table if self.record else new_table("SubGraph", name=self.graph.name.encode() or b"main")
        return table | {
            "tensors": self._tensors(shared),
            "inputs": self.indices(self.graph.inputs),
            "outputs": self.indices(self.graph.outputs),
            "operators": [self._operator(written, op.outputs, shared) for op, written in self.written.items()],
        }

    def _tensors(self, shared: _Shared) -> list[Table]:
        own = set(self.graph.values())
        taken = {value.name for value in self.values if value in own or record_of(value)}
        tables = []
        for index, value in enumerate(self.values):
            table, data = write_tensor(value, self.graph.defaults.get(value))
            if value not in own and not record_of(value):
                name = f"{value.name}_{index}" if value.name in taken else value.name
                table["name"] = name.encode(errors="replace")
                taken.add(name)
            tables.append(table | {"buffer": shared.buffer(data)})
        return tables

    def _operator(self, written: Written, outputs: Sequence[Value], shared: _Shared) -> Table:
        return written.table | {
            "opcode_index": shared.code(written.code),
            "inputs": self.indices(written.operands),
            "outputs": self.indices(outputs),
            "intermediates": self.indices(written.intermediates)
            if written.table["intermediates"] is not None
            else None,
        }

    def renumbering(self, end: str) -> dict[int, int]:
        """New indices by old ones. A tensor that took the place of one of the "inputs" or "outputs" stands for it."""
        found = {_old_index(value): index for index, value in enumerate(self.values)}
        old, new = (self.record and self.record.table[end]) or (), self.indices(getattr(self.graph, end))
        if len(old) == len(new):
            kept = set(new)
            found |= {before: after for before, after in zip(old, new, strict=True) if found.get(before) not in kept}
        return found

    def is_as_read(self) -> bool:
        """Whether the same operators run in the same order on the same tensors."""
        if self.record is None or self.record.operator_count != len(self.written):
            return False
        wiring: list[tuple[Sequence[int] | None, Sequence[Value | None]]] = [
            (self.record.table["inputs"], self.graph.inputs),
            (self.record.table["outputs"], self.graph.outputs),
        ]
        for index, (op, written) in enumerate(self.written.items()):
            if not isinstance(op.source, OperatorRecord) or op.source.index != index:
                return False
            wiring += [(op.source.table["inputs"], written.operands), (op.source.table["outputs"], op.outputs)]
        records = map(record_of, self.values)
        same_types = all(
            record and record.type == value.type for record, value in zip(records, self.values, strict=True)
        )
        return same_types and all(list(old or ()) == list(map(_old_index, new)) for old, new in wiring)


def _identity(value: Value) -> Hashable:
    """Records hold copies of the constants that became attributes. The copies of one are one tensor."""
    return value if value.data is None or not record_of(value) else (value.source, value.name, id(value.data))


def _old_index(value: Value | None) -> int:
    record = value and record_of(value)
    return record.index if record else -1


def _signature(signature: Table, graphs: Sequence[_GraphWriter]) -> Table:
    result = dict(signature)
    for end in ("inputs", "outputs"):
        if signature[end]:
            new = graphs[signature["subgraph_index"]].renumbering(end)
            entries = (entry for entry in signature[end] if entry["tensor_index"] in new)
            result[end] = [entry | {"tensor_index": new[entry["tensor_index"]]} for entry in entries]
    return result


def _metadata(record: ModelRecord, graphs: Sequence[_GraphWriter], shared: _Shared) -> Table:
    fields: Table = {}
    if record.table["metadata_buffer"] is not None:
        fields["metadata_buffer"] = [shared.buffer(record.buffers[index]) for index in record.table["metadata_buffer"]]
    if record.table["metadata"] is not None:
        fields["metadata"] = []
        for entry in record.table["metadata"]:
            data = record.buffers[entry["buffer"]]
            if entry["name"] == MEMORY_PLAN and (data := _memory_plan(data, graphs)) is None:
                continue
            fields["metadata"].append(entry | {"buffer": shared.buffer(data)})
    return fields


def _memory_plan(stored: Array | None, graphs: Sequence[_GraphWriter]) -> Array | None:
    """The offline plan for the tensors that remain, or None if it is stale: TFLite Micro would trust it."""
    if not all(graph.is_as_read() for graph in graphs):
        if any(op.kind == _COMPILED_BY_VELA for graph in graphs for op in graph.written):
            raise UnsupportedError("this model was compiled by Vela, whose memory plan a change would break")
        return None
    kept, total = [], 0
    for graph in graphs:
        assert graph.record is not None
        kept += [_PLAN_HEADER + total + _old_index(value) for value in graph.values]
        total += graph.record.tensor_count
    if len(kept) == total:
        return stored
    if stored is None or stored.size != 4 * (_PLAN_HEADER + total):
        return None
    words = stored.view("<i4")
    return np.concatenate([words[:2], [len(kept)], words[kept]]).astype("<i4")
