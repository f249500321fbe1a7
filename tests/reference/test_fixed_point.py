import math
from fractions import Fraction

import numpy as np
import pytest

from snugnet.reference import approximations
from snugnet.reference.fixed_point import quantize_multiplier, round_away, rounding_shift, scale_double, scale_wide


@pytest.mark.parametrize(
    ("real", "wanted"),
    [
        (0.5, (1 << 30, 0)),
        (3.0, (3 << 29, 2)),
        (-0.25, (-(1 << 30), -1)),
        (1 - 2.0**-33, (1 << 30, 1)),
        (2.0**-32, (1 << 30, -31)),
        (2.0**-33, (0, 0)),
        (0.0, (0, 0)),
        (math.inf, (0, 0)),
        (math.nan, (0, 0)),
    ],
)
def test_multipliers(real, wanted):
    assert quantize_multiplier(real) == wanted


def test_ties_go_away_from_zero_and_nothing_else_does():
    just_under = np.nextafter(np.float32(0.5), 0)
    assert round_away(np.array([0.5, -0.5, 2.5, just_under, 2**23 + 1], "f4")).tolist() == [1, -1, 3, 0, 2**23 + 1]
    assert rounding_shift(np.array([2, -2, 1, -1, -6]), 2).tolist() == [1, -1, 0, 0, -2]
    assert rounding_shift(np.array([3, -3]), 0).tolist() == [3, -3]


def test_scaling_matches_its_definition_in_exact_fractions():
    rng = np.random.default_rng(0)
    values = np.concatenate([rng.integers(-(2**31), 2**31, 500), rng.integers(-99, 99, 500)])
    multipliers = quantize_multiplier(
        np.where(rng.random(1000) < 0.5, 2.0 ** rng.integers(-20, 0, 1000), rng.random(1000))
    )
    half = Fraction(1, 2)
    columns = values, *multipliers, scale_double(values, multipliers), scale_wide(values << 12, multipliers)
    for value, mantissa, exponent, twice, once in zip(*(column.tolist() for column in columns), strict=True):
        high = math.floor(Fraction(value * mantissa, 2**31) + half)
        assert twice == math.copysign(math.floor(Fraction(abs(high), 2**-exponent) + half), high)
        short = min(math.floor(Fraction(mantissa, 2**16) + half), 32767)
        assert once == math.floor(Fraction((value << 12) * short, 2 ** (15 - exponent)) + half)


@pytest.mark.parametrize(
    ("function", "real", "bits", "span", "error"),
    [
        (lambda x: approximations.exp_of_negative(x, 5), np.exp, (5, 0), (-31, 0), 1e-6),
        (approximations.sigmoid, lambda x: 1 / (1 + np.exp(-x)), (4, 0), (-15, 15), 1e-6),
        (approximations.tanh, np.tanh, (4, 0), (-15, 15), 1e-6),
        (approximations.log, np.log, (12, 5), (1, 4000), 1e-6),
    ],
)
def test_an_approximation_is_near_its_function(function, real, bits, span, error):
    fixed = np.linspace(*np.multiply(span, 2 ** (31 - bits[0])), 2001).astype(np.int64)
    np.testing.assert_allclose(function(fixed) / 2 ** (31 - bits[1]), real(fixed / 2 ** (31 - bits[0])), atol=error)
