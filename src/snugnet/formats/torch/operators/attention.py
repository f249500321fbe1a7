"""Attention, the logic of its masks, and the norm that goes with it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from snugnet.errors import UnsupportedError
from snugnet.formats.torch.converters import Size, Term, TorchBuilder, axes_of, converts, fixed, shape_of
from snugnet.formats.torch.operators.arithmetic import Dims, add, compare, matmul, softmax, where
from snugnet.ir import Value, ops
from snugnet.ir.composites import affine, standardised
from snugnet.ir.ops.arithmetic import BinaryFunction


@converts("scaled_dot_product_attention")
def attention(
    b: TorchBuilder,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    if dropout_p:
        raise UnsupportedError("its dropout is random: call .eval() first")
    if enable_gqa:
        key, value = (_for_each_head(b, x, fixed(shape_of(query)[-3])) for x in (key, value))
    if is_causal:
        attn_mask = b.constant(np.tri(fixed(shape_of(query)[-2]), fixed(shape_of(key)[-2]), dtype=bool))
    factor = fixed(shape_of(query)[-1]) ** -0.5 if scale is None else scale
    scores = b.emit(ops.MatMul([b.scaled(query, factor), key], transpose_right=True))
    if attn_mask is None or attn_mask.dtype.kind == "f":
        return matmul(b, softmax(False, b, scores if attn_mask is None else add(b, scores, attn_mask), -1), value)
    if attn_mask.data is not None and attn_mask.data.all():
        return matmul(b, softmax(False, b, scores, -1), value)
    # Unlike minus infinity, the least float leaves a row that is all masked finite. PyTorch gives it zeros.
    mask = where(b, attn_mask, b.constant(0, scores.dtype), b.constant(np.finfo(scores.dtype).min, scores.dtype))
    result = matmul(b, softmax(False, b, add(b, scores, mask), -1), value)
    is_open = b.reduce("max", b.cast(attn_mask, scores.dtype), axes_of(attn_mask, -1))
    return result if is_open.data is not None and is_open.data.all() else b.binary("mul", result, is_open)


def _for_each_head(b: TorchBuilder, x: Value, heads: int) -> Value:
    own = fixed(shape_of(x)[-3])
    return x if own in (1, heads) else b.take(x, np.arange(own).repeat(heads // own), len(shape_of(x)) - 3)


@converts("_safe_softmax")
def safe_softmax(b: TorchBuilder, x: Value, dim: int, dtype: int | None = None) -> Value:
    """A row of nothing but minus infinity gives zeros."""
    least = float(np.finfo(x.dtype).min)
    is_open = compare("greater", b, b.reduce("max", x, axes_of(x, dim)), -np.inf)
    shares = softmax(False, b, b.binary("maximum", x, least), dim, dtype)
    return b.binary("mul", shares, b.cast(is_open, shares.dtype))


@converts("baddbmm")
def baddbmm(b: TorchBuilder, x: Value, batch1: Value, batch2: Value, *, beta: float = 1, alpha: float = 1) -> Value:
    product = b.scaled(matmul(b, batch1, batch2), alpha)
    return add(b, product, x, beta) if beta else product


@converts("bitwise_not")
def bitwise_not(b: TorchBuilder, x: Value) -> Value:
    return b.unary("not", x) if x.dtype == bool else b.binary("sub", b.constant(np.array(-1).astype(x.dtype)), x)


def bitwise(function: BinaryFunction, b: TorchBuilder, x: Term, other: Term) -> Value:
    if any(value.dtype != bool for value in b.promote(x, other)):
        raise UnsupportedError("snugnet has it only for booleans")
    return compare(function, b, x, other)


converts("bitwise_and __and__")(partial(bitwise, "and"))
converts("bitwise_or __or__")(partial(bitwise, "or"))
converts("bitwise_xor __xor__")(partial(bitwise, "not_equal"))


def quantifier(every: bool, b: TorchBuilder, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    flags = b.cast(b.cast(x, bool), np.float32)
    return compare("greater", b, b.reduce("min" if every else "max", flags, axes_of(x, dim), keepdim), 0.0)


converts("any")(partial(quantifier, False))
converts("all")(partial(quantifier, True))


@converts("rms_norm")
def rms_norm(
    b: TorchBuilder, x: Value, normalized_shape: Sequence[Size], weight: Value | None = None, eps: float | None = None
) -> Value:
    rank, epsilon = len(shape_of(x)), float(np.finfo(x.dtype).eps) if eps is None else eps
    return affine(b, standardised(b, x, range(rank - len(normalized_shape), rank), epsilon, False), weight, None)
