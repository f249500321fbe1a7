"""Which integer convolutions gain from Winograd's method, and by how large patches."""

from __future__ import annotations

import math

from snugnet.codegen.kernel import ceil_div
from snugnet.codegen.kernels import winograd
from snugnet.ir import ops
from snugnet.passes.operands import Weighted
from snugnet.plan.context import Context
from snugnet.plan.layers.weighted import Factors, choose_factors

_SIDES = (2, 4)
_FEWEST_CHANNELS = 16
_USUAL_SIZE = 28
"""Stands for one that is open."""
_TRANSFORM_PRODUCTS = 6
"""What a vector of totals costs at each position to store and transform, with its share of the inputs' transform."""
_CACHED_WEIGHTS = 1 << 18
_FETCHING_PATCHES = (2, 6)
"""Weights take as long to fetch as to multiply by so many patches: from the second cache, and from beyond it."""
_LEAST_GAIN = 1.3
"""Over a product of bytes, whose weights are far smaller."""


def winograd_patches(op: Weighted, factors: Factors, context: Context) -> tuple[int, Factors] | None:
    """The side of a patch, and the factors in 16 bits, if that should beat the plain product of `factors`."""
    if not isinstance(op, ops.Conv) or (op.kernel, op.strides, op.dilations) != ((3, 3), (1, 1), (1, 1)):
        return None
    isa, (count, *_, depth) = context.isa, op.filter_shape
    dot, sizes = isa.dots[-1], [size or _USUAL_SIZE for size in context.known(op.output)[1:-1]]
    if op.groups > 1 or op.input.dtype.itemsize > 1 or min(count, depth) < _FEWEST_CHANNELS or min(sizes) < 3:
        return None
    if context.in_bands:
        return None
    if dot.group != 2 or dot.lanes == 1 or isa.compact_weights or (factors.dot != dot and dot.lanes < 8):
        return None

    def products(side: int) -> float:
        """For each vector of filters."""
        patches, positions = math.prod(ceil_div(size, side) for size in sizes), (side + 2) ** 2
        fetching = _FETCHING_PATCHES[positions * count * depth > _CACHED_WEIGHTS]
        return positions * ((patches + fetching) * depth / dot.group + patches * _TRANSFORM_PRODUCTS)

    plain = math.prod(sizes) * 9 * depth / factors.dot.group / (1 if factors.dot == dot else _LEAST_GAIN)
    sides = [side for side in sorted(_SIDES, key=products) if products(side) < plain]
    wide = choose_factors(op, [dot], row_sums=False) if sides else factors
    return next(((side, wide) for side in sides if winograd.is_exact(wide.filters, side)), None)
