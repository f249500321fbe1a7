"""What one pass over the calibration data tells of each tensor. Its memory does not grow with the data."""

from __future__ import annotations

import math
import random
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from snugnet.data import Sample
from snugnet.errors import InputError
from snugnet.ir import Array, Graph, Op, Value
from snugnet.ir.ops import Conv
from snugnet.passes.operands import Weighted
from snugnet.progress import track
from snugnet.quantizer.rounding import WindowCovariance, is_small
from snugnet.reference import evaluate_all

_BINS = 8192
_MOST_HELD = 8


class Histogram:
    """Counts over [−reach, reach), where `reach` is a power of two that doubles as larger values come.

    Zeros are left out, since every scale holds them exactly; so are infinities, which none can.
    """

    def __init__(self) -> None:
        self.least = self.greatest = self._reach = 0.0
        self._counts = np.zeros(_BINS, np.int64)

    def add(self, array: Array) -> None:
        least, greatest = float(array.min(initial=0)), float(array.max(initial=0))
        if not math.isfinite(greatest - least):
            return self.add(array[np.isfinite(array)])
        self.least, self.greatest = min(self.least, least), max(self.greatest, greatest)
        self._cover(max(-least, greatest, 2.0**-100))
        places = array.reshape(-1) * np.float32(_BINS / 2 / self._reach) + np.float32(_BINS / 2)
        self._counts += np.bincount(np.minimum(places.astype(np.intp), _BINS - 1), minlength=_BINS)
        self._counts[_BINS // 2] -= array.size - np.count_nonzero(array)

    def _cover(self, magnitude: float) -> None:
        reach = max(self._reach, 2.0 ** math.frexp(magnitude)[1])
        if reach > self._reach > 0:
            merged = self._counts.reshape(-1, int(min(reach / self._reach, _BINS // 2))).sum(1)
            self._counts = np.pad(merged, (_BINS - len(merged)) // 2)
        self._reach = reach

    def points(self) -> tuple[Array, Array]:
        """The centre and the count of each bin that is not empty."""
        (filled,) = self._counts.nonzero()
        centres = (filled + 0.5 - _BINS / 2) * (2 * self._reach / _BINS)
        return centres.clip(self.least, self.greatest), self._counts[filled]


@dataclass(frozen=True)
class Run:
    """A sample, and the float model's outputs for it."""

    inputs: list[Array]
    outputs: list[Array]


@dataclass
class Statistics:
    count: int = 0
    histograms: dict[Value, Histogram] = field(default_factory=dict)
    means: dict[Value, tuple[Array, int]] = field(default_factory=dict)
    """Of each layer's input: the mean of the samples that are as large as the first, and their number."""
    covariances: dict[Op, WindowCovariance] = field(default_factory=dict)
    held: list[Run] = field(default_factory=list)
    """A few samples, drawn evenly from all, on which noise is measured."""


def observe(graph: Graph, samples: Iterable[Sample]) -> Statistics:
    statistics, draw = Statistics(), random.Random(0)
    layer_inputs = {op.input for op in graph if isinstance(op, Weighted)}
    statistics.covariances = {op: WindowCovariance(op) for op in graph if isinstance(op, Conv) and is_small(op)}
    for sample in track(samples, "Calibrating"):
        for value, array in zip(graph.inputs, sample.arrays, strict=True):
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                raise InputError(f"{sample.origin} holds numbers that are not finite, for input {value.name!r}")
            if not array.size:
                raise InputError(f"{sample.origin} is empty, for input {value.name!r}")
        tensors = evaluate_all(graph, sample.arrays)
        for value, array in tensors.items():
            if value.dtype != np.float32:
                continue
            if np.isnan(array.max(initial=0)) or (value in layer_inputs and not np.isfinite(array).all()):
                raise InputError(f"{sample.origin} gives tensor {value.name!r} numbers that are not finite")
            statistics.histograms.setdefault(value, Histogram()).add(array)
            if value in layer_inputs:
                mean, count = statistics.means.get(value, (array, 0))
                if mean.shape == array.shape:
                    statistics.means[value] = mean + (array - mean) / (count + 1), count + 1
        for conv, covariance in statistics.covariances.items():
            covariance.add(tensors[conv.input], tensors[conv.output].shape)
        statistics.count += 1
        place = len(statistics.held) if statistics.count <= _MOST_HELD else draw.randrange(statistics.count)
        if place < _MOST_HELD:
            # Copies, since a data loader may fill the same array again.
            run = Run([array.copy() for array in sample.arrays], [tensors[value].copy() for value in graph.outputs])
            statistics.held[place : place + 1] = [run]
    return statistics
