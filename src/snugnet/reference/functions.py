"""Element-wise functions of real numbers and of plain integers."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from snugnet.ir import Array
from snugnet.ir.ops import Unary

_CLAMPS = {"relu": (0.0, math.inf), "relu6": (0.0, 6.0), "relu_0_to_1": (0.0, 1.0), "relu_n1_to_1": (-1.0, 1.0)}


def in_double(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """Computed in double and then rounded, since NumPy's float32 forms vary with the instruction set."""
    return lambda x: np.asarray(function(x.astype(np.float64)), x.dtype)


def _each(function: Callable[[float], float]) -> Callable[[Array], Array]:
    return lambda x: np.fromiter(map(function, x.flat), x.dtype, x.size).reshape(x.shape)


exp, _tanh, _erfc = in_double(np.exp), in_double(np.tanh), _each(math.erfc)
_UNARY_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "abs": np.abs,
    "ceil": np.ceil,
    "cos": in_double(np.cos),
    "erf": _each(math.erf),
    "exp": exp,
    "floor": np.floor,
    "gelu": lambda x: 0.5 * x * _erfc(x * -math.sqrt(0.5)),
    "gelu_tanh": lambda x: 0.5 * x * (1 + _tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "log": in_double(np.log),
    "neg": np.negative,
    "not": np.logical_not,
    "reciprocal": np.reciprocal,
    "round": np.round,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + exp(-x)),
    "sign": np.sign,
    "silu": lambda x: x / (1 + exp(-x)),
    "sin": in_double(np.sin),
    "softplus": in_double(lambda x: np.logaddexp(x, 0)),
    "sqrt": np.sqrt,
    "square": np.square,
    "tanh": _tanh,
}


def clamp_bounds(op: Unary) -> tuple[float, float] | None:
    """The real bounds of a function that only clamps."""
    return (op.alpha, op.beta) if op.function == "clip" else _CLAMPS.get(op.function)


def unary_function(op: Unary, x: Array) -> Array:
    if bounds := clamp_bounds(op):
        return np.asarray(np.clip(x, *bounds))
    if op.function == "leaky_relu":
        return np.where(x < 0, x * op.alpha, x)
    if op.function == "elu":
        return np.where(x < 0, op.alpha * (exp(x) - 1), x)
    if op.function == "hard_sigmoid":
        return np.asarray(np.clip(x * op.alpha + op.beta, 0, 1))
    return np.asarray(_UNARY_FUNCTIONS[op.function](x))


def truncating_divide(first: Array, second: Array | int) -> Array:
    """As C divides integers. Division by zero gives 0."""
    return np.asarray((first - np.fmod(first, second)) // second)


def _divide(first: Array, second: Array) -> Array:
    return np.asarray(first / second) if first.dtype.kind == "f" else truncating_divide(first, second)


def _floor_divide(first: Array, second: Array) -> Array:
    return np.asarray(np.floor(first / second) if first.dtype.kind == "f" else first // second)


def _power(base: Array, exponent: Array) -> Array:
    if "f" in (base.dtype.kind, exponent.dtype.kind) or (exponent < 0).any():
        return np.asarray(np.power(base, exponent, dtype=np.float64), base.dtype)
    return np.asarray(np.power(base, exponent))


COMPARISONS: dict[str, Callable[[Array, Array], Array]] = {
    "equal": np.equal,
    "not_equal": np.not_equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
}
BINARY_FUNCTIONS: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "floor_div": _floor_divide,
    "floor_mod": np.mod,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "pow": _power,
    "prelu": lambda x, slope: np.where(x < 0, x * slope, x),
    "squared_difference": lambda first, second: np.square(first - second),
    "and": np.logical_and,
    "or": np.logical_or,
    **COMPARISONS,
}
