"""Nearest and linear resizing. The public functions give the source cells along spatial axis `axis`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from snugnet.ir import Array, is_quantized
from snugnet.ir.ops import Resize, Rounding
from snugnet.reference.fixed_point import round_away, rounding_shift
from snugnet.reference.layout import from_channels_last, output_sizes, to_channels_last
from snugnet.reference.parameters import input_factor
from snugnet.reference.quantization import carried, from_steps, rescales, uses_fixed_point, working_float
from snugnet.reference.semantics import computes

WEIGHT_BITS = 10


class Taps(NamedTuple):
    """Each output cell lies between two input cells. `weight` is the share of `high`."""

    low: Array
    high: Array
    weight: Array


def nearest_sources(op: Resize, axis: int, size: int, output_size: int) -> Array:
    if op.nearest == "tflite":
        places = (np.arange(output_size, dtype=np.float32) + _offset(op, output_size)) * _step(op, size, output_size)
        cells = round_away(places) if op.coordinates == "align_corners" else np.floor(places)
    else:
        places = _onnx_places(op, axis, size, output_size).astype(np.float64)
        nudge = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(op.nearest, 0)
        cells = (np.floor if op.nearest in ("floor", "round_prefer_ceil") else np.ceil)(places + nudge)
    return np.asarray(np.clip(cells.astype(np.int64), 0, size - 1))


def float_taps(op: Resize, axis: int, size: int, output_size: int) -> Taps:
    """With float32 weights. TFLite's leave [0, 1] at the edges, where `low` and `high` are the same cell."""
    if op.rounding is Rounding.FLOAT or op.scales:
        places = np.clip(_onnx_places(op, axis, size, output_size), 0, size - 1)
    else:
        offset = _offset(op, output_size)
        places = (np.arange(output_size, dtype=np.float32) + offset) * _step(op, size, output_size) - offset
    low, high = np.clip([np.floor(places), np.ceil(places)], 0, size - 1)
    return Taps(low.astype(np.int64), high.astype(np.int64), places - low)


def fixed_point_taps(op: Resize, size: int, output_size: int) -> Taps:
    """With weights in units of 2^−WEIGHT_BITS. Where its rounded step takes TFLite past the input, this stays in."""
    one = 1 << WEIGHT_BITS
    span, count = _spans(op, size, output_size)
    step = (one * span + count // 2) // count
    places = np.arange(output_size) * step + (step // 2 - one // 2 if _offset(op, output_size) else 0)
    low, high = np.clip([places >> WEIGHT_BITS, (places + one - 1) >> WEIGHT_BITS], 0, size - 1)
    return Taps(low, high, places - one * low)


def _offset(op: Resize, output_size: int) -> float:
    centred = op.coordinates == "half_pixel" or (op.coordinates == "pytorch_half_pixel" and output_size > 1)
    return 0.5 if centred else 0.0


def _spans(op: Resize, size: int, output_size: int) -> tuple[int, int]:
    return (size - 1, output_size - 1) if op.coordinates == "align_corners" and output_size > 1 else (size, output_size)


def _step(op: Resize, size: int, output_size: int) -> np.float32:
    span, count = _spans(op, size, output_size)
    return np.float32(span) / np.float32(count)


def _onnx_places(op: Resize, axis: int, size: int, output_size: int) -> Array:
    cells = np.arange(output_size, dtype=np.float32)
    if op.coordinates == "align_corners":
        return cells * (size - 1) / max(output_size - 1, 1)
    scale = np.float32(output_size) / np.float32(size) if op.sizes else np.float32(op.scales[axis])
    offset = _offset(op, output_size)
    return np.asarray((cells + offset) / scale - offset)


@computes(Resize)
def resize(op: Resize, x: Array) -> Array:
    image = to_channels_last(op, x)
    axes = list(zip(range(x.ndim - 2), image.shape[1:-1], output_sizes(op, x), strict=True))
    if op.mode == "nearest":
        image = carried(op, op.input, image)
        for axis, size, output_size in axes:
            image = image.take(nearest_sources(op, axis, size, output_size), axis + 1)
    elif x.dtype.kind == "f":
        image = _blend(image.astype(working_float(x.dtype), copy=False), [float_taps(op, *each) for each in axes])
    elif is_quantized(op.input) and (rescales(op, op.input) or not uses_fixed_point(op)):
        blended = _blend(image.astype(np.float32), [float_taps(op, *each) for each in axes])
        image = from_steps(op, (blended - op.input.real_zero) * input_factor(op))
    elif op.rounding is Rounding.FLOAT and not is_quantized(op.input):
        image = np.trunc(_blend(image.astype(working_float(x.dtype)), [float_taps(op, *each) for each in axes]))
    elif x.dtype == np.uint8:
        image = _blend_corners(image, [float_taps(op, *each) for each in axes])
    else:
        image = _blend_fixed_point(image, [fixed_point_taps(op, *sizes) for _, *sizes in axes])
    return from_channels_last(op, image)


def _along(weight: Array, axis: int, rank: int) -> Array:
    return weight.reshape(-1, *(1,) * (rank - axis - 1))


def _blend(image: Array, taps: list[Taps]) -> Array:
    """low + (high − low) · weight, the last axis first."""
    for axis, (low, high, weight) in reversed(list(enumerate(taps, start=1))):
        base, image = image.take(low, axis), image.take(high, axis)
        image -= base
        image *= _along(weight, axis, image.ndim)
        image += base
    return image


def _blend_fixed_point(image: Array, taps: list[Taps]) -> Array:
    for axis, (low, high, weight) in enumerate(taps, start=1):
        share = _along(weight, axis, image.ndim)
        image = image.take(low, axis) * ((1 << WEIGHT_BITS) - share) + image.take(high, axis) * share
    return rounding_shift(image, WEIGHT_BITS * len(taps))


def _blend_corners(image: Array, taps: list[Taps]) -> Array:
    """LiteRT's uint8 form: the weighted corners are summed in float32, the first axis varying fastest."""
    total = np.zeros((len(image), *(len(each.low) for each in taps), image.shape[-1]), np.float32)
    for corner in range(1 << len(taps)):
        term = image
        for axis, (low, high, weight) in enumerate(taps, start=1):
            cells, share = (high, weight) if corner >> (axis - 1) & 1 else (low, 1 - weight)
            term = term.take(cells, axis) * _along(share, axis, image.ndim)
        total += term
    total += 0.5
    return total.astype(np.uint8)
