"""Checking a conversion, and measuring what the formats' different rounding does to the outputs.

A difference of one step grows from layer to layer, so the outputs alone prove nothing. Each stage therefore runs
beside the one before, and wherever they have a tensor in common it is compared, and the earlier stage's goes on.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from snugnet.errors import VerificationError
from snugnet.ir import Array, Graph, Op, Value, is_quantized
from snugnet.ir.ops import AlongAxis, Resize, Rounding, Unary
from snugnet.ir.orders import Order
from snugnet.jobs.convert.stages import Stages
from snugnet.passes.clamps import clamp_bounds
from snugnet.passes.spelling.signed import needs_new_weight_scales
from snugnet.progress import track
from snugnet.reference import evaluate, evaluate_op
from snugnet.reference.quantization import dequantize, quantize
from snugnet.verification.lockstep import Store, interleave
from snugnet.verification.trials import Trial
from snugnet.verification.verdict import mismatch

FLOAT_TOLERANCE = 1e-3
_MOST_STEPS = 2
_TIES = 1e-3
"""The share of indices or flags that may differ, as floats that are all but equal can compare either way."""


@dataclass(frozen=True)
class OutputGap:
    """How far an output of the converted model is from the original's, in real values."""

    name: str
    largest: float
    step: float | None
    """The scale of the output, or of the tensor that it is dequantised from."""
    snr_db: float | None
    """None where there is no difference."""


@dataclass(frozen=True)
class Approximation:
    operator: str
    reason: str
    steps: int


@dataclass(frozen=True)
class Measurement:
    tensors: int
    """How many were compared."""
    steps: int | None
    """The most by which a quantised operator's result differs on the same inputs, approximations aside, or None for
    a model without any."""
    approximations: tuple[Approximation, ...]
    outputs: tuple[OutputGap, ...]
    smaller_inputs: tuple[tuple[int, ...], ...] = ()
    """The shapes at which a model was checked that is too large to run as it is."""


def measure(stages: Stages) -> Measurement:
    """Raises VerificationError if a stage differs by more than rounding."""
    trial, result = Trial(seed=0, number=0), stages.result.graph
    inputs = [trial.tensor(value) for value in stages.original.inputs]
    turned_inputs = _turned(stages.original.inputs, inputs, stages.orders)
    comparisons = (
        (_Comparison(stages.original, stages.fused), inputs),
        (_Comparison(stages.fused, stages.turned, stages.orders, exact=True), inputs),
        (_Comparison(stages.turned, result, excuse=_EXCUSES[stages.result.format]), turned_inputs),
    )
    expected, *_ = (comparison.run(arrays) for comparison, arrays in track(comparisons, "Verifying"))
    expected = _turned(stages.original.outputs, expected, stages.orders)
    ends = zip(stages.turned.outputs, expected, evaluate(result, turned_inputs), strict=True)
    first, _, last = (comparison for comparison, _ in comparisons)
    is_quantised = any(is_quantized(value) for op in stages.fused for value in op.outputs)
    steps = max(first.steps, last.steps) if is_quantised else None
    return Measurement(last.compared, steps, tuple(last.approximations), tuple(_gap(*end) for end in ends))


def _turned(values: Sequence[Value], arrays: Sequence[Array], orders: dict[str, Order]) -> list[Array]:
    pairs = zip(values, arrays, strict=True)
    return [array.transpose(orders[value.name]) if value.name in orders else array for value, array in pairs]


def _gap(value: Value, want: Array, got: Array) -> OutputGap:
    want, got = (np.nan_to_num(dequantize(value, array)).astype(np.float64) for array in (want, got))
    stored = value.producer.input if value.producer is not None and value.producer.kind == "dequantize" else value
    noise, signal = float(np.square(want - got).sum()), float(np.square(want).sum())
    snr = 10 * (math.log10(signal) - math.log10(noise)) if noise and signal else None
    return OutputGap(value.name, float(np.abs(want - got).max(initial=0)), _step(stored) or None, snr)


def _step(value: Value) -> float:
    return max(value.q.scales) if is_quantized(value) else 0.0


def _resize_excuse(op: Op) -> str | None:
    is_linear = isinstance(op, Resize) and op.mode == "linear"
    return "TFLite holds the positions or the weights of a quantised resize in a few bits" if is_linear else None


def _tflite_excuse(op: Op) -> str | None:
    """Why TFLite's form of a quantised operator may be more than rounding away from it."""
    if needs_new_weight_scales(op):
        return "TFLite's int8 weights have no zero point, so these were quantised again"
    if op.output.dtype == np.int16 and isinstance(op, Unary | AlongAxis) and clamp_bounds(op) is None:
        return "TFLite interpolates a 16-bit function from a table"
    return "TFLite computes it as a product with a sigmoid of 8 bits" if op.kind == "silu" else _resize_excuse(op)


def _onnx_excuse(op: Op) -> str | None:
    if op.rounding is Rounding.INTEGER and op.output.dtype == np.int16 and isinstance(op, Unary | AlongAxis):
        return "TFLite interpolates a 16-bit function from a table"
    return _resize_excuse(op)


_EXCUSES = {"tflite": _tflite_excuse, "onnx": _onnx_excuse}


class _Comparison:
    """One stage beside the one before. In an `exact` one, no rounding is allowed for."""

    def __init__(
        self,
        old: Graph,
        new: Graph,
        orders: dict[str, Order] | None = None,
        *,
        exact: bool = False,
        excuse: Callable[[Op], str | None] = lambda op: None,
    ) -> None:
        self.old, self.new, self.orders, self.exact, self.excuse = old, new, orders or {}, exact, excuse
        self.compared = self.steps = 0
        self.approximations: list[Approximation] = []
        by_name = {value.name: value for op in old for value in op.outputs}
        computed = [value for op in new for value in op.outputs]
        self._twins = {value: by_name[value.name] for value in computed if value.name in by_name}
        ends = zip(new.outputs, old.outputs, strict=True)
        self._twins |= {value: twin for value, twin in ends if value.producer and twin.producer}
        # How far rounding may have moved each tensor since the last one that was put right.
        self._slack: dict[Value, float] = {}

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs of the earlier stage."""
        reads = [value for graph in (self.old, self.new) for op in graph for value in op.inputs]
        store = Store([*reads, *self._twins.values(), *self.old.outputs])
        for graph, arrays in ((self.old, inputs), (self.new, _turned(self.old.inputs, inputs, self.orders))):
            for value, array in zip(graph.inputs, arrays, strict=True):
                store.put(value, array)

        def take(value: Value) -> Array:
            array = store.take(value)
            assert array is not None
            return array

        for op in interleave(self.old.ops, self.new.ops, self._twins):
            slack = max((self._slack.get(value, 0.0) for value in op.inputs), default=0.0)
            for value, array in zip(op.outputs, evaluate_op(op, list(map(take, op.inputs))), strict=True):
                if value in self._twins:
                    array = self._put_right(value, array, take(self._twins[value]), slack)
                elif not self.exact and op in self.new:
                    self._slack[value] = slack if op.moves_data else slack + _step(value)
                store.put(value, array)
        return list(map(take, self.old.outputs))

    def _put_right(self, value: Value, got: Array, want: Array, slack: float) -> Array:
        """The twin's array as `value` would hold it, once `got` has proved close to that."""
        twin = self._twins[value]
        (want,) = _turned([twin], [want], self.orders)
        if is_quantized(twin) and is_quantized(value) and twin.dtype != value.dtype:
            want = quantize(value, dequantize(twin, want), Rounding.FLOAT)
        self.compared += 1
        if problem := self._problem(twin, want, got, slack):
            raise VerificationError(f"the conversion is wrong, so nothing is written: tensor {twin.name!r} {problem}")
        return want

    def _problem(self, twin: Value, want: Array, got: Array, slack: float) -> str | None:
        problem = mismatch(want, got, FLOAT_TOLERANCE)
        if problem is None or (want.dtype, want.shape) != (got.dtype, got.shape):
            return problem
        gaps = np.abs(want.astype(np.float64) - got)
        if not is_quantized(twin):
            is_tie = twin.dtype.kind != "f" and np.count_nonzero(gaps) <= _TIES * gaps.size
            return None if is_tie or gaps.max() <= _MOST_STEPS * slack else problem
        steps, maker = int(gaps.max()), twin.producer
        if maker is not None and (reason := self.excuse(maker)):
            self.approximations.append(Approximation(maker.label, reason, steps))
            return None
        self.steps = max(self.steps, steps)
        return None if not self.exact and steps <= _MOST_STEPS * (1 + slack / _step(twin)) else problem
