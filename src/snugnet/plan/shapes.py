"""The shapes of a graph's tensors for new input sizes. This is on the way of every change of size, so it is quick."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import cast

from snugnet.ir import Dim, Op, Value, ops
from snugnet.ir.types import shape_text
from snugnet.plan.calls import NeedsFixedShapes
from snugnet.plan.image import Sizes

Rule = Callable[[list[Sizes]], Sequence[object]]


class ShapeRules:
    """For `inputs` and operators in running order. What is fixed in the graph is worked out once."""

    def __init__(self, inputs: Sequence[Value], operators: Sequence[Op], spares: Iterable[Value] = ()) -> None:
        self._inputs = inputs
        values = [*inputs, *spares, *(value for op in operators for value in (*op.inputs, *op.outputs))]
        self._fixed = {value: value.sizes for value in values if value.type.is_static}
        self._rules = [
            (op, _rule(op)) for op in operators if any(v not in self._fixed for v in (*op.inputs, *op.outputs))
        ]

    def infer(self, input_shapes: Sequence[Sizes]) -> dict[Value, Sizes]:
        """Raises ModelError for sizes that an operator cannot take."""
        shapes = dict(self._fixed)
        shapes.update(zip(self._inputs, input_shapes, strict=True))
        for op, rule in self._rules:
            for value, shape in zip(op.outputs, rule([shapes[value] for value in op.inputs]), strict=True):
                if shape is None or None in (sizes := cast(Sizes, shape)):
                    # It depends on the inputs' values, as the boxes that a suppression keeps do.
                    raise NeedsFixedShapes
                if shapes.setdefault(value, sizes) != sizes:
                    op.fail(f"its output would be {shape_text(sizes)}, where the model has {shape_text(value.shape)}")
        return shapes


def _rule(op: Op) -> Rule:
    """A convolution whose channels and weights have been checked needs only its spatial sizes worked out."""
    if isinstance(op, ops.Elementwise):
        return partial(_broadcast, op)
    ends = [(value.shape or (None,))[-1] for value in (*op.inputs[:1], *op.outputs)]
    if not isinstance(op, ops.Conv) or not op.channels_last or not all(isinstance(size, int) for size in ends):
        return op.infer
    if not all(value.type.is_static for value in op.inputs[1:]):
        return op.infer
    padding, strides = op.padding, op.strides
    if isinstance(padding, ops.Same):
        slack = [-1] * len(strides)
    else:
        slack = [sum(pads) - span for pads, span in zip(padding, op.spans, strict=True)]
    return partial(_convolve, op, slack, ends[1])


def _broadcast(op: Op, shapes: list[Sizes]) -> Sequence[object]:
    return shapes[:1] if shapes.count(shapes[0]) == len(shapes) else op.infer(shapes)


def _convolve(op: ops.Conv, slack: list[int], channels: Dim, shapes: list[Sizes]) -> Sequence[object]:
    batch, *sizes, _ = shapes[0]
    sizes = [(size + extra) // stride + 1 for size, extra, stride in zip(sizes, slack, op.strides, strict=True)]
    return [(batch, *sizes, channels)] if min(sizes) > 0 else op.infer(shapes)
