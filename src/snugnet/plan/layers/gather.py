"""Gathers, by constant or by computed indices."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from snugnet.codegen.kernels.gather import Gather, PickChannels, Take
from snugnet.codegen.language import Type
from snugnet.ir import Array, Value, ops
from snugnet.passes.engine import Declined
from snugnet.plan.calls import FAULT, Blob, Call, Place, Sizer, Sizing
from snugnet.plan.context import Context
from snugnet.plan.lowering import Lowered, lowers

_MOST_PICKED_VECTORS = 8


def offsets(cells: Array, pitch: int) -> Place:
    """A table of byte offsets for `Take`."""
    return Place(Blob((cells * pitch).astype(np.int32)))


@lowers(ops.Gather, ops.GatherNd)
def lower_gather(op: ops.Gather | ops.GatherNd, context: Context) -> Lowered:
    data, indices = op.inputs
    if indices.dtype not in (np.int32, np.int64) or data.dtype != op.output.dtype:
        return Declined("its indices are not int32 or int64, or it changes its type")
    if isinstance(op, ops.Gather) and indices.data is not None and not op.batch_dims:
        size = (data.shape or ())[op.axis]
        if isinstance(size, int) and indices.data.size and np.all((indices.data >= -size) & (indices.data < size)):
            return _constant_gather(op, indices.data.reshape(-1).astype(np.int64) % size, context)
    depth = context.channels(indices) if isinstance(op, ops.GatherNd) else 1
    kernel = Gather(context.stored(data), context.stored(op.output), Type.of(indices.dtype), depth)
    names = {"input": data, "indices": indices, "output": op.output}
    pointers = {name: context.place(value) for name, value in names.items()} | {"fault": Place(FAULT)}
    return _Computed(op, kernel, pointers)


@dataclass(frozen=True)
class _Computed:
    op: ops.Gather | ops.GatherNd
    kernel: Gather
    pointers: dict[str, Place]

    def calls(self, sizing: Sizing) -> list[Call]:
        op, depth = self.op, self.kernel.depth
        axis, batch_axes = (op.axis, op.batch_dims) if isinstance(op, ops.Gather) else (0, 0)
        shape, picks = (sizing.shapes[value] for value in op.inputs)
        if 0 in shape:
            op.fail("it takes cells from an empty tensor")
        numbers = {
            "outer": math.prod(shape[batch_axes:axis]),
            "count": math.prod(picks[batch_axes : -1 if isinstance(op, ops.GatherNd) else None]),
            "run": math.prod(shape[axis + depth :]),
            **{f"size{n}": shape[axis + n] for n in range(depth)},
        }
        return [Call(self.kernel, self.pointers, numbers, math.prod(shape[:axis]))]


def _constant_gather(op: ops.Gather, cells: Array, context: Context) -> Sizer:
    source, target = context.stored(op.input), context.stored(op.output)
    known, lanes, ends = context.known(op.input), context.isa.lanes, context.ends(op)
    most = _MOST_PICKED_VECTORS * 4 * lanes
    if op.axis == len(known) - 1 and lanes > 1 and max(context.channels(op.input), len(cells)) <= most:
        picker = PickChannels(((source, context.channels(op.input)),), target, tuple((0, n) for n in cells.tolist()))
        return _Picked(op.input, picker, {"input0": ends["input"], "output": ends["output"]})
    inner = known[op.axis + 1 :]
    return _Taken(op, Take(source, target, None if None in inner else math.prod(n or 0 for n in inner)), ends, cells)


@dataclass(frozen=True)
class _Picked:
    source: Value
    kernel: PickChannels
    pointers: dict[str, Place]

    def calls(self, sizing: Sizing) -> list[Call]:
        pixels = math.prod(sizing.shapes[self.source][:-1])
        threads = sizing.threads_for(pixels * (2 + len(self.kernel.picks) // sizing.isa.lanes))
        return [Call(self.kernel, self.pointers, {}, pixels, 0, threads)]


@dataclass(frozen=True)
class _Taken:
    op: ops.Gather
    kernel: Take
    pointers: dict[str, Place]
    cells: Array

    def calls(self, sizing: Sizing) -> list[Call]:
        shape, axis, cells = sizing.shapes[self.op.input], self.op.axis, self.cells
        outer, run = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
        run_bytes = run * self.kernel.source.size
        tables = {"rows": offsets(cells[:1], 0), "columns": offsets(cells, run_bytes)}
        numbers = {"height": 1, "width": len(cells), "run": run, "image_bytes": shape[axis] * run_bytes}
        return [Call(self.kernel, self.pointers | tables, numbers, outer, 0, sizing.threads_for(outer * len(cells)))]
