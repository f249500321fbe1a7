"""A sum's steps in one fused multiply-add, for results that a ReLU keeps from falling below zero.

A sum that starts from the right bits is a float already: from 2^23 to 2^24, floats count in ones. Further out they
still rise with their bits, and there the result is clamped anyway.
"""

from __future__ import annotations

import numpy as np

from snugnet.ir import Array
from snugnet.reference.fixed_point import Multiplier

_ONES = 2**23
"""The least float that has no fraction, and the count of floats in its binade."""
_ONES_BITS = 0x4B000000
_FURTHEST = 2**29
"""How far sums may lie from `_ONES_BITS` and still be finite floats above zero."""
_MARGIN = 2.0**-40
"""More than the doubles here can lose."""
_CHANNELS_AT_ONCE = 256


def nearest_fields(factors: Array, low: Array, high: Array, top: int) -> dict[str, Array] | None:
    """Constants for which round(fma(bits(a + lift), slope, addend)) is round(float(a) · factor), from 0 to `top`.

    The sums a lie between `low` and `high`. Both sides round the same real product, so there is nothing to prove.
    """
    slope = np.broadcast_to(factors, low.shape).astype(np.float64)
    is_dead = np.rint(np.maximum(high, 0).astype(np.float32) * factors) == 0
    if not np.all(is_dead | (high < _ONES) | (slope * _ONES >= top)):
        return None
    slope = np.where(is_dead, 0, slope)
    return _fields(np.where(is_dead, -high, 0), slope, -slope * _ONES, low, high)


def floored_fields(multiplier: Multiplier, low: Array, high: Array, top: int) -> dict[str, Array] | None:
    """Constants for which floor(fma(bits(a + lift), slope, addend)) is `scale_double`, from 0 to `top`.

    Each step of TFLite's staircase bounds the line from above and from below. A slope of 24 bits passes between all
    those bounds for most channels that have few sums to a step.
    """
    mantissa, exponent = (np.broadcast_to(each, low.shape).astype(np.int64) for each in multiplier)
    if np.any(exponent > 0):
        return None
    parts = []
    for first in range(0, len(low), _CHANNELS_AT_ONCE):
        own = slice(first, first + _CHANNELS_AT_ONCE)
        if (line := _line(mantissa[own], -exponent[own], low[own], high[own], top)) is None:
            return None
        parts.append(line)
    lift, slope, addend = map(np.concatenate, zip(*parts, strict=True))
    return _fields(lift, slope, addend, low, high)


def _fields(lift: Array, slope: Array, addend: Array, low: Array, high: Array) -> dict[str, Array] | None:
    wraps = np.any(low < -(2**31)) or np.any(high >= 2**31)
    if wraps or np.any(low + lift <= -_FURTHEST) or np.any(high + lift >= _FURTHEST):
        return None
    largest = (high + lift + _ONES_BITS).astype(np.int32).view(np.float32)
    if np.any(largest * slope + addend >= 2**30) or np.any(addend <= -(2**30)):
        return None
    constants = {"slope": slope, "addend": addend}
    return {"lift": lift + _ONES_BITS} | {name: v.astype(np.float32).view(np.int32) for name, v in constants.items()}


def _line(mantissa: Array, right: Array, low: Array, high: Array, top: int) -> tuple[Array, Array, Array] | None:
    steps = np.arange(1, top + 1)
    rises = _rises(mantissa[:, None], right[:, None], steps, low[:, None], high[:, None])
    is_flat = np.all((rises <= low[:, None]) | (rises > high[:, None]), axis=1)
    first, last = np.maximum(rises[:, 0] - 1, low), np.minimum(rises[:, -1], high)
    if np.any((last - first > _ONES // 2 - 2) & ~is_flat):
        return None
    centre = np.where(is_flat, high, (first + last) // 2)
    # Steps that no sum reaches, or that every sum does, bound the line from one side only.
    reached = np.where(rises <= high[:, None], rises - centre[:, None], np.inf)
    missed = np.where(rises > low[:, None], rises - 1 - centre[:, None], -np.inf)

    plain = np.maximum(mantissa * 2.0 ** (-right - 31), 2.0**-60).astype(np.float32)
    slope, addend, origin = np.zeros(len(low)), np.sum(rises <= low[:, None], 1) + 0.5, np.full(len(low), _ONES)
    unsolved = np.flatnonzero(~is_flat)
    for ulps in (0, -1, 1, -2, 2):
        if not unsolved.size:
            break
        trial = (plain[unsolved].view(np.int32) + np.int32(ulps)).view(np.float32).astype(np.float64)
        least = np.max(steps - reached[unsolved] * trial[:, None], 1) + _MARGIN
        most = np.min(steps - missed[unsolved] * trial[:, None], 1) - _MARGIN
        slope[unsolved] = trial
        origin[unsolved], addend[unsolved] = _origin(trial, least, most)
        height = origin[unsolved] * trial + addend[unsolved]
        unsolved = unsolved[(height < least) | (height > most)]
    return None if unsolved.size else (origin - _ONES - centre, slope, addend)


def _rises(mantissa: Array, right: Array, steps: Array, low: Array, high: Array) -> Array:
    """The least sum that gives each step, held between `low` and one beyond `high`."""
    # The first rounding must give this much, and any sum of 32 bits gives less than 2^31.
    needed = np.minimum(np.where(right > 0, (2 * steps - 1) << np.maximum(right - 1, 0), steps), 2**31)
    rises = -(((1 << 30) - (needed << 31)) // np.maximum(mantissa, 1))
    return np.asarray(np.clip(np.where(mantissa > 0, rises, 2**31), low, high + 1))


def _origin(slope: Array, least: Array, most: Array) -> tuple[Array, Array]:
    """A whole x near the binade's middle and a float32 b, with x · slope + b as near as can be to between the bounds.

    b is a multiple of a coarse unit, so x must supply the rest. Euclid's algorithm gives ever longer moves of x that
    shift x · slope ever less against that unit.
    """
    aim, middle = (least + most) / 2, 3 * _ONES // 2
    unit = 2.0 ** (np.frexp(2 * _ONES * slope + 512)[1] - 24)
    origin = np.full(len(slope), float(middle))
    before, move = np.stack([np.zeros_like(unit), unit]), np.stack([np.ones_like(unit), slope % unit])
    while np.any(usable := (move[1] != 0) & (np.abs(move[0]) < _ONES // 4)):
        rest = aim - origin * slope
        rest -= np.rint(rest / unit) * unit
        if not np.any(is_off := (np.abs(rest) > (most - least) / 4) & (most > least)):
            break
        shift = np.where(usable, move[1], np.inf)
        moved = origin + np.rint(rest / shift) * move[0]
        origin = np.where(is_off & (np.abs(moved - middle) < _ONES // 4), moved, origin)
        before, move = move, np.where(usable, before - np.rint(before[1] / shift) * move, move)
    return origin.astype(np.int64), np.rint((aim - origin * slope) / unit) * unit
