"""Rounding a convolution's weights so that their errors cancel.

Neighbouring pixels, and many channels, rise and fall together. So each weight's rounding error is handed on to the
weights not yet rounded, by the covariance of their inputs. This is the method known as GPTQ.
"""

from __future__ import annotations

import math

import numpy as np

from snugnet.ir import Array
from snugnet.ir.ops import Conv
from snugnet.reference.layout import to_channels_last

# The cost grows with the square of a filter's length, and the gain lies in the small, early layers.
_LONGEST_FILTER = 640
_MOST_WEIGHTS = 1 << 17
_WINDOWS_PER_SAMPLE = 1024
_ENOUGH_WINDOWS = 1 << 15
_LEAST_DAMPING = 0.01


def is_small(conv: Conv) -> bool:
    if conv.weights.data is None or conv.input.data is not None:
        return False
    return math.prod(conv.filter_shape[1:]) <= _LONGEST_FILTER and conv.weights.data.size <= _MOST_WEIGHTS


class WindowCovariance:
    """How the cells under a convolution's window vary together, for each of its groups."""

    def __init__(self, conv: Conv) -> None:
        self._conv, self._count, self._rng = conv, 0, np.random.default_rng(0)
        length = math.prod(conv.filter_shape[1:])
        self._sums, self._products = np.zeros((conv.groups, length, 1)), np.zeros((conv.groups, length, length))

    def add(self, x: Array, output_shape: tuple[int, ...]) -> None:
        if self._count >= _ENOUGH_WINDOWS:
            return
        windows = self._some_windows(x, output_shape).astype(np.float64)
        self._count += windows.shape[-1]
        self._sums += windows.sum(-1, keepdims=True)
        self._products += windows @ windows.mT

    def _some_windows(self, x: Array, output_shape: tuple[int, ...]) -> Array:
        """As [groups, cells in the order of a filter's weights, windows]."""
        conv = self._conv
        batch, sizes, _ = conv.split(output_shape)
        total = batch * math.prod(sizes)
        chosen = self._rng.choice(total, min(total, _WINDOWS_PER_SAMPLE), replace=False)
        images, *places = np.unravel_index(chosen, (batch, *sizes))
        taps = np.unravel_index(np.arange(math.prod(conv.kernel)), conv.kernel)
        steps = zip(places, conv.strides, taps, conv.dilations, strict=True)
        cells = [place[:, None] * stride + tap * gap for place, stride, tap, gap in steps]
        padded = np.pad(to_channels_last(conv, x), ((0, 0), *(conv.pads_for(x.shape) or ()), (0, 0)))
        windows = padded[images[:, None], *cells].reshape(len(chosen), len(taps[0]), conv.groups, -1)
        return np.asarray(windows.transpose(2, 1, 3, 0).reshape(conv.groups, -1, len(chosen)))

    def round(self, steps: Array, limit: int) -> Array:
        """Whole numbers within ±`limit` for weights, in their stored layout, that are measured in steps."""
        conv, shares = self._conv, self._shares()
        exact = conv.filters(steps).reshape(conv.groups, -1, shares.shape[-1]).mT
        rounded, errors = np.empty(exact.shape), np.empty(exact.shape)
        for n in range(shares.shape[-1]):
            wanted = exact[:, n] - (shares[:, None, :n, n] @ errors[:, :n])[:, 0]
            rounded[:, n] = np.rint(wanted).clip(-limit, limit)
            errors[:, n] = wanted - rounded[:, n]
        return rounded.mT.reshape(conv.filter_shape).transpose(np.argsort(conv.weight_layout.order(steps.ndim)))

    def _shares(self) -> Array:
        """At [group, i, j], the share of weight i's error that weight j makes up for."""
        means, length = self._sums / self._count, self._sums.shape[1]
        covariance = self._products / self._count - means @ means.mT
        # Few windows prove little, and inputs that seem constant may not be: both lean towards plain rounding.
        variance = np.trace(covariance, axis1=1, axis2=2)[:, None, None] / length
        floor = 1e-6 * np.square(means).max(1, keepdims=True) + np.finfo(np.float32).tiny
        damping = (_LEAST_DAMPING + length / self._count) * variance + floor
        factor = np.linalg.cholesky(np.linalg.inv(covariance / damping + np.eye(length))).mT
        return np.asarray(factor / np.diagonal(factor, axis1=1, axis2=2)[..., None])
