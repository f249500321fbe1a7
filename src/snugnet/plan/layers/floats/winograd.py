"""When a 3×3 float convolution takes Winograd's form, and with which tiles."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from snugnet.codegen.isa import Isa
from snugnet.codegen.kernel import ceil_div
from snugnet.codegen.kernels.floats.epilogue import Epilogue
from snugnet.codegen.kernels.floats.product import Product, best_tiling
from snugnet.codegen.kernels.floats.vectors import SIZE, float_lanes
from snugnet.codegen.kernels.floats.winograd import CELLS, FloatWinograd, cell_pitch, tiles_along, transform_filters
from snugnet.ir import ops
from snugnet.plan.context import Context
from snugnet.plan.layers.floats.recipes import Finish
from snugnet.plan.layers.windows import extent_of
from snugnet.plan.steps import Place, Sizer, Sizing, Step

_FEWEST_CHANNELS = 8
_WORTH_ITS_WEIGHTS = 0.85
_CACHED_BYTES, _CACHE_BYTES_PER_CYCLE, _MEMORY_BYTES_PER_CYCLE = 1 << 20, 20, 6
_USUAL_WEIGHTS_BY_IMAGE = 3584
"""Where an image's size is open, its side is taken to be this over the channels, as in a ResNet."""


def _cycles(arithmetic: float, weight_bytes: int, passes: int) -> float:
    """Large weights come from memory, in the first pass over them at least."""
    first = weight_bytes / (_CACHE_BYTES_PER_CYCLE if weight_bytes <= _CACHED_BYTES else _MEMORY_BYTES_PER_CYCLE)
    reading = first + (passes - 1) * weight_bytes / _CACHE_BYTES_PER_CYCLE * (weight_bytes > _CACHED_BYTES // 4)
    return max(arithmetic, reading) + 0.3 * min(arithmetic, reading)


def lower_winograd(op: ops.Conv, finish: Finish, context: Context) -> Sizer | None:
    isa, (filters, *_, channels) = context.isa, op.filter_shape
    if op.kernel != (3, 3) or op.strides != (1, 1) or op.groups > 1 or channels < _FEWEST_CHANNELS:
        return None
    if isa.scarce_memory or not np.isfinite(op.weights.array).all():
        return None
    batch, *known, _ = context.known(op.output)
    sizes = [size or max(_USUAL_WEIGHTS_BY_IMAGE // channels, 8) for size in known]
    direct = best_tiling(isa, filters, 3 * channels, 3, None, False, True).cycles * math.prod(sizes) * (batch or 1)
    options: dict[FloatWinograd | None, float] = {
        None: _WORTH_ITS_WEIGHTS * _cycles(direct, op.weights.array.size * SIZE, 1)
    }
    for side in (2, 4):
        tiles = (batch or 1) * math.prod(map(tiles_along, sizes, (side, side), op.dilations))
        product = _product(isa, side, filters, channels, None if None in known else tiles)
        each = FloatWinograd(side, op.dilations, context.pitch(op.input, channels), product, finish.epilogue)
        options[each] = _cycles(tiles * each.tile_cycles, product.weight_bytes, ceil_div(tiles, each.strip_tiles(isa)))
    if (kernel := min(options, key=options.__getitem__)) is None:
        return None
    pointers = {
        "input": context.place(op.input),
        "bias": context.constant(np.zeros(filters, np.float32) if op.bias is None else op.bias.array),
        CELLS + "weights": context.constant(kernel.product.pack(transform_filters(op.filters(), kernel.side))),
    }
    return _Transformed(op, kernel, finish, pointers | finish.pointers)


def _product(isa: Isa, side: int, filters: int, channels: int, tiles: int | None) -> Product:
    tiling, epilogue = best_tiling(isa, filters, channels, 1, tiles, True, True), Epilogue(cell_pitch(side, filters))
    cells = (side + 2) ** 2
    return Product(float_lanes(isa), cells, channels, filters, (), channels, tiling, epilogue, False, into_scratch=True)


@dataclass(frozen=True)
class _Transformed:
    op: ops.Conv
    kernel: FloatWinograd
    finish: Finish
    pointers: dict[str, Place]

    def steps(self, sizing: Sizing) -> list[Step]:
        self.finish.check(sizing)
        extent, kernel = extent_of(self.op, sizing), self.kernel
        threads = sizing.threads_for(extent.batch * math.prod(extent.output) / kernel.side**2 * kernel.tile_cycles)
        return [Step.of(kernel, self.pointers, {}, kernel.launch(sizing.isa, extent, threads), threads)]
