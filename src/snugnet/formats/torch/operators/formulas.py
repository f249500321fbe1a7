"""Operators that are short formulas of others: functions, distances, and products of vectors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from string import ascii_letters

import numpy as np

from snugnet.errors import UnsupportedError
from snugnet.formats.torch.archive import dtype_of
from snugnet.formats.torch.converters import Region, Term, TorchBuilder, axes_of, axis_of, converts, fixed, shape_of
from snugnet.formats.torch.operators import arithmetic
from snugnet.formats.torch.operators.arithmetic import Dims, add, compare, norm, real_unary, reduce, where
from snugnet.formats.torch.operators.movement import cat, squeeze, unsqueeze
from snugnet.ir import Value
from snugnet.ir.composed.einsum import einsum

_exp, _log = partial(real_unary, "exp"), partial(real_unary, "log")


def _floats(b: TorchBuilder, x: Value) -> Value:
    return x if x.dtype.kind == "f" else b.cast(x, np.float32)


def _log1p(b: TorchBuilder, x: Value) -> Value:
    """The second term gives back what the sum with 1 has rounded away."""
    total, small = b.binary("add", x, 1.0), b.binary("minimum", x, 1.0)
    lost = b.binary("sub", small, b.binary("sub", b.binary("minimum", total, 2), 1))
    return b.binary("add", _log(b, total), b.binary("div", lost, b.binary("maximum", total, 0.5)))


def _truncated(b: TorchBuilder, x: Value) -> Value:
    if x.dtype.kind != "f":
        return x
    return where(b, compare("less", b, x, 0), b.unary("ceil", x), b.unary("floor", x))


def _is_infinite(b: TorchBuilder, x: Value) -> Value:
    return compare("equal", b, b.unary("abs", _floats(b, x)), math.inf)


_FUNCTIONS: dict[str, Callable[[TorchBuilder, Value], Value]] = {
    "log1p": _log1p,
    "log2": lambda b, x: b.scaled(_log(b, x), 1 / math.log(2)),
    "log10": lambda b, x: b.scaled(_log(b, x), 1 / math.log(10)),
    "exp2": lambda b, x: _exp(b, b.scaled(x, math.log(2))),
    "expm1": lambda b, x: b.binary("mul", b.unary("tanh", b.scaled(x, 0.5)), b.binary("add", _exp(b, x), 1)),
    "tan": lambda b, x: b.binary("div", real_unary("sin", b, x), real_unary("cos", b, x)),
    "trunc": _truncated,
    "frac": lambda b, x: b.binary("sub", x, _truncated(b, x)),
    "isnan": lambda b, x: compare("not_equal", b, x, x),
    "isinf": _is_infinite,
    "isfinite": lambda b, x: compare("less", b, b.unary("abs", _floats(b, x)), math.inf),
}
for _name, _function in _FUNCTIONS.items():
    converts(_name)(_function)


@converts("nan_to_num")
def finite(
    b: TorchBuilder, x: Value, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Value:
    if x.dtype.kind != "f":
        return x
    result, greatest = where(b, compare("equal", b, x, x), x, nan or 0.0), float(np.finfo(x.dtype).max)
    for sign, number in ((1, posinf), (-1, neginf)):
        is_infinite = compare("equal", b, x, sign * math.inf)
        result = where(b, is_infinite, sign * greatest if number is None else number, result)
    return result


@converts("logit")
def logit(b: TorchBuilder, x: Value, eps: float | None = None) -> Value:
    x = _floats(b, x) if eps is None else arithmetic.clamp(b, _floats(b, x), eps, 1 - eps)
    return _log(b, b.binary("div", x, b.binary("sub", 1, x)))


@converts("softshrink")
def soft_shrink(b: TorchBuilder, x: Value, lambd: float = 0.5) -> Value:
    return b.binary("sub", x, arithmetic.clamp(b, x, -lambd, lambd))


@converts("hardshrink")
def hard_shrink(b: TorchBuilder, x: Value, lambd: float = 0.5) -> Value:
    return where(b, compare("less_equal", b, b.unary("abs", x), lambd), 0.0, x)


@converts("lerp")
def lerp(b: TorchBuilder, x: Value, end: Value, weight: Term) -> Value:
    return b.binary("add", x, b.binary("mul", b.binary("sub", end, x), weight))


@converts("addcdiv")
def addcdiv(b: TorchBuilder, x: Value, tensor1: Value, tensor2: Value, *, value: float = 1) -> Value:
    return add(b, x, b.binary("div", tensor1, tensor2), value)


@converts("diff")
def differences(
    b: TorchBuilder, x: Value, n: int = 1, dim: int = -1, prepend: Value | None = None, append: Value | None = None
) -> Value:
    axis, x = axis_of(x, dim), cat(b, [each for each in (prepend, x, append) if each is not None], dim) if n else x
    for _ in range(min(n, fixed(shape_of(x)[axis])) if n > 1 else n):
        later, earlier = b.part(x, Region(axis, 1, None)), b.part(x, Region(axis, None, -1))
        x = compare("not_equal", b, later, earlier) if x.dtype == bool else b.binary("sub", later, earlier)
    return x


@converts("logsumexp")
def log_sum_exp(b: TorchBuilder, x: Value, dim: Dims, keepdim: bool = False) -> Value:
    x = _floats(b, x)
    # An infinite top would leave nothing but NaN.
    greatest = float(np.finfo(x.dtype).max)
    top = arithmetic.clamp(b, reduce("max", b, x, dim, True), -greatest, greatest)
    result = b.binary("add", _log(b, reduce("sum", b, _exp(b, b.binary("sub", x, top)), dim, True)), top)
    return result if keepdim else squeeze(b, result, axes_of(x, dim))


def with_mean(spread: Callable[..., Value], b: TorchBuilder, x: Value, *args: Dims, **kwargs: float) -> list[Value]:
    result = spread(b, x, *args, **kwargs)
    dim = None if not args or isinstance(args[0], bool) else args[0]
    return [result, reduce("mean", b, x, dim, len(shape_of(result)) == len(shape_of(x)))]


converts("var_mean")(partial(with_mean, arithmetic.variance))
converts("std_mean")(partial(with_mean, arithmetic.deviation))


@converts("aminmax")
def extremes(b: TorchBuilder, x: Value, *, dim: int | None = None, keepdim: bool = False) -> list[Value]:
    return [reduce("min", b, x, dim, keepdim), reduce("max", b, x, dim, keepdim)]


@converts("linalg_norm")
def any_norm(
    b: TorchBuilder,
    x: Value,
    ord: float | str | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: int | None = None,
) -> Value:
    x = x if dtype is None else b.cast(x, dtype_of(dtype))
    if ord is None or ord == "fro":
        return norm(b, x, 2, dim, keepdim)
    if isinstance(ord, str) or len(axes_of(x, dim)) > 1:
        raise UnsupportedError("of the norms of a matrix, only Frobenius's is supported")
    return norm(b, x, ord, dim, keepdim)


@converts("cosine_similarity")
def cosine(b: TorchBuilder, x1: Value, x2: Value, dim: int = 1, eps: float = 1e-8) -> Value:
    if len(shape_of(x1)) != len(shape_of(x2)) or shape_of(x1)[dim] != shape_of(x2)[dim]:
        raise UnsupportedError("its inputs must have the same rank, and the same size along dim")
    units = [b.binary("div", x, b.binary("maximum", norm(b, x, 2, dim, True), eps)) for x in (x1, x2)]
    return reduce("sum", b, b.binary("mul", units[0], units[1]), dim)


@converts("pairwise_distance")
def distance(b: TorchBuilder, x1: Value, x2: Value, p: float = 2, eps: float = 1e-6, keepdim: bool = False) -> Value:
    return norm(b, b.binary("add", b.binary("sub", x1, x2), eps), p, -1, keepdim)


@converts("cdist _cdist_forward")
def all_distances(b: TorchBuilder, x1: Value, x2: Value, p: float = 2, compute_mode: int | None = None) -> Value:
    return norm(b, b.binary("sub", unsqueeze(b, x1, -2), unsqueeze(b, x2, -3)), p, -1)


def by_equation(equation: str, b: TorchBuilder, x: Value, other: Value) -> Value:
    return einsum(b, equation, b.promote(x, other))


for _name, _equation in (("outer", "i,j->ij"), ("dot", "i,i->"), ("mv", "ij,j->i")):
    converts(_name)(partial(by_equation, _equation))


@converts("tensordot")
def contraction(b: TorchBuilder, x: Value, other: Value, dims_self: Sequence[int], dims_other: Sequence[int]) -> Value:
    count = len(shape_of(x))
    left, right = ascii_letters[:count], list(ascii_letters[count : count + len(shape_of(other))])
    for ours, theirs in zip(dims_self, dims_other, strict=True):
        right[axis_of(other, theirs)] = left[axis_of(x, ours)]
    return by_equation(f"{left},{''.join(right)}", b, x, other)


@converts("bilinear")
def bilinear(b: TorchBuilder, input1: Value, input2: Value, weight: Value, bias: Value | None = None) -> Value:
    result = einsum(b, "...i,oij,...j->...o", [input1, weight, input2])
    return result if bias is None else b.binary("add", result, bias)
