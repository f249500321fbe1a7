"""Convolutions, transposed convolutions and fully connected layers, all on one matrix product."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from snugnet.codegen.isa import Isa
from snugnet.codegen.kernels import winograd
from snugnet.codegen.kernels.convolution import Convolution, window_runs
from snugnet.codegen.kernels.gemm import Gemm, Layout
from snugnet.codegen.kernels.pointwise import Pointwise
from snugnet.codegen.kernels.separable.bundles import BLOCK_VECTORS
from snugnet.codegen.kernels.staging import Extent, Stager, Window
from snugnet.codegen.kernels.strips import Pitches
from snugnet.codegen.language import I32
from snugnet.ir import Array, ops
from snugnet.passes.engine import Declined
from snugnet.passes.operands import Weighted
from snugnet.plan.calls import Call, NeedsFixedShapes, Sizing
from snugnet.plan.context import Context
from snugnet.plan.fusion import Chain
from snugnet.plan.kinds import refusal
from snugnet.plan.layers.weighted import Factors, Finish, choose_factors, lower_epilogue, wide_dot
from snugnet.plan.layers.windows import Phase, extent_of, in_3d, phases_of, window_of
from snugnet.plan.layers.winograd import winograd_patches
from snugnet.plan.lowering import Lowered, lowers

_SINGLE_TAP = Window((1, 1, 1), (1, 1, 1), (1, 1, 1))
_SUMMED_PRODUCTS = 768
_CROSSING_MARGIN = 2


class LoweredGemm(NamedTuple):
    gemm: Gemm
    stager: Stager
    finish: Finish
    pixel_cycles: float
    """Roughly."""


def _product(
    op: Weighted,
    chain: Chain,
    factors: Factors,
    runs: tuple[tuple[int, ...], int],
    context: Context,
    filters: Array,
    prefetch: bool = True,
    order: Array | None = None,
) -> LoweredGemm:
    """`filters` are the factors' own, or their transform. Without `runs` the pixels are evenly spaced.

    With an `order`, the product writes bundles, and its lanes have those of the filters.
    """
    isa, dot = context.isa, factors.dot
    groups = op.groups if isinstance(op, ops.Convolution) else 1
    count, channels = len(filters) // groups, filters.shape[-1] * groups
    finish = lower_epilogue(op, chain, factors, context)
    pixels = context.known(op.output)[:-1]
    few = all(size in (1, None) for size in pixels[:1]) and all(size == 1 for size in pixels[1:])
    is_direct = filters is factors.filters
    stored = factors.stored(compact=is_direct and (few or isa.compact_weights))
    most_fold = 1 if groups > 1 or not is_direct else 4 if runs[0] else dot.lanes
    adjacent = not runs[0] and groups == 1 and context.pitch(chain.output, count) == count
    steps = filters[0].size // dot.group
    layout = Layout.for_few_pixels(isa, dot, count) if few else Layout.best(isa, dot, count, steps, most_fold, adjacent)
    if order is not None:
        count, layout, filters = len(order), Layout(min(BLOCK_VECTORS, len(order) // dot.lanes)), filters[order]
        finish.fields.update({name: values[order] for name, values in finish.fields.items()})
    gemm = Gemm(
        dot,
        stored,
        groups,
        count,
        *runs,
        layout,
        finish.epilogue,
        row_sums=factors.sum_factor != 0,
        few_pixels=few,
        one_pixel=all(size == 1 for size in pixels),
        prefetch=prefetch and isa.prefetches and not few and filters.size * stored.size > isa.cache_bytes,
        wide=factors.wide,
    )
    if is_direct and _suits_crossing(op, gemm, isa):
        gemm = replace(gemm, crossed=True, row_sums=True)
        finish.fields["bias"] = finish.fields["bias"] - gemm.crossed_excess(filters)
    finish.pointers["weights"] = context.constant(gemm.pack(filters.reshape(len(filters), -1), finish.fields))
    stager = Stager(context.stored(op.input), dot.activation, channels, context.pitch(op.input, channels))
    # A lone pixel waits for its weights.
    cycles = groups * gemm.vectors * (gemm.steps + 3) / gemm.layout.fold / (1 if few else 2)
    return LoweredGemm(gemm, stager, finish, cycles)


def _suits_crossing(op: Weighted, gemm: Gemm, isa: Isa) -> bool:
    """It saves a sixth of the multiplying, and costs a sum for each pixel and an addition for each total."""
    is_plain = gemm.groups == gemm.layout.fold == 1 and gemm.stored == gemm.dot.activation and not gemm.row_sums
    if not isa.crosses_products or not is_plain or gemm.few_pixels or op.input.dtype.itemsize > 1 or gemm.run < 16:
        return False
    runs = gemm.steps // gemm.run_steps
    cost = runs * (2 + gemm.run // 16) + 12 + 2 * gemm.vectors
    return gemm.vectors * gemm.steps / 3 > _CROSSING_MARGIN * cost


def _factors(op: Weighted, context: Context) -> Factors:
    """Summing the inputs of a window costs more than 16-bit operands do, unless many filters share the sums."""
    row_sums, run = True, op.weights.sizes[isinstance(op, ops.FullyConnected) and not op.transposed]
    if isinstance(op, ops.Convolution):
        filters, *kernel, depth = op.filter_shape
        row_sums = op.groups == 1 and (math.prod(kernel) == 1 or filters * depth * kernel[-1] > _SUMMED_PRODUCTS)
        _, run = window_runs(window_of(op), op.groups, depth)
    factors, dot = choose_factors(op, context.isa.dots_for(run), row_sums), wide_dot(context.isa)
    return factors if factors.dot.total == I32 else factors._replace(dot=dot, wide=dot.total == I32)


def inner_product(chain: Chain, context: Context, order: Array | None = None, prefetch: bool = False) -> LoweredGemm:
    """Of a pointwise layer that runs inside a depthwise layer's kernel. `order` is as for `_product`."""
    op = chain.head
    assert isinstance(op, ops.Conv)
    factors = _factors(op, context)
    return _product(op, chain, factors, ((), factors.filters.shape[-1]), context, factors.filters, prefetch, order)


@lowers(ops.Convolution, ops.FullyConnected)
def lower_dense(op: Weighted, context: Context) -> Lowered:
    if reason := refusal(op):
        return Declined(reason)
    chain, factors = context.chain(op), _factors(op, context)
    window = window_of(op) if isinstance(op, ops.Convolution) else _SINGLE_TAP
    filters, pitch = factors.filters, context.pitch(chain.output, len(factors.filters))
    kernel: Pointwise | Convolution
    if patches := winograd_patches(op, factors, context):
        side, factors = patches
        runs = ((side + 2) ** 2,), filters.shape[-1]
        product = _product(op, chain, factors, runs, context, winograd.transform_filters(factors.filters, side))
        product = product._replace(pixel_cycles=product.pixel_cycles / side**2)
        kernel = winograd.Winograd(product.gemm, product.stager, winograd.patch_window(side))
    elif isinstance(op, ops.Convolution) and (window != _SINGLE_TAP or any(map(any, op.pads_for(None) or ()))):
        product = _product(op, chain, factors, window_runs(window, op.groups, filters.shape[-1]), context, filters)
        kernel = Convolution(product.gemm, product.stager, window)
    else:
        product = _product(op, chain, factors, ((), filters.shape[-1]), context, filters)
        kernel = Pointwise(product.gemm, product.stager, pitch)
    return _Dense(op, chain.residual, kernel, product, pitch * product.gemm.epilogue.output.type.size)


@dataclass(frozen=True)
class _Dense:
    op: Weighted
    residual: ops.Binary | None
    kernel: Pointwise | Convolution
    product: LoweredGemm
    pixel_bytes: int

    def calls(self, sizing: Sizing) -> list[Call]:
        shape, finish = sizing.shapes[self.op.output], self.product.finish
        if self.residual is not None and any(sizing.shapes[value] != shape for value in self.residual.inputs):
            raise NeedsFixedShapes
        pixels = math.prod(shape[:-1])
        threads = sizing.threads_for(self.product.pixel_cycles * pixels)
        if isinstance(self.kernel, Pointwise):
            launch = self.kernel.launch(sizing.isa, pixels, threads)
        else:
            assert isinstance(self.op, ops.Conv)
            extent = extent_of(self.op, sizing)
            launch = self.kernel.launch(sizing.isa, extent, Pitches.of(extent.output, self.pixel_bytes), threads)
        return [Call.of(self.kernel, finish.pointers, finish.numbers, launch, threads)]


@lowers(ops.ConvTranspose)
def lower_transposed(op: ops.ConvTranspose, context: Context) -> Lowered:
    """One small convolution for each phase of the output."""
    if reason := refusal(op):
        return Declined(reason)
    chain, factors, whole = context.chain(op), _factors(op, context), window_of(op)
    filters = factors.filters.reshape(len(factors.filters), *whole.kernel, -1)
    crops = in_3d([before for before, _ in op.pads_for(None) or ()], 0)
    pixel_bytes = context.pitch(chain.output, len(filters)) * op.output.dtype.itemsize
    parts = []
    for phases in itertools.product(*map(phases_of, *whole, crops)):
        own = filters[np.ix_(range(len(filters)), *(phase.taps or [0] for phase in phases))]
        if not all(phase.taps for phase in phases):
            own = np.full_like(own, -factors.sum_factor)
        window = Window(own.shape[1:4], (1, 1, 1), tuple(phase.gap for phase in phases))
        product = _product(
            op, chain, factors._replace(filters=own), window_runs(window, op.groups, own.shape[-1]), context, own
        )
        parts.append((phases, product, Convolution(product.gemm, product.stager, window)))
    return _Transposed(op, parts, pixel_bytes)


@dataclass(frozen=True)
class _Transposed:
    op: ops.ConvTranspose
    parts: list[tuple[tuple[Phase, ...], LoweredGemm, Convolution]]
    pixel_bytes: int

    def calls(self, sizing: Sizing) -> list[Call]:
        (batch, source, target, _), strides = extent_of(self.op, sizing), in_3d(self.op.strides)
        dense, spaced = Pitches.of(target, self.pixel_bytes), Pitches.of(target, self.pixel_bytes, strides)
        calls = []
        for phases, product, kernel in self.parts:
            sizes = tuple(len(range(p.offset, n, step)) for p, n, step in zip(phases, target, strides, strict=True))
            if pixels := batch * math.prod(sizes):
                threads = sizing.threads_for(product.pixel_cycles * pixels)
                extent = Extent(batch, source, sizes, tuple(phase.before for phase in phases))
                launch, pointers = kernel.launch(sizing.isa, extent, spaced, threads), product.finish.pointers
                start = pointers["output"].plus(dense.offset([phase.offset for phase in phases]))
                calls.append(Call.of(kernel, pointers | {"output": start}, product.finish.numbers, launch, threads))
        return calls
