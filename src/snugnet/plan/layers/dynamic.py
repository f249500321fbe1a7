"""The two ends of a hybrid layer."""

from __future__ import annotations

import math
from dataclasses import dataclass

from snugnet.codegen.kernels import dynamic
from snugnet.ir import ops
from snugnet.plan.calls import Call, Place, Sizing
from snugnet.plan.context import Context
from snugnet.plan.hybrid import Rescale
from snugnet.plan.lowering import Lowered, lowers


@lowers(ops.DynamicQuantize)
def lower_dynamic_quantize(op: ops.DynamicQuantize, context: Context) -> Lowered:
    stored, scales, zero_points = op.outputs
    kernel = dynamic.DynamicQuantize(op.method, context.stored(stored), context.stored(zero_points))
    pointers = context.ends(op) | {"scales": context.place(scales), "zero_points": context.place(zero_points)}
    return _Measured(op, kernel, pointers)


@dataclass(frozen=True)
class _Measured:
    op: ops.DynamicQuantize
    kernel: dynamic.DynamicQuantize
    pointers: dict[str, Place]

    def calls(self, sizing: Sizing) -> list[Call]:
        shape, axes = sizing.shapes[self.op.input], self.op.row_axes
        rows, threads = math.prod(shape[:axes]), sizing.threads_for(math.prod(shape))
        return [Call(self.kernel, self.pointers, {"count": math.prod(shape[axes:])}, rows, 0, min(threads, rows))]


@lowers(Rescale)
def lower_rescale(op: Rescale, context: Context) -> Lowered:
    names = ("input", "scales", "zero_points", "weight_sums", "weight_scales", "bias", "output")
    pointers = dict(zip(names, map(context.place, (*op.inputs, op.output)), strict=True))
    kernel = dynamic.Rescale(context.channels(op.output), context.stored(op.inputs[2]), op.activation.bounds)
    return _Rescaled(op, kernel, pointers)


@dataclass(frozen=True)
class _Rescaled:
    op: Rescale
    kernel: dynamic.Rescale
    pointers: dict[str, Place]

    def calls(self, sizing: Sizing) -> list[Call]:
        shape, rows = sizing.shapes[self.op.input], math.prod(sizing.shapes[self.op.inputs[1]])
        pixels, threads = math.prod(shape[:-1]), sizing.threads_for(math.prod(shape) // 4)
        return [Call(self.kernel, self.pointers, {"pixels": pixels // rows}, pixels, 0, threads)]
