"""A hybrid layer as three: its input is quantised, multiplied in integers, and scaled back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from snugnet.ir import Op, Shape, Value, ops
from snugnet.ir.builder import Builder
from snugnet.passes.engine import Editor, Outcome, rule
from snugnet.reference.dynamic import hybrid_method, is_hybrid
from snugnet.reference.parameters import Linear, weight_scales


@dataclass(eq=False, repr=False, kw_only=True)
class Rescale(Op):
    """Inputs: integer sums, each row's scale and zero point, and each channel's sum of weights, scale and bias."""

    activation: ops.Activation

    arity: ClassVar[tuple[int, int | None]] = (6, 6)

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        return [shapes[0]]

    def _check_operands(self) -> None:
        """The layer that it ends was checked."""


@rule(ops.Convolution, ops.FullyConnected, ops.MatMul)
def split_hybrid(op: Linear, edit: Editor) -> Outcome:
    if not is_hybrid(op) or op.input.shape is None or not op.inputs[1].type.is_static:
        return None
    make, x, weights = edit.builder(op), op.input, op.inputs[1]
    if isinstance(op, ops.MatMul) and weights.type.rank == 2 and not op.transpose_left:
        dense = ops.FullyConnected(
            op.inputs, keep_dims=True, transposed=not op.transpose_right, asymmetric_inputs=op.asymmetric_inputs
        )
        return make.finish(make.emit(dense))
    if isinstance(op, ops.FullyConnected) and not op.keep_dims:
        x = make.reshape(x, (-1, weights.sizes[not op.transposed]))
    if not _suits_integers(op):
        return make.finish(make.emit(op.clone([_rounded(make, op, x), make.dequantize(weights), *op.inputs[2:]])))
    assert not isinstance(op, ops.MatMul)
    unpadded = {}
    if isinstance(op, ops.Conv) and hybrid_method(op) != "symmetric":
        # The kernel's padding is a constant. Zeros leave the measured range as it is, and become the zero point.
        pads, unpadded = op.pads_for(x.shape) or (), {"padding": ()}
        x = make.emit(ops.Pad([x], widths=op.join((0, 0), pads, (0, 0)))) if any(map(any, pads)) else x
    stored, scales, zero_points = _quantised(make, op, x)
    sums = make.emit(op.clone([stored, weights], activation=ops.Activation.NONE, **unpadded), dtype=np.int32)
    filters = op.filters() if isinstance(op, ops.Convolution) else weights.array.T if op.transposed else weights.array
    columns = (
        filters.reshape(len(filters), -1).sum(1, dtype=np.int32),
        np.resize(np.nan_to_num(np.asarray(weight_scales(op)), posinf=0), len(filters)),
        np.zeros(len(filters), np.float32) if op.bias is None else op.bias.array.reshape(-1),
    )
    inputs = [sums, scales, zero_points, *map(make.constant, columns)]
    return make.finish(make.emit(Rescale(inputs, activation=op.activation), dtype=np.float32))


def _suits_integers(op: Linear) -> bool:
    """The integer depthwise kernel gives no bare sums, and such a layer has little to multiply."""
    if any(value.data is None for value in op.inputs[1:]) or any(op.inputs[1].q.zero_points):
        return False
    if isinstance(op, ops.Conv):
        has_known_pads = hybrid_method(op) == "symmetric" or op.pads_for(op.input.shape) is not None
        return op.channels_last and not op.is_depthwise and has_known_pads
    return isinstance(op, ops.FullyConnected)


def _quantised(make: Builder, op: Linear, x: Value) -> list[Value]:
    row_axes = 1 if isinstance(op, ops.Convolution) else len(x.shape or ()) - 1
    make.emit(quantize := ops.DynamicQuantize([x], method=hybrid_method(op), row_axes=row_axes))
    return quantize.outputs


def _rounded(make: Builder, op: Linear, x: Value) -> Value:
    """The floats that the quantised input stands for."""
    stored, *by_row = (make.cast(value, np.float32) for value in _quantised(make, op, x))
    spread = tuple(range(len(by_row[0].shape or ()), len(x.shape or ())))
    scales, zero_points = (make.emit(ops.Unsqueeze([value], axes=spread)) for value in by_row)
    return make.binary("mul", make.binary("sub", stored, zero_points), scales)
