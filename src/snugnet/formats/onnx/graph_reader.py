"""Reads one graph: the model's own, a subgraph or a function's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from onnx import GraphProto, NodeProto

from snugnet.errors import ModelError
from snugnet.formats.onnx import decoders, protos, schemas, tensors
from snugnet.formats.onnx.decoders import Decoder, Node, NotModelled, NotYet
from snugnet.formats.onnx.decoders.definitions import keeps_type
from snugnet.formats.onnx.labels import Labeller
from snugnet.formats.onnx.payloads import Payloads
from snugnet.formats.onnx.records import GraphRecord, NodeRecord, Reading, TensorRecord
from snugnet.formats.onnx.tensors import OBJECT, PLAIN_DTYPES, UNKNOWN
from snugnet.ir import Array, Dim, DType, Graph, Op, Quant, Shape, TensorType, Value, limits, ops
from snugnet.ir.inference import output_shapes
from snugnet.ir.validation import check_tensor

_Inputs = Sequence[Value | None]
_KEEP_RANK = frozenset({"Pad", "Slice", "Split", "Tile", "Resize", "Upsample", "Clip", "Dropout"})


@dataclass
class Context:
    """What a model's graphs share. `call` gives the output types of a node that calls a function, or else None."""

    payloads: Payloads
    ir_version: int
    call: Callable[[NodeProto, _Inputs, int], list[TensorType] | None]
    use_declared_shapes: bool
    declared_shapes_mattered: bool = False


class GraphReader:
    def __init__(
        self,
        context: Context,
        proto: protos.Body,
        opsets: dict[str, int],
        outer: GraphReader | None = None,
        depth: int = 0,
    ) -> None:
        if depth > limits.MAX_NESTING:
            raise ModelError(f"the model's graphs are nested more than {limits.MAX_NESTING} deep")
        self._context, self._proto, self._opsets, self._outer, self._depth = context, proto, opsets, outer, depth
        self._nodes = list(proto.node)
        self._reads = [protos.names_read(node) for node in self._nodes]
        self._read_by_nodes = set[str]().union(*self._reads)
        self._record = GraphRecord(proto, self._read_by_nodes.union(protos.output_names(proto)), context.payloads)
        self._graph = Graph(protos.text(proto.name), self._record)
        self._labeller = Labeller(self._graph, protos.defined_names(proto) | self._record.read)
        self._values: dict[str, Value] = {}
        self._captures: list[str] = []
        self._decoded: list[tuple[Op, NodeRecord, tuple[int, ...], dict[int, TensorRecord]]] = []
        # A function's declarations need not hold for every call.
        declarations = [*proto.value_info, *proto.output] if isinstance(proto, GraphProto) else []
        self._declared = {entry.name: entry.type for entry in declarations}

    def read(self, input_types: Sequence[TensorType] = ()) -> Graph:
        """`input_types` are for a function, which declares none."""
        if isinstance(self._proto, GraphProto):
            self._read_interface(self._proto)
        else:
            self._graph.inputs = [self._define(*pair) for pair in zip(self._proto.input, input_types, strict=True)]
        for position, node in enumerate(protos.running_order(self._nodes, self._reads)):
            self._read_node(NodeRecord(node, position, self._opsets, self._context.payloads))
        self._graph.outputs = [self._find(name, "the graph's output") for name in protos.output_names(self._proto)]
        for value in self._graph.outputs if self._depth == 0 else ():
            declared = tensors.type_of(self._declared[value.name]).dtype
            if declared not in (OBJECT, value.dtype):
                raise ModelError(f"output {value.name!r} is declared {declared} but is {value.dtype}")
        # Only now are the types final, since a reader can give its input a quantisation.
        for op, record, slots, settings in self._decoded:
            types = tuple(value.type for value in (*op.inputs, *op.outputs))
            record.reading = Reading(type(op), op.attributes(), types, slots, settings)
        return self._graph

    def _read_interface(self, proto: GraphProto) -> None:
        payloads = self._context.payloads
        arrays = {each.name: tensors.array_of(each, each.name, payloads) for each in proto.initializer}
        for sparse in proto.sparse_initializer:
            arrays[sparse.values.name] = tensors.dense_array_of(sparse, sparse.values.name, payloads)
        for entry in proto.input:
            declared = tensors.type_of(entry.type)
            if entry.name not in arrays:
                # What a loop carries may change its size from one round to the next.
                open_sizes = schemas.with_rank(declared.with_shape(None), declared.rank)
                self._graph.inputs.append(self._define(entry.name, open_sizes if self._outer else declared))
            elif self._context.ir_version >= 4:
                default = arrays.pop(entry.name)
                held = TensorType(default.dtype, default.shape)
                if declared.dtype != held.dtype:
                    raise ModelError(f"input {entry.name!r} is declared {declared} but its default is {held}")
                value = self._define(entry.name, declared if _may_hold(declared, default) else held)
                self._graph.defaults[value] = self._record.tensors[entry.name].data = default
        # Weights of 4 bits, and their zero points, are held as bytes where only their dequantisation reads them.
        others = {entry.name for entry in proto.output}
        for node in proto.node:
            if node.op_type != "DequantizeLinear" or not all(name in arrays for name in node.input if name):
                others.update(node.input)
        for name, array in arrays.items():
            is_widened = array.dtype in tensors.NIBBLES and name not in others
            self._define_constant(name, array.astype(tensors.NIBBLES[array.dtype]) if is_widened else array)
            self._record.tensors[name].type = TensorType(array.dtype, array.shape)

    def _define(self, name: str, type: TensorType) -> Value:
        if not name:
            raise ModelError("the model has a tensor without a name")
        if protos.text(name) in self._values:
            raise ModelError(f"tensor {name!r} is defined twice")
        self._record.tensors[name] = record = TensorRecord(name, type)
        self._values[name] = value = Value(name, type, source=record)
        check_tensor(value)
        return value

    def _define_constant(self, name: str, array: Array, maker: NodeRecord | None = None) -> None:
        value = self._define(name, TensorType(array.dtype, array.shape))
        record = self._record.tensors[name]
        value.data, record.data, record.maker = array, array, maker

    def _find(self, name: str, reader: str) -> Value:
        """The tensor of this name. One from an enclosing graph becomes a constant or an input here."""
        if name not in self._values:
            if self._outer is None:
                raise ModelError(f"{reader} reads tensor {name!r} but nothing defines it")
            self._values[name] = value = self._outer._find(name, reader).detached()
            if value.data is None:
                self._captures.append(name)
                self._graph.inputs.append(value)
        return self._values[name]

    def _read_node(self, record: NodeRecord) -> None:
        proto = record.proto
        for field in (proto.op_type, proto.name, *proto.output):
            protos.text(field)
        domain, label = protos.domain_of(proto.domain), protos.label(proto)
        if domain not in self._opsets and not domain:
            raise ModelError(f"{label}: the model names no opset for it")
        inputs = [self._find(name, label) if name else None for name in proto.input]
        if not any(proto.output):
            raise ModelError(f"{label}: it has no output")
        decoder = decoders.decoder_of(proto)
        if any(attribute.ref_attr_name for attribute in proto.attribute):
            self._add_opaque(record, inputs, "its attributes come from the function's caller")
        elif (domain, proto.op_type, len(proto.output)) == ("", "Constant", 1):
            array = tensors.constant_of(proto.attribute, proto.output[0], self._context.payloads)
            self._define_constant(proto.output[0], array, record)
        elif decoder is None:
            self._add_opaque(record, inputs, "snugnet does not model it")
        else:
            try:
                self._add_decoded(record, decoder, Node(proto, self._opsets.get("", 0), inputs))
            except NotModelled as why:
                self._add_opaque(record, inputs, str(why))

    def _add_decoded(self, record: NodeRecord, decoder: Decoder, node: Node) -> None:
        try:
            self._check_operands(node)
            op = decoders.decode(decoder, node)
            shapes = output_shapes(op)
            if self._depth and not decoder.quantised:
                _unquantised_copy(op, node, shapes).check_operands()
        except NotYet:
            if decoder.quantised or any(name in self._record.read for name in self._optional_outputs(node.proto)):
                raise
            self._add_deferred(record, decoder, node)
            return
        except ModelError as error:
            if self._depth == 0:
                raise
            # A branch may be one that never runs on inputs of these shapes.
            raise NotModelled(str(error)) from None

        for name in node.proto.output[len(shapes) :]:
            if name in self._record.read:
                raise NotModelled(f"snugnet does not model its output {name!r}")
        quant = self._label_inputs(op, decoder, node.slots, node.quants) or node.result_quant
        self._add(op, record, [TensorType(node.result_dtype, shape, quant) for shape in shapes])
        settings = {
            position: value.source
            for position, value in enumerate(node.inputs)
            if value is not None and position not in node.slots and isinstance(value.source, TensorRecord)
        }
        self._decoded.append((op, record, tuple(node.slots), settings))

    @staticmethod
    def _optional_outputs(proto: NodeProto) -> Sequence[str]:
        return () if proto.op_type == "Split" else proto.output[1:]

    def _check_operands(self, node: Node) -> None:
        """Hold a node to its schema. An operand of unknown type takes that of the others which must match it."""
        signature = schemas.signature_of(node.proto, self._opsets)
        given = [(position, value) for position, value in enumerate(node.inputs) if value is not None]
        if signature is None and not protos.domain_of(node.proto.domain):
            raise NotModelled(f"opset {node.opset} does not have it")
        if signature is not None:
            if len(node.inputs) not in signature.inputs:
                node.fail(f"it cannot take {len(node.inputs)} inputs")
            dtypes: dict[str, DType] = {}
            for position, value in sorted(given, key=lambda pair: pair[1].dtype == OBJECT):
                dtype = dtypes.setdefault(signature.variable(position), value.dtype)
                if value.dtype == OBJECT and value.data is None:
                    value.type = replace(value.type, dtype=dtype)
                elif value.dtype != dtype:
                    node.fail(f"its input {value.name!r} is {value.dtype} where {dtype} is needed")
        for position, value in given:
            if value.dtype not in PLAIN_DTYPES:
                raise NotModelled(f"the type of {value.name!r} is not known, or not one that snugnet computes with")
            if signature is not None and not signature.takes(position, value.dtype):
                problem = f"opset {node.opset} does not define it for {value.name!r} of {value.dtype}"
                # A runtime may compute with more types than the schema lists, but not where that names just one.
                if signature.variable(position).startswith("tensor("):
                    node.fail(problem)
                raise NotModelled(problem)

    def _label_inputs(self, op: Op, decoder: Decoder, slots: Sequence[int], stated: dict[int, Quant]) -> Quant | None:
        """Let `op` read its inputs under the stated parameters or as plain numbers; return those that it hands on."""
        wanted = [stated.get(slot) for slot in slots]
        carried = None
        if decoder.selects:
            data = op.inputs if op.kind.lower() == "concat" else op.inputs[:1]
            quant = data[0].quant
            if quant is not None and quant.per_tensor and all(value.quant == quant for value in data):
                carried, wanted[: len(data)] = quant, [quant] * len(data)
        if not isinstance(op, ops.ShapeOf):
            counts = Counter(op.inputs)
            pairs = zip(op.inputs, wanted, strict=True)
            op.inputs = [self._labeller.under(value, quant, shared=counts[value] > 1) for value, quant in pairs]
        return carried

    def _add_deferred(self, record: NodeRecord, decoder: Decoder, node: Node) -> None:
        proto = record.proto
        slots = [position for position in range(len(node.inputs)) if node.has(position)]
        first_setting = len(node.inputs) if decoder.settings is None else decoder.settings
        op = ops.Deferred(
            [node.input(slot) for slot in slots],
            type_name=proto.op_type,
            needs=tuple(index for index, slot in enumerate(slots) if slot >= first_setting),
            bind=partial(decoders.bind, record),
        )
        types = schemas.inferred_types(proto, node.inputs, self._opsets)
        rank: Dim = node.input().type.rank if proto.op_type in _KEEP_RANK else None
        if proto.op_type == "Reshape" and node.has(1):
            rank = (node.input(1).shape or (None,))[0]
        dtype = node.result_dtype
        quant = self._label_inputs(op, decoder, slots, {})
        kept = types[: len(types) - len(self._optional_outputs(proto))]
        self._add(op, record, [TensorType(dtype, schemas.with_rank(each, rank).shape, quant) for each in kept])

    def _add_opaque(self, record: NodeRecord, inputs: _Inputs, reason: str) -> None:
        proto = record.proto
        readers = [
            GraphReader(self._context, graph, self._opsets, self, self._depth + 1) for graph in protos.subgraphs(proto)
        ]
        bodies = tuple(reader.read() for reader in readers)
        record.captures = tuple(dict.fromkeys(name for reader in readers for name in reader._captures))
        operands = [value for value in inputs if value is not None] + [self._values[name] for name in record.captures]
        types = self._context.call(proto, inputs, self._depth)
        if types is None:
            types = (
                _control_flow_types(proto, bodies) if bodies else schemas.inferred_types(proto, inputs, self._opsets)
            )
        types = [TensorType(each.dtype, each.shape) for each in types] + [UNKNOWN] * len(proto.output)
        op = ops.Opaque(operands, type_name=proto.op_type, reason=reason, bodies=bodies)
        try:
            op = op if bodies else decoders.unmodelled(record, operands, reason)
        except ModelError as error:
            if self._depth == 0:
                label = protos.label(proto)
                raise ModelError(f"{label}: {str(error).removeprefix(f'{label}: ')}") from None
        if isinstance(op, ops.Composite) and types[0].dtype == OBJECT and keeps_type(proto.op_type):
            types[0] = replace(types[0], dtype=op.input.dtype)
        self._add(op, record, types[: len(proto.output)])

    def _add(self, op: Op, record: NodeRecord, types: Sequence[TensorType]) -> None:
        opaque = isinstance(op, ops.Opaque)
        # Declared sizes go stale when a model's input is resized, so they count only where nothing else tells.
        trust_sizes = opaque and all(value.type.is_static for value in op.inputs)
        for name, inferred in zip(record.proto.output, types, strict=False):
            if name:
                op.outputs.append(self._define(name, self._completed(name, inferred, trust_sizes)))
            elif not opaque:
                raise ModelError(f"{protos.label(record.proto)}: one of its outputs has no name")
        op.name, op.rounding, op.source = record.proto.name, ops.Rounding.FLOAT, record
        self._graph.add(op)

    def _completed(self, name: str, inferred: TensorType, trust_sizes: bool) -> TensorType:
        if name not in self._declared or (inferred.is_static and inferred.dtype != OBJECT):
            return inferred
        declared = tensors.type_of(self._declared[name])
        if not self._context.use_declared_shapes:
            declared = declared.with_shape(None)
        # Exporters give unequal sizes the same name, so a declared name is taken only where nothing builds on it.
        is_end = self._depth == 0 and name not in self._read_by_nodes
        result = schemas.completed(inferred, declared, numbers=trust_sizes, symbols=is_end)
        self._context.declared_shapes_mattered |= result.shape != inferred.shape
        return result


def _unquantised_copy(op: Op, node: Node, shapes: Sequence[Shape | None]) -> Op:
    """The operator with outputs, in no graph, for a trial."""
    inputs = [Value(value.name, replace(value.type, quant=None), value.data) for value in op.inputs]
    return op.clone(inputs, outputs=[Value("", TensorType(node.result_dtype, shape)) for shape in shapes])


def _may_hold(declared: TensorType, array: Array) -> bool:
    sizes = zip(declared.shape or (), array.shape, strict=False)
    return declared.rank in (None, array.ndim) and all(a == b or not isinstance(a, int) for a, b in sizes)


def _control_flow_types(proto: NodeProto, bodies: Sequence[Graph]) -> list[TensorType]:
    if protos.domain_of(proto.domain):
        return []
    if proto.op_type == "If":
        columns = zip(*(body.outputs for body in bodies), strict=False)
        return [schemas.common_type([value.type for value in column]) for column in columns]
    results = {"Loop": bodies[0].outputs[1:], "Scan": bodies[0].outputs}.get(proto.op_type, [])
    return [TensorType(value.dtype, None) for value in results]
