"""Fourier transforms as products with constant matrices, which every runtime and NPU has."""

from __future__ import annotations

import math

import numpy as np

from snugnet.errors import ModelError, UnsupportedError
from snugnet.ir import ops
from snugnet.ir.builder import Builder
from snugnet.ir.types import Array
from snugnet.ir.value import Value

MOST_POINTS = 4096


def fourier_matrix(length: int, samples: int, bins: int, inverse: bool = False) -> Array:
    """Complex [bins, samples]. Samples beyond `length` count for nothing, and zeros are exact."""
    if length < 1:
        raise ModelError(f"a transform cannot have {length} points")
    if max(length, samples) > MOST_POINTS:
        raise UnsupportedError(f"its transform has more than {MOST_POINTS:,} points")
    roots = np.exp((2j if inverse else -2j) * math.pi * np.arange(length) / length).round(15)
    matrix = roots[np.outer(np.arange(bins), np.arange(samples)) % length] * (np.arange(samples) < length)
    return np.asarray(matrix / length if inverse else matrix)


def times_matrix(make: Builder, x: Value, matrix: Array) -> Value:
    """The last axis mapped by [outputs, inputs]. Other sizes may be open."""
    return make.emit(ops.FullyConnected([x, make.constant(matrix, x.dtype)], keep_dims=True))


def on_pairs(matrix: Array, parts: int) -> Array:
    """The real matrix that gives (real, imaginary) pairs, from such pairs or with one part from real numbers."""
    blocks = np.array([[matrix.real, -matrix.imag], [matrix.imag, matrix.real]])[:, :parts]
    return blocks.transpose(2, 0, 3, 1).reshape(2 * len(matrix), -1)


def transformed(make: Builder, x: Value, matrix: Array) -> Value:
    """From [..., samples, 1 or 2] to [..., bins, 2]. The leading sizes may be open."""
    *leading, _, parts = x.shape or ()
    if parts not in (1, 2):
        raise ModelError(f"{x.name!r} is {x.type}, but its last axis must hold one or two parts")
    kept = (0,) * len(leading)
    flat = make.reshape(x, (*kept, matrix.shape[1] * int(parts)), copy_zeros=True)
    return make.reshape(times_matrix(make, flat, on_pairs(matrix, int(parts))), (*kept, -1, 2), copy_zeros=True)


def short_time_transform(make: Builder, signal: Value, window: Array, step: int, onesided: bool) -> Value:
    """From [batch, samples, 1 or 2] to [batch, frames, bins, 2], as one convolution. Batch and samples may be open."""
    shape, length = signal.shape or (), len(window)
    if len(shape) != 3 or shape[2] not in (1, 2) or step < 1:
        raise ModelError(f"it cannot cut {signal.name!r}, {signal.type}, into frames every {step} samples")
    parts, bins = int(shape[2] or 0), length // 2 + 1 if onesided else length
    filters = on_pairs(fourier_matrix(length, length, bins) * window, parts).reshape(2 * bins, length, parts)
    frames = make.emit(ops.Conv([signal, make.constant(filters, signal.dtype)], strides=(step,)))
    return make.reshape(frames, (0, 0, bins, 2), copy_zeros=True)


def magnitude(make: Builder, real: Value, imaginary: Value) -> Value:
    squares = make.binary("mul", real, real), make.binary("mul", imaginary, imaginary)
    return make.unary("sqrt", make.binary("add", *squares))
