"""A quantised layer as its channels see it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from snugnet.ir import Array, Graph, Op, Quant, Value, has_scale, is_quantized, ops
from snugnet.passes.channels import bounds
from snugnet.passes.channels.bounds import Bounds
from snugnet.passes.clamps import has_one_scale
from snugnet.passes.operands import Weighted, picked_quant, reordered_along, units_axis

_FIRST_FEW = 16
"""Nearly every channel shows that it is alive in this many weights, and the others then need not be looked at."""


def is_plain(value: Value) -> bool:
    return is_quantized(value) and has_one_scale(value) and value.shape is not None


@dataclass
class LayerWeights:
    """A dense layer, or a depthwise one with one filter for each channel. `weights` are [output, input, *taps]."""

    op: Weighted
    weights: Array
    depth_axis: int
    is_depthwise: bool

    @classmethod
    def of(cls, op: Op) -> LayerWeights | None:
        if not isinstance(op, Weighted) or not (is_plain(op.input) and is_plain(op.output)):
            return None
        weights, units = op.weights, units_axis(op)
        if any(value.data is None for value in op.inputs[1:]) or not has_scale(weights) or not weights.array.size:
            return None
        # Weights that several layers share would have to be stored twice.
        if len(weights.uses) > 1 or weights.q.axis not in (None, units):
            return None
        if op.bias is not None and (op.bias.dtype.kind != "i" or op.bias.shape != (weights.sizes[units],)):
            return None
        depth = 1 - units if isinstance(op, ops.FullyConnected) else op.weight_layout.order(weights.array.ndim)[-1]
        arranged, groups = np.moveaxis(weights.array, (units, depth), (0, 1)), getattr(op, "groups", 1)
        if groups > 1 and not (isinstance(op, ops.Conv) and arranged.shape[:2] == (groups, 1)):
            return None
        return cls(op, arranged, depth, groups > 1)

    @cached_property
    def has_gaps(self) -> bool:
        """Whether some taps read a zero in place of the input."""
        if isinstance(self.op, ops.FullyConnected):
            return False
        pads = self.op.pads_for(self.op.input.type.open_shape)
        return isinstance(self.op, ops.ConvTranspose) or pads is None or any(map(any, pads))

    @cached_property
    def _zero_points(self) -> Array:
        return np.resize(np.array(self.op.weights.q.zero_points, np.float64), len(self.weights))

    @cached_property
    def bias(self) -> Array:
        return np.zeros(len(self.weights)) if self.op.bias is None else self.op.bias.array.astype(np.float64)

    def _centred(self, rows: Array, columns: Array) -> Array:
        """[row, column, tap] as float64, which holds every sum exactly."""
        block = self.weights[rows][:, columns] if 8 * len(rows) < len(self.weights) else self.weights[:, columns][rows]
        return np.asarray(block.reshape(len(rows), len(columns), -1) - self._zero_points[rows, None, None])

    def sums(self, given: Bounds, rows: Array, columns: Array) -> Bounds:
        """The bounds of these channels' sums, over these inputs and with the bias."""
        low, high = bounds.including(given, 0) if self.has_gaps else given
        weights = self._centred(rows, columns)
        plain, absolute, centre, radius = weights.sum(2), np.abs(weights).sum(2), (low + high) / 2, (high - low) / 2
        if self.is_depthwise:
            centre, radius = plain[:, 0] * centre[rows], absolute[:, 0] * radius[rows]
        else:
            centre, radius = plain @ centre[columns], absolute @ radius[columns]
        return self.bias[rows] + centre - radius, self.bias[rows] + centre + radius

    def response(self, steps: Array) -> Array:
        """What the sums gain if each input, or all of them, rises by so many steps."""
        count, depth = self.weights.shape[:2]
        totals = self._centred(np.arange(count), np.arange(depth)).sum(2)
        return np.asarray(totals[:, 0] * steps if self.is_depthwise else totals @ np.resize(steps, depth))

    def output_bounds(self, given: Bounds) -> Bounds:
        op, (count, depth) = self.op, self.weights.shape[:2]
        multipliers = np.resize(np.array(op.weights.q.scales), count) * (op.input.q.scale / op.output.q.scale)
        most = 2.0**47 if op.bias is not None and op.bias.dtype == np.int64 else 2.0**31

        def of(rows: Array, columns: Array) -> Bounds:
            return bounds.clamped(op, bounds.scaled(self.sums(given, rows, columns), multipliers[rows], most))

        rows, columns = np.arange(count), np.arange(depth)
        if depth <= _FIRST_FEW:
            return of(rows, columns)
        # The inputs that are left out can all be zero, so the true bounds hold these.
        varies = given[0] < given[1]
        is_tried = (given[0] > 0) | (given[1] < 0) | (varies & (np.cumsum(varies) <= _FIRST_FEW)) | (columns == 0)
        rows = np.flatnonzero(np.equal(*of(rows, np.flatnonzero(is_tried))))
        low, high = bounds.clamped(op, bounds.of_type(op.output, count))
        if rows.size:
            low[rows], high[rows] = of(rows, columns)
        return low, high

    def absorbs(self, given: Bounds) -> Array:
        """The inputs that are constant, and that the bias can stand in for."""
        is_constant = given[0] == given[1]
        if (shifting := np.flatnonzero(is_constant & (given[0] != 0))).size:
            shift = np.abs(self._centred(np.arange(len(self.weights)), shifting)).sum(2) @ np.abs(given[0][shifting])
            # A new bias would change how a 16-bit layer rounds.
            lacks_room = self.op.bias is None and self.op.input.dtype.itemsize > 1
            if self.has_gaps or lacks_room or (np.abs(self.bias) + shift).max() >= 2.0**31:
                is_constant[shifting] = False
        return np.asarray(is_constant)

    def read_by(self, rows: Array, columns: Array) -> Array:
        """Those of the inputs `columns` for which one of these channels has a weight."""
        is_read = np.asarray(self._centred(rows[:_FIRST_FEW], columns).any((0, 2)))
        if len(rows) > _FIRST_FEW and not is_read.all():
            is_read[~is_read] = self._centred(rows, columns[~is_read]).any((0, 2))
        return np.asarray(columns[is_read])

    def narrowed(self, graph: Graph, made: Array, read: Array, constants: Array) -> list[Value]:
        """The weights and the bias for only the outputs `made` and the inputs `read`.

        Each other input is at its entry of `constants`, or has no weight in those outputs.
        """
        op, rows, gone = self.op, np.flatnonzero(made), np.flatnonzero(~read)
        data, quant = reordered_along(op.weights, rows, units_axis(op))
        weights = graph.constant(op.weights.name, data.compress(read, self.depth_axis), quant)
        shift = (self._centred(rows, gone).sum(2) @ constants[gone]).astype(np.int64) if gone.size else 0
        if op.bias is not None:
            bias = (op.bias.array[rows] + shift).astype(op.bias.dtype)
            return [weights, graph.constant(op.bias.name, bias, picked_quant(op.bias.quant, rows, 0))]
        if not np.any(shift):
            return [weights]
        scales = Quant.of(np.array(weights.q.scales) * op.input.q.scale, 0, 0)
        return [weights, graph.constant(f"{op.output.name}/bias", np.asarray(shift, np.int32), scales)]
