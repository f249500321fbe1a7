"""Reads an ONNX model as it is."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from onnx import FunctionProto, ModelProto, NodeProto

from snugnet.errors import ModelError, UnsupportedError
from snugnet.formats.onnx import protos
from snugnet.formats.onnx.external import load_external
from snugnet.formats.onnx.graph_reader import Context, GraphReader
from snugnet.formats.onnx.payloads import Payloads
from snugnet.formats.onnx.records import ModelRecord
from snugnet.formats.onnx.schemas import common_type
from snugnet.formats.onnx.tensors import UNKNOWN
from snugnet.ir import Graph, Model, TensorType, Value, limits, validate

OLDEST_OPSET = 7


def read(data: bytes, path: Path | None = None) -> Model:
    """`path` is the model's file, beside which its external data lies."""
    payloads = Payloads()
    try:
        # A file's bytes go after the copy. A caller's stay, and would be held twice.
        proto = ModelProto.FromString(payloads.lift(data, copy=path is not None))
    except DecodeError:
        raise ModelError("the ONNX file is damaged, or its graphs are nested too deeply to parse") from None
    _check_outline(proto)
    record = ModelRecord(proto, payloads, load_external(proto, path, payloads))
    # Damaged numbers overflow on their way to being refused.
    with np.errstate(all="ignore"):
        first = _ModelReader(record, use_declared_shapes=True)
        try:
            return first.read()
        except ModelError:
            if not first.context.declared_shapes_mattered:
                raise
        # Runtimes put up with stale declarations, so only what contradicts itself without them is damaged.
        return _ModelReader(record, use_declared_shapes=False).read()


def _check_outline(proto: ModelProto) -> None:
    if not proto.HasField("graph"):
        raise ModelError("the ONNX file is truncated or damaged: it has no graph")
    if not proto.opset_import and proto.ir_version >= 3:
        raise ModelError("the ONNX file is truncated or damaged: it names no opset")
    version = protos.opsets_of(proto).get("", OLDEST_OPSET if proto.opset_import else 1)
    if version < OLDEST_OPSET:
        raise UnsupportedError(f"the model uses ONNX opset {version}; snugnet reads opset {OLDEST_OPSET} and later")
    if (count := sum(len(body.node) for body in protos.bodies(proto))) > limits.MAX_OPERATORS:
        raise ModelError(f"the model has {count:,} operators; the limit is {limits.MAX_OPERATORS:,}")
    cells = sum(abs(math.prod(sparse.dims[: limits.MAX_RANK])) for sparse in protos.sparse_tensors(proto))
    if cells > limits.MAX_UNPACKED_CELLS:
        raise ModelError(f"the model's sparse tensors have {cells:,} cells; the limit is {limits.MAX_UNPACKED_CELLS:,}")


class _ModelReader:
    """A function's graph has the input types that hold for all its calls, so that a rewrite of it suits them all."""

    def __init__(self, record: ModelRecord, use_declared_shapes: bool) -> None:
        self._record = record
        self._functions = {(each.domain, each.name, each.overload): each for each in record.proto.functions}
        self._graphs: dict[int, tuple[list[TensorType], Graph]] = {}
        self._active: set[int] = set()
        # A bound method would make a cycle, which would keep the weights until the collector runs.
        call = partial(_ModelReader._call, weakref.proxy(self))
        self.context = Context(record.payloads, record.proto.ir_version, call, use_declared_shapes)

    def read(self) -> Model:
        proto = self._record.proto
        if len(self._functions) < len(proto.functions):
            raise ModelError("the model defines a function twice")
        graph = GraphReader(self.context, proto.graph, protos.opsets_of(proto)).read()
        for function in self._functions.values():
            if id(function) not in self._graphs:
                self._function_graph(function, [UNKNOWN] * len(function.input), depth=0)
        others = [self._graphs[id(function)][1] for function in self._functions.values()]
        model = Model(graph, "onnx", others, self._record)
        for each in model.graphs():
            validate(each)
        return model

    def _call(self, node: NodeProto, inputs: Sequence[Value | None], depth: int) -> list[TensorType] | None:
        function = self._functions.get((node.domain, node.op_type, node.overload))
        if function is None:
            return None
        types = [UNKNOWN if value is None else TensorType(value.dtype, value.shape) for value in inputs]
        types = (types + [UNKNOWN] * len(function.input))[: len(function.input)]
        return [value.type for value in self._function_graph(function, types, depth).outputs]

    def _function_graph(self, function: FunctionProto, types: list[TensorType], depth: int) -> Graph:
        key = id(function)
        if key in self._active:
            raise ModelError(f"the model has a cycle: function {function.name!r} calls itself")
        if key in self._graphs:
            earlier, graph = self._graphs[key]
            types = [common_type(pair) for pair in zip(earlier, types, strict=True)]
            if types == earlier:
                return graph
        self._active.add(key)
        opsets = protos.opsets_of(self._record.proto) | protos.opsets_of(function)
        graph = GraphReader(self.context, function, opsets, depth=depth + 1).read(types)
        self._active.remove(key)
        self._graphs[key] = types, graph
        return graph
