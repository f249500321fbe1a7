"""The fixed-point functions behind TFLite's activations, to the bit. Qn has n integer bits and 31 − n others."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from snugnet.ir import Array, Quant
from snugnet.reference.fixed_point import (
    INT32_MAX,
    Multiplier,
    bit_length,
    high_multiply,
    round_away,
    rounding_shift,
    saturate32,
)


def _fixed(real: float, integer_bits: int = 0) -> int:
    return round(math.ldexp(real, 31 - integer_bits))


def exp_of_negative(x: Array, integer_bits: int) -> Array:
    """exp(x) in Q0 for x ≤ 0: a Taylor series about −1/8 for the last quarter, and a factor for each higher bit."""
    point = 31 - integer_bits
    quarter = 1 << (point - 2)
    last = (x & (quarter - 1)) - quarter
    t = (last << integer_bits) + _fixed(1 / 8)
    t2 = high_multiply(t, t)
    t3, t4 = high_multiply(t2, t), high_multiply(t2, t2)
    series = t + rounding_shift(high_multiply(rounding_shift(t4, 2) + t3, _fixed(1 / 3)) + t2, 1)
    centre = _fixed(math.exp(-1 / 8))
    result = centre + high_multiply(centre, series)
    for power in range(-2, integer_bits):
        present = (last - x) >> (point + power) & 1
        result = np.where(present, high_multiply(result, _fixed(math.exp(-(2.0**power)))), result)
    return np.where(x == 0, INT32_MAX, result)


def _two_over_one_plus(x: Array) -> Array:
    """2 / (1 + x) in Q2 for x in Q0, by Newton's method."""
    half = (x + (1 << 31)) >> 1
    guess = _fixed(48 / 17, 2) + high_multiply(half, _fixed(-32 / 17, 2))
    for _ in range(3):
        guess = guess + saturate32(high_multiply(guess, _fixed(1, 2) - high_multiply(half, guess)) << 2)
    return guess


def _one_over_one_plus(x: Array) -> Array:
    return saturate32(_two_over_one_plus(x) << 1)


def _normalised(x: Array) -> Array:
    """Positive x, shifted until its highest bit is bit 31."""
    bits = bit_length(x)
    return np.asarray(x << np.maximum(32 - bits, 0) >> np.maximum(bits - 32, 0))


def reciprocal(x: Array) -> Array:
    """2^(bit_length(x) − 1) / x in Q0, for positive x."""
    return _one_over_one_plus(_normalised(x) - (1 << 31))


def sigmoid(x: Array) -> Array:
    """From Q4 to Q0."""
    upper = _one_over_one_plus(exp_of_negative(-np.abs(x), 4))
    return np.where(x == 0, _fixed(0.5), np.where(x > 0, upper, INT32_MAX - upper))


def tanh(x: Array) -> Array:
    """From Q4 to Q0."""
    ratio = _two_over_one_plus(exp_of_negative(-np.abs(x), 5)) - _fixed(1, 2)
    return np.asarray(np.sign(x) * saturate32(ratio << 2))


def log(x: Array) -> Array:
    """From Q12, at least 1, to Q5: a power of √2 is taken out, and a rational function covers the rest."""
    root_half, fourth_root = _fixed(0.5**0.5), 2**0.25
    room, lowered_room = 32 - bit_length(x), 31 - bit_length(high_multiply(x, root_half))
    rest = np.minimum(saturate32(high_multiply(x << (room - 1), root_half) << 1), saturate32(x << lowered_room))
    power = np.maximum(((12 - room) << 25) + _fixed(0.25, 6), ((12 - lowered_room) << 25) - _fixed(0.25, 6))

    centre = _fixed(1 / fourth_root)
    mean, gap = (rest + centre + 1) >> 1, 2 * (rest - centre)
    square = high_multiply(gap, gap)
    above = high_multiply(gap, rest) + high_multiply(high_multiply(gap, square), _fixed(11 / 240 * fourth_root))
    inner = _fixed(2 / fourth_root - fourth_root) + gap + high_multiply(square, _fixed(fourth_root / 20))
    below = high_multiply(mean, inner) + high_multiply(gap, _fixed(fourth_root / 4))
    fraction = high_multiply(rounding_shift(above, 6), _one_over_one_plus(below))
    return saturate32((high_multiply(power, _fixed(math.log(2))) + fraction) << 1)


def inverse_sqrt(x: Array) -> Multiplier:
    """1 / √x for whole numbers from 1 to 2^27, by Newton's method in Q3."""
    pairs = (31 - bit_length(x)) // 2 - 1
    half = rounding_shift(x << (2 * pairs) >> 1, 1)
    guess = np.full_like(x, _fixed(1, 3))
    for _ in range(5):
        cube = saturate32(high_multiply(high_multiply(guess, guess), guess) << 6)
        guess = saturate32((high_multiply(guess, _fixed(1.5, 3)) - high_multiply(half, cube)) << 3)
    mantissa = high_multiply(guess, _fixed(0.5**0.5)) << np.maximum(pairs - 11, 0)
    return Multiplier(np.where(x > 1, mantissa, INT32_MAX), np.where(x > 1, np.minimum(pairs - 11, 0), 0))


def interpolation_table(function: Callable[[Array], Array], source: Quant, target: Quant) -> Array:
    """513 samples of a float32 function over all of int16, each moved by half of its segment's midpoint error."""

    def ends(quant: Quant) -> Array:
        return np.asarray(np.float32(quant.scale) * (np.array([-32768, 32767], np.float32) - quant.zero_point))

    (first, last), (least, greatest) = ends(source), ends(target)
    step, gain = (last - first) / 512, 65536 / (greatest - least)
    points = first + np.arange(513, dtype=np.float32) * step
    exact = function(points) * gain
    samples, midpoints = round_away(exact[:-1]), round_away(function(points[:-1] + step / 2) * gain)
    samples -= round_away((round_away((exact[1:] + samples) / 2) - midpoints) / 2)
    table = np.append(samples, round_away(function(np.array([last])) * gain))
    return np.asarray(np.clip(np.nan_to_num(table, nan=-32768), -32768, 32767), np.int64)


def interpolate(table: Array, x: Array) -> Array:
    """Look up x, held to int16, in an `interpolation_table`."""
    x = np.clip(x, -32768, 32767)
    index = 256 + (x >> 7)
    slope = (table[index + 1] - table[index]).astype(np.int16)
    return np.asarray(table[index] + ((slope * (x & 127) + 64) >> 7))


def sigmoid_samples() -> Array:
    """65536 · sigmoid(i / 24), each raised by half of what its chord misses at the midpoint."""
    curve = 65536 / (1 + np.exp(-np.arange(513) / 48))
    samples, midpoints = curve[::2], curve[1::2]
    table = np.rint(samples[:-1] + (midpoints - (samples[:-1] + samples[1:]) / 2) / 2).astype(np.int64)
    table[-1] = 65535
    return np.asarray(table)


def curve_factor(scale: float) -> tuple[int, int]:
    """The factor and the right shift that take an int16 value to 12288 times its real one."""
    factor, shift = scale * 4096 * 3, 0
    while factor <= 32767 / 2 and shift <= 30:
        factor, shift = factor * 2, shift + 1
    return int(min(factor, 2.0**31)), shift


def _sigmoid_segments(x: Array, scale: float, bits: int) -> tuple[Array, Array, Array]:
    """Where int16 x is negative, where it lies beyond the samples, and its magnitude's sigmoid · 2^(16 + bits)."""
    factor, shift = curve_factor(scale)
    position = (x * factor + (1 << shift >> 1)) >> shift
    index, rest = np.divmod(np.abs(position), 1 << bits)
    table, inside = sigmoid_samples(), np.minimum(index, 254)
    return position < 0, index > 254, (table[inside] << bits) + rest * (table[inside + 1] - table[inside])


def sigmoid16(x: Array, scale: float) -> Array:
    """32768 · sigmoid(scale · x)."""
    negative, beyond, curve = _sigmoid_segments(x, scale, 9)
    upper = np.where(beyond, 32767, (curve + 512) >> 10)
    return np.where(negative, 32768 - upper, upper)


def tanh16(x: Array, scale: float) -> Array:
    """32768 · tanh(scale · x), as 2 · sigmoid(2 · scale · x) − 1."""
    negative, beyond, curve = _sigmoid_segments(x, scale, 8)
    upper = np.where(beyond, 32767, ((curve + 128) >> 8) - 32768)
    return np.where(negative, -upper, upper)
