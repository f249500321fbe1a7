"""When a float convolution takes Winograd's form, and with which tiles."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from snugnet.codegen.kernel import ceil_div
from snugnet.codegen.kernels.floats.epilogue import Epilogue
from snugnet.codegen.kernels.floats.filtering import MOST_TAPS, Filtering, Piece
from snugnet.codegen.kernels.floats.product import Product, best_tiling
from snugnet.codegen.kernels.floats.vectors import SIZE, float_lanes
from snugnet.codegen.kernels.floats.winograd import CELLS, FloatWinograd, cell_pitch
from snugnet.ir import ops
from snugnet.plan.calls import Call, Place, Sizer, Sizing
from snugnet.plan.context import Context
from snugnet.plan.layers.floats.recipes import Finish
from snugnet.plan.layers.windows import Phase, extent_of, in_3d, phases_of, window_of

_FEWEST_CHANNELS = 8
_SIDES = (2, 3, 4)
_MOST_CELLS = 12
"""Along one axis, so that a transform stays in registers."""
_WORTH_ITS_WEIGHTS = 0.9
_NEAR_BYTES, _CACHED_BYTES = 256 << 10, 3 << 20
_CACHE_BYTES_PER_CYCLE, _MEMORY_BYTES_PER_CYCLE = 16, 6
_USUAL_SIDE_BY_CHANNELS = 3584
"""Where an image's size is open, its side is taken to be this over the channels, as in a ResNet."""


def _cycles(arithmetic: float, weight_bytes: int, passes: int) -> float:
    """Large weights come from memory, in the first pass over them at least."""
    first = weight_bytes / (_CACHE_BYTES_PER_CYCLE if weight_bytes <= _CACHED_BYTES else _MEMORY_BYTES_PER_CYCLE)
    reading = first + (passes - 1) * weight_bytes / _CACHE_BYTES_PER_CYCLE * (weight_bytes > _NEAR_BYTES)
    return max(arithmetic, reading) + 0.3 * min(arithmetic, reading)


def _phases(op: ops.ConvTranspose) -> list[list[Phase]]:
    """Of the height and of the width."""
    crops = in_3d([before for before, _ in op.pads_for(None) or ()], 0)
    return list(map(phases_of, *window_of(op), crops))[1:]


def _transposed(phases: list[Phase], side: int) -> Filtering:
    stride, pieces, before = len(phases), [], max(phase.before for phase in phases)
    for phase in phases:
        inputs = range(before - phase.before, before - phase.before + side + len(phase.taps) - 1)
        pieces.append(Piece(tuple(inputs), tuple(phase.taps), tuple(range(phase.offset, side * stride, stride))))
    return Filtering(tuple(pieces), side)


def _filterings(op: ops.Convolution, side: int) -> list[Filtering]:
    """Of the height and of the width, or none."""
    axes = list(zip(*window_of(op), strict=True))[1:]
    if any(taps < stride or (gap > 1 and stride > 1) for taps, stride, gap in axes):
        return []
    sides = [side if taps > stride else 1 for taps, stride, _ in axes]
    if not isinstance(op, ops.ConvTranspose):
        return [Filtering.of(outputs, *axis) for outputs, axis in zip(sides, axes, strict=True)]
    fits = all(gap == 1 and taps <= MOST_TAPS * stride for taps, stride, gap in axes)
    return list(map(_transposed, _phases(op), sides)) if fits else []


def lower_winograd(op: ops.Convolution, finish: Finish, context: Context) -> Sizer | None:
    isa, (filters, *kernel, channels) = context.isa, op.filter_shape
    if isa.scarce_memory or op.groups > 1 or len(kernel) > 2 or channels < _FEWEST_CHANNELS:
        return None
    if all(taps <= stride for taps, stride in zip(kernel, op.strides, strict=True)):
        return None
    batch, *known, _ = context.known(op.output)
    sizes = in_3d([size or max(_USUAL_SIDE_BY_CHANNELS // channels, 8) for size in known])[1:]
    pixels = (batch or 1) * math.prod(sizes) / (math.prod(op.strides) if isinstance(op, ops.ConvTranspose) else 1)
    direct = best_tiling(isa, filters, kernel[-1] * channels, math.prod(kernel[:-1]), None, False, True).cycles
    options: dict[FloatWinograd | None, float] = {
        None: _WORTH_ITS_WEIGHTS * _cycles(direct * pixels, op.weights.array.size * SIZE, 1)
    }
    for axes in (_filterings(op, side) for side in _SIDES):
        if not axes or not all(axis.inputs <= axis.cells <= _MOST_CELLS for axis in axes):
            continue
        (down, across), cells = axes, axes[0].cells * axes[1].cells
        tiles = (batch or 1) * down.tiles(sizes[0]) * across.tiles(sizes[1])
        tiling = best_tiling(isa, filters, channels, 1, None if None in known else tiles, True, True)
        parts = float_lanes(isa), cells, channels, filters, (), channels, tiling, Epilogue(cell_pitch(cells, filters))
        product = Product(*parts, biased=False, into_scratch=True)
        each = FloatWinograd(down, across, context.pitch(op.input, channels), product, finish.epilogue)
        options[each] = _cycles(tiles * each.tile_cycles, product.weight_bytes, ceil_div(tiles, each.strip_tiles(isa)))
    if (best := min(options, key=options.__getitem__)) is None or not np.isfinite(op.weights.array).all():
        return None
    pointers = {
        "input": context.place(op.input),
        "bias": context.constant(np.zeros(filters, np.float32) if op.bias is None else op.bias.array),
        CELLS + "weights": context.constant(best.pack(op.filters().reshape(filters, *in_3d(kernel)[1:], channels))),
    }
    return _Transformed(op, best, finish, pointers | finish.pointers)


@dataclass(frozen=True)
class _Transformed:
    op: ops.Convolution
    kernel: FloatWinograd
    finish: Finish
    pointers: dict[str, Place]

    def calls(self, sizing: Sizing) -> list[Call]:
        self.finish.check(sizing)
        extent, kernel = extent_of(self.op, sizing), self.kernel
        if isinstance(self.op, ops.ConvTranspose):
            extent = extent._replace(before=(0, *(max(phase.before for phase in own) for own in _phases(self.op))))
        threads = sizing.threads_for(extent.batch * kernel.tiles(*extent.output[1:]) * kernel.tile_cycles)
        return [Call.of(kernel, self.pointers, {}, kernel.launch(sizing.isa, extent, threads), threads)]
