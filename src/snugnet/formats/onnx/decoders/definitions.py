"""Operators that the IR has no exact class for, in terms of those that it has."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from snugnet.errors import ModelError, UnsupportedError
from snugnet.formats.onnx import protos
from snugnet.formats.onnx.decoders.formulas import Formula, formula_of
from snugnet.formats.onnx.decoders.functions import expanded, has_function
from snugnet.formats.onnx.decoders.node import DECODERS, Node, NotModelled, NotYet
from snugnet.formats.onnx.decoders.window import convolution, resize
from snugnet.formats.onnx.records import NodeRecord
from snugnet.formats.onnx.tensors import PLAIN_DTYPES
from snugnet.formats.onnx.vocabulary import axes_input_since
from snugnet.ir import Graph, Quant, Value, composites, ops
from snugnet.ir.builder import Builder
from snugnet.ir.ops.arithmetic import BinaryFunction
from snugnet.ir.types import element_count, shape_text, value_range

_WIDEST_LRN = 255
_DOUBLE = np.dtype(np.float64)
INTEGER_CONVOLUTIONS = ("ConvInteger", "QLinearConv")


def _onto(make: Builder, function: BinaryFunction, x: Value, y: Value) -> Value:
    """`y` may broadcast to the shape of `x`, but not `x` to that of `y`."""
    result = make.binary(function, x, y)
    sizes = zip(x.shape or (), result.shape or (), strict=False)
    if x.type.rank != result.type.rank or any(old == 1 and isinstance(new, int) and new > 1 for old, new in sizes):
        raise ModelError(f"{y.name!r} is {y.type}, which does not broadcast to {shape_text(x.shape)}")
    return result


def _instance_norm(make: Builder, node: Node) -> Value:
    x, scale, offset = node.operands(0, 1, 2)
    if node.rank() < 3:
        raise NotModelled("its input has no spatial axis")
    channels = node.shape()[1]
    for value in (scale, offset):
        if isinstance(channels, int) and element_count(value.shape) not in (channels, None):
            node.fail(f"{value.name!r} is {value.type}, but its input has {channels} channels")
    plain = composites.standardised(make, x, range(2, node.rank()), node.real("epsilon", 1e-5))
    return composites.channel_affine(make, plain, scale, offset)


def _layer_norm(make: Builder, node: Node) -> Value:
    node.ignore("stash_type")
    axes = range(node.from_front(node.integer("axis", -1)), node.rank())
    if not axes:
        node.fail(f"its axis does not suit a tensor of rank {node.rank()}")
    scaled = _onto(
        make, "mul", composites.standardised(make, node.input(), axes, node.real("epsilon", 1e-5)), node.input(1)
    )
    return _onto(make, "add", scaled, node.input(2)) if node.has(2) else scaled


def _lrn(make: Builder, node: Node) -> Value:
    x, size, others = node.input(), node.integer("size"), node.rank() - 2
    if others < 0 or not 0 < size <= _WIDEST_LRN:
        raise NotModelled(f"it needs a channel axis, and a size from 1 to {_WIDEST_LRN}")
    widths = ((0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * others)
    squares, whole = make.emit(ops.Pad([make.binary("mul", x, x)], widths=widths)), (None, None, 1)
    shifted = (
        make.emit(ops.Slice([squares], ranges=(whole, (start, start + 1 - size or None, 1), *[whole] * others)))
        for start in range(size)
    )
    total = reduce(lambda a, b: make.binary("add", a, b), shifted)
    base = make.binary("add", make.scaled(total, node.real("alpha", 1e-4) / size), node.real("bias", 1))
    # TFLite Micro has no power.
    exponent = make.scaled(make.unary("log", base), -node.real("beta", 0.75))
    return make.binary("mul", x, make.unary("exp", exponent))


def _lp_normalisation(make: Builder, node: Node) -> Value:
    x, order = node.input(), node.integer("p", 2)
    if order not in (1, 2):
        raise NotModelled(f"its p is {order}")
    norm = composites.norm(make, x, order, [node.from_front(node.integer("axis", -1))])
    # A vector of zeros stays one.
    return make.binary("div", x, make.binary("maximum", norm, float(np.finfo(x.dtype).tiny)))


def _reduction(make: Builder, node: Node) -> Value:
    x, op_type, keep_dims = node.input(), node.proto.op_type, node.flag("keepdims", True)
    listed = node.setting("axes", 1, axes_input_since(op_type))
    if node.flag("noop_with_empty_axes") and not listed:
        raise NotModelled("it reduces no axis")
    axes = sorted({node.from_front(axis) for axis in listed or range(node.rank())})
    if op_type == "ReduceSumSquare":
        return make.reduce("sum", make.binary("mul", x, x), axes, keep_dims)
    return composites.norm(make, x, 1 if op_type == "ReduceL1" else 2, axes, keep_dims)


def _gemm(make: Builder, node: Node) -> Value:
    if (node.rank(0), node.rank(1)) != (2, 2):
        raise NotModelled("its inputs are not two matrices")
    product = ops.MatMul(node.operands(0, 1), transpose_left=node.flag("transA"), transpose_right=node.flag("transB"))
    result, beta = make.scaled(make.emit(product), node.real("alpha", 1)), node.real("beta", 1)
    return _onto(make, "add", result, make.scaled(node.input(2), beta)) if node.has(2) and beta else result


def _of_many(make: Builder, node: Node) -> Value:
    op_type, operands = node.proto.op_type, node.operands(*range(len(node.inputs)))
    function: BinaryFunction = "maximum" if op_type == "Max" else "minimum" if op_type == "Min" else "add"
    result = reduce(lambda a, b: make.binary(function, a, b), operands)
    return make.scaled(result, 1 / len(operands) if op_type == "Mean" else 1)


def _flat_softmax(make: Builder, node: Node) -> Value:
    """Before opset 13, a softmax spans its axis and all that follow."""
    x, axis = node.input(), node.from_front(node.integer("axis", 1))
    if node.opset >= 13 or not x.type.is_static or axis not in range(node.rank()):
        raise NotModelled("its axes are not known")
    rows = make.reshape(x, (*x.sizes[:axis], -1))
    return make.reshape(make.emit(ops.Softmax([rows], axis=axis, log=node.proto.op_type == "LogSoftmax")), x.sizes)


def _resize_bytes(make: Builder, node: Node) -> Value:
    """ONNX does not say how interpolated integers round. These go to the nearest, as from the QDQ form."""
    op = resize(node)
    if op.input.quant is None:
        op.inputs = [make.graph.emit(ops.Identity(op.inputs), quant=Quant.of(1))]
    return make.emit(op)


def _centred(make: Builder, node: Node, position: int, zero_at: int) -> Value:
    """An integer operand less its zero point, in float64, which holds every sum exactly."""
    value = make.cast(node.input(position), _DOUBLE)
    if not node.has(zero_at):
        return value
    zero_point = make.reshape(make.cast(node.input(zero_at), _DOUBLE), (-1, *(1,) * (node.rank() - 1)))
    return make.binary("sub", value, zero_point)


def _conv_integer(make: Builder, node: Node) -> Value:
    sums = make.emit(convolution(node, [_centred(make, node, 0, 2), _centred(make, node, 1, 3)]))
    return make.cast(sums, np.dtype(np.int32))


def _linear_conv(make: Builder, node: Node) -> Value:
    if not all(map(node.has, range(8))):
        raise NotModelled("it lacks a scale or a zero point")
    bias = [make.cast(node.input(8), _DOUBLE)] if node.has(8) else []
    sums = make.emit(convolution(node, [_centred(make, node, 0, 2), _centred(make, node, 3, 5), *bias]))
    factor = make.binary("div", make.binary("mul", node.input(1), node.input(4)), node.input(6))
    real = make.binary("mul", make.cast(sums, factor.dtype), make.reshape(factor, (-1, *(1,) * (node.rank() - 2))))
    steps = make.binary("add", make.unary("round", real), make.cast(node.input(7), factor.dtype))
    low, high = value_range(node.input(7).dtype)
    return make.cast(make.emit(ops.Unary([steps], function="clip", alpha=low, beta=high)), node.input(7).dtype)


def _selu(make: Builder, node: Node) -> Value:
    return composites.scaled_elu(
        make, node.input(), node.real("alpha", composites.SELU_ALPHA), node.real("gamma", composites.SELU_SCALE)
    )


def _celu(make: Builder, node: Node) -> Value:
    if not (alpha := node.real("alpha", 1)) > 0:
        raise NotModelled("its alpha is not positive")
    return composites.celu(make, node.input(), alpha)


_FORMULAS: dict[str, Callable[[Builder, Node], Value]] = {
    **dict.fromkeys(("ReduceL1", "ReduceL2", "ReduceSumSquare"), _reduction),
    **dict.fromkeys(("Sum", "Mean", "Max", "Min"), _of_many),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _flat_softmax),
    "Celu": _celu,
    "ConvInteger": _conv_integer,
    "Gemm": _gemm,
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "LpNormalization": _lp_normalisation,
    "LRN": _lrn,
    "Mish": lambda make, node: composites.mish(make, node.input()),
    "QLinearConv": _linear_conv,
    "Resize": _resize_bytes,
    "Selu": _selu,
    "Softsign": lambda make, node: composites.softsign(make, node.input()),
}


def keeps_type(op_type: str) -> bool:
    """Whether a composite's output is known to have the type of its first input."""
    return op_type in _FORMULAS and op_type not in INTEGER_CONVOLUTIONS


def has_definition(record: NodeRecord, inputs: Sequence[Value]) -> bool:
    """Whether `define` will serve, once enough is known. Raises ModelError if the inputs contradict each other."""
    proto = record.proto
    if protos.domain_of(proto.domain) or any(each.ref_attr_name for each in proto.attribute) or not inputs:
        return False
    try:
        _definition(record, inputs)
    except NotModelled as why:
        return isinstance(why, NotYet)
    return True


def _takes(op_type: str, inputs: Sequence[Value]) -> bool:
    dtypes = {value.dtype for value in (inputs[:1] if op_type.startswith(("Reduce", "Resize")) else inputs)}
    if op_type in INTEGER_CONVOLUTIONS:
        return len(inputs) > 1 and all(dtype.kind in "iuf" for dtype in dtypes)
    if op_type == "Resize":
        return bool(dtypes & {np.dtype(np.int8), np.dtype(np.uint8)})
    return len(dtypes) == 1 and dtypes.pop().kind == "f"


def define(record: NodeRecord, inputs: Sequence[Value]) -> Graph:
    """A graph that computes the node from inputs like these. Those that are constants are so in it too."""
    try:
        return _definition(record, inputs)
    except NotModelled as why:
        raise UnsupportedError(f"{protos.label(record.proto)} cannot run: {why}") from None


def _definition(record: NodeRecord, inputs: Sequence[Value]) -> Graph:
    """The first that applies. One that may apply later ends the search."""
    proto, why = record.proto, NotModelled("snugnet does not model it")
    if not all(value.dtype in PLAIN_DTYPES for value in inputs):
        raise why
    formulas = [formula_of(proto.op_type)]
    if proto.op_type in _FORMULAS and not any(proto.output[1:]) and _takes(proto.op_type, inputs):
        # The general formula for an integer convolution is the slower.
        formulas.insert(proto.op_type in INTEGER_CONVOLUTIONS, _FORMULAS[proto.op_type])
    for formula in filter(None, formulas):
        try:
            return _by_formula(formula, record, inputs)
        except NotYet:
            raise
        except NotModelled as error:
            why = error
    if has_function(record) and (("", proto.op_type) not in DECODERS or proto.op_type == "Swish"):
        return expanded(record, inputs)
    raise why


def _by_formula(formula: Formula, record: NodeRecord, inputs: Sequence[Value]) -> Graph:
    proto = record.proto
    make = Builder(Graph(), proto.output[0])
    make.graph.inputs = [value.detached() for value in inputs]
    # Sums of squares overflow in half precision.
    given = (_widened(make, x) if x.dtype == np.float16 else x for x in make.graph.inputs)
    node = Node(proto, record.opsets.get("", 0), [next(given) if name else None for name in proto.input])
    try:
        result = formula(make, node)
    except UnsupportedError as error:
        raise (NotModelled if all(value.type.is_static for value in inputs) else NotYet)(str(error)) from None
    node.require_all_read()
    results = result if isinstance(result, list) else [result]
    if len(proto.output) > len(results) and any(proto.output[len(results) :]):
        raise NotModelled("snugnet does not model all of its outputs")
    is_half = inputs[-1 if proto.op_type == "OneHot" else 0].dtype == np.float16
    for name, value in zip(proto.output, results, strict=False):
        if name:
            make.graph.outputs.append(make.cast(value, np.float16) if is_half and value.dtype.kind == "f" else value)
    return make.graph


def _widened(make: Builder, x: Value) -> Value:
    return make.cast(x, np.float32) if x.data is None else make.constant(x.data, np.float32)
