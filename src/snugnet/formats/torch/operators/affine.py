"""torchao's quantisation, with one scale for a tensor, for each index of an axis, or for each block."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from snugnet.errors import UnsupportedError
from snugnet.formats.torch.archive import dtype_of
from snugnet.formats.torch.converters import Size, TorchBuilder, converts, fixed, shape_of
from snugnet.formats.torch.operators.quantised import dequantised, quantised
from snugnet.ir import DType, Quant, Value
from snugnet.ir.types import value_range


def _counts(x: Value, block_size: Sequence[Size]) -> list[int]:
    """Of the blocks along each axis."""
    return [fixed(size) // fixed(block) for size, block in zip(shape_of(x), block_size, strict=True)]


def _in_blocks(b: TorchBuilder, x: Value, block_size: Sequence[Size]) -> Value:
    """With two axes for each: of the blocks, and of a block's cells."""
    return b.reshape(x, [n for pair in zip(_counts(x, block_size), map(fixed, block_size), strict=True) for n in pair])


def _for_blocks(b: TorchBuilder, parameter: Value, counts: list[int]) -> Value:
    return b.reshape(b.cast(parameter, np.float32), [n for count in counts for n in (count, 1)])


def _static(counts: list[int], x: Value, scale: Value, zero_point: Value | None) -> Quant | None:
    """The parameters, if they are constants, for the whole tensor or for each index of one axis."""
    axes = [axis for axis, count in enumerate(counts) if count > 1]
    if scale.data is None or (zero_point is not None and (zero_point.data is None or zero_point.dtype.kind == "f")):
        return None
    if len(axes) > 1 or any(counts[axis] != shape_of(x)[axis] for axis in axes):
        return None
    return Quant.of(scale.data, 0 if zero_point is None else zero_point.array.reshape(-1), axes[0] if axes else None)


def _limits(dtype: DType, low: int | None, high: int | None) -> tuple[int, int]:
    least, greatest = value_range(dtype)
    return int(least if low is None else low), int(greatest if high is None else high)


@converts("torchao.quantize_affine")
def quantize_affine(
    b: TorchBuilder,
    x: Value,
    block_size: Sequence[Size],
    scale: Value,
    zero_point: Value | None,
    output_dtype: int,
    quant_min: int | None = None,
    quant_max: int | None = None,
) -> Value:
    counts, dtype = _counts(x, block_size), dtype_of(output_dtype)
    limits = _limits(dtype, quant_min, quant_max)
    if quant := _static(counts, x, scale, zero_point):
        return quantised(b, x, quant, dtype, *limits)
    inverse = b.unary("reciprocal", _for_blocks(b, scale, counts))
    steps = b.unary("round", b.binary("mul", _in_blocks(b, x, block_size), inverse))
    steps = steps if zero_point is None else b.binary("add", steps, _for_blocks(b, zero_point, counts))
    return b.cast(b.reshape(b.unary("clip", steps, *limits), shape_of(x)), dtype)


@converts("torchao.dequantize_affine")
def dequantize_affine(
    b: TorchBuilder,
    x: Value,
    block_size: Sequence[Size],
    scale: Value,
    zero_point: Value | None,
    input_dtype: int,
    quant_min: int | None = None,
    quant_max: int | None = None,
    output_dtype: int | None = None,
) -> Value:
    """No format that snugnet writes runs blocks in integers, so those become the floats that they stand for."""
    counts = _counts(x, block_size)
    if quant := _static(counts, x, scale, zero_point):
        real = dequantised(b, x, quant, *_limits(x.dtype, quant_min, quant_max))
    else:
        steps = _in_blocks(b, b.cast(x, np.float32), block_size)
        steps = steps if zero_point is None else b.binary("sub", steps, _for_blocks(b, zero_point, counts))
        real = b.reshape(b.binary("mul", steps, _for_blocks(b, scale, counts)), shape_of(x))
    return real if output_dtype is None else b.cast(real, dtype_of(output_dtype))


@converts("torchao.choose_qparams_affine")
def choose_parameters(
    b: TorchBuilder,
    x: Value,
    mapping_type: str,
    block_size: Sequence[Size],
    target_dtype: int,
    quant_min: int | None = None,
    quant_max: int | None = None,
    eps: float | None = None,
    scale_dtype: int | None = None,
    zero_point_dtype: int | None = None,
    keepdim: bool = False,
) -> list[Value]:
    if mapping_type not in ("ASYMMETRIC", "SYMMETRIC"):
        raise UnsupportedError(f"the mapping {mapping_type} is not supported")
    least, greatest = _limits(dtype_of(target_dtype), quant_min, quant_max)
    blocks, within = _in_blocks(b, x, block_size), range(1, 2 * len(block_size), 2)
    shape = [n for n, block in zip(_counts(x, block_size), block_size, strict=True) if keepdim or n > 1 or block == 1]
    low = b.binary("minimum", b.reshape(b.reduce("min", blocks, within), shape), 0.0)
    high = b.binary("maximum", b.reshape(b.reduce("max", blocks, within), shape), 0.0)
    is_symmetric = mapping_type == "SYMMETRIC"
    width = b.scaled(b.binary("maximum", b.unary("neg", low), high), 2) if is_symmetric else b.binary("sub", high, low)
    smallest = float(np.finfo(np.float32).eps) if eps is None else eps
    scale = b.binary("maximum", b.binary("div", width, float(greatest - least)), smallest)
    if is_symmetric:
        zero_point = b.constant(np.full(shape, (least + greatest + 1) // 2), np.float32)
    else:
        steps = b.unary("round", b.binary("div", low, scale))
        zero_point = b.unary("clip", b.binary("sub", float(least), steps), least, greatest)
    return [scale, b.cast(zero_point, np.int32 if zero_point_dtype is None else dtype_of(zero_point_dtype))]
