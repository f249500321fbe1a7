"""Rounding a layer's weights so that their errors cancel.

Neighbouring pixels, and many channels, rise and fall together. So each weight's rounding error is handed on to the
weights not yet rounded, by the covariance of their inputs. This is the method known as GPTQ.
"""

from __future__ import annotations

import math

import numpy as np

from snugnet.ir import Array
from snugnet.ir.ops import Conv, FullyConnected
from snugnet.reference.layout import to_channels_last

# The cost grows with the square of a filter's length, and the gain lies in the small, early layers.
_LONGEST_FILTER = 640
_MOST_WEIGHTS = 1 << 17
_LONGEST_IF_THOROUGH = 2304
"""Where the weights' noise is all that is left: beside 16-bit activations, or in 4 bits."""
_BLOCK = 64
_NEGLIGIBLE = 1e-17
_WINDOWS_AT_ONCE = 512
_TURNED_AT_ONCE = 32
_WINDOWS_PER_WEIGHT = 48
"""Of a filter. More teach little."""
_ENOUGH_WINDOWS = (1 << 12, 1 << 15)
_SAMPLES_FOR_ENOUGH = 16
_LEAST_DAMPING = 0.01


def filter_length(layer: Conv | FullyConnected) -> int:
    return math.prod(layer.filter_shape[1:]) if isinstance(layer, Conv) else layer.weights.sizes[not layer.transposed]


def is_worth_it(layer: Conv | FullyConnected, thorough: bool) -> bool:
    if layer.weights.data is None or layer.input.data is not None or layer.input.dtype != np.float32:
        return False
    if thorough:
        return filter_length(layer) <= _LONGEST_IF_THOROUGH
    return filter_length(layer) <= _LONGEST_FILTER and layer.weights.data.size <= _MOST_WEIGHTS


def _joined(parts: list[Array]) -> Array:
    """Along the windows. Several groups must lie row by row, and a few windows at a time turn within the cache."""
    if len(parts[0]) == 1:
        return np.concatenate(parts, -1)
    pieces = [part[..., n : n + _TURNED_AT_ONCE] for part in parts for n in range(0, part.shape[-1], _TURNED_AT_ONCE)]
    shape = *parts[0].shape[:-1], sum(part.shape[-1] for part in parts)
    return np.concatenate(pieces, -1, out=np.empty(shape, np.float32))


class WindowCovariance:
    """How the cells under a convolution's window vary together, for each of its groups."""

    def __init__(self, layer: Conv | FullyConnected) -> None:
        self._layer, self._count, self._rng = layer, 0, np.random.default_rng(0)
        groups, length = layer.groups if isinstance(layer, Conv) else 1, filter_length(layer)
        self._sums, self._products = np.zeros((groups, length, 1)), np.zeros((groups, length, length))
        self._enough = int(np.clip(_WINDOWS_PER_WEIGHT * length, *_ENOUGH_WINDOWS))
        self._at_once = max(self._enough // _SAMPLES_FOR_ENOUGH, _WINDOWS_AT_ONCE)
        self._origin = np.zeros((0, 0, 0), np.float32)
        self._waiting: list[Array] = []

    def add(self, x: Array, output_shape: tuple[int, ...]) -> None:
        if self._count >= self._enough:
            return
        self._waiting.append(windows := self._some_windows(x, output_shape))
        self._count += windows.shape[-1]
        if sum(each.shape[-1] for each in self._waiting) >= _WINDOWS_AT_ONCE:
            self._sum_up()

    def _sum_up(self) -> None:
        """About a point near the mean, so that float32 will do."""
        if self._waiting:
            windows, self._waiting = _joined(self._waiting), []
            self._origin = self._origin if self._origin.size else windows.mean(-1, keepdims=True)
            windows -= self._origin
            # Products that underflow take a hundred times as long.
            windows[np.abs(windows) < _NEGLIGIBLE] = 0
            self._sums += windows.sum(-1, keepdims=True)
            self._products += windows @ windows.mT

    def _some_windows(self, x: Array, output_shape: tuple[int, ...]) -> Array:
        """As [groups, cells in the order of a filter's weights, windows]."""
        conv = self._layer
        if isinstance(conv, FullyConnected):
            rows = x.reshape(-1, filter_length(conv))
            return np.asarray(rows[self._rng.permutation(len(rows))[: self._at_once]].T[None])
        batch, sizes, _ = conv.split(output_shape)
        total = batch * math.prod(sizes)
        chosen = self._rng.choice(total, min(total, self._at_once), replace=False)
        images, *places = np.unravel_index(chosen, (batch, *sizes))
        taps = np.unravel_index(np.arange(math.prod(conv.kernel)), conv.kernel)
        steps = zip(places, conv.strides, taps, conv.dilations, strict=True)
        cells = [place[:, None] * stride + tap * gap for place, stride, tap, gap in steps]
        image, inside = to_channels_last(conv, x), np.ones((len(chosen), len(taps[0])), bool)
        for axis, (before, _) in enumerate(conv.pads_for(x.shape) or ()):
            unpadded = cells[axis] - before
            cells[axis] = unpadded.clip(0, image.shape[axis + 1] - 1)
            inside &= cells[axis] == unpadded
        windows = image[images[:, None], *cells]
        windows[~inside] = 0
        windows = windows.reshape(len(chosen), len(taps[0]), conv.groups, -1)
        return np.asarray(windows.transpose(2, 1, 3, 0).reshape(conv.groups, -1, len(chosen)))

    def round(self, steps: Array, limit: int) -> Array:
        """Whole numbers within ±`limit` for weights, in their stored layout, that are measured in steps."""
        layer, shares = self._layer, self._shares().astype(np.float32)
        groups, length = shares.shape[:2]
        order = (
            layer.weight_layout.order(steps.ndim) if isinstance(layer, Conv) else (1, 0) if layer.transposed else (0, 1)
        )
        filters = steps.transpose(order)
        exact = np.array(filters.reshape(groups, -1, length).mT, np.float32, order="C")
        rounded, errors = np.empty_like(exact), np.empty_like(exact)
        for first in range(0, length, _BLOCK):
            block = slice(first, first + _BLOCK)
            wanted = exact[:, block] + shares[:, block, :first] @ errors[:, :first]
            for n in range(first, min(first + _BLOCK, length)):
                own = wanted[:, n - first] + (shares[:, n, None, first:n] @ errors[:, first:n])[:, 0]
                rounded[:, n] = np.minimum(np.maximum(np.rint(own), -limit), limit)
                errors[:, n] = exact[:, n] - rounded[:, n]
        return rounded.mT.reshape(filters.shape).transpose(np.argsort(order))

    def _shares(self) -> Array:
        """At [group, j, i], the share of weight i's error that weight j makes up for."""
        self._sum_up()
        means, length = self._sums / self._count, self._sums.shape[1]
        covariance = self._products / self._count - means @ means.mT
        # Few windows prove little, and inputs that seem constant may not be: both lean towards plain rounding.
        variance = np.trace(covariance, axis1=1, axis2=2)[:, None, None] / length
        floor = 1e-6 * np.square(means + self._origin).max(1, keepdims=True) + np.finfo(np.float32).tiny
        damping = (_LEAST_DAMPING + length / self._count) * variance + floor
        # Factored from its far corner, the matrix needs no inverse.
        factor = np.linalg.cholesky((covariance / damping + np.eye(length))[:, ::-1, ::-1])[:, ::-1, ::-1].mT
        return np.asarray(factor / np.diagonal(factor, axis1=1, axis2=2)[..., None])
