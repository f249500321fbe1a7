"""Nearest and linear resizing. Their tables of source cells are made anew for each image size."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from snugnet.codegen.kernel import float_bits
from snugnet.codegen.kernels.gather import Take
from snugnet.codegen.kernels.resize import Bilinear
from snugnet.codegen.language import Type
from snugnet.ir import ops
from snugnet.plan.builder import Builder
from snugnet.plan.layers.gather import offsets
from snugnet.plan.steps import Binder, Blob, Place, Sizing, Step
from snugnet.reference import resize
from snugnet.reference.parameters import input_factor
from snugnet.reference.quantization import is_quantized, rescales, uses_fixed_point


def lower_resize(op: ops.Resize, builder: Builder) -> Binder | None:
    if not op.channels_last or op.input.dtype != op.output.dtype:
        return None
    if op.mode == "nearest":
        return _nearest(op, builder)
    return _linear(op, builder) if is_quantized(op.input) and op.input.type.rank in (3, 4) else None


def _nearest(op: ops.Resize, builder: Builder) -> Binder:
    channels = builder.channels(op.input)
    kernel = Take(builder.stored(op.input), builder.stored(op.output), channels)
    pointers = {"input": builder.place(op.input), "output": builder.place(op.output)}

    def bind(sizing: Sizing) -> list[Step]:
        (batch, *sizes, _), grown = sizing.shapes[op.input], sizing.shapes[op.output][1:-1]
        *outer, columns = (
            resize.nearest_sources(op, n, *pair) for n, pair in enumerate(zip(sizes, grown, strict=True))
        )
        rows = np.zeros(1, np.int64)
        for cells, size in zip(outer, sizes, strict=False):
            rows = np.add.outer(rows * size, cells).reshape(-1)
        pixel = channels * kernel.source.size
        tables = {"rows": offsets(rows, sizes[-1] * pixel), "columns": offsets(columns, pixel)}
        numbers = {"height": len(rows), "width": len(columns), "image_bytes": math.prod(sizes) * pixel}
        threads = sizing.threads_for(batch * math.prod(grown) * (2 + pixel // (4 * builder.isa.lanes)))
        return [Step(kernel, pointers | tables, numbers, batch * len(rows), 0, threads)]

    return bind


def _linear(op: ops.Resize, builder: Builder) -> Binder:
    in_float = rescales(op, op.input) or not uses_fixed_point(op)
    output, numbers = builder.output(op, centred=in_float)
    numbers |= {"input_zero_point": op.input.real_zero, "factor": float_bits(input_factor(op)) if in_float else 0}
    method: Literal["float", "corners", "fixed"] = (
        "float" if in_float else "corners" if op.input.dtype == np.uint8 else "fixed"
    )
    kernel = Bilinear(
        builder.stored(op.input),
        Type.of(op.input.dtype),
        output,
        builder.channels(op.input),
        method,
        bool(in_float and input_factor(op) != 1),
        keeps_rows=method != "corners" and op.input.type.rank == 4 and not builder.isa.scarce_memory,
    )
    pointers = {"input": builder.place(op.input), "output": builder.place(op.output)}

    def table(axis: int, size: int, grown: int, pitch: int) -> Place:
        if axis < 0:
            return Place(Blob(np.zeros(3, np.int32)))
        if kernel.method == "fixed":
            low, high, weight = resize.fixed_point_taps(op, size, grown)
        else:
            low, high, weight = resize.float_taps(op, axis, size, grown)
            weight = weight.astype(np.float32).view(np.int32)
        return Place(Blob(np.stack([low * pitch, high * pitch, weight], axis=1).astype(np.int32)))

    def bind(sizing: Sizing) -> list[Step]:
        source, target = sizing.shapes[op.input], sizing.shapes[op.output]
        (height, width), (rows, columns) = ((1, *shape[1:-1])[-2:] for shape in (source, target))
        pixel, last = kernel.channels * kernel.source.size, len(source) - 3
        tables = {"rows": table(last - 1, height, rows, width * pixel), "columns": table(last, width, columns, pixel)}
        sizes = {"output_height": rows, "output_width": columns, "image_bytes": height * width * pixel}
        threads = sizing.threads_for(6 * math.prod(target) // min(builder.isa.lanes, kernel.channels))
        return [
            Step(kernel, pointers | tables, numbers | sizes, source[0] * rows, kernel.scratch_bytes(columns), threads)
        ]

    return bind
