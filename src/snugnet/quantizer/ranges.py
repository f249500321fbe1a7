"""From the values that a tensor takes to the range that its 256 steps should span."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from snugnet.ir import Array, Quant
from snugnet.quantizer.histogram import Histogram
from snugnet.reference.quantization import Bounds

METHODS = ("minmax", "percentile", "mse")
STEPS = 255
LEAST = -128
WIDE_LIMIT = 32767
_SHRINKAGES = np.geomspace(1, 1 / 32, 96)
_NARROWEST = 1e-10
"""Below this, the product of two scales could leave float32."""


@dataclass(frozen=True)
class Demand:
    """A reader's interest in a tensor. Beyond `bounds` it cannot tell values apart; `whole` forbids clipping."""

    histogram: Histogram
    bounds: Bounds
    whole: bool = False

    @property
    def extent(self) -> Bounds:
        return min(max(self.histogram.least, self.bounds[0]), 0), max(min(self.histogram.greatest, self.bounds[1]), 0)


def hull(ranges: Sequence[Bounds]) -> Bounds:
    """The least range that holds zero and all of these."""
    return min((0.0, *(low for low, _ in ranges))), max((0.0, *(high for _, high in ranges)))


def int8_parameters(bounds: Bounds) -> Quant:
    """The finest parameters that hold zero exactly and reach both bounds, to within half a step."""
    low, high = hull([bounds])
    scale = (high - low if high - low > _NARROWEST else 1) / STEPS
    return Quant.of(scale, LEAST + round(-low / scale))


def int16_parameters(reach: float) -> Quant:
    """TFLite's 16-bit tensors are symmetric."""
    return Quant.of((reach if reach > _NARROWEST else 1) / WIDE_LIMIT)


def parameters_for(bounds: Bounds, bits: int) -> Quant:
    return int8_parameters(bounds) if bits == 8 else int16_parameters(max(map(abs, bounds)))


@dataclass(frozen=True)
class RangeChooser:
    method: str
    percentile: float

    def choose(self, demands: Sequence[Demand]) -> Bounds:
        extent = hull([demand.extent for demand in demands])
        if self.method == "minmax" or extent == (0, 0):
            return extent
        if self.method == "percentile":
            chosen = hull([_percentile_range(*_points([demand]), self.percentile) for demand in demands])
        else:
            chosen = _least_error_range(*_points(demands), extent)
        return hull([chosen, *(demand.extent for demand in demands if demand.whole)])


def _points(demands: Sequence[Demand]) -> tuple[Array, Array]:
    """Values in rising order, and how often each occurs."""
    parts = [(demand.histogram.points(), demand.extent) for demand in demands]
    values = np.concatenate([centres.clip(*extent) for (centres, _), extent in parts])
    order = np.argsort(values)
    return values[order], np.concatenate([counts for (_, counts), _ in parts])[order]


def _percentile_range(values: Array, counts: Array, percentile: float) -> Bounds:
    if not len(values):
        return 0.0, 0.0
    outside = counts.sum() * (1 - percentile / 100)
    low, high = (np.searchsorted(np.cumsum(run), outside, side="right") for run in (counts, counts[::-1]))
    return float(values[low]), float(values[-1 - high])


def _least_error_range(values: Array, counts: Array, extent: Bounds) -> Bounds:
    """The range that makes least the squared error of clipping, and of rounding what is not clipped."""
    lows, highs = extent[0] * _SHRINKAGES, extent[1] * _SHRINKAGES
    clipping = _clipping(values, counts, lows)[:, None] + _clipping(-values[::-1], counts[::-1], -highs)
    rounding = counts.sum() * np.square((highs - lows[:, None]) / STEPS) / 12
    low, high = np.unravel_index(np.argmin(clipping + rounding), clipping.shape)
    return float(lows[low]), float(highs[high])


def _clipping(values: Array, counts: Array, lows: Array) -> Array:
    """The squared error of raising these rising values to each of `lows`."""
    below = np.searchsorted(values, lows)
    number, total, squares = (np.append(0, np.cumsum(counts * values**power))[below] for power in range(3))
    return np.asarray(number * lows**2 - 2 * total * lows + squares)
