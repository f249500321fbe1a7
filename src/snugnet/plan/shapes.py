"""The shapes of a graph's tensors for new input sizes. This is on the way of every change of size, so it is quick."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

from snugnet.ir import Op, Value, ops
from snugnet.ir.types import shape_text
from snugnet.plan.calls import NeedsFixedShapes
from snugnet.plan.image import Sizes


class ShapeRules:
    """For `inputs` and operators in running order. What is fixed in the graph is worked out once."""

    def __init__(self, inputs: Sequence[Value], operators: Sequence[Op], spares: Iterable[Value] = ()) -> None:
        self._inputs = inputs
        values = [*inputs, *spares, *(value for op in operators for value in (*op.inputs, *op.outputs))]
        self._fixed = {value: value.sizes for value in values if value.type.is_static}
        self._rules = [
            (op, _Convolved.of(op)) for op in operators if any(v not in self._fixed for v in (*op.inputs, *op.outputs))
        ]

    def infer(self, input_shapes: Sequence[Sizes]) -> dict[Value, Sizes]:
        """Raises ModelError for sizes that an operator cannot take."""
        shapes = dict(self._fixed)
        shapes.update(zip(self._inputs, input_shapes, strict=True))
        for op, rule in self._rules:
            if rule and (sizes := rule.sizes(shapes[rule.source])):
                shapes[rule.target] = sizes
                continue
            given = [shapes[value] for value in op.inputs]
            is_alike = isinstance(op, ops.Elementwise) and given.count(given[0]) == len(given)
            for value, shape in zip(op.outputs, given[:1] if is_alike else op.infer(given), strict=True):
                if shape is None or None in (sizes := cast(Sizes, shape)):
                    # It depends on the inputs' values, as the boxes that a suppression keeps do.
                    raise NeedsFixedShapes
                if shapes.setdefault(value, sizes) != sizes:
                    op.fail(f"its output would be {shape_text(sizes)}, where the model has {shape_text(value.shape)}")
        return shapes


class _Convolved(NamedTuple):
    """A convolution over an image, whose channels and weights have been checked, needs only two sizes worked out."""

    source: Value
    target: Value
    slack: tuple[int, ...]
    strides: tuple[int, ...]
    channels: int

    @classmethod
    def of(cls, op: Op) -> _Convolved | None:
        if not isinstance(op, ops.Conv) or not op.channels_last or len(op.strides) != 2:
            return None
        source, target = (value.shape or (None,) for value in (op.input, op.output))
        # A size that the model fixes must be checked against what the input gives.
        fixed = [axis for axis, size in enumerate(target[:-1]) if isinstance(size, int)]
        if not all(value.type.is_static for value in op.inputs[1:]) or any(source[n] != target[n] or n for n in fixed):
            return None
        if not isinstance(source[-1], int) or not isinstance(target[-1], int):
            return None
        if isinstance(op.padding, ops.Same):
            slack: tuple[int, ...] = (-1, -1)
        else:
            slack = tuple(sum(pads) - span for pads, span in zip(op.padding, op.spans, strict=True))
        return cls(op.input, op.output, slack, op.strides, target[-1])

    def sizes(self, shape: Sizes) -> Sizes | None:
        """None if the image is too small."""
        _, _, (down, across), (row_stride, column_stride), channels = self
        height, width = (shape[1] + down) // row_stride + 1, (shape[2] + across) // column_stride + 1
        return (shape[0], height, width, channels) if min(height, width) > 0 else None
