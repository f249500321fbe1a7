"""A .tflite file as a model."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from snugnet.errors import ModelError, UnsupportedError
from snugnet.formats.tflite.archive import appended_archive
from snugnet.formats.tflite.operator_reader import operator_name, read_operator
from snugnet.formats.tflite.records import ModelRecord, Operand, OperatorRecord, SubgraphRecord, TensorRecord, state_of
from snugnet.formats.tflite.schema import IDENTIFIER, VERSION
from snugnet.formats.tflite.stored_sizes import StoredSizes
from snugnet.formats.tflite.tables import Table, decode
from snugnet.formats.tflite.tensor_reader import read_tensor, text, unique_names
from snugnet.formats.tflite.vocabulary import INT4
from snugnet.ir import Array, Graph, Model, Op, Value, limits, validate
from snugnet.ir.inference import output_shapes
from snugnet.ir.ops import Opaque, Windowed

T = TypeVar("T")


def read(data: bytes, path: Path | None = None) -> Model:
    """The model as the file has it. Its constants are views of `data`."""
    if data[4:8] != IDENTIFIER:
        raise ModelError("this is not a TFLite model")
    root = decode(data, "Model")
    if root["version"] != VERSION:
        raise UnsupportedError(f"the file has TFLite schema version {root['version']}, and only {VERSION} is read")
    if not root["subgraphs"]:
        raise ModelError("the model has no graph")
    buffers = [_stored(data, table["data"], table["offset"], table["size"]) for table in root["buffers"] or ()]
    _check_expansion(root["subgraphs"])
    main, *others = (_read_graph(data, table, root["operator_codes"] or (), buffers) for table in root["subgraphs"])
    _check_signatures(root)
    described = [*(root["metadata_buffer"] or ()), *(entry["buffer"] for entry in root["metadata"] or ())]
    kept = {index: _entry(buffers, index, "metadata", "buffer") for index in described}
    record = ModelRecord(root | {"subgraphs": None, "buffers": None}, kept, appended_archive(data))
    return Model(main, "tflite", others, record)


def _entry(entries: Sequence[T], index: int, owner: str, what: str) -> T:
    if not 0 <= index < len(entries):
        raise ModelError(f"{owner} refers to {what} {index}, and the file has {len(entries)}")
    return entries[index]


def _stored(data: bytes, inside: Array | None, offset: int, size: int) -> Array | None:
    """Bytes that lie in the flatbuffer or, in a large model, after it."""
    if offset <= 1 or not size:
        return inside if inside is not None and inside.size else None
    if offset + size > len(data):
        raise ModelError(f"the file is truncated: it has {len(data):,} bytes, and its data ends at {offset + size:,}")
    return np.frombuffer(data, np.uint8, size, offset)


def _check_expansion(subgraphs: Sequence[Table]) -> None:
    """Sparse and 4-bit tensors are unpacked, so a small file could otherwise ask for any amount of memory."""
    tensors = (table for graph in subgraphs for table in graph["tensors"] or ())
    packed = (table for table in tensors if table["sparsity"] is not None or table["type"] == INT4)
    cells = sum(abs(math.prod((table["shape"] or ())[: limits.MAX_RANK])) for table in packed)
    if cells > limits.MAX_UNPACKED_CELLS:
        raise ModelError(f"its sparse and 4-bit tensors exceed the limit of {limits.MAX_UNPACKED_CELLS:,} cells")


def _check_signatures(root: Table) -> None:
    for signature in root["signature_defs"] or ():
        owner = f"signature {text(signature['signature_key'])!r}"
        graph = _entry(root["subgraphs"], signature["subgraph_index"], owner, "subgraph")
        for entry in (*(signature["inputs"] or ()), *(signature["outputs"] or ())):
            _entry(graph["tensors"] or (), entry["tensor_index"], owner, "tensor")


def _read_graph(data: bytes, table: Table, codes: Sequence[Table], buffers: Sequence[Array | None]) -> Graph:
    inputs = set(table["inputs"] or ())
    fed = [tensor for index, tensor in enumerate(table["tensors"] or ()) if index in inputs]
    reader = partial(_GraphReader, data, table, codes, buffers)
    try:
        # A model that takes any image size stores sizes of 1, which its own windows may not fit.
        if any(min((tensor["shape_signature"] or ())[1:], default=0) < 0 for tensor in fed):
            reader().read(follow_sizes=False)
        return reader().read()
    except ModelError:
        if not any(min(tensor["shape_signature"] or (0,)) < 0 for tensor in table["tensors"] or ()):
            raise
    return reader().read(open_sizes=True)


def _settle_ranks(op: Op) -> None:
    """Later operators need these ranks. Old converters omit them or add axes of size 1, which runtimes ignore."""
    if isinstance(op, Windowed) and op.output.type.rank == op.input.type.rank:
        return
    for value, shape in zip(op.outputs, output_shapes(op), strict=False):
        declared = value.shape
        if shape is None or len(shape) == value.type.rank:
            continue
        if declared is None or [size for size in declared if size != 1] == [size for size in shape if size != 1]:
            value.type = value.type.with_shape(shape)


def _provide_state(graph: Graph, value: Value, record: TensorRecord) -> None:
    """Variables, and the scratch memory of custom operators, are inputs that nobody needs to give."""
    is_scratch = bool(value.uses) and all(isinstance(op, Opaque) for op in value.uses)
    if value.data is None and (record.table["is_variable"] or is_scratch):
        record.is_state = True
        sizes = tuple(size if isinstance(size, int) else 1 for size in value.shape or ())
        zero = np.array(value.quant.zero_points[0] if value.quant else 0).astype(value.dtype)
        graph.defaults[value] = np.broadcast_to(zero, sizes)


class _GraphReader:
    def __init__(self, data: bytes, table: Table, codes: Sequence[Table], buffers: Sequence[Array | None]) -> None:
        self.data, self.table, self.codes = data, table, codes
        self.operators: Sequence[Table] = table["operators"] or ()
        self.values: list[Value] = []
        self.records: list[TensorRecord] = []
        tensors, fed = table["tensors"] or (), set(table["inputs"] or ())
        for index, (name, tensor) in enumerate(zip(unique_names(tensors), tensors, strict=True)):
            stored = _entry(buffers, tensor["buffer"], f"tensor {name!r}", "buffer") if tensor["buffer"] else None
            value, record = read_tensor(index, name, tensor, None if index in fed else stored)
            self.values.append(value)
            self.records.append(record)

    def tensors(self, indices: Sequence[int] | None, owner: str) -> list[Value]:
        return [_entry(self.values, index, owner, "tensor") for index in indices or ()]

    def read(self, open_sizes: bool = False, follow_sizes: bool = True) -> Graph:
        record = SubgraphRecord(
            self.table | {"tensors": None, "operators": None}, len(self.values), len(self.operators)
        )
        graph = Graph(text(self.table["name"]), record)
        graph.inputs = self.tensors(self.table["inputs"], "the model's input")
        graph.outputs = self.tensors(self.table["outputs"], "the model's output")
        if open_sizes:
            for value in self.values:
                value.type = replace(value.type, shape=value.type.open_shape, resizable=frozenset())
        computed = {index for table in self.operators for index in table["outputs"] or ()}
        unfed = set(range(len(self.values))) - computed - set(self.table["inputs"] or ())
        for index in unfed:
            value = self.values[index]
            if value.data is None and value.type.nbytes == 0:
                value.data = np.zeros(value.sizes, value.dtype)

        sizes = StoredSizes()
        for index, table in enumerate(self.operators):
            graph.add(op := self.operator(index, table))
            if follow_sizes:
                sizes.settle(op)
        for index in sorted(unfed):
            _provide_state(graph, self.values[index], self.records[index])
        validate(graph)

        for value, tensor in zip(self.values, self.records, strict=True):
            tensor.type = value.type
        for index, (op, table) in enumerate(zip(graph, self.operators, strict=True)):
            op.source = self.record(index, op, table)
        graph.reserve_names(value.name for value in self.values)
        return graph

    def operator(self, index: int, table: Table) -> Op:
        name = operator_name(_entry(self.codes, table["opcode_index"], f"operator {index}", "operator code"))
        owner = f"operator {index} ({name})"
        operands = [None if n == -1 else _entry(self.values, n, owner, "tensor") for n in table["inputs"] or ()]
        outputs = self.tensors(table["outputs"], owner)
        for n in table["outputs"] or ():
            # An empty shape is a scalar's only where the file says so.
            if not (self.values[n].shape or self.records[n].table["has_rank"]):
                self.values[n].type = self.values[n].type.with_shape(None)
        op = read_operator(name, self.with_custom_options(table), operands, outputs)
        _settle_ranks(op)
        return op

    def with_custom_options(self, table: Table) -> Table:
        offset, size = table["large_custom_options_offset"], table["large_custom_options_size"]
        if not offset:
            return table
        options = _stored(self.data, table["custom_options"], offset, size)
        return table | {"custom_options": options, "large_custom_options_offset": 0, "large_custom_options_size": 0}

    def record(self, index: int, op: Op, table: Table) -> OperatorRecord:
        code = self.codes[table["opcode_index"]]
        name = operator_name(code)
        # One tensor may be several of the inputs, which a rewrite can then change apart.
        positions: dict[Value, list[int]] = {}
        for position, value in reversed(list(enumerate(op.inputs))):
            positions.setdefault(value, []).append(position)
        operands: list[Operand] = []
        for n in table["inputs"] or ():
            if n == -1:
                operands.append(None)
                continue
            value = self.values[n]
            operands.append(positions[value].pop() if positions.get(value) else value.detached())
            if self.records[n].packing:
                self.records[n].readers.add(name)
        intermediates = tuple(value.detached() for value in self.tensors(table["intermediates"], op.label))
        table = self.with_custom_options(table)
        return OperatorRecord(index, name, code, table, tuple(operands), intermediates, state_of(op))
