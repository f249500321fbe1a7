"""Convolutions, pools and resizes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Literal

import numpy as np

from snugnet.errors import UnsupportedError
from snugnet.formats.torch.converters import Region, Sizes, TorchBuilder, Unavailable, converts, fixed, shape_of, spread
from snugnet.ir import Pads, Value, ops
from snugnet.ir.ops.resampling import Coordinates


def _both_sides(padding: Sizes, rank: int) -> Pads:
    return tuple((width, width) for width in spread(padding, rank))


def make_convolution(
    operands: Sequence[Value | None],
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
    output_padding: Sizes | None = None,
) -> ops.Convolution:
    """Of the input, weights and bias. It is transposed if it has an `output_padding`."""
    inputs = [value for value in operands if value is not None]
    kernel = inputs[1].sizes[2:]
    strides, dilations = spread(stride, len(kernel)), spread(dilation, len(kernel))
    if padding == "same":
        pads = tuple(ops.same_pads(1, (taps - 1) * gap + 1, 1) for taps, gap in zip(kernel, dilations, strict=True))
    else:
        pads = _both_sides(0 if isinstance(padding, str) else padding, len(kernel))
    if output_padding is None:
        kind = partial(ops.Conv, weight_layout=ops.WeightLayout.OIK)
        return kind(inputs, strides=strides, dilations=dilations, padding=pads, groups=groups, channels_last=False)
    extra = spread(output_padding, len(kernel))
    transposed = partial(ops.ConvTranspose, weight_layout=ops.WeightLayout.IOK, output_padding=extra)
    return transposed(inputs, strides=strides, dilations=dilations, padding=pads, groups=groups, channels_last=False)


@converts("conv1d conv2d conv3d _convolution_mode")
def conv(
    b: TorchBuilder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Value:
    return b.emit(make_convolution([x, weight, bias], stride, padding, dilation, groups))


@converts("conv_transpose1d conv_transpose2d conv_transpose3d")
def conv_transpose(
    b: TorchBuilder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Value:
    return b.emit(make_convolution([x, weight, bias], stride, padding, dilation, groups, output_padding))


@converts("convolution _convolution")
def convolution(
    b: TorchBuilder,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
    *_cudnn_settings: bool,
) -> Value:
    extra = output_padding if transposed else None
    return b.emit(make_convolution([x, weight, bias], stride, padding, dilation, groups, extra))


def _pool(kind: type[ops.Pool], rank: int, x: Value, kernel_size: Sizes, stride: Sizes, padding: Sizes) -> ops.Pool:
    window, strides = spread(kernel_size, rank), spread(stride or kernel_size, rank)
    return kind([x], window=window, strides=strides, padding=_both_sides(padding, rank), channels_last=False)


def max_pool(
    rank: int,
    b: TorchBuilder,
    x: Value,
    kernel_size: Sizes,
    stride: Sizes = (),
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Value:
    pool = _pool(ops.MaxPool, rank, x, kernel_size, stride, padding)
    return b.emit(pool.clone([x], dilations=spread(dilation, rank), ceil_mode=ceil_mode))


def max_pool_with_indices(rank: int, b: TorchBuilder, x: Value, *window: Sizes) -> list[Value | Unavailable]:
    return [max_pool(rank, b, x, *window), Unavailable("the indices of a max pool")]  # type: ignore[arg-type]


def avg_pool(
    rank: int,
    b: TorchBuilder,
    x: Value,
    kernel_size: Sizes,
    stride: Sizes = (),
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    if divisor_override is not None:
        raise UnsupportedError("divisor_override is not supported")
    pool = _pool(ops.AveragePool, rank, x, kernel_size, stride, padding)
    return b.emit(pool.clone([x], ceil_mode=ceil_mode, count_pads=count_include_pad and any(spread(padding, rank))))


def adaptive_pool(function: Literal["mean", "max"], rank: int, b: TorchBuilder, x: Value, output_size: Sizes) -> Value:
    shape, counts = shape_of(x), spread(output_size, rank)
    axes = range(len(shape) - rank, len(shape))
    if set(counts) == {1}:
        return b.reduce(function, x, axes)
    spans = [_adaptive_spans(fixed(shape[axis]), count) for axis, count in zip(axes, counts, strict=True)]
    windows = [{stop - start for start, stop in each} for each in spans]
    strides = [{second[0] - first[0] for first, second in pairwise(each)} or {1} for each in spans]
    if all(len(choices) == 1 and 0 not in choices for choices in windows + strides) and len(shape) == rank + 2:
        kind = ops.AveragePool if function == "mean" else ops.MaxPool
        same_size = shape[2:] == counts
        return x if same_size else b.emit(_pool(kind, rank, x, list(map(min, windows)), list(map(min, strides)), 0))
    # Windows of unequal lengths or steps are no pool, but they can be taken one axis at a time.
    for axis, each in zip(axes, spans, strict=True):
        x = b.concat([b.reduce(function, b.part(x, Region(axis, *span)), [axis]) for span in each], axis)
    return x


def _adaptive_spans(size: int, count: int) -> list[tuple[int, int]]:
    return [(index * size // count, -(-(index + 1) * size // count)) for index in range(count)]


def adaptive_max_pool(rank: int, b: TorchBuilder, x: Value, output_size: Sizes) -> list[Value | Unavailable]:
    return [adaptive_pool("max", rank, b, x, output_size), Unavailable("the indices of a max pool")]


for _rank in (1, 2, 3):
    converts(f"max_pool{_rank}d quantized.max_pool{_rank}d")(partial(max_pool, _rank))
    converts(f"max_pool{_rank}d_with_indices")(partial(max_pool_with_indices, _rank))
    converts(f"avg_pool{_rank}d")(partial(avg_pool, _rank))
    converts(f"adaptive_avg_pool{_rank}d _adaptive_avg_pool{_rank}d")(partial(adaptive_pool, "mean", _rank))
    converts(f"adaptive_max_pool{_rank}d")(partial(adaptive_max_pool, _rank))

Factors = Sequence[float] | float | None


def _resize(
    b: TorchBuilder,
    x: Value,
    mode: Literal["nearest", "linear"],
    coordinates: Coordinates,
    output_size: Sizes | None,
    factors: Sequence[Factors],
) -> Value:
    given = shape_of(x)[2:]
    listed = factors[0] if factors and isinstance(factors[0], Sequence) else factors
    scales = tuple(float(factor) for factor in listed if isinstance(factor, int | float))
    resize = ops.Resize([x], mode=mode, coordinates=coordinates, channels_last=False)
    if output_size is None and not all(isinstance(size, int) for size in given):
        resize.scales = scales
    else:
        exact = [fixed(size) * scale for size, scale in zip(given, scales, strict=True)] if scales else []
        resize.sizes = tuple(map(math.floor, exact)) if output_size is None else spread(output_size, len(given))
        # Where the size is rounded, PyTorch still places the samples by the factor.
        if exact and tuple(exact) != resize.sizes and coordinates != "align_corners":
            resize.sizes, resize.scales = (), scales
    # Given sizes, TFLite's choice of the nearest cell is PyTorch's, rounding errors included.
    if resize.scales or mode == "linear":
        resize.nearest = "floor" if coordinates == "asymmetric" else "round_prefer_ceil"
    return b.emit(resize)


@converts("upsample_nearest1d upsample_nearest2d upsample_nearest3d")
def upsample_nearest(b: TorchBuilder, x: Value, output_size: Sizes | None, *factors: Factors) -> Value:
    return _resize(b, x, "nearest", "asymmetric", output_size, factors)


@converts("_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d")
def upsample_nearest_exact(b: TorchBuilder, x: Value, output_size: Sizes | None, *factors: Factors) -> Value:
    return _resize(b, x, "nearest", "half_pixel", output_size, factors)


@converts("upsample_linear1d upsample_bilinear2d upsample_trilinear3d")
def upsample_linear(
    b: TorchBuilder, x: Value, output_size: Sizes | None, align_corners: bool, *factors: Factors
) -> Value:
    return _resize(b, x, "linear", "align_corners" if align_corners else "half_pixel", output_size, factors)


@converts("__interpolate")
def interpolate(
    b: TorchBuilder,
    x: Value,
    size: Sizes | None = None,
    scale_factor: Factors = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Value:
    """What a scripted `F.interpolate` calls."""
    given = shape_of(x)[2:]
    factors = [scale_factor] * len(given) if isinstance(scale_factor, int | float) else scale_factor or []
    if recompute_scale_factor:
        size, factors = [int(fixed(n) * factor) for n, factor in zip(given, factors, strict=True)], []
    if mode in ("linear", "bilinear", "trilinear") and not antialias:
        return upsample_linear(b, x, size, bool(align_corners), factors)
    if mode not in ("nearest", "nearest-exact"):
        raise UnsupportedError(f"mode {mode!r}{' with antialiasing' * antialias} is not supported")
    return (upsample_nearest if mode == "nearest" else upsample_nearest_exact)(b, x, size, factors)


@converts("pixel_shuffle")
def pixel_shuffle(b: TorchBuilder, x: Value, upscale_factor: int) -> Value:
    return b.emit(ops.DepthToSpace([x], block=upscale_factor, depth_first=True, channels_last=False))


@converts("pixel_unshuffle")
def pixel_unshuffle(b: TorchBuilder, x: Value, downscale_factor: int) -> Value:
    # SpaceToDepth writes the channels as [block, block, depth], and PyTorch as [depth, block, block].
    stacked = b.emit(ops.SpaceToDepth([x], block=downscale_factor, channels_last=False))
    return stacked if shape_of(x)[1] == 1 else channel_shuffle(b, stacked, downscale_factor**2)


@converts("channel_shuffle native_channel_shuffle")
def channel_shuffle(b: TorchBuilder, x: Value, groups: int) -> Value:
    channels = fixed(shape_of(x)[1])
    order = np.arange(channels, dtype=np.int64).reshape(groups, -1).T.ravel()
    return b.emit(ops.Gather([x, b.constant(order)], axis=1))
