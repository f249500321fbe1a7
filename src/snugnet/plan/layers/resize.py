"""Nearest and linear resizing. Their tables of source cells are made anew for each image size."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from snugnet.codegen.kernel import Numbers, float_bits
from snugnet.codegen.kernels.epilogue import Output
from snugnet.codegen.kernels.gather import Take
from snugnet.codegen.kernels.resize import Bilinear, Sixteenths
from snugnet.codegen.language import F32, Type
from snugnet.ir import Array, is_quantized, ops
from snugnet.passes.engine import Declined
from snugnet.plan.calls import Blob, Call, Place, Sizer, Sizing
from snugnet.plan.context import Context
from snugnet.plan.kinds import is_float
from snugnet.plan.layers.gather import offsets
from snugnet.plan.lowering import Lowered, lowers
from snugnet.reference import resize
from snugnet.reference.parameters import input_factor
from snugnet.reference.quantization import rescales, uses_fixed_point


@lowers(ops.Resize)
def lower_resize(op: ops.Resize, context: Context) -> Lowered:
    if not op.channels_last or op.input.dtype != op.output.dtype:
        return Declined("its channels are not last, or it changes its type")
    if op.mode == "nearest":
        kernel = Take(context.stored(op.input), context.stored(op.output), context.channels(op.input))
        return _Nearest(op, kernel, context.ends(op))
    if not (is_quantized(op.input) or is_float(op)) or op.input.type.rank not in (3, 4):
        return Declined("the kernel takes quantised or float32 tensors with one or two spatial axes")
    if is_float(op):
        keeps_rows = op.input.type.rank == 4 and not context.isa.scarce_memory
        bilinear = Bilinear(
            F32, F32, Output(F32, False, False), context.channels(op.input), "float", keeps_rows=keeps_rows
        )
        return _Linear(op, bilinear, context.ends(op), {})
    return _linear(op, context)


@dataclass(frozen=True)
class _Nearest:
    op: ops.Resize
    kernel: Take
    pointers: dict[str, Place]

    def calls(self, sizing: Sizing) -> list[Call]:
        op = self.op
        (batch, *sizes, channels), grown = sizing.shapes[op.input], sizing.shapes[op.output][1:-1]
        *outer, columns = (
            resize.nearest_sources(op, n, *pair) for n, pair in enumerate(zip(sizes, grown, strict=True))
        )
        rows = np.zeros(1, np.int64)
        for cells, size in zip(outer, sizes, strict=False):
            rows = np.add.outer(rows * size, cells).reshape(-1)
        pixel = channels * self.kernel.source.size
        tables = {"rows": offsets(rows, sizes[-1] * pixel), "columns": offsets(columns, pixel)}
        numbers = {"height": len(rows), "width": len(columns), "image_bytes": math.prod(sizes) * pixel}
        threads = sizing.threads_for(batch * math.prod(grown) * (2 + pixel // (4 * sizing.isa.lanes)))
        return [Call(self.kernel, self.pointers | tables, numbers, batch * len(rows), 0, threads)]


def _linear(op: ops.Resize, context: Context) -> Sizer:
    in_float = rescales(op, op.input) or not uses_fixed_point(op)
    output, numbers = context.output(op, centred=in_float)
    numbers |= {"input_zero_point": op.input.real_zero, "factor": float_bits(input_factor(op)) if in_float else 0}
    method: Literal["float", "corners", "fixed"] = (
        "float" if in_float else "corners" if op.input.dtype == np.uint8 else "fixed"
    )
    keeps_rows = op.input.type.rank == 4 and not context.isa.scarce_memory
    kernel = Bilinear(
        context.stored(op.input),
        Type.of(op.input.dtype),
        output,
        context.channels(op.input),
        method,
        bool(in_float and input_factor(op) != 1),
        keeps_rows=keeps_rows and method != "corners",
    )
    narrow = None
    if keeps_rows and kernel.source.bits == 8 and (not in_float or op.input.quant == op.output.quant):
        narrow = Sixteenths(kernel.source, kernel.original, output, kernel.channels, method)
    return _Linear(op, kernel, context.ends(op), numbers, narrow)


@dataclass(frozen=True)
class _Linear:
    op: ops.Resize
    kernel: Bilinear
    pointers: dict[str, Place]
    numbers: Numbers
    narrow: Sixteenths | None = None
    """Serves instead where the sizes give it its weights."""

    def calls(self, sizing: Sizing) -> list[Call]:
        kernel, source, target = self.kernel, sizing.shapes[self.op.input], sizing.shapes[self.op.output]
        (height, width), (rows, columns) = ((1, *shape[1:-1])[-2:] for shape in (source, target))
        pixel, last = kernel.channels * kernel.source.size, len(source) - 3
        tables = {
            "rows": self._table(last - 1, height, rows, width * pixel),
            "columns": self._table(last, width, columns, pixel),
        }
        if self.narrow is not None:
            weights = {name: self._in_sixteenths(table[:, 2]) for name, table in tables.items()}
            if not any(np.any(each % 1) for each in weights.values()):
                kernel = self.narrow
                for name, table in tables.items():
                    table[:, 2] = weights[name]
        pointers = self.pointers | {name: Place(Blob(table)) for name, table in tables.items()}
        numbers = self.numbers | {"output_height": rows, "output_width": columns, "image_bytes": height * width * pixel}
        threads = sizing.threads_for(6 * math.prod(target) // min(sizing.isa.lanes, kernel.channels))
        return [Call(kernel, pointers, numbers, source[0] * rows, kernel.scratch_bytes(columns), threads)]

    def _in_sixteenths(self, weights: Array) -> Array:
        return 16 * (weights / 2**resize.WEIGHT_BITS if self.kernel.method == "fixed" else weights.view(np.float32))

    def _table(self, axis: int, size: int, grown: int, pitch: int) -> Array:
        if axis < 0:
            return np.zeros((1, 3), np.int32)
        if self.kernel.method == "fixed":
            low, high, weight = resize.fixed_point_taps(self.op, size, grown)
        else:
            low, high, weight = resize.float_taps(self.op, axis, size, grown)
            weight = weight.astype(np.float32).view(np.int32)
        return np.stack([low * pitch, high * pitch, weight], axis=1).astype(np.int32)
