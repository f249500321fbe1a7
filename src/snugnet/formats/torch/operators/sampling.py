"""Grid sampling, cubic and antialiased resizing, and Fourier transforms."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from snugnet.errors import UnsupportedError
from snugnet.formats.torch.converters import (
    Complex,
    Region,
    Size,
    Sizes,
    TorchBuilder,
    axis_of,
    converts,
    fixed,
    shape_of,
    spread,
)
from snugnet.formats.torch.operators import arithmetic
from snugnet.ir import Value, ops
from snugnet.ir.composed import sampling, spectra
from snugnet.ir.orders import inverse

_MODES: tuple[sampling.Mode, ...] = ("linear", "nearest", "cubic")
_PADDINGS: tuple[sampling.Padding, ...] = ("zeros", "border", "reflection")
_ANTIALIASED_SLOPE = -0.5


@converts("grid_sampler grid_sampler_2d grid_sampler_3d")
def grid_sample(
    b: TorchBuilder, x: Value, grid: Value, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Value:
    return sampling.grid_sample(b, x, grid, _MODES[interpolation_mode], _PADDINGS[padding_mode], align_corners)


@converts("affine_grid_generator")
def affine_grid(b: TorchBuilder, theta: Value, size: Sequence[Size], align_corners: bool) -> Value:
    return sampling.affine_grid(b, theta, [fixed(each) for each in size[2:]], align_corners)


def filtered(
    slope: float | None,
    antialias: bool,
    b: TorchBuilder,
    x: Value,
    output_size: Sizes | None,
    align_corners: bool,
    *factors: Sequence[float] | float | None,
) -> Value:
    if x.dtype.kind != "f":
        raise UnsupportedError("only floats are supported")
    scales = [each for given in factors for each in (given if isinstance(given, Sequence) else [given])] or [None]
    for axis, scale in zip((2, 3), scales * 2, strict=False):
        size = fixed(shape_of(x)[axis])
        count = int(size * (scale or 0)) if output_size is None else spread(output_size, 2)[axis - 2]
        step = ((size - 1) / (count - 1) if count > 1 else 0) if align_corners else 1 / (scale or count / size)
        offset = 0.5 if antialias or not align_corners else 0
        places, shrink = (np.arange(count) + offset) * step - offset, 1 / max(step, 1) if antialias else 1
        x = sampling.filtered(b, x, axis, *sampling.filter_taps(places, size, slope, shrink, antialias))
    return x


converts("upsample_bicubic2d")(partial(filtered, sampling.CUBIC_SLOPE, False))
converts("_upsample_bicubic2d_aa")(partial(filtered, _ANTIALIASED_SLOPE, True))
converts("_upsample_bilinear2d_aa")(partial(filtered, None, True))


@converts("stft")
def short_time_transform(b: TorchBuilder, x: Value, n_fft: int, *args: Any, **named: Any) -> Value | Complex:
    # One overload pads the signal too, and has two more arguments in the middle.
    centring = ("center", "pad_mode") if any(isinstance(each, str) for each in args) else ()
    names = ("hop_length", "win_length", "window", *centring, "normalized", "onesided", "return_complex")
    given = dict(zip(names, args, strict=False)) | named
    if given.get("center") or named.get("align_to_window") or any(args[len(names) :]):
        raise UnsupportedError("these options for its frames are not supported")
    window = given["window"].array if given.get("window") else np.ones(given.get("win_length") or n_fft)
    before = (n_fft - len(window)) // 2
    window = np.pad(window, (before, n_fft - len(window) - before)) * (n_fft**-0.5 if given.get("normalized") else 1)
    is_batch = len(shape_of(x)) == 2
    signal = b.emit(ops.Unsqueeze([x], axes=(2,) if is_batch else (0, 2)))
    step, onesided = given.get("hop_length") or n_fft // 4, given.get("onesided") is not False
    pairs = b.transpose(spectra.short_time_transform(b, signal, window, step, onesided), (0, 2, 1, 3))
    pairs = pairs if is_batch else b.emit(ops.Squeeze([pairs], axes=(0,)))
    return Complex(pairs=pairs) if given.get("return_complex") else pairs


@converts("fft_rfft")
def real_transform(b: TorchBuilder, x: Value, n: Size | None = None, dim: int = -1, norm: str | None = None) -> Complex:
    rank, axis = len(shape_of(x)), axis_of(x, dim)
    samples = fixed(shape_of(x)[axis])
    length = samples if n is None else fixed(n)
    matrix = spectra.fourier_matrix(length, samples, length // 2 + 1)
    order = [*(other for other in range(rank) if other != axis), axis]
    lines = b.emit(ops.Unsqueeze([b.transpose(x, order)], axes=(rank,)))
    pairs = spectra.transformed(b, lines, matrix / {"forward": length, "ortho": length**0.5}.get(norm or "", 1))
    return Complex(pairs=b.transpose(pairs, (*inverse(order), rank)))


@converts("view_as_real", takes_complex=True)
def as_pairs(b: TorchBuilder, x: Complex) -> Value:
    return x.pairs


def part(index: int, b: TorchBuilder, x: Value | Complex) -> Value:
    if isinstance(x, Value):
        return x
    return b.part(x.pairs, Region(axis_of(x.pairs, -1), index, index + 1, squeeze=True))


converts("real", takes_complex=True)(partial(part, 0))
converts("imag", takes_complex=True)(partial(part, 1))


@converts("abs absolute", takes_complex=True)
def absolute(b: TorchBuilder, x: Value | Complex) -> Value:
    if isinstance(x, Complex):
        return spectra.magnitude(b, part(0, b, x), part(1, b, x))
    return arithmetic.exact_unary("abs", b, x)
