"""Nodes that take scales and zero points as inputs."""

from __future__ import annotations

from typing import Any

import numpy as np

from snugnet.formats.onnx.encoders.arithmetic import takes_matrix, unary_attributes
from snugnet.formats.onnx.encoders.emitter import Emitter, NodeInput, Refusal, encodes, flag
from snugnet.formats.onnx.encoders.window import convolution_attributes, pool_attributes
from snugnet.formats.onnx.records import NodeRecord
from snugnet.formats.onnx.tensors import NIBBLES
from snugnet.formats.onnx.vocabulary import MICROSOFT
from snugnet.ir import Array, DType, Op, Quant, Value, ops


def _parameters(quant: Quant, dtype: DType) -> tuple[Array, Array]:
    shape = () if quant.per_tensor else (-1,)
    return np.array(quant.scales, np.float32).reshape(shape), np.array(quant.zero_points, dtype).reshape(shape)


def _stated(value: Value) -> tuple[Value, Array, Array]:
    return value, *_parameters(value.q, value.dtype)


def _domain(out: Emitter, dtype: DType) -> str:
    # Before opset 21, only ONNX Runtime's own operators have 16 bits.
    return MICROSOFT if dtype.itemsize == 2 and out.opset < 21 else ""


def quantise(out: Emitter, value: Value, to: Value) -> None:
    scale, zero_point = _parameters(to.q, to.dtype)
    out.add("QuantizeLinear", value, scale, zero_point, to=to, axis=to.q.axis, domain=_domain(out, to.dtype))


def dequantise(out: Emitter, value: Value, quant: Quant, to: Value | None = None) -> Value:
    result, domain = to or out.scratch(np.float32, value), _domain(out, value.dtype)
    # With session.x64quantprecision, ONNX Runtime fails on an int8 constant that is dequantised twice.
    is_shared = value.dtype == np.int8 and sum(reader.inputs.count(value) for reader in value.uses) > 1
    stored = value.data if is_shared and value.data is not None else value
    dtype = value.dtype
    if quant.bits == 4 and value.data is not None:
        # The file's own tensor may be packed where this opset or these zero points cannot be.
        dtype = _nibble_type(value.data, quant, out) or dtype
        stored = value.data.astype(dtype)
    return out.add("DequantizeLinear", stored, *_parameters(quant, dtype), to=result, axis=quant.axis, domain=domain)


def _nibble_type(data: Array, quant: Quant, out: Emitter) -> DType | None:
    numbers = np.append(data, quant.zero_points)
    kinds = (kind for kind, plain in NIBBLES.items() if plain == data.dtype and out.supports("DequantizeLinear", kind))
    return next((kind for kind in kinds if np.array_equal(numbers.astype(kind).astype(int), numbers)), None)


@encodes(ops.Quantize)
def _quantize(op: ops.Quantize, out: Emitter) -> None:
    if op.output.quant is None or (op.input.quant is None and op.input.dtype.kind != "f"):
        raise Refusal("it has an integer tensor without a scale")
    real = out.as_dtype(op.input, np.float32) if op.input.quant is None else dequantise(out, op.input, op.input.q)
    quantise(out, real, op.output)


@encodes(ops.Dequantize)
def _dequantize(op: ops.Dequantize, out: Emitter) -> None:
    if op.input.quant is None:
        out.cast(op.input, op.output)
    elif op.output.dtype == np.float32:
        dequantise(out, op.input, op.input.q, op.output)
    else:
        out.cast(dequantise(out, op.input, op.input.q), op.output)


def operand_quants(op: Op) -> list[Quant | None]:
    """The parameters under which an operator reads its inputs. An integer bias's follow from the other two."""
    quants = [value.quant for value in op.inputs]
    if isinstance(op, ops.Convolution | ops.FullyConnected) and op.bias and op.bias.dtype.kind == "i":
        given, weights = quants[:2]
        if given is not None and weights is not None and given.per_tensor and op.bias.type.rank:
            scales = np.float32(given.scale) * np.array(weights.scales, np.float32)
            # The scales of a grouped transposed convolution's weights span one group, or have one for each group.
            if isinstance(op, ops.ConvTranspose) and not weights.per_tensor:
                spread = np.repeat if weights.axis == 0 else np.tile
                scales = spread(scales, op.filter_shape[0] // len(scales))
            quants[2] = Quant.of(scales, 0, axis=op.bias.type.rank - 1)
    return quants


def encode_on_integers(op: Op, out: Emitter) -> bool:
    """Spell a bare integer sum, or an operator that was read from a QLinear node, and say whether it was either."""
    factors = op.inputs[:2] if isinstance(op, ops.Conv | ops.FullyConnected) else op.inputs
    if not factors or not all(value.quant and value.dtype.itemsize == 1 for value in factors):
        return False
    if getattr(op, "activation", ops.Activation.NONE) is not ops.Activation.NONE or not op.input.q.per_tensor:
        return False
    if op.output.quant is None:
        return op.output.dtype == np.int32 and _encode_bare_sum(op, out)
    origin = op.source.proto.op_type if isinstance(op.source, NodeRecord) else ""
    if not origin.startswith(("QLinear", "QGemm")) or op.output.dtype.itemsize != 1:
        return False
    if (form := _linear_form(op)) is None:
        return False
    op_type, inputs, attributes = form
    out.add(
        op_type, *inputs, to=op.output, domain="" if isinstance(op, ops.Conv | ops.MatMul) else MICROSOFT, **attributes
    )
    return True


def _is_plain_product(op: Op) -> bool:
    return isinstance(op, ops.MatMul) and not op.transpose_left and not op.transpose_right


def _encode_bare_sum(op: Op, out: Emitter) -> bool:
    if len(op.inputs) != 2 or not (isinstance(op, ops.Conv) or _is_plain_product(op)):
        return False
    zero_points = [_parameters(value.q, value.dtype)[1] for value in op.inputs]
    # Runtimes take a list of zero points less widely than a single one.
    zero_points = [points.flat[0].reshape(()) if np.ptp(points.astype(int)) == 0 else points for points in zero_points]
    if isinstance(op, ops.Conv):
        out.add("ConvInteger", *op.inputs, *zero_points, to=op.output, **convolution_attributes(op))
    else:
        out.add("MatMulInteger", *op.inputs, *zero_points, to=op.output)
    return True


def _linear_form(op: Op) -> tuple[str, list[NodeInput], dict[str, Any]] | None:
    """The type, inputs and attributes of the one node that says `op`."""
    result = _stated(op.output)[1:]
    given = [operand for value in op.inputs if value.dtype.itemsize == 1 for operand in _stated(value)]
    usual: list[NodeInput] = [*given, *result]
    rank = op.input.type.rank or 0
    match op:
        case ops.Conv():
            return "QLinearConv", [*usual, op.bias], convolution_attributes(op)
        case ops.MatMul() if _is_plain_product(op):
            return "QLinearMatMul", usual, {}
        case ops.FullyConnected() if takes_matrix(op):
            return "QGemm", [*given, op.bias, *result], {"transB": flag(not op.transposed)}
        case ops.Binary(function="add" | "mul"):
            return f"QLinear{op.function.title()}", usual, {}
        case ops.Unary(function="sigmoid" | "leaky_relu"):
            return f"QLinear{op.function.title().replace('_', '')}", usual, unary_attributes(op)
        case ops.AveragePool() if max(op.dilations) == 1:
            return "QLinearAveragePool", usual, pool_attributes(op) | {"channels_last": flag(op.channels_last)}
        case ops.Reduce(function="mean", keep_dims=True) if op.axes in (
            tuple(range(2, rank)),
            tuple(range(1, rank - 1)),
        ):
            return "QLinearGlobalAveragePool", usual, {"channels_last": int(1 in op.axes)}
        case ops.Softmax(beta=1, log=False):
            return "QLinearSoftmax", usual, {"axis": op.axis, "opset": 13}
        case ops.Concat():
            return "QLinearConcat", [*result, *given], {"axis": op.axis}
    return None
