"""From sums to an output's steps: the forms that the multiplication takes, and the choice of the cheapest exact one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from snugnet.codegen.kernel import Frame, Numbers
from snugnet.codegen.kernels import direct
from snugnet.codegen.kernels.flooring import floor_fields
from snugnet.codegen.language import F32, I32, I64, U32, Expr
from snugnet.ir import Array
from snugnet.reference.fixed_point import Multiplier, scale_double

Field = Callable[[str], Expr]
"""Gives a 32-bit constant by its name: one for all lanes, or one for each."""
Fields = dict[str, Array]

Method = Literal[
    "float",
    "double",
    "high",
    "floor",
    "direct",
    "direct_floor",
    "down",
    "raised_down",
    "shift",
    "wide",
    "wide_float",
    "none",
]

_FAR = 2**22
"""Beyond every output type's range."""


class Scaling(NamedTuple):
    """The methods:

    - `float`: a float32 product, rounded to even. `careful` guards against products beyond 32 bits.
    - `double`: TFLite's two roundings, word for word.
    - `high`: the same result from the upper half of one product, for sums with two bits to spare. Negative ties
      are right only if it is `careful`.
    - `floor`: the same result in floats, where `flooring` has proved that. `careful` is as for `high`.
    - `direct` and `direct_floor`: `float` and `floor` in one multiply-add, for sums that start as `direct` says.
    - `down`: the same result by `Isa.scale_down`, for multipliers below a half. `careful` is as for `high`.
      `raised_down` first shifts to the left.
    - `shift`: the same result where the multiplier is a power of two and nothing is rounded.
    - `wide`: TFLite's form for 64-bit sums, which adds the bias too. `wide_float` is the same for `float`.
    - `none`: the sum as it is.
    """

    method: Method
    careful: bool = False

    def apply(self, k: Frame, total: Expr, field: Field) -> Expr:
        if self.method in ("wide", "wide_float"):
            total = total.to(I64) + (field("bias_high").to(I64) << 32 | field("bias_low").to(U32).to(I64))
            if self.method == "wide_float":
                return nearest(k, total.to(F32) * field("factor").view(F32), careful=True)
            shift = field("right").to(I64)
            product = total * field("mantissa").to(I64)
            return ((product >> (shift - 1)) + 1 >> 1).clamp(-_FAR, _FAR).to(I32)
        total = total.to(I32)
        if self.method == "float":
            return nearest(k, total.to(F32) * field("factor").view(F32), self.careful)
        if self.method == "high":
            # (a·m + 2^30) >> 31 is (upper(4a·m) + 1) >> 1, and that shift merges with the rounding one after it.
            upper = k.isa.multiply_high(total << field("left"), field("mantissa").splat(total.lanes))
            addend = field("addend")
            if self.careful:
                addend = (upper < 0).select(field("negative_addend"), addend)
            return upper + addend >> field("right")
        if self.method == "floor":
            real, addend = total.to(F32), field("addend").view(F32)
            if self.careful:
                addend = (total < 0).select(field("negative_addend").view(F32), addend)
            return k.floor_fma(real, field("high").view(F32), real, field("low").view(F32), addend)
        if self.method in ("direct", "direct_floor"):
            if self.method == "direct_floor":
                k.round_down()
            return k.isa.round(k.fma(total.view(F32), field("slope").view(F32), field("addend").view(F32)))
        if self.method in ("down", "raised_down"):
            total = total if self.method == "down" else total << field("left")
            return k.isa.scale_down(total, field("mantissa"), field("shift"), self.careful)
        if self.method == "double":
            product, right = k.isa.multiply_rounded(total << field("left"), field("mantissa")), field("right")
            lost = (right.like(1) << right) - 1
            return (product >> right) - ((lost >> 1) - (product >> 31) - (product & lost) >> 31)
        return total << field("left") if self.method == "shift" else total

    def apply_numbers(self, k: Frame, total: Expr, prefix: str) -> Expr:
        """With the constants that `as_numbers` named."""
        return self.apply(k, total, lambda name: k.integer(f"{prefix}_{name}"))


def nearest(k: Frame, steps: Expr, careful: bool) -> Expr:
    """With `careful`, any float will do, and one that is not a number counts as very low."""
    return k.isa.round(steps.clamp(-_FAR, _FAR) if careful else steps)


def high_multiply(first: Expr, second: Expr | int) -> Expr:
    """first · second / 2^31 with ties up, on 32-bit values in 64-bit lanes."""
    return first * second + (1 << 30) >> 31


def rounding_shift(value: Expr, bits: Expr) -> Expr:
    """value / 2^bits with ties away from zero, in 64-bit lanes."""
    half = (bits.like(1) << bits) >> 1
    return value + half + (value >> 63 & -half >> 63) >> bits


def float_scaling(factors: Array | np.float32, reach: Array | int) -> tuple[Scaling, Fields]:
    """`reach` bounds the size of the sums."""
    factors = np.asarray(factors, np.float32)
    careful = not np.all(np.abs(factors.astype(np.float64)) * reach < 2**30)
    return Scaling("float", careful), {"factor": factors.view(np.int32)}


def fixed_scaling(
    multiplier: Multiplier, low: Array | int, high: Array | int, pre_shift: int = 0, negatives: bool = True
) -> tuple[Scaling, Fields]:
    """For sums between `low` and `high`, first shifted left by `pre_shift`.

    Without `negatives`, results below zero are going to be clamped, and need only stay at zero or below.
    """
    mantissa, exponent, low, high = np.broadcast_arrays(*multiplier, low, high)
    left, right = np.maximum(exponent, 0) + pre_shift, np.maximum(-exponent, 0)
    reach = np.maximum(np.abs(low), np.abs(high)) * 2.0**left
    if np.all((mantissa == 1 << 30) & (left > right) & (reach < 2**31)):
        return Scaling("shift"), {"left": left - right - 1}

    addend, fits = (1 << right) + (right > 0), (reach < 2**29) & (right < 30)
    constant = np.zeros(mantissa.shape, np.int64)
    if not np.all(fits):
        # A dead channel has a vast bias and a tiny multiplier, but always the same result.
        ends = [scale_double(end << pre_shift, Multiplier(mantissa, exponent)) for end in (low, high)]
        least, constant = (np.clip(end, -_FAR if negatives else 0, _FAR) for end in ends)
        if not np.all(fits | (mantissa == 0) | ((least == constant) & (reach < 2**31))):
            return Scaling("double"), {"left": left, "mantissa": mantissa, "right": right}
    fields = {
        "left": np.where(fits, left + 2, 0),
        "mantissa": np.where(fits, mantissa, 0),
        "addend": np.where(fits, addend, constant),
        "right": np.where(fits, right + 1, 0),
    }
    if negatives:
        fields["negative_addend"] = fields["addend"] - 2 * (right > 0)
    return Scaling("high", negatives), fields


def floor_scaling(
    multiplier: Multiplier, low: Array | int, high: Array | int, steps: range
) -> tuple[Scaling, Fields] | None:
    """For sums between `low` and `high`, whose results are then held within `steps`."""
    fields = floor_fields(multiplier, low, high, steps)
    return None if fields is None else (Scaling("floor", "negative_addend" in fields), fields)


def direct_scaling(
    multiplier: Multiplier | Array, start: Array, low: Array, high: Array, top: int
) -> tuple[Scaling, Fields] | None:
    """For sums between `low` and `high`, whose results are held from 0 to `top`. The field `bias` replaces `start`."""
    if isinstance(multiplier, Multiplier):
        scaling, fields = Scaling("direct_floor"), direct.floored_fields(multiplier, low, high, top)
    else:
        scaling, fields = Scaling("direct"), direct.nearest_fields(multiplier, low, high, top)
    return None if fields is None else (scaling, {"bias": start + fields.pop("lift"), **fields})


def down_scaling(multiplier: Multiplier, negatives: bool) -> tuple[Scaling, Fields] | None:
    """For any sums, if every multiplier is below a half. One of 0 becomes a shift that leaves nothing."""
    mantissa, exponent = multiplier
    fields = {"mantissa": np.maximum(mantissa, 1 << 30), "shift": np.where(mantissa == 0, -32, exponent)}
    return (Scaling("down", negatives), fields) if np.all(fields["shift"] < 0) else None


def wide_scaling(multiplier: Multiplier | Array, bias: Array) -> tuple[Scaling, Fields]:
    """For sums of 64 bits, by a fixed-point multiplier or by float32 factors."""
    halves = {"bias_low": bias.astype(np.int32), "bias_high": bias >> 32}
    if not isinstance(multiplier, Multiplier):
        return Scaling("wide_float"), {"factor": np.asarray(multiplier, np.float32).view(np.int32), **halves}
    fields = {"mantissa": multiplier.short_mantissa, "right": np.maximum(15 - multiplier.exponent, 1)}
    return Scaling("wide"), fields | halves


def narrowed_scaling(multiplier: Multiplier | Array, bias: Array, reach: Array | int) -> tuple[Scaling, Fields] | None:
    """The results of `wide_scaling` in 32-bit lanes, if the sums allow it. `reach` bounds them without their bias.

    The sums are to start at the field `bias`, which is as much of the bias as is not added later.
    """
    if not isinstance(multiplier, Multiplier):
        reach = np.abs(bias) + reach
        scaling, fields = float_scaling(multiplier, reach)
        return (scaling, {"bias": bias, **fields}) if np.all(reach < 2**31) else None
    mantissa, shift = multiplier.short_mantissa, np.maximum(15 - multiplier.exponent, 1)
    # The upper half of a product has lost 16 bits of the shift, and rounding needs one more.
    left = np.where(mantissa == 0, 0, np.maximum(17 - shift, 0))
    right = np.maximum(shift - 16, 1)
    addend = ((bias >> 16) * mantissa << left) + (1 << right - 1)
    reach = (reach + 2.0**16) * 2.0**left
    if np.any(np.abs(bias) >= 2**40) or np.any(reach >= 2**31) or np.any(np.abs(addend) + reach / 2 >= 2**31):
        return None
    fields = {"bias": bias & 0xFFFF, "left": left, "mantissa": mantissa << 16, "addend": addend, "right": right}
    return Scaling("high"), fields


def as_numbers(fields: Fields, prefix: str) -> Numbers:
    """Constants that are the same in every lane, as kernel arguments."""
    return {f"{prefix}_{name}": int(value.item()) for name, value in fields.items()}
