"""What ONNX's operator schemas say about types, and the types that follow from them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce

from onnx import NodeProto, checker, defs, helper, numpy_helper, shape_inference

from snugnet.formats.onnx import protos
from snugnet.formats.onnx.payloads import LARGE
from snugnet.formats.onnx.tensors import OBJECT, UNKNOWN, type_of, type_proto
from snugnet.ir import Dim, DType, TensorType, Value, limits


@dataclass(frozen=True)
class Signature:
    """`variables` has each input's type variable, of which the last stands for any further inputs."""

    schema: defs.OpSchema
    variables: tuple[str, ...]
    inputs: range

    def variable(self, position: int) -> str:
        return self.variables[min(position, len(self.variables) - 1)]

    def takes(self, position: int, dtype: DType) -> bool:
        name = helper.tensor_dtype_to_string(helper.np_dtype_to_tensor_dtype(dtype)).rpartition(".")[2].lower()
        return f"tensor({name})" in self.schema.inputs[min(position, len(self.variables) - 1)].types


@cache
def signature(op_type: str, domain: str, version: int) -> Signature | None:
    try:
        schema = defs.get_schema(op_type, min(max(version, 0), 2**31 - 1), domain)
    except defs.SchemaError:
        return None
    variables = tuple(formal.type_str for formal in schema.inputs)
    return Signature(schema, variables, range(schema.min_input, schema.max_input + 1))


def signature_of(node: NodeProto, opsets: Mapping[str, int]) -> Signature | None:
    domain = protos.domain_of(node.domain)
    return signature(protos.text(node.op_type), domain, opsets.get(domain, 0))


def inferred_types(node: NodeProto, inputs: Sequence[Value | None], opsets: Mapping[str, int]) -> list[TensorType]:
    """The types that ONNX's own inference gives a node's outputs. It sees no large constant."""
    known = signature_of(node, opsets)
    given = {name: value for name, value in zip(node.input, inputs, strict=True) if value is not None}
    if known is None or any(value.dtype == OBJECT for value in given.values()):
        return [UNKNOWN] * len(node.output)
    types = {name: type_proto(value.type) for name, value in given.items()}
    data = {
        name: numpy_helper.from_array(value.data)
        for name, value in given.items()
        if value.data is not None and value.data.nbytes < LARGE
    }
    try:
        imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
        found = shape_inference.infer_node_outputs(known.schema, node, types, data, opset_imports=imports)
    except (checker.ValidationError, shape_inference.InferenceError, RuntimeError, ValueError, IndexError, TypeError):
        # Runtimes are more lenient than the schemas, and nothing here computes this node.
        found = {}
    return [type_of(found[name]) if name in found else UNKNOWN for name in node.output]


def with_rank(type: TensorType, rank: Dim) -> TensorType:
    """The type with this many open sizes, if it had no rank."""
    if type.shape is None and isinstance(rank, int) and 0 <= rank <= limits.MAX_RANK:
        return type.with_shape((None,) * rank)
    return type


def common_type(types: Sequence[TensorType]) -> TensorType:
    """All that holds for each of these types."""
    return reduce(_common_to_both, types)


def _common_to_both(first: TensorType, second: TensorType) -> TensorType:
    dtype = first.dtype if first.dtype == second.dtype else OBJECT
    if first.shape is None or second.shape is None or first.rank != second.rank:
        return TensorType(dtype, None)
    return TensorType(dtype, tuple(a if a == b else None for a, b in zip(first.shape, second.shape, strict=True)))


def completed(inferred: TensorType, declared: TensorType, *, numbers: bool, symbols: bool) -> TensorType:
    """What was inferred, with its gaps filled from a declaration that does not contradict it.

    `numbers` and `symbols` say which of the declared sizes to believe.
    """
    dtype = declared.dtype if inferred.dtype == OBJECT else inferred.dtype
    shape = with_rank(inferred, declared.rank).shape
    if shape is not None and declared.shape is not None and len(shape) == len(declared.shape):
        pairs = list(zip(shape, declared.shape, strict=True))
        if not any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs):
            shape = tuple(b if a is None and (numbers if isinstance(b, int) else symbols) else a for a, b in pairs)
    return TensorType(dtype, shape, inferred.quant)
