"""TFLite's integer rounding at the price of float rounding, by formulas that are proved equal when they are chosen.

The kernels round every float operation towards −∞. The proofs here repeat them exactly, in doubles.
"""

from __future__ import annotations

import itertools

import numpy as np

from snugnet.ir import Array
from snugnet.reference.fixed_point import Multiplier, scale_double

_ULP = 2.0**-24
_SHIFTS = [(0, 0), *((size, size * sign) for size in (-1, 1, -2, 2, -4, 4) for sign in (1, -1))]
_NUDGES = [(shifts, tilt) for tilt in (0, -1, 1, -4, 4) for shifts in _SHIFTS]
"""Of the two addends in ulps, and of the slope by what moves the last step by as much."""
_NEAR = 2.0**-19
"""Twice as far as the formula, with any nudge, can be from the real product."""
_CHANNELS_AT_ONCE = 128


def _down(values: Array, error: Array | float = 0) -> Array:
    """The greatest float32 that is at most `values` plus their tiny `error`, as doubles."""
    nearest = values.astype(np.float32)
    is_above = (nearest > values) | ((nearest == values) & (np.asarray(error) < 0))
    return np.where(is_above, np.nextafter(nearest, np.float32(-np.inf)), nearest).astype(np.float64)


def _fma_down(first: Array, second: Array | float, addend: Array | float) -> Array:
    """The product of two float32 is exact in a double, and Knuth's two-sum gives what the addition loses."""
    product = first * second
    total = product + addend
    share = total - product
    return _down(total, (product - (total - share)) + (addend - share))


def floor_fields(multiplier: Multiplier, low: Array | int, high: Array | int, steps: range) -> dict[str, Array] | None:
    """Constants for floor(fma(a, high, fma(a, low, addend))), if it is `scale_double` for every channel.

    The sums a lie between `low` and `high`, and the result is then held within `steps`. Both functions rise, so they
    are equal if they agree at both ends and on both sides of each step. They can only differ at a step where the real
    product is very near one.
    """
    mantissa, exponent, low, high = (np.ravel(each) for each in np.broadcast_arrays(*multiplier, low, high))
    if np.any(exponent > 0) or len(steps) > 256:
        return None
    wraps = (low < -(2**31)) | (high >= 2**31)
    low, high = np.where(wraps, -(2**31), low), np.where(wraps, 2**31 - 1, high)
    slope, tie = mantissa * 2.0 ** (exponent - 31), np.where(exponent < 0, 2.0 ** (exponent - 1), 0)
    channel, sums = _near_steps(slope, tie, steps)
    reached = (sums >= low[channel]) & (sums <= high[channel])
    # The formula may take a step just inside the range that the product takes outside it.
    every = np.arange(len(slope))
    channel, sums = np.concatenate([channel[reached], every, every]), np.concatenate([sums[reached], low, high])
    wanted = np.clip(scale_double(sums, Multiplier(mantissa[channel], exponent[channel])), steps[0], steps[-1])

    upper = _down(slope)
    fields = {
        "high": upper,
        "low": _down(slope - upper),
        "addend": _down(0.5 + tie),
        "negative_addend": _down(0.5 - tie),
    }
    plain, open_channels = {name: values.copy() for name, values in fields.items()}, every
    for shifts, tilt in _NUDGES:
        for name, shift in zip(("addend", "negative_addend"), shifts, strict=True):
            fields[name][open_channels] = _down(plain[name][open_channels] + shift * _ULP)
        # A `low` below zero could make the formula fall.
        fields["low"][open_channels] = _down(np.maximum(plain["low"] + tilt * slope * _ULP / 256, 0)[open_channels])
        real, own = _down(sums.astype(np.float64)), {name: values[channel] for name, values in fields.items()}
        inner = _fma_down(real, own["low"], np.where(sums < 0, own["negative_addend"], own["addend"]))
        wrong = np.clip(np.floor(_fma_down(real, own["high"], inner)), steps[0], steps[-1]) != wanted
        open_channels = np.unique(channel[wrong])
        if not open_channels.size:
            names = [name for name in fields if steps[0] < 0 or name != "negative_addend"]
            return {name: fields[name].astype(np.float32).view(np.int32) for name in names}
        stays = np.isin(channel, open_channels)
        channel, sums, wanted = channel[stays], sums[stays], wanted[stays]
    return None


def _near_steps(slope: Array, tie: Array, steps: range) -> tuple[Array, Array]:
    """The channels and the sums on both sides of each step that a sum comes near."""
    rises = np.arange(steps[0] + 1, steps[-1] + 1)
    signs, found = np.where(rises > 0, 1, -1), [np.zeros((2, 0), np.int64)]
    for first in range(0, len(slope), _CHANNELS_AT_ONCE):
        own = np.maximum(slope[first : first + _CHANNELS_AT_ONCE, None], 2.0**-40)
        places = (rises - 0.5 - signs * tie[first : first + _CHANNELS_AT_ONCE, None]) / own
        # Sums beyond 2^24 are rounded on their way to a float, so every step among those is near.
        channel, step = np.nonzero(np.abs(places - np.rint(places)) * own < np.where(own < 2.0**-15, 1, _NEAR))
        above = np.ceil(places[channel, step]).astype(np.int64)
        found += [np.stack([channel + first, above + side]) for side in (-2, -1, 0, 1)]
    channel, sums = np.concatenate(found, axis=1)
    return channel, sums


def floor_sum(
    firsts: Array, seconds: Array, factors: tuple[float, float], wanted: Array, steps: range
) -> list[np.float32] | None:
    """Two factors and an addend for floor(fma(x, first, fma(y, second, addend))), if any give `wanted` for all pairs.

    `wanted` is indexed by `firsts` and `seconds`, and the result is held within `steps`.
    """
    x, y = (each.ravel().astype(np.float64) for each in np.broadcast_arrays(firsts[:, None], seconds))
    wanted, real = wanted.ravel(), x * factors[0] + y * factors[1] + 0.5
    near = np.flatnonzero(np.abs(real - np.rint(real)) < 2.0**-12)

    def is_right(pairs: Array | slice, first: Array, second: Array, addend: Array) -> Array:
        result = np.floor(_fma_down(x[pairs], first, _fma_down(y[pairs], second, addend)))
        return np.asarray((np.clip(result, steps[0], steps[-1]) == wanted[pairs]).all(-1))

    if len(near) > 1024:
        return None
    ulps = np.array(list(itertools.product((0, -1, 1), (0, -1, 1), range(-8, 17))))[:, :, None]
    first, second = (
        np.float32(f) + ulps[:, n] * np.spacing(np.float32(f)).astype(np.float64) for n, f in enumerate(factors)
    )
    trials = np.stack([_down(first), _down(second), 0.5 + ulps[:, 2] * 2.0**-19], axis=1)
    for trial in trials[is_right(near, *trials.swapaxes(0, 1))][:1]:
        if is_right(slice(None), *trial):
            return list(trial.ravel().astype(np.float32))
    return None
