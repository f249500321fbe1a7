"""Changing the shape of a convolution's weights, in whatever form the file stores them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from snugnet.ir import Array, Op, Pads, Quant, Value
from snugnet.ir.ops import Cast, Convolution, Dequantize, Identity, Quantize
from snugnet.passes.engine import Editor
from snugnet.passes.pads.border import NO_CELLS, Obstacle


@dataclass(frozen=True)
class StoredWeights:
    """A constant, and the conversions that lead from it to the convolution."""

    name: str
    data: Array
    quant: Quant | None
    conversions: tuple[Op, ...]

    @classmethod
    def find(cls, conv: Convolution) -> StoredWeights | None:
        steps: list[Op] = []
        root = conv.weights
        while root.data is None:
            op = root.producer
            if not isinstance(op, Dequantize | Quantize | Identity | Cast):
                return None
            steps.insert(0, op)
            root = op.input
        quant = root.quant
        while steps and isinstance(steps[0], Identity):
            quant = steps.pop(0).output.quant
        # After these, a stored zero point might no longer stand for zero.
        if any(isinstance(op, Identity) or (isinstance(op, Cast) and op.input.dtype.kind != "f") for op in steps):
            return None
        return cls(root.name, root.data, quant, tuple(steps))

    @property
    def is_finite(self) -> bool:
        return self.data.dtype.kind != "f" or bool(np.isfinite(self.data).all())

    def resized(self, conv: Convolution, growth: Pads = (), dropped: tuple[int, int] = NO_CELLS) -> StoredWeights:
        """With zero taps added to each kernel axis, and without the first and last `dropped` input channels."""
        _, *kernel_axes, channel_axis = conv.weight_layout.order(self.data.ndim)
        widths = dict(zip(kernel_axes, growth, strict=False))
        changed = {axis for axis, pair in {**widths, channel_axis: dropped}.items() if pair != NO_CELLS}
        quants = [self.quant, *(op.output.quant for op in self.conversions)]
        if any(quant is not None and quant.axis in changed for quant in quants):
            raise Obstacle(f"the weights of {conv.label} have scales along an axis that would change")
        kept = self.data.take(range(dropped[0], self.data.shape[channel_axis] - dropped[1]), channel_axis)
        margins = [widths.get(axis, NO_CELLS) for axis in range(kept.ndim)]
        data = np.empty([size + sum(pair) for size, pair in zip(kept.shape, margins, strict=True)], kept.dtype)
        data[...] = self.quant.broadcast(data.ndim)[1] if self.quant else 0
        data[tuple(slice(pair[0], pair[0] + size) for size, pair in zip(kept.shape, margins, strict=True))] = kept
        return replace(self, data=data)

    def emit(self, edit: Editor, before: Op) -> Value:
        """New tensors, since others may read the old ones."""
        value = edit.constant(self.name, self.data, self.quant)
        for op in self.conversions:
            old = op.output
            name = op.name and edit.graph.fresh_name(f"{op.name}_resized")
            value = edit.emit(op.clone([value], name=name), old.name, dtype=old.dtype, quant=old.quant, before=before)
        return value


def stored_weights(conv: Convolution) -> StoredWeights:
    if (found := StoredWeights.find(conv)) is None:
        raise Obstacle(f"the weights of {conv.label} would have to change, and are not constants")
    return found
