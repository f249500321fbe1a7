"""How far the int8 graph is from the float one."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from snugnet.data.classes import class_count
from snugnet.ir import Array, Graph, Op, Value, is_quantized
from snugnet.ir.ops import Dequantize, Quantize, Rounding
from snugnet.passes.clamps import clamp_bounds
from snugnet.progress import track
from snugnet.quantizer.int8 import Int8Graph
from snugnet.quantizer.selection import layer_name
from snugnet.quantizer.sharing import ignores_extremes
from snugnet.quantizer.statistics import Run
from snugnet.quantizer.summary import LayerNoise
from snugnet.reference import evaluate, evaluate_all, evaluate_op
from snugnet.reference.quantization import dequantize, quantize

_MOST_DB = 150.0
"""Float32's own resolution. It stands for no noise at all, as JSON has no infinity."""


class _Meter:
    """Signal and noise energy, summed over samples."""

    def __init__(self) -> None:
        self._signal = self._noise = 0.0

    def add(self, want: Array, got: Array) -> None:
        finite = np.isfinite(want) & np.isfinite(got)
        want, got = want[finite].astype(np.float64), got[finite]
        self._signal += float(want @ want)
        self._noise += float((want - got) @ (want - got))

    @property
    def db(self) -> float:
        if not self._noise or not self._signal:
            return -_MOST_DB if self._noise else _MOST_DB
        return max(min(10 * math.log10(self._signal / self._noise), _MOST_DB), -_MOST_DB)


@dataclass(frozen=True)
class Fidelity:
    """Of a graph's outputs to the float model's."""

    output_db: tuple[float, ...]
    same_top_class: int | None
    """On how many samples a classifier's top class is the float model's. None for any other model."""

    @classmethod
    def of(cls, graph: Graph, runs: Sequence[Run]) -> Fidelity:
        meters, matches = [_Meter() for _ in graph.outputs], 0
        is_classifier = class_count(graph) is not None
        for run in track(runs, "Choosing ranges"):
            for meter, want, got in zip(meters, run.outputs, evaluate(graph, run.inputs), strict=True):
                meter.add(want, got)
                matches += is_classifier and bool(want.argmax() == got.argmax())
        return cls(tuple(meter.db for meter in meters), matches if is_classifier else None)

    @property
    def mean_db(self) -> float:
        return sum(self.output_db) / len(self.output_db)


def layer_noise(graph: Graph, int8: Int8Graph, runs: Sequence[Run]) -> tuple[LayerNoise, ...]:
    """The noise of each int8 operator that computes, worst first."""
    layers = [op for op in int8.graph if op.outputs and is_quantized(op.output) and _computes(op)]
    total: dict[Value, _Meter] = defaultdict(_Meter)
    own: dict[Value, _Meter] = defaultdict(_Meter)
    for run in track(runs, "Measuring noise"):
        reals, stored = evaluate_all(graph, run.inputs), evaluate_all(int8.graph, run.inputs)
        for op in layers:
            exact = [_as_stored(v, reals[int8.originals[v]]) if v.data is None else v.data for v in op.inputs]
            want = _as_read(op.output, int8.originals[op.output], reals[int8.originals[op.output]])
            total[op.output].add(want, dequantize(op.output, stored[op.output]))
            own[op.output].add(want, dequantize(op.output, evaluate_op(op, exact)[0]))
    found = (_entry(op, int8.originals[op.output], total[op.output], own[op.output]) for op in layers)
    return tuple(sorted(found, key=lambda layer: layer.snr_db))


def _computes(op: Op) -> bool:
    return not (op.selects_cells or isinstance(op, Quantize | Dequantize) or clamp_bounds(op))


def _entry(op: Op, original: Value, total: _Meter, own: _Meter) -> LayerNoise:
    assert original.producer is not None
    return LayerNoise(layer_name(original.producer), op.kind, total.db, own.db)


def _as_stored(value: Value, real: Array) -> Array:
    return quantize(value, real, Rounding.FLOAT)


def _as_read(value: Value, original: Value, real: Array) -> Array:
    """The float tensor, less what lies beyond its int8 range only because no reader needs it."""
    if not original.uses or not all(map(ignores_extremes, original.uses)):
        return real
    return real.clip(*dequantize(value, np.array([-128, 127], np.int8)))
