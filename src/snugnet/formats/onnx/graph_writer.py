"""Writes one graph over a copy of the message that it was read from."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from onnx import FunctionProto, GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from snugnet.errors import UnsupportedError
from snugnet.formats.onnx import protos
from snugnet.formats.onnx.encoders import Draft, Refusal, encode
from snugnet.formats.onnx.payloads import LARGE, Payload, Payloads
from snugnet.formats.onnx.records import RELABEL, GraphRecord, NodeRecord, refines
from snugnet.formats.onnx.schemas import signature_of
from snugnet.formats.onnx.scope import Names, Scope
from snugnet.formats.onnx.tensors import PLAIN_DTYPES, type_proto
from snugnet.ir import Array, Graph, Op, Value, ops


@dataclass
class Context:
    """What a model's graphs share. With `external`, new large constants go outside the file as well."""

    names: Names
    ir_version: int
    external: bool
    payloads: Payloads = field(default_factory=Payloads)
    domains: set[str] = field(default_factory=set)

    def tensor(self, name: str, array: Array) -> TensorProto:
        if array.nbytes < LARGE or array.dtype not in PLAIN_DTYPES:
            return numpy_helper.from_array(array, name)
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        token = self.payloads.add(Payload(array, external=self.external))
        return TensorProto(name=name, data_type=code, dims=array.shape, raw_data=token)


def foreign_record(op: ops.Opaque | ops.Deferred) -> NodeRecord:
    """The node that an operator which is not modelled is written back as."""
    record = op.source
    if not isinstance(record, NodeRecord):
        raise Refusal("snugnet does not model it, and it did not come from an ONNX file")
    if len(op.inputs) != sum(map(bool, record.proto.input)) + len(record.captures):
        raise Refusal("its inputs no longer match the node that it was read from")
    return record


class GraphWriter:
    def __init__(self, context: Context, graph: Graph, opsets: Mapping[str, int], outer: Scope | None = None) -> None:
        self._context, self._graph, self._opsets = context, graph, opsets
        self._record = graph.source if isinstance(graph.source, GraphRecord) else None
        self._scope = Scope(self._record, context.names, outer)
        self._is_nested = outer is not None
        self._nodes: list[NodeProto] = []
        self._origins: list[int] = []

    def write(self, target: Any, captured: Mapping[str, str] | None = None) -> None:
        """`target` is a graph or a function. `captured` has the present names of the outer tensors that it reads."""
        graph, scope, captured = self._graph, self._scope, captured or {}
        target.Clear()
        if self._record is not None and isinstance(self._record.proto, type(target)):
            target.CopyFrom(self._record.proto)
        target.name = graph.name or target.name or "graph"
        is_graph = isinstance(target, GraphProto)

        inputs = []
        for value in graph.inputs:
            if value.name in captured and value.name not in scope.tensors:
                scope.alias(value, captured[value.name])
            else:
                inputs.append(value)
        pinned = is_graph and not self._is_nested
        for value in (*inputs, *graph.defaults, *graph.outputs):
            if value.data is None:
                scope.declare(value, pinned=pinned)
        for op in graph:
            self._write_op(op)
        outputs = [scope.name_of(value, pinned=pinned) for value in graph.outputs]

        self._keep_unread_constants()
        as_nodes = not is_graph or (self._is_nested and self._context.ir_version < 4)
        _set(target.node, self._with_constant_nodes(scope.added if as_nodes else []))
        if is_graph:
            self._write_initializers(target, [] if as_nodes else scope.added)
            self._write_inputs(target, inputs)
            declared = {entry.name: entry for entry in target.output}
            _set(target.output, [self._entry(*pair, declared) for pair in zip(outputs, graph.outputs, strict=True)])
        else:
            target.input[:], target.output[:] = [scope.name_of(value) for value in inputs], outputs
        self._update_annotations(target)

    def _write_op(self, op: Op) -> None:
        scope, record = self._scope, op.source if isinstance(op.source, NodeRecord) else None
        relabels = isinstance(op, ops.Identity) and (op.source == RELABEL or op.input.quant != op.output.quant)
        if relabels and record is None and not scope.has(op.output):
            scope.alias(op.output, scope.name_of(op.input))
            return
        try:
            if isinstance(op, ops.Opaque | ops.Deferred):
                nodes = [self._foreign_node(op)]
            elif record is not None and self._is_unchanged(op, record):
                nodes = [self._unchanged_node(op, record)]
            else:
                nodes = self._new_nodes(op, record)
        except Refusal as why:
            raise UnsupportedError(f"cannot write {op.label} to an ONNX file: {why}") from None
        self._context.domains.update(node.domain for node in nodes)
        self._nodes += nodes
        self._origins += [-1 if record is None else record.position] * len(nodes)
        scope.position = len(self._nodes)

    def _means_the_same(self, record: NodeRecord) -> bool:
        """Whether the opset that is being written defines the node as the one that it was read from did."""
        domain = protos.domain_of(record.proto.domain)
        if self._opsets.get(domain) == record.opsets.get(domain):
            return True
        then, now = (signature_of(record.proto, opsets) for opsets in (record.opsets, self._opsets))
        return then is not None and now is not None and then.schema.since_version == now.schema.since_version

    def _is_unchanged(self, op: Op, record: NodeRecord) -> bool:
        reading = record.reading
        if reading is None or not self._means_the_same(record) or not reading.describes(op):
            return False
        return all(map(self._scope.can_read, reading.settings.values()))

    def _unchanged_node(self, op: Op, record: NodeRecord) -> NodeProto:
        assert record.reading is not None
        node = self._rewired(op, record, record.reading.slots)
        for position, tensor in record.reading.settings.items():
            node.input[position] = self._scope.read(tensor)
        return node

    def _foreign_node(self, op: ops.Opaque | ops.Deferred) -> NodeProto:
        record = foreign_record(op)
        if not self._means_the_same(record):
            raise Refusal("it was read from another opset, which defines it differently")
        slots = [position for position, name in enumerate(record.proto.input) if name]
        node = self._rewired(op, record, slots)
        outer = zip(record.captures, op.inputs[len(slots) :], strict=True)
        captured = {name: self._scope.name_of(value) for name, value in outer}
        for body, target in zip(getattr(op, "bodies", ()), protos.subgraphs(node), strict=False):
            GraphWriter(self._context, body, self._opsets, self._scope).write(target, captured)
        return node

    def _rewired(self, op: Op, record: NodeRecord, slots: Sequence[int]) -> NodeProto:
        """A copy of the node that reads and writes the operator's present tensors."""
        node = NodeProto()
        node.CopyFrom(record.proto)
        if op.name != node.name:
            node.name = op.name
        for slot, value in zip(slots, op.inputs, strict=False):
            node.input[slot] = self._scope.name_of(value)
        positions = [position for position, name in enumerate(node.output) if name]
        for position, value in zip(positions, op.outputs, strict=False):
            node.output[position] = self._scope.declare(value)
        if node.output[0] != record.proto.output[0]:
            for position in positions[len(op.outputs) :]:
                node.output[position] = self._context.names.fresh(node.output[position])
        return node

    def _new_nodes(self, op: Op, record: NodeRecord | None) -> list[NodeProto]:
        nodes = [self._node(draft) for draft in encode(op, self._opsets[""])]
        former = "" if record is None else record.proto.op_type
        main = max(nodes, key=lambda node: (node.op_type == former, not node.op_type.endswith("izeLinear")))
        if op.name:
            main.name = op.name
        if record is not None:
            main.metadata_props.extend(record.proto.metadata_props)
            if record.proto.doc_string:
                main.doc_string = record.proto.doc_string
        return nodes

    def _node(self, draft: Draft) -> NodeProto:
        inputs = [self._scope.name_of(operand) for operand in draft.inputs]
        outputs = [self._scope.declare(value) for value in draft.outputs]
        return helper.make_node(draft.op_type, inputs, outputs, domain=draft.domain or None, **draft.attributes)

    def _keep_unread_constants(self) -> None:
        """Constants go only when a rewrite has taken their last reader."""
        read = self._record.read if self._record else set()
        for name, tensor in self._scope.tensors.items():
            if tensor.data is not None and name not in read and self._scope.can_read(tensor):
                self._scope.read(tensor)

    def _with_constant_nodes(self, added: Sequence[tuple[int, str, Array]]) -> list[NodeProto]:
        """The nodes, with the file's Constant nodes where they were, unless they are now needed earlier."""
        ahead: list[list[NodeProto]] = [[] for _ in range(len(self._nodes) + 1)]
        place = 0
        for name, tensor in self._scope.tensors.items():
            if tensor.maker is not None and name in self._scope.kept:
                while place < len(self._nodes) and self._origins[place] < tensor.maker.position:
                    place += 1
                ahead[min(place, self._scope.kept[name])].append(tensor.maker.proto)
        for position, name, array in added:
            ahead[position].append(helper.make_node("Constant", [], [name], value=self._context.tensor(name, array)))
        self._separate_node_names()
        return [each for early, node in zip(ahead, self._nodes, strict=False) for each in (*early, node)] + ahead[-1]

    def _separate_node_names(self) -> None:
        """Runtimes refuse two nodes of one name, which copying an operator gives."""
        former = [node.name for node in self._record.proto.node if node.name] if self._record else []
        if len(set(former)) < len(former):
            return
        names, seen = Names([*former, *(node.name for node in self._nodes)]), set()
        for node in self._nodes:
            if node.name in seen:
                node.name = names.fresh(node.name)
            if node.name:
                seen.add(node.name)

    def _write_initializers(self, target: GraphProto, added: Sequence[tuple[int, str, Array]]) -> None:
        scope, fresh = self._scope, [(name, array) for _, name, array in added]
        stay = set(scope.kept)
        for value, array in self._graph.defaults.items():
            name = scope.name_of(value)
            if name in scope.tensors and scope.tensors[name].data is array:
                stay.add(name)
            else:
                stay.discard(name)
                fresh.append((name, array))
        stay -= {name for name, _ in fresh}
        _set(target.initializer, [tensor for tensor in target.initializer if tensor.name in stay])
        _set(target.sparse_initializer, [each for each in target.sparse_initializer if each.values.name in stay])
        target.initializer.extend(self._context.tensor(name, array) for name, array in fresh)

    def _write_inputs(self, target: GraphProto, inputs: Sequence[Value]) -> None:
        scope, declared = self._scope, {entry.name: entry for entry in target.input}

        def entry(value: Value) -> ValueInfoProto:
            return self._entry(scope.name_of(value), value, declared, exact=not self._is_nested)

        optional = {scope.name_of(value): entry(value) for value in self._graph.defaults}
        # Before IR version 4, every initializer is listed as an input too.
        for tensor in target.initializer if self._context.ir_version < 4 else ():
            made = helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            optional[tensor.name] = declared.get(tensor.name, made) if tensor.name in scope.kept else made
        required, entries = map(entry, inputs), []
        for name in declared:
            had_data = name in scope.tensors and scope.tensors[name].data is not None
            entries.append(optional.pop(name, None) if had_data else next(required, None))
        _set(target.input, [each for each in (*entries, *required, *optional.values()) if each is not None])

    def _entry(
        self, name: str, value: Value, declared: Mapping[str, ValueInfoProto], exact: bool = False
    ) -> ValueInfoProto:
        """The file's declaration of a tensor, unless its type has changed."""
        entry, tensor = ValueInfoProto(name=name), self._scope.tensors.get(name)
        if name in declared:
            entry.CopyFrom(declared[name])
            was = value.type if tensor is None else tensor.type
            if refines(value.type, was) and (not exact or value.shape == was.shape):
                return entry
        if value.dtype == object:
            raise UnsupportedError(f"cannot write tensor {name!r} to an ONNX file: its type is not known")
        entry.type.CopyFrom(type_proto(value.type))
        return entry

    def _update_annotations(self, target: GraphProto | FunctionProto) -> None:
        scope = self._scope

        def stays(name: str) -> bool:
            return name not in scope.tensors or name in scope.named or name in scope.kept

        def updated(entry: ValueInfoProto) -> ValueInfoProto:
            value = scope.named.get(entry.name)
            return entry if value is None else self._entry(entry.name, value, {entry.name: entry})

        _set(target.value_info, [updated(entry) for entry in target.value_info if stays(entry.name)])
        if isinstance(target, GraphProto):
            notes = target.quantization_annotation
            _set(notes, [note for note in notes if stays(note.tensor_name)])


def _set(repeated: Any, messages: Iterable[Any]) -> None:
    """Replace a repeated field's messages, which may include some of its present ones."""
    count = len(repeated)
    repeated.extend(messages)
    del repeated[:count]
