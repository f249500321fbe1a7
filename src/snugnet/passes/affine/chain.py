"""Finding a run of such operators, and what it computes."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from snugnet.ir import Array, Op, Value, ops
from snugnet.passes.channels.layers import LayerWeights, is_plain
from snugnet.passes.clamps import clamp_bounds
from snugnet.passes.engine import Editor
from snugnet.passes.operands import channel_axis
from snugnet.reference import evaluate_op, refusal

ACTIVATIONS = (ops.Activation.NONE, ops.Activation.RELU, ops.Activation.RELU6)
_LONGEST = 4


@dataclass(frozen=True)
class Chain:
    """`axis` counts from the end, and is None if every constant is a single number."""

    source: Value
    steps: tuple[Op, ...]
    axis: int | None

    @classmethod
    def ending_in(cls, op: Op, edit: Editor) -> Chain | None:
        """The longest, if it has a multiply or an add."""
        steps: list[Op] = []
        axes: set[int] = set()
        step: Op | None = op
        while step and len(steps) < _LONGEST and is_step(step) and len(axes | _long_axes(step)) <= 1:
            if steps and edit.only_reader(step.output) is not steps[0]:
                break
            steps.insert(0, step)
            axes |= _long_axes(step)
            step = computed_input(step).producer
        if not any(isinstance(each, ops.Binary) for each in steps):
            return None
        return cls(computed_input(steps[0]), tuple(steps), next(iter(axes), None))

    @property
    def result(self) -> Value:
        return self.steps[-1].output

    def layer_before(self, edit: Editor) -> LayerWeights | None:
        maker = self.source.producer
        layer = LayerWeights.of(maker) if maker and edit.only_reader(self.source) is self.steps[0] else None
        return layer if layer and self.axis in (None, channel_axis(layer.op)) else None

    def layers_after(self, edit: Editor) -> list[LayerWeights]:
        """Every reader of the result, or none unless all are layers that take its channels as theirs."""
        layers = [layer for reader in self.result.uses if (layer := LayerWeights.of(reader))]
        if edit.is_pinned(self.result) or len(layers) < len(self.result.uses):
            return []
        for layer in layers:
            axis, depth = channel_axis(layer.op), layer.weights.shape[0 if layer.is_depthwise else 1]
            if self.axis is not None and (self.axis, (self.result.shape or ())[self.axis]) != (axis, depth):
                return []
        return layers

    def table(self, stored: Array, rounding: ops.Rounding) -> Array:
        """The result for each of these stored inputs, with a column for each channel or one for all."""
        cells = stored[:, np.newaxis]
        for step in self.steps:
            arrays = [cells if value.data is None else value.data.reshape(1, -1) for value in step.inputs]
            inputs = [Value(value.name, value.type.with_shape(None)) for value in step.inputs]
            output = Value(step.output.name, step.output.type.with_shape(None))
            cells = evaluate_op(replace(step, inputs=inputs, outputs=[output], rounding=rounding), arrays)[0]
        return cells


def is_step(op: Op) -> bool:
    if op.kind not in ("add", "sub", "mul") and not clamp_bounds(op):
        return False
    computed = [value for value in op.inputs if value.data is None]
    if len(computed) != 1 or not all(map(is_plain, (*op.inputs, op.output))) or refusal(op):
        return False
    same_form = (computed[0].dtype, computed[0].shape) == (op.output.dtype, op.output.shape)
    return same_form and all(value.data is None or value.data.size for value in op.inputs)


def computed_input(op: Op) -> Value:
    return next(value for value in op.inputs if value.data is None)


def _long_axes(op: Op) -> set[int]:
    shapes = (value.data.shape for value in op.inputs if value.data is not None)
    return {axis - len(shape) for shape in shapes for axis, size in enumerate(shape) if size > 1}
