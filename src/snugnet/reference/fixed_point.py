"""TFLite's fixed-point multiplication. Values are int64 arrays that hold int32 numbers, and arguments broadcast."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from snugnet.ir import Array

Integers: TypeAlias = Array | int
INT32_MIN, INT32_MAX = -(1 << 31), (1 << 31) - 1


class Multiplier(NamedTuple):
    """mantissa · 2^(exponent − 31)."""

    mantissa: Array
    exponent: Array

    @property
    def short_mantissa(self) -> Array:
        """The mantissa rounded to 16 bits."""
        return np.asarray(np.minimum((self.mantissa + (1 << 15)) >> 16, 32767))


def round_away(reals: ArrayLike) -> Array:
    """The nearest whole numbers, ties away from zero, in the same float type."""
    fraction, whole = np.modf(reals)
    return np.asarray(whole + np.trunc(fraction + fraction))


def quantize_multiplier(reals: ArrayLike) -> Multiplier:
    """The nearest multipliers, as int64 arrays. What is too small to matter, or is not finite, becomes 0."""
    fraction, exponent = np.frexp(np.nan_to_num(np.asarray(reals, np.float64), posinf=0, neginf=0))
    mantissa = round_away(fraction * 2.0**31).astype(np.int64)
    carry = mantissa == 1 << 31
    mantissa, exponent = mantissa >> carry, exponent.astype(np.int64) + carry
    vanishes = exponent < -31
    return Multiplier(np.where(vanishes, 0, mantissa), np.where(vanishes, 0, np.minimum(exponent, 31)))


def wrap32(values: Integers) -> Array:
    return np.asarray(values).astype(np.int32).astype(np.int64)


def saturate32(values: Integers) -> Array:
    return np.asarray(np.clip(values, INT32_MIN, INT32_MAX))


def bit_length(values: Integers) -> Array:
    return np.asarray(np.frexp(np.asarray(values, np.float64))[1], np.int64)


def high_multiply(first: Integers, second: Integers) -> Array:
    """first · second / 2^31, ties up. No caller gives −2^31 for both, the one product that would overflow."""
    return np.asarray((np.multiply(first, second, dtype=np.int64) + (1 << 30)) >> 31)


def rounding_shift(values: Integers, bits: Integers) -> Array:
    """values / 2^bits, ties away from zero."""
    half = np.left_shift(1, bits, dtype=np.int64) >> 1
    return np.asarray((values + half - (np.less(values, 0) & (half > 0))) >> bits)


def scale_double(values: Integers, multiplier: Multiplier) -> Array:
    """values · multiplier with two roundings, in 32 bits: a left shift that overflows wraps, as in TFLite Micro."""
    mantissa, exponent = multiplier
    if np.any(exponent > 0):
        values = wrap32(values << np.maximum(exponent, 0))
    return rounding_shift(high_multiply(values, mantissa), np.maximum(-exponent, 0))


def scale_wide(values: Integers, multiplier: Multiplier) -> Array:
    """values · multiplier for sums of up to 48 bits: a 16-bit mantissa and one rounding, ties up."""
    bits = np.maximum(15 - multiplier.exponent, 1)
    return np.asarray((values * multiplier.short_mantissa + (1 << (bits - 1))) >> bits)


def rescale(values: Integers, real: ArrayLike) -> Array:
    """`scale_double` by the multiplier that is nearest to `real`."""
    return scale_double(values, quantize_multiplier(real))
