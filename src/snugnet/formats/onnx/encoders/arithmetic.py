"""Element-wise functions, reductions and matrix products."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from snugnet.formats.onnx.encoders.emitter import Emitter, Refusal, encodes, flag, indices
from snugnet.formats.onnx.vocabulary import BINARY, COMPARISONS, REDUCTIONS, UNARY, UNARY_DEFAULTS, axes_input_since
from snugnet.ir import Value, ops
from snugnet.ir.types import value_range

_OP_TYPES: dict[str, str] = {
    function: op_type for table in (UNARY, BINARY, COMPARISONS) for op_type, function in table.items()
}
_CLAMPS = {"relu6": (0, 6), "relu_0_to_1": (0, 1), "relu_n1_to_1": (-1, 1)}


def clamp(out: Emitter, value: Value, low: float, high: float, to: Value) -> None:
    least, most = value_range(value.dtype)
    bounds = [low if low > least else None, high if high < most else None]
    if bounds == [0, None] and out.supports("Relu", value.dtype):
        out.add("Relu", value, to=to)
    elif out.opset < 11:
        lower, upper = (None if bound is None else float(bound) for bound in bounds)
        out.add("Clip", value, to=to, min=lower, max=upper)
    else:
        out.add("Clip", value, *(None if bound is None else np.array(bound, value.dtype) for bound in bounds), to=to)


def unary_attributes(op: ops.Unary) -> dict[str, Any]:
    return {name: float(getattr(op, name)) for name in UNARY_DEFAULTS.get(op.function, ())}


@encodes(ops.Unary)
def _unary(op: ops.Unary, out: Emitter) -> None:
    x, y = op.input, op.output
    match op.function:
        case "clip" | "relu6" | "relu_0_to_1" | "relu_n1_to_1":
            low, high = _CLAMPS.get(op.function, (op.alpha, op.beta))
            clamp(out, x, low, high, y)
        case "gelu" | "gelu_tanh" if not out.supports("Gelu", x.dtype):
            _spell_gelu(op, out)
        case "gelu" | "gelu_tanh":
            out.add("Gelu", x, to=y, approximate="tanh" if op.function == "gelu_tanh" else None)
        case "hard_swish" if not out.supports("HardSwish", x.dtype):
            out.add("Mul", x, out.add("HardSigmoid", x, alpha=1 / 6, beta=0.5), to=y)
        case "rsqrt":
            out.add("Reciprocal", out.add("Sqrt", x), to=y)
        case "silu":
            out.add("Mul", x, out.add("Sigmoid", x), to=y)
        case "square":
            out.add("Mul", x, x, to=y)
        case function:
            out.add(_OP_TYPES[function], x, to=y, **unary_attributes(op))


def _spell_gelu(op: ops.Unary, out: Emitter) -> None:
    """In the order in which exporters write it, which runtimes fuse."""
    x = op.input

    def with_number(op_type: str, value: Value, number: float, to: Value | None = None) -> Value:
        return out.add(op_type, value, np.array(number, x.dtype), to=to)

    if op.function == "gelu":
        gate = out.add("Erf", with_number("Div", x, math.sqrt(2)))
    else:
        cubic = out.add("Add", x, with_number("Mul", out.add("Mul", x, out.add("Mul", x, x)), 0.044715))
        gate = out.add("Tanh", with_number("Mul", cubic, math.sqrt(2 / math.pi)))
    with_number("Mul", out.add("Mul", x, with_number("Add", gate, 1)), 0.5, op.output)


@encodes(ops.Binary)
def _binary(op: ops.Binary, out: Emitter) -> None:
    (a, b), y = op.inputs, op.output
    match op.function:
        case "not_equal":
            out.add("Not", out.add("Equal", a, b, to=out.scratch(bool)), to=y)
        case "squared_difference":
            difference = out.add("Sub", a, b)
            out.add("Mul", difference, difference, to=y)
        case "floor_div" if a.dtype.kind == "f":
            out.add("Floor", out.add("Div", a, b), to=y)
        case "floor_div":
            out.add("Div", out.add("Sub", a, out.add("Mod", a, b)), b, to=y)
        case "floor_mod" if a.dtype.kind == "f" and out.opset < 28:
            raise Refusal(f"in ONNX's opset {out.opset}, a remainder of floats takes the dividend's sign")
        case "floor_mod":
            out.add("Mod", a, b, to=y)
        case function:
            out.add(_OP_TYPES[function], a, b, to=y)


@encodes(ops.Select)
def _select(op: ops.Select, out: Emitter) -> None:
    out.add("Where", *op.inputs, to=op.output)


@encodes(ops.Cast)
def _cast(op: ops.Cast, out: Emitter) -> None:
    out.cast(op.input, op.output)


@encodes(ops.BatchNorm)
def _batch_norm(op: ops.BatchNorm, out: Emitter) -> None:
    if op.axis != 1:
        raise Refusal("ONNX has it only with the channels first")
    out.add("BatchNormalization", *op.inputs, to=op.output, epsilon=float(op.epsilon))


@encodes(ops.Softmax)
def _softmax(op: ops.Softmax, out: Emitter) -> None:
    shape = op.input.type.open_shape
    if out.opset < 13 and (shape is None or any(size != 1 for size in shape[op.axis + 1 :])):
        raise Refusal("a softmax over an inner axis needs ONNX's opset 13")
    x = op.input if op.beta == 1 else out.add("Mul", op.input, np.array(op.beta, op.input.dtype))
    out.add("LogSoftmax" if op.log else "Softmax", x, to=op.output, axis=op.axis)


@encodes(ops.Norm)
def _norm(op: ops.Norm, out: Emitter) -> None:
    x, shape = op.input, op.input.type.open_shape or ()
    first = len(shape) - len(op.axes)
    sizes = [size for size in shape[first:] if isinstance(size, int)]
    is_layer_norm = op.centred and min(op.axes, default=-1) == first and len(sizes) == len(op.axes)
    if is_layer_norm and out.supports("LayerNormalization", x.dtype):
        out.add("LayerNormalization", x, np.ones(sizes, x.dtype), to=op.output, axis=first, epsilon=float(op.epsilon))
        return

    def mean(value: Value) -> Value:
        return out.add_with_list("ReduceMean", value, "axes", op.axes, axes_input_since("ReduceMean"))

    x = out.add("Sub", x, mean(x)) if op.centred else x
    variance = out.add("Add", mean(out.add("Mul", x, x)), np.array(op.epsilon, x.dtype))
    out.add("Div", x, out.add("Sqrt", variance), to=op.output)


@encodes(ops.L2Norm)
def _l2_norm(op: ops.L2Norm, out: Emitter) -> None:
    """LpNormalization has no least length."""
    length = out.add_with_list("ReduceL2", op.input, "axes", [op.axis], axes_input_since("ReduceL2"))
    out.add("Div", op.input, out.add("Max", length, np.array(op.EPSILON, op.input.dtype)), to=op.output)


@encodes(ops.Reduce)
def _reduce(op: ops.Reduce, out: Emitter) -> None:
    rank = op.input.type.rank or 0
    pools = op.keep_dims and sorted(op.axes) == list(range(2, rank)) and op.input.dtype == np.float32
    if not op.axes:
        out.add("Identity", op.input, to=op.output)
    elif pools and op.function == "mean":
        out.add("GlobalAveragePool", op.input, to=op.output)
    else:
        op_type = next(name for name, function in REDUCTIONS.items() if function == op.function)
        since = axes_input_since(op_type)
        out.add_with_list(op_type, op.input, "axes", op.axes, since, to=op.output, keepdims=int(op.keep_dims))


@encodes(ops.ArgReduce)
def _arg_reduce(op: ops.ArgReduce, out: Emitter) -> None:
    found = op.output if op.output.dtype == np.int64 else out.scratch(np.int64)
    op_type = f"Arg{op.function.title()}"
    out.add(op_type, op.input, to=found, axis=op.axis, keepdims=int(op.keep_dims), select_last_index=flag(op.last))
    if found is not op.output:
        out.cast(found, op.output)


def _last_axes_swapped(out: Emitter, value: Value, swap: bool) -> Value:
    rank = value.type.rank
    if swap and rank is None:
        raise Refusal(f"the rank of {value.name!r} is not known")
    if not swap or rank is None or rank < 2:
        return value
    return out.add("Transpose", value, perm=[*range(rank - 2), rank - 1, rank - 2])


@encodes(ops.MatMul)
def _mat_mul(op: ops.MatMul, out: Emitter) -> None:
    left = _last_axes_swapped(out, op.inputs[0], op.transpose_left)
    out.add("MatMul", left, _last_axes_swapped(out, op.inputs[1], op.transpose_right), to=op.output)


def takes_matrix(op: ops.FullyConnected) -> bool:
    """Whether the input already has the rows that Gemm needs."""
    shape, weights = op.input.type.open_shape, op.weights.shape
    return shape is not None and weights is not None and shape[1:] == (weights[0 if op.transposed else 1],)


@encodes(ops.FullyConnected)
def _fully_connected(op: ops.FullyConnected, out: Emitter) -> None:
    x, is_matrix = op.input, takes_matrix(op)
    if not is_matrix and not op.keep_dims:
        if not op.weights.type.is_static:
            raise Refusal("the shape of its weights is not known")
        x, is_matrix = out.add("Reshape", x, indices([-1, op.weights.sizes[0 if op.transposed else 1]])), True
    if is_matrix and (op.bias or out.opset >= 11):
        out.add("Gemm", x, op.weights, op.bias, to=op.output, transB=flag(not op.transposed))
        return
    weights = _last_axes_swapped(out, op.weights, not op.transposed)
    product = out.add("MatMul", x, weights, to=None if op.bias else op.output)
    if op.bias:
        out.add("Add", product, op.bias, to=op.output)
