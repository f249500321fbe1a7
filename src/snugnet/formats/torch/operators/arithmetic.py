"""Element-wise operators, reductions and matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from snugnet.errors import UnsupportedError
from snugnet.formats.torch.archive import dtype_of
from snugnet.formats.torch.converters import Term, TorchBuilder, axes_of, axis_of, converts, fixed, shape_of
from snugnet.ir import Quant, Value, composites, ops
from snugnet.ir.ops.arithmetic import BinaryFunction, Reduction, UnaryFunction

Dims = int | Sequence[int] | None

_EXACT_UNARY: dict[str, UnaryFunction] = {
    "ceil": "ceil", "floor": "floor", "neg": "neg", "relu": "relu", "round": "round", "sign": "sign",
    "square": "square", "logical_not": "not",
}  # fmt: skip
_REAL_UNARY: dict[str, UnaryFunction] = {
    "cos": "cos", "erf": "erf", "exp": "exp", "hardswish": "hard_swish", "log": "log", "reciprocal": "reciprocal",
    "rsqrt": "rsqrt", "silu": "silu", "sin": "sin", "sqrt": "sqrt",
}  # fmt: skip
_BINARY: dict[str, BinaryFunction] = {
    "mul multiply": "mul", "maximum": "maximum", "minimum": "minimum", "floor_divide": "floor_div",
    "remainder": "floor_mod",
}  # fmt: skip
_COMPARISONS: dict[str, BinaryFunction] = {
    "eq": "equal", "ne not_equal": "not_equal", "lt less": "less", "le less_equal": "less_equal",
    "gt greater": "greater", "ge greater_equal": "greater_equal", "logical_and": "and", "logical_or": "or",
}  # fmt: skip


def _real(b: TorchBuilder, x: Value) -> Value:
    return x if x.dtype.kind == "f" or x.quant else b.cast(x, np.float32)


def exact_unary(function: UnaryFunction, b: TorchBuilder, x: Value) -> Value:
    return b.unary(function, x)


def real_unary(function: UnaryFunction, b: TorchBuilder, x: Value) -> Value:
    return b.unary(function, _real(b, x))


def binary(function: BinaryFunction, b: TorchBuilder, x: Term, other: Term) -> Value:
    return b.binary(function, x, other)


def compare(function: BinaryFunction, b: TorchBuilder, x: Term, other: Term) -> Value:
    return b.emit(ops.Binary(b.promote(x, other), function=function), dtype=bool)


for _names, _unary in _EXACT_UNARY.items():
    converts(_names)(partial(exact_unary, _unary))
for _names, _unary in _REAL_UNARY.items():
    converts(_names)(partial(real_unary, _unary))
for _names, _binary in _BINARY.items():
    converts(_names)(partial(binary, _binary))
for _names, _binary in _COMPARISONS.items():
    converts(_names)(partial(compare, _binary))


def _bounded(b: TorchBuilder, op: ops.Unary, low: int) -> Value:
    """A function onto [low, 1]. On a quantised tensor, PyTorch gives its output exactly that range."""
    if op.input.quant is None:
        return b.emit(op.clone([_real(b, op.input)]))
    return b.emit(op, quant=Quant.of((1 - low) / 256, np.iinfo(op.input.dtype).min - 128 * low))


@converts("sigmoid")
def sigmoid(b: TorchBuilder, x: Value) -> Value:
    return _bounded(b, ops.Unary([x], function="sigmoid"), 0)


@converts("hardsigmoid")
def hardsigmoid(b: TorchBuilder, x: Value) -> Value:
    return _bounded(b, ops.Unary([x], function="hard_sigmoid", alpha=1 / 6, beta=0.5), 0)


@converts("tanh")
def tanh(b: TorchBuilder, x: Value) -> Value:
    return _bounded(b, ops.Unary([x], function="tanh"), -1)


@converts("relu6 quantized.relu6")
def relu6(b: TorchBuilder, x: Value, inplace: bool = False) -> Value:
    return b.unary("relu6", x)


@converts("clamp clip clamp_min quantized.clamp")
def clamp(b: TorchBuilder, x: Value, min: Term | None = None, max: Term | None = None) -> Value:
    if isinstance(min, Value) or isinstance(max, Value) or not (x.quant or x.dtype.kind == "f"):
        x = x if min is None else b.binary("maximum", x, min)
        return x if max is None else b.binary("minimum", x, max)
    bounds = (-math.inf if min is None else min, math.inf if max is None else max)
    named: dict[tuple[float, float], UnaryFunction] = {(0, math.inf): "relu", (0, 6): "relu6", (-1, 1): "relu_n1_to_1"}
    return b.unary(named[bounds], x) if bounds in named else b.unary("clip", x, *bounds)


@converts("clamp_max")
def clamp_max(b: TorchBuilder, x: Value, max: Term) -> Value:
    return clamp(b, x, None, max)


@converts("hardtanh")
def hardtanh(b: TorchBuilder, x: Value, min_val: float = -1, max_val: float = 1) -> Value:
    return clamp(b, x, min_val, max_val)


@converts("leaky_relu")
def leaky_relu(b: TorchBuilder, x: Value, negative_slope: float = 0.01) -> Value:
    return b.unary("leaky_relu", x, negative_slope)


@converts("rrelu")
def rrelu(b: TorchBuilder, x: Value, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False) -> Value:
    if training:
        raise UnsupportedError("it is random in training: call .eval() first")
    return b.unary("leaky_relu", x, (lower + upper) / 2)


def channel_slopes(b: TorchBuilder, x: Value, weight: Value) -> Value:
    """PReLU's slopes, shaped to broadcast along axis 1."""
    return b.reshape(weight, (-1,) + (1,) * (len(shape_of(x)) - 2))


@converts("prelu")
def prelu(b: TorchBuilder, x: Value, weight: Value) -> Value:
    return b.binary("prelu", x, channel_slopes(b, x, weight))


@converts("elu")
def elu(b: TorchBuilder, x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    return composites.scaled_elu(b, x, alpha, scale, input_scale)


@converts("selu")
def selu(b: TorchBuilder, x: Value) -> Value:
    return composites.scaled_elu(b, x, composites.SELU_ALPHA, composites.SELU_SCALE)


@converts("celu")
def celu(b: TorchBuilder, x: Value, alpha: float = 1) -> Value:
    if alpha < 0:
        raise UnsupportedError("a negative alpha is not supported")
    return composites.celu(b, x, alpha)


@converts("gelu")
def gelu(b: TorchBuilder, x: Value, *, approximate: str = "none") -> Value:
    return b.unary("gelu_tanh" if approximate == "tanh" else "gelu", x)


@converts("softplus")
def softplus(b: TorchBuilder, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    smooth = b.scaled(b.unary("softplus", b.scaled(x, beta)), 1 / beta)
    # From 17 on, float32 cannot tell softplus from its argument.
    return smooth if threshold >= 17 else where(b, compare("greater", b, b.scaled(x, beta), threshold), x, smooth)


@converts("mish")
def mish(b: TorchBuilder, x: Value) -> Value:
    return composites.mish(b, x)


@converts("log_sigmoid")
def log_sigmoid(b: TorchBuilder, x: Value) -> Value:
    return b.unary("neg", b.unary("softplus", b.unary("neg", x)))


@converts("glu")
def glu(b: TorchBuilder, x: Value, dim: int = -1) -> Value:
    values, gates = b.emit_all(ops.Split([x], axis=axis_of(x, dim), parts=2))
    return b.binary("mul", values, b.unary("sigmoid", gates))


@converts("threshold")
def threshold(b: TorchBuilder, x: Value, threshold: float, value: float) -> Value:
    if threshold == value:
        return clamp(b, x, value)
    return where(b, compare("greater", b, x, threshold), x, value)


@converts("add")
def add(b: TorchBuilder, x: Term, other: Term, alpha: float = 1) -> Value:
    return b.binary("add", x, other if alpha == 1 else b.binary("mul", other, alpha))


@converts("sub subtract")
def sub(b: TorchBuilder, x: Term, other: Term, alpha: float = 1) -> Value:
    return b.binary("sub", x, other if alpha == 1 else b.binary("mul", other, alpha))


@converts("rsub")
def rsub(b: TorchBuilder, x: Value, other: Term, alpha: float = 1) -> Value:
    return sub(b, other, x, alpha)


@converts("div divide true_divide")
def div(b: TorchBuilder, x: Term, other: Term, *, rounding_mode: str | None = None) -> Value:
    x, other = b.promote(x, other)
    if rounding_mode is None:
        return b.binary("div", _real(b, x), other)
    if rounding_mode == "trunc" and x.dtype.kind == "f":
        raise UnsupportedError("rounding_mode 'trunc' is not supported on floats")
    return b.binary("floor_div" if rounding_mode == "floor" else "div", x, other)


@converts("pow")
def power(b: TorchBuilder, x: Term, exponent: Term) -> Value:
    if isinstance(x, Value) and exponent == 2:
        return b.unary("square", x)
    return b.binary("pow", x, exponent)


@converts("addcmul")
def addcmul(b: TorchBuilder, x: Value, tensor1: Value, tensor2: Value, *, value: float = 1) -> Value:
    return add(b, x, b.binary("mul", tensor1, tensor2), value)


@converts("where")
def where(b: TorchBuilder, condition: Value, x: Term, other: Term) -> Value:
    choices = b.promote(x, other)
    return b.emit(ops.Select([condition, *choices]), dtype=choices[0].dtype)


@converts("masked_fill")
def masked_fill(b: TorchBuilder, x: Value, mask: Value, value: Term) -> Value:
    return b.cast(where(b, mask, value, x), x.dtype)


def softmax(log: bool, b: TorchBuilder, x: Value, dim: int, dtype: int | bool | None = None) -> Value:
    """`_softmax` has a flag for half precision in the place of `dtype`."""
    x = x if dtype is None or isinstance(dtype, bool) else b.cast(x, dtype_of(dtype))
    return b.emit(ops.Softmax([x], axis=axis_of(x, dim), log=log))


converts("softmax _softmax")(partial(softmax, False))
converts("log_softmax _log_softmax")(partial(softmax, True))


def reduce(
    function: Reduction, b: TorchBuilder, x: Value, dim: Dims = None, keepdim: bool = False, *, dtype: int | None = None
) -> Value:
    if dtype is not None:
        x = b.cast(x, dtype_of(dtype))
    elif function in ("sum", "prod") and x.dtype.kind != "f":
        x = b.cast(x, np.int64)
    return b.reduce(function, x, axes_of(x, dim), keepdim)


def arg_reduce(
    function: Literal["max", "min"], b: TorchBuilder, x: Value, dim: int | None = None, keepdim: bool = False
) -> Value:
    if dim is None:
        index = arg_reduce(function, b, b.reshape(x, (-1,)), 0)
        return b.reshape(index, (1,) * len(shape_of(x))) if keepdim else index
    return b.emit(ops.ArgReduce([x], function=function, axis=axis_of(x, dim), keep_dims=keepdim), dtype=np.int64)


def extreme(
    function: Literal["max", "min"], b: TorchBuilder, x: Value, dim: Value | int | None = None, keepdim: bool = False
) -> Value | list[Value]:
    """`torch.max` and `torch.min`: of two tensors, of all cells, or along an axis with the indices."""
    if isinstance(dim, Value):
        return b.binary("maximum" if function == "max" else "minimum", x, dim)
    values = reduce(function, b, x, dim, keepdim)
    return values if dim is None else [values, arg_reduce(function, b, x, dim, keepdim)]


converts("mean")(partial(reduce, "mean"))
converts("sum")(partial(reduce, "sum"))
converts("prod")(partial(reduce, "prod"))
for _extreme in ("max", "min"):
    converts(f"a{_extreme}")(partial(reduce, _extreme))
    converts(f"arg{_extreme}")(partial(arg_reduce, _extreme))
    converts(_extreme)(partial(extreme, _extreme))


@converts("var")
def variance(
    b: TorchBuilder,
    x: Value,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Value:
    # One overload has `unbiased` in the place of `dim`.
    axes, unbiased = (axes_of(x, None), dim) if isinstance(dim, bool) else (axes_of(x, dim), unbiased)
    lost = unbiased if correction is None else correction
    spread = b.reduce("mean", b.unary("square", b.binary("sub", x, b.reduce("mean", x, axes))), axes, keepdim)
    if not lost:
        return spread
    count = math.prod(fixed(shape_of(x)[axis]) for axis in axes)
    return b.scaled(spread, count / (count - lost) if count > lost else math.nan)


@converts("std")
def deviation(b: TorchBuilder, x: Value, *args: Any, **kwargs: Any) -> Value:
    return b.unary("sqrt", variance(b, x, *args, **kwargs))


@converts("linalg_vector_norm norm")
def norm(
    b: TorchBuilder, x: Value, ord: float = 2, dim: Dims = None, keepdim: bool = False, dtype: None = None
) -> Value:
    if ord in (1, 2):
        return composites.norm(b, x, int(ord), axes_of(x, dim), keepdim)
    if ord != math.inf:
        raise UnsupportedError(f"a norm of order {ord} is not supported")
    return reduce("max", b, b.unary("abs", x), dim, keepdim)


@converts("linear")
def linear(b: TorchBuilder, x: Value, weight: Value, bias: Value | None = None) -> Value:
    return b.emit(ops.FullyConnected([x, weight, *filter(None, [bias])], keep_dims=len(shape_of(x)) != 2))


@converts("matmul mm bmm")
def matmul(b: TorchBuilder, x: Value, other: Value) -> Value:
    if other.data is not None and other.data.ndim == 2:
        return linear(b, x, b.transpose(other, (1, 0)))
    return b.emit(ops.MatMul([x, other]))


@converts("addmm")
def addmm(b: TorchBuilder, x: Value, mat1: Value, mat2: Value, *, beta: float = 1, alpha: float = 1) -> Value:
    if alpha == beta == 1 and x.shape == shape_of(mat2)[1:]:
        return b.emit(ops.FullyConnected([mat1, mat2, x], transposed=True))
    return add(b, b.scaled(x, beta), matmul(b, mat1, mat2), alpha)
