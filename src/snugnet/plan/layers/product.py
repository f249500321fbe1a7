"""Integer products whose right side is computed: matrix products, and fully connected layers without fixed weights."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from snugnet.codegen.kernel import Numbers
from snugnet.codegen.kernels.epilogue import Epilogue
from snugnet.codegen.kernels.gemm import Gemm, Layout
from snugnet.codegen.kernels.product import ComputedProduct
from snugnet.codegen.kernels.staging import Stager, restored_number
from snugnet.codegen.language import I16, I32
from snugnet.ir import is_quantized, ops
from snugnet.passes.engine import Declined
from snugnet.plan.calls import Blob, Call, NeedsFixedShapes, Place, Sizing
from snugnet.plan.context import Context
from snugnet.plan.kinds import has_kernel
from snugnet.plan.layers.sums import centred_reach
from snugnet.plan.layers.weighted import choose_scaling, wide_dot
from snugnet.plan.lowering import Lowered, lowers
from snugnet.reference import parameters

Multiplying = ops.MatMul | ops.FullyConnected


def _refusal(op: Multiplying) -> str | None:
    left, right, *bias = op.inputs
    if any(value.dtype not in (np.int8, np.uint8, np.int16) for value in (left, right)):
        return f"no kernel multiplies {left.dtype} by {right.dtype}"
    if not (is_quantized(op.output) or (op.output.dtype == np.int32 and op.fused_activation is ops.Activation.NONE)):
        return "its output is neither quantised nor the bare sum"
    if any(value.data is None for value in bias):
        return "its bias is computed"
    if any(value.quant and len(set(value.quant.zero_points)) > 1 for value in (left, right)):
        return "an input has a zero point for each channel"
    if any(value.dtype == np.int16 and value.quant and any(value.quant.zero_points) for value in (left, right)):
        return "a 16-bit input has a zero point"
    if right.dtype.itemsize > left.dtype.itemsize:
        return "its right side is wider than its left"
    if isinstance(op, ops.MatMul) and (op.transpose_left or any((v.type.rank or 0) < 2 for v in op.inputs)):
        return "its left side is transposed, or a side is a vector"
    return None


@lowers(ops.MatMul, ops.FullyConnected)
def lower_product(op: Multiplying, context: Context) -> Lowered | None:
    if op.input.dtype.kind == "f" or has_kernel(op):
        return None
    if reason := _refusal(op):
        return Declined(reason)
    isa, (left, right, *bias) = context.isa, op.inputs
    transposed = op.transpose_right if isinstance(op, ops.MatMul) else not op.transposed
    depth, columns = (right.shape or ())[-2:][:: -1 if transposed else 1]
    if not (isinstance(depth, int) and isinstance(columns, int)):
        raise NeedsFixedShapes
    if not depth or not columns:
        return Declined("its right side is empty")

    reach = depth * centred_reach(left) * (1 << 15 if right.dtype == np.int16 else 255)
    if overflows := parameters.has_wide_sums(op) and reach >= 2**31:
        dot = wide_dot(isa)
    else:
        sides = 8 * left.dtype.itemsize, 8 * right.dtype.itemsize
        dot = next(d for d in isa.dots_for(depth) if d.activation.bits >= sides[0] and d.weight.bits >= sides[1])
    # Where the weights stay bytes, their zero point goes through the rows' sums.
    stored = dot.weight if dot.weight.bits <= 16 else I16
    right_type = context.stored(right)
    zero_point = context.number(right, right.quant.zero_points[0] if right.quant else 0)
    zero_point = restored_number(zero_point, right_type, stored)
    sum_factor = -zero_point if stored.bits == 8 else 0
    padding = restored_number(context.zero_point(left), context.stored(left), dot.activation)

    offsets = bias[0].array.reshape(-1).astype(np.int64) if bias else np.zeros(columns, np.int64)
    scaling, fields = choose_scaling(op, offsets, offsets - padding * sum_factor * depth, reach, context)
    output, numbers = context.output(op)
    layout = Layout.best(isa, dot, columns, depth // dot.group, 1, adjacent=True)
    epilogue = Epilogue(scaling, tuple(fields), output)
    wide = overflows and dot.total == I32
    bytewise = wide and right.dtype == np.int16
    parts = dot, stored, 1, columns, (2,) * bytewise, depth, layout, epilogue
    gemm = Gemm(*parts, row_sums=sum_factor != 0, wide=wide, bytewise=bytewise)
    chunk = min(max(3 * isa.cache_bytes // (layout.width * gemm.vector_bytes), 1), gemm.blocks)
    kernel = ComputedProduct(
        gemm, Stager(context.stored(left), dot.activation, depth, depth), right_type, transposed, chunk
    )

    table = np.zeros((len(fields), gemm.vectors * dot.lanes), np.int32)
    for row, values in zip(table, fields.values(), strict=True):
        row[:columns] = np.asarray(values).astype(np.int32)
    pointers = context.ends(op) | {"right": context.place(right), "fields": context.constant(table)}
    numbers |= {"padding": padding, "sum_factor": sum_factor, "right_offset": zero_point}
    return _Multiplied(op, kernel, pointers, numbers)


@dataclass(frozen=True)
class _Multiplied:
    op: Multiplying
    kernel: ComputedProduct
    pointers: dict[str, Place]
    numbers: Numbers

    def calls(self, sizing: Sizing) -> list[Call]:
        gemm, (left, right) = self.kernel.gemm, (sizing.shapes[value] for value in self.op.inputs[:2])
        if math.prod(right[:-2]) == 1:
            left, right = (math.prod(left) // gemm.run, gemm.run), right[-2:]
        starts = [
            np.arange(math.prod(shape[:-2])).reshape(shape[:-2]) * (math.prod(shape[-2:]) * kind.size)
            for shape, kind in ((left, self.kernel.stager.source), (right, self.kernel.right))
        ]
        matrices = np.stack(np.broadcast_arrays(*starts), axis=-1).astype(np.int32).reshape(-1, 2)
        threads = sizing.threads_for(len(matrices) * left[-2] * gemm.vectors * (gemm.steps + 3) / 2)
        launch = self.kernel.launch(sizing.isa, len(matrices), left[-2], threads)
        return [
            Call.of(self.kernel, self.pointers | {"matrices": Place(Blob(matrices))}, self.numbers, launch, threads)
        ]
