"""Gathers, by constant or by computed indices."""

from __future__ import annotations

import math

import numpy as np

from snugnet.codegen.kernels.gather import Gather, PickChannels, Take
from snugnet.codegen.language import Type
from snugnet.ir import Array, ops
from snugnet.plan.builder import Builder
from snugnet.plan.steps import FAULT, Binder, Blob, Place, Sizing, Step

_MOST_PICKED_VECTORS = 8


def offsets(cells: Array, pitch: int) -> Place:
    """A table of byte offsets for `Take`."""
    return Place(Blob((cells * pitch).astype(np.int32)))


def lower_gather(op: ops.Gather | ops.GatherNd, builder: Builder) -> Binder | None:
    data, indices = op.inputs
    if indices.dtype not in (np.int32, np.int64) or data.dtype != op.output.dtype:
        return None
    if isinstance(op, ops.Gather) and indices.data is not None and not op.batch_dims:
        size = (data.shape or ())[op.axis]
        if isinstance(size, int) and indices.data.size and np.all((indices.data >= -size) & (indices.data < size)):
            return _constant_gather(op, indices.data.reshape(-1).astype(np.int64) % size, builder)
    depth = builder.channels(indices) if isinstance(op, ops.GatherNd) else 1
    axis, batch_axes = (op.axis, op.batch_dims) if isinstance(op, ops.Gather) else (0, 0)
    kernel = Gather(builder.stored(data), builder.stored(op.output), Type.of(indices.dtype), depth)
    names = {"input": data, "indices": indices, "output": op.output}
    pointers = {name: builder.place(value) for name, value in names.items()} | {"fault": Place(FAULT)}

    def bind(sizing: Sizing) -> list[Step]:
        shape, picks = sizing.shapes[data], sizing.shapes[indices]
        if 0 in shape:
            op.fail("it takes cells from an empty tensor")
        numbers = {
            "outer": math.prod(shape[batch_axes:axis]),
            "count": math.prod(picks[batch_axes : -1 if isinstance(op, ops.GatherNd) else None]),
            "run": math.prod(shape[axis + depth :]),
            **{f"size{n}": shape[axis + n] for n in range(depth)},
        }
        return [Step(kernel, pointers, numbers, math.prod(shape[:axis]))]

    return bind


def _constant_gather(op: ops.Gather, cells: Array, builder: Builder) -> Binder:
    source, target = builder.stored(op.input), builder.stored(op.output)
    known, lanes = builder.known(op.input), builder.isa.lanes
    start, end = builder.place(op.input), builder.place(op.output)
    most = _MOST_PICKED_VECTORS * 4 * lanes // source.size
    if op.axis == len(known) - 1 and lanes > 1 and max(builder.channels(op.input), len(cells)) <= most:
        picker = PickChannels(((source, builder.channels(op.input)),), target, tuple((0, n) for n in cells.tolist()))

        def pick(sizing: Sizing) -> list[Step]:
            pixels = math.prod(sizing.shapes[op.input][:-1])
            threads = sizing.threads_for(pixels * (2 + len(cells) // lanes))
            return [Step(picker, {"input0": start, "output": end}, {}, pixels, 0, threads)]

        return pick

    inner = known[op.axis + 1 :]
    kernel = Take(source, target, None if None in inner else math.prod(size or 0 for size in inner))

    def take(sizing: Sizing) -> list[Step]:
        shape = sizing.shapes[op.input]
        outer, run = math.prod(shape[: op.axis]), math.prod(shape[op.axis + 1 :])
        tables = {"rows": offsets(cells[:1], 0), "columns": offsets(cells, run * source.size)}
        numbers = {"height": 1, "width": len(cells), "run": run, "image_bytes": shape[op.axis] * run * source.size}
        return [
            Step(
                kernel,
                {"input": start, "output": end, **tables},
                numbers,
                outer,
                0,
                sizing.threads_for(outer * len(cells)),
            )
        ]

    return take
