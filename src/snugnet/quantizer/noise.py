"""How far the integer graph is from the float one."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from snugnet.data.classes import class_count
from snugnet.ir import Array, Graph, Op, Value, is_quantized
from snugnet.ir.ops import Rounding
from snugnet.ir.types import value_range
from snugnet.progress import track
from snugnet.quantizer.histogram import some_cells
from snugnet.quantizer.parts import Part
from snugnet.quantizer.running import Runner, reference_seconds
from snugnet.quantizer.selection import is_copy, layer_name
from snugnet.quantizer.sharing import ignores_extremes
from snugnet.quantizer.statistics import Run, Statistics
from snugnet.quantizer.summary import LayerNoise
from snugnet.quantizer.twin import Twin
from snugnet.reference import evaluate_op
from snugnet.reference.quantization import dequantize, quantize

MOST_DB = 150.0
"""Float32's own resolution. It stands for no noise at all, as JSON has no infinity."""
_MOST_CELLS = 1 << 13
"""Of an inner tensor that are compared on one sample."""
_SECONDS_FOR_LAYERS_ALONE = 0.25
_QUIETEST_SAMPLE = 0.1
"""Of the mean energy. A quieter one, such as an image with nothing to detect, is not made louder than that."""


class _Meter:
    """Signal and noise energy of each sample."""

    def __init__(self) -> None:
        self._signals: list[float] = []
        self._noises: list[float] = []

    def add(self, want: Array, got: Array) -> None:
        finite = np.isfinite(want) & np.isfinite(got)
        want, got = want[finite].astype(np.float64), got[finite]
        self._signals.append(float(want @ want))
        self._noises.append(float((want - got) @ (want - got)))

    @property
    def db(self) -> float:
        return _decibels(sum(self._signals), sum(self._noises))

    @property
    def fair_db(self) -> float:
        """With the samples brought to one loudness, so that a loud one cannot hide the noise on a quiet one."""
        sizes = np.maximum(self._signals, _QUIETEST_SAMPLE * np.mean(self._signals) or 1)
        return _decibels(float(self._signals @ (1 / sizes)), float(self._noises @ (1 / sizes)))


def _decibels(signal: float, noise: float) -> float:
    if not noise or not signal:
        return -MOST_DB if noise else MOST_DB
    return max(min(10 * math.log10(signal / noise), MOST_DB), -MOST_DB)


@dataclass(frozen=True)
class Fidelity:
    """Of a graph's outputs to the float model's."""

    part_db: dict[Part, float]
    fair_db: float
    """The mean over the parts, with every sample counting alike."""
    same_top_class: int | None
    """On how many samples a classifier's top class is the float model's. None for any other model."""

    @classmethod
    def of(cls, graph: Graph, runs: Sequence[Run], parts: Sequence[Part]) -> Fidelity:
        runner = _layer_runner(graph, len(runs))
        return cls.of_function(lambda inputs: list(map(runner(inputs).__getitem__, graph.outputs)), graph, runs, parts)

    @classmethod
    def of_function(
        cls, function: Callable[[list[Array]], list[Array]], graph: Graph, runs: Sequence[Run], parts: Sequence[Part]
    ) -> Fidelity:
        meters, matches = {part: _Meter() for part in parts}, 0
        is_classifier = class_count(graph) is not None
        for run in runs:
            outputs = function(run.inputs)
            for part, meter in meters.items():
                want, got = run.outputs[part.output], outputs[part.output]
                # Shapes differ only where values decide them, as after a threshold.
                meter.add(part.of(want), part.of(got if got.shape == want.shape else np.zeros_like(want)))
            matches += is_classifier and bool(run.outputs[0].argmax() == outputs[0].argmax())
        fair_db = sum(meter.fair_db for meter in meters.values()) / len(meters)
        return cls({part: meter.db for part, meter in meters.items()}, fair_db, matches if is_classifier else None)

    @property
    def least_db(self) -> float:
        """Of the parts that are real numbers. A part that the samples leave at zero says nothing."""
        return min((db for part, db in self.part_db.items() if part.is_real and db > -MOST_DB), default=MOST_DB)


def _layer_runner(graph: Graph, runs: int, wanted: Iterable[Value] = ()) -> Runner:
    """It gives out every layer's result, so that the outputs' noise and the layers' take one set of kernels."""
    results = (value for op in graph if not is_copy(op) for value in op.outputs if is_quantized(value))
    return Runner(graph, [*graph.outputs, *results, *wanted], runs)


def layer_noise(twin: Twin, statistics: Statistics) -> tuple[LayerNoise, ...]:
    """The noise of each integer operator that computes, worst first. A large model's are run alone on fewer samples."""
    layers = {op: pieces for op, pieces in twin.pieces.items() if not is_copy(op)}
    total: dict[Op, _Meter] = defaultdict(_Meter)
    own: dict[Op, _Meter] = defaultdict(_Meter)
    floats, runs = statistics.runner, statistics.held
    integers = _layer_runner(twin.graph, len(runs), (pieces[-1].output for pieces in layers.values()))
    alone = math.ceil(_SECONDS_FOR_LAYERS_ALONE / reference_seconds(twin.graph))
    for number, run in enumerate(track(runs, "Measuring noise")):
        reals, stored = floats(run.inputs), integers(run.inputs)
        for op, pieces in layers.items():
            result = pieces[-1].output
            want = _as_read(result, op.output, some_cells(reals[op.output], _MOST_CELLS, number))
            measured = [(total, stored[result]), *([(own, _alone(pieces, twin, reals))] if number < alone else [])]
            for meters, array in measured:
                if array.shape == reals[op.output].shape:
                    meters[op].add(want, dequantize(result, some_cells(array, _MOST_CELLS, number)))
    found = (LayerNoise(layer_name(op), op.kind, total[op].db, own[op].db, twin.widths[op]) for op in layers)
    return tuple(sorted(found, key=lambda layer: layer.snr_db))


def _alone(pieces: list[Op], twin: Twin, reals: dict[Value, Array]) -> Array:
    known: dict[Value, Array] = {}
    for op in pieces:
        for value in op.inputs:
            if value not in known:
                is_constant = value.data is not None
                known[value] = (
                    value.array if is_constant else quantize(value, reals[twin.originals[value]], Rounding.FLOAT)
                )
        known[op.output] = evaluate_op(op, [known[value] for value in op.inputs])[0]
    return known[pieces[-1].output]


def _as_read(value: Value, original: Value, real: Array) -> Array:
    """The float tensor, less what lies beyond its integer range only because no reader needs it."""
    if not original.uses or not all(map(ignores_extremes, original.uses)):
        return real
    return real.clip(*dequantize(value, np.array(value_range(value.dtype), value.dtype)))
