"""What one pass over the calibration data tells of each tensor. Its memory does not grow with the data."""

from __future__ import annotations

import math
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from snugnet.data import Sample
from snugnet.errors import InputError
from snugnet.ir import Array, Graph, Op, Value
from snugnet.ir.ops import Conv, FullyConnected, Norm, Softmax
from snugnet.passes.operands import Weighted
from snugnet.progress import track
from snugnet.quantizer.histogram import Histogram
from snugnet.quantizer.masks import MASKED, is_given_mask
from snugnet.quantizer.norms import RowSpread
from snugnet.quantizer.rounding import WindowCovariance, is_worth_it
from snugnet.quantizer.running import Runner, float_tensors

_ENOUGH_FOR_MEANS = 64
_MOST_HELD = 8


@dataclass(frozen=True)
class Run:
    """A sample, and the float model's outputs for it."""

    inputs: list[Array]
    outputs: list[Array]


@dataclass
class Statistics:
    runner: Runner
    """Gives every tensor of the float graph."""
    count: int = 0
    histograms: dict[Value, Histogram] = field(default_factory=dict)
    sums: dict[Value, tuple[Array, int]] = field(default_factory=dict)
    """Of each layer's input: the sum of the first samples that are of one size, and their number."""
    covariances: dict[Op, WindowCovariance] = field(default_factory=dict)
    rows: dict[Op, RowSpread] = field(default_factory=dict)
    """Of each norm's input."""
    least_tops: dict[Op, float] = field(default_factory=dict)
    """Of each softmax: the least that the greatest score of a row has been."""
    least_shares: dict[Op, float] = field(default_factory=dict)
    """And the least that the greatest probability of a row has been."""
    shapes: dict[Value, tuple[int, ...]] = field(default_factory=dict)
    """For the first sample."""
    held: list[Run] = field(default_factory=list)
    """A few samples, drawn evenly from all, on which noise is measured."""


def checked(graph: Graph, samples: Iterable[Sample]) -> Iterator[Sample]:
    masks = [value for value in graph.inputs if is_given_mask(value)]
    for sample in samples:
        for value, array in zip(graph.inputs, sample.arrays, strict=True):
            if array.dtype.kind == "f" and not (array < np.inf if value in masks else np.isfinite(array)).all():
                raise InputError(f"{sample.origin} holds numbers that are not finite, for input {value.name!r}")
            if not array.size:
                raise InputError(f"{sample.origin} is empty, for input {value.name!r}")
        yield sample


def observe(graph: Graph, samples: Iterable[Sample], at_least: int = 1, thorough: bool = False) -> Statistics:
    """There are `at_least` so many samples. With `thorough`, large layers get a covariance too."""
    # The samples that are held run once more.
    runner = Runner(graph, [*graph.inputs, *float_tensors(graph), *graph.outputs], at_least + min(at_least, _MOST_HELD))
    statistics, draw = Statistics(runner), random.Random(0)
    layer_inputs = {op.input for op in graph if isinstance(op, Weighted)}
    statistics.covariances = {
        op: WindowCovariance(op) for op in graph if isinstance(op, Conv | FullyConnected) and is_worth_it(op, thorough)
    }
    statistics.rows = {op: RowSpread() for op in graph if isinstance(op, Norm)}
    statistics.least_tops = {op: math.inf for op in graph if isinstance(op, Softmax) and not op.log}
    for sample in track(samples, "Calibrating"):
        tensors = runner(sample.arrays)
        statistics.shapes = statistics.shapes or {value: array.shape for value, array in tensors.items()}
        for value, array in tensors.items():
            if value.dtype != np.float32:
                continue
            histogram = statistics.histograms.get(value) or statistics.histograms.setdefault(value, Histogram())
            histogram.add(array)
            if histogram.has_nan or (value in layer_inputs and histogram.has_infinity):
                raise InputError(f"{sample.origin} gives tensor {value.name!r} numbers that are not finite")
            if value in layer_inputs and statistics.count < _ENOUGH_FOR_MEANS:
                total, count = statistics.sums.get(value) or (np.zeros_like(array), 0)
                if total.shape == array.shape:
                    statistics.sums[value] = np.add(total, array, out=total), count + 1
        for conv, covariance in statistics.covariances.items():
            covariance.add(tensors[conv.input], tensors[conv.output].shape)
        for op in (*statistics.rows, *statistics.least_tops):
            if isinstance(op, Norm) and op.input in tensors:
                statistics.rows[op].add(op, tensors[op.input])
            elif isinstance(op, Softmax) and not op.log and op.input in tensors:
                tops = tensors[op.input].max(op.axis, initial=-math.inf)
                # A row that is all masked means nothing.
                least = float(tops.min(initial=math.inf, where=tops > MASKED / 3))
                statistics.least_tops[op] = min(statistics.least_tops[op], least)
                share = float(tensors[op.output].max(op.axis, initial=0).min(initial=1))
                statistics.least_shares[op] = min(statistics.least_shares.get(op, 1), share)
        statistics.count += 1
        place = len(statistics.held) if statistics.count <= _MOST_HELD else draw.randrange(statistics.count)
        if place < _MOST_HELD:
            # Copies, since a data loader may fill the same array again.
            run = Run([array.copy() for array in sample.arrays], [tensors[value].copy() for value in graph.outputs])
            statistics.held[place : place + 1] = [run]
    return statistics
