"""Elementary functions of float32 vectors, within a few millionths of their value, and right for infinities and NaN."""

from __future__ import annotations

import math

from snugnet.codegen.kernels.floats.vectors import at_least, at_most, fma, magnitude, polynomial, with_sign
from snugnet.codegen.language import F32, I32, I64, U64, Expr

_ROUNDER = 1.5 * 2**23
"""Adding it leaves the nearest integer in the low bits."""
_LOG_2 = (0.693359375, math.log(2) - 0.693359375)
"""The first part has so few bits that its products with exponents are exact."""
_WIDEST = (127 * math.log(2), 128 * math.log(2))
_POWER_SERIES = (1, 0.693146978, 0.240222421, 0.0555073374, 0.00967151266, 0.00132647269)
"""A minimax fit of 2^r for |r| ≤ 1/2."""
_TAIL_SERIES = (-1.15112493, -0.45901663, -0.0530878131, 0.00788267669, -7.14293736e-4, 2.75888509e-5)
"""A minimax fit of log2(erfc(x / √2)) / x up to 5.5."""
_EXP_SERIES = (0.500000006, 0.166665429, 0.0416662816, 0.0083666016, 0.00139464811)
"""A minimax fit of (exp(r) − 1 − r) / r² for |r| ≤ log(2) / 2."""
_ERFC_SERIES = (
    1.12837927, 0.636611821, 0.102864235, -0.0195091705, 5.23888434e-4, 9.87904244e-4, -2.77398541e-4, 2.54100988e-5,
)  # fmt: skip
"""A minimax fit of −log(erfc(x)) / x up to 4, from where erf rounds to 1."""
_TURNS_PER_RADIAN = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E410
"""2^192 / 2π."""


def _reduced(x: Expr) -> tuple[Expr, Expr]:
    """n and r, where x = n · log(2) + r. The integer n is in the low bits, with others above them."""
    shifted = fma(x, 1 / math.log(2), _ROUNDER)
    whole = shifted - _ROUNDER
    return shifted.view(I32), fma(whole, -_LOG_2[1], fma(whole, -_LOG_2[0], x))


def _power_of_two(exponent: Expr) -> Expr:
    return (exponent + 127 << 23).view(F32)


def exp(x: Expr) -> Expr:
    """Scaling in two halves reaches both subnormals and infinity."""
    bits, rest = _reduced(at_most(at_least(x, -104), 89))
    exponent = bits - x.like(_ROUNDER).view(I32)
    half = exponent >> 1
    return polynomial(rest, (1, 1, *_EXP_SERIES)) * _power_of_two(half) * _power_of_two(exponent - half)


def _raised(x: Expr, factor: float) -> tuple[Expr, Expr]:
    """Two factors of 2^(factor · x). The exponent is from −127, which gives 0, to 128, which gives infinity."""
    shifted = x + (_ROUNDER + 127) if factor == 1 else fma(x, factor, _ROUNDER + 127)
    excess = (_ROUNDER + 127) - shifted
    return polynomial(x + excess if factor == 1 else fma(x, factor, excess), _POWER_SERIES), (
        shifted.view(I32) << 23
    ).view(F32)


def decay(x: Expr) -> Expr:
    """exp(x), quicker, for an x that is not positive. Results below 10⁻³⁸ become 0."""
    fraction, scale = _raised(at_least(x, -_WIDEST[0]), 1 / math.log(2))
    return fraction * scale


def decay_less_one(x: Expr) -> Expr:
    """exp(x) − 1 for an x that is not positive, with no loss of digits near 0."""
    exponent, rest = _reduced(at_least(x, -20))
    scale = _power_of_two(exponent)
    return fma(polynomial(rest, (1, *_EXP_SERIES)), rest * scale, scale - 1)


def _inverse_sigmoid(x: Expr) -> Expr:
    """1 + exp(−x)."""
    return fma(*_raised(at_most(at_least(x, -_WIDEST[1]), _WIDEST[0]), -1 / math.log(2)), 1)


def sigmoid(x: Expr) -> Expr:
    return x.like(1) / _inverse_sigmoid(x)


def silu(x: Expr) -> Expr:
    return x / _inverse_sigmoid(x)


def tanh(x: Expr) -> Expr:
    drop = decay_less_one(magnitude(x) * -2)
    return with_sign(drop / (drop + 2), x)


def erf(x: Expr) -> Expr:
    size = magnitude(x)
    return with_sign(decay_less_one(-size * polynomial(at_most(size, 4), _ERFC_SERIES)), x)


def gelu(x: Expr) -> Expr:
    size = magnitude(x)
    fraction, scale = _raised(at_least(fma(size, polynomial(at_most(size, 5.5), _TAIL_SERIES), -1), -127), 1)
    tail = fraction * scale
    return x * (x < 0).select(tail, 1 - tail)


def gelu_tanh(x: Expr) -> Expr:
    slope = 2 * math.sqrt(2 / math.pi)
    return x / _inverse_sigmoid(x * fma(x * x, 0.044715 * slope, slope))


def _log_one_plus(x: Expr, terms: int) -> Expr:
    """By the series of 2 · atanh(x / (2 + x))."""
    ratio = x / (x + 2)
    return ratio * polynomial(ratio * ratio, [2 / (2 * term + 1) for term in range(terms)])


def log(x: Expr) -> Expr:
    is_subnormal, root_half = x < 2.0**-126, x.like(math.sqrt(0.5)).view(I32)
    bits = is_subnormal.select(x * 2.0**24, x).view(I32) - root_half
    exponent = (bits >> 23).to(F32) - is_subnormal.select(x.like(24), 0)
    rest = _log_one_plus(((bits & 0x7FFFFF) + root_half).view(F32) - 1, 5)
    usual = fma(exponent, _LOG_2[0], fma(exponent, _LOG_2[1], rest))
    return (x > 0).select((x < math.inf).select(usual, x), x.equals(0).select(x.like(-math.inf), math.nan))


def softplus(x: Expr) -> Expr:
    return at_least(x, 0) + _log_one_plus(decay(-magnitude(x)), 7)


def nearest(x: Expr) -> Expr:
    """Ties go to even."""
    size = magnitude(x)
    return with_sign((size < 2.0**23).select(size + 2.0**23 - 2.0**23, size), x)


def floor(x: Expr) -> Expr:
    whole = nearest(x)
    return (whole > x).select(whole - 1, whole)


def power(base: Expr, exponent: Expr) -> Expr:
    """With the special cases of C's `pow`."""
    size = magnitude(base)
    result = size.equals(1).select(size, exp(log(size) * exponent))
    is_whole, half = nearest(exponent).equals(exponent), exponent * 0.5
    result = (is_whole & ~nearest(half).equals(half)).select(with_sign(result, base), result)
    result = ((base < 0) & (size < math.inf) & ~is_whole).select(base.like(math.nan), result)
    return exponent.equals(0).select(base.like(1), result)


def _turns(size: Expr) -> Expr:
    """The fraction of a turn in an angle of at least 1/4, in 64 bits, however large the angle is.

    Only a window of the bits of 1 / 2π matters: those before it give whole turns.
    """
    bits = size.view(I32).to(U64)
    place = (bits >> 23).max(86) - 86
    words = [_TURNS_PER_RADIAN >> shift & 2**64 - 1 for shift in (192, 128, 64, 0)]
    high, low = (
        (place < 64).select(bits.like(words[n]), (place < 128).select(bits.like(words[n + 1]), words[n + 2]))
        for n in (0, 1)
    )
    window = high << (place & 63) | low >> 1 >> 63 - (place & 63)
    return window * (bits & 0x7FFFFF | 0x800000)


def _sine_of(turns: Expr) -> Expr:
    """The angle is first brought within a quarter turn of zero."""
    halves = turns + (1 << 62) & 1 << 63
    rest = (turns - halves).to(I64)
    angle = fma((rest >> 8 & 0xFFFFFF).to(I32).to(F32), 2.0**-24, (rest >> 32).to(I32).to(F32)) * (math.tau / 2**32)
    return (_small_sine(angle).view(I32) ^ (halves >> 32).to(I32)).view(F32)


def _small_sine(x: Expr) -> Expr:
    return x * polynomial(x * x, [(-1) ** term / math.factorial(2 * term + 1) for term in range(7)])


def sin(x: Expr) -> Expr:
    size = magnitude(x)
    turned = _sine_of(_turns(size))
    return (size < 0.25).select(_small_sine(x), (x < 0).select(-turned, turned) + (x - x))


def cos(x: Expr) -> Expr:
    size = magnitude(x)
    near = polynomial(x * x, (1, -1 / 2, 1 / 24, -1 / 720))
    return (size < 0.25).select(near, _sine_of(_turns(size) + (1 << 62)) + (x - x))
