"""The true sizes of resizable tensors. TensorFlow stores 1 for each open size, even where it follows from the input."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from snugnet.errors import SnugnetError
from snugnet.ir import Array, Op, Value, limits
from snugnet.ir.inference import output_shapes
from snugnet.ir.ops import Deferred, Opaque, ShapeOf
from snugnet.ir.types import element_count

_MOST_CELLS = 4 * limits.MAX_RANK


class StoredSizes:
    """Follows a graph's operators in order, and the shapes that they compute, for the inputs' stored sizes."""

    def __init__(self) -> None:
        self._known: dict[Value, Array] = {}

    def settle(self, op: Op) -> None:
        if isinstance(op, Opaque) or not all(value.type.is_static for value in op.inputs):
            return
        is_open = any(value.type.resizable for value in op.outputs)
        if not (is_open or isinstance(op, ShapeOf) or any(value in self._known for value in op.inputs)):
            return
        try:
            bound = self._bound(op) if isinstance(op, Deferred) else op
            if bound is not None:
                self._resize(bound)
                self._compute(bound)
        except SnugnetError:
            # Validation names what is wrong with the file. What is wrong only at these sizes is no fault.
            return

    def _array(self, value: Value) -> Array | None:
        return self._known.get(value, value.data)

    def _bound(self, op: Deferred) -> Op | None:
        inputs = list(op.inputs)
        for position in op.needs:
            if (array := self._array(inputs[position])) is None:
                return None
            inputs[position] = Value.constant(inputs[position].name, array)
        bound = op.bind(inputs)
        bound.outputs = op.outputs
        return bound

    def _resize(self, op: Op) -> None:
        for value, shape in zip(op.outputs, output_shapes(op), strict=False):
            stored, open_axes = value.shape, value.type.resizable
            if open_axes and stored is not None and shape is not None and len(shape) == len(stored):
                sizes = tuple(shape[axis] if axis in open_axes else size for axis, size in enumerate(stored))
                value.type = replace(value.type, shape=sizes) if None not in sizes else value.type

    def _compute(self, op: Op) -> None:
        if isinstance(op, ShapeOf):
            self._known[op.output] = np.array(op.input.sizes[op.start : op.stop], op.output.dtype)
            return
        arrays = [array for value in op.inputs if (array := self._array(value)) is not None]
        counts = [element_count(shape) for shape in output_shapes(op)]
        if len(arrays) == len(op.inputs) and all(count is not None and count <= _MOST_CELLS for count in counts):
            from snugnet.reference import evaluate_op

            self._known.update(zip(op.outputs, evaluate_op(op, arrays), strict=False))
