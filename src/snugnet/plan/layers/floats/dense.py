"""Float convolutions, transposed convolutions and fully connected layers."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import numpy as np

from snugnet.codegen.kernels.convolution import window_runs
from snugnet.codegen.kernels.floats.dense import FloatConvolution, FloatPointwise
from snugnet.codegen.kernels.floats.epilogue import Epilogue
from snugnet.codegen.kernels.floats.product import Product, best_tiling
from snugnet.codegen.kernels.floats.vectors import float_lanes
from snugnet.codegen.kernels.staging import Extent, Stager, Window
from snugnet.codegen.kernels.strips import Pitches
from snugnet.codegen.language import F32
from snugnet.ir import Array, ops
from snugnet.passes.operands import Weighted
from snugnet.plan.calls import Call, Place, Sizing
from snugnet.plan.context import Context
from snugnet.plan.kinds import has_float_kernel, is_float_depthwise, is_pointwise
from snugnet.plan.layers.floats.recipes import Finish, finish_of
from snugnet.plan.layers.floats.winograd import lower_winograd
from snugnet.plan.layers.windows import Phase, extent_of, in_3d, phases_of, window_of
from snugnet.plan.lowering import Lowered, lowers


def filters_of(op: Weighted) -> Array:
    if isinstance(op, ops.Convolution):
        return op.filters()
    return op.weights.array.T if op.transposed else op.weights.array


def pixels_of(op: Weighted, context: Context) -> int | None:
    """Those of one image, if they are known. The batch is usually 1 where it is open."""
    sizes = context.known(op.output)[:-1]
    return None if None in sizes[1:] else math.prod(size or 1 for size in sizes)


def product_of(
    op: Weighted, filters: Array, window: Window | None, epilogue: Epilogue, pixels: int | None, context: Context
) -> tuple[Product, Place]:
    """With its packed weights. Without a `window` its pixels are evenly spaced. It sweeps so many `pixels` at once."""
    groups, depth = op.groups if isinstance(op, ops.Convolution) else 1, filters.shape[-1]
    runs, run = window_runs(window, groups, depth) if window else ((), depth)
    count, isa = len(filters) // groups, context.isa
    tiling = best_tiling(isa, count, run, math.prod(runs), pixels, window is None, True)
    product = Product(float_lanes(isa), groups, depth, count, runs, run, tiling, epilogue)
    return product, context.constant(product.pack(filters, None if op.bias is None else op.bias.array))


def _convolution(op: ops.Convolution, product: Product, window: Window, context: Context) -> FloatConvolution:
    channels = op.groups * op.filter_shape[-1]
    return FloatConvolution(product, Stager(F32, F32, channels, context.pitch(op.input, channels)), window)


@lowers(ops.Conv, ops.FullyConnected)
def lower_float_dense(op: Weighted, context: Context) -> Lowered | None:
    if not has_float_kernel(op) or is_float_depthwise(op):
        return None
    filters = filters_of(op)
    finish, pixels = finish_of(context.chain(op), len(filters), context), pixels_of(op, context)
    if isinstance(op, ops.Conv) and (quicker := lower_winograd(op, finish, context)):
        return quicker
    kernel: FloatPointwise | FloatConvolution
    if isinstance(op, ops.Conv) and not is_pointwise(op):
        few = pixels if pixels and pixels <= 64 else None
        product, weights = product_of(op, filters, window_of(op), finish.epilogue, few, context)
        kernel = _convolution(op, product, window_of(op), context)
    else:
        product, weights = product_of(op, filters, None, finish.epilogue, pixels, context)
        kernel = FloatPointwise(product, context.pitch(op.input, product.groups * product.run))
    return _Dense(op, kernel, finish, {"input": context.place(op.input), "weights": weights, **finish.pointers})


@dataclass(frozen=True)
class _Dense:
    op: Weighted
    kernel: FloatPointwise | FloatConvolution
    finish: Finish
    pointers: dict[str, Place]

    def calls(self, sizing: Sizing) -> list[Call]:
        self.finish.check(sizing)
        pixels = math.prod(sizing.shapes[self.op.output][:-1])
        threads = sizing.threads_for(self.kernel.product.pixel_cycles * pixels)
        if isinstance(self.kernel, FloatPointwise):
            launch = self.kernel.launch(sizing.isa, pixels, threads)
        else:
            assert isinstance(self.op, ops.Conv)
            extent = extent_of(self.op, sizing)
            launch = self.kernel.launch(sizing.isa, extent, Pitches.of(extent.output), threads)
        return [Call.of(self.kernel, self.pointers, {}, launch, threads)]


@lowers(ops.ConvTranspose)
def lower_float_transposed(op: ops.ConvTranspose, context: Context) -> Lowered | None:
    """One small convolution for each phase of the output."""
    if not has_float_kernel(op):
        return None
    whole, count = window_of(op), op.filter_shape[0]
    filters, finish = op.filters().reshape(count, *whole.kernel, -1), finish_of(context.chain(op), count, context)
    if quicker := lower_winograd(op, finish, context):
        return quicker
    crops = in_3d([before for before, _ in op.pads_for(None) or ()], 0)
    parts = []
    for phases in itertools.product(*map(phases_of, *whole, crops)):
        own = filters[np.ix_(range(count), *(phase.taps or [0] for phase in phases))]
        window = Window(own.shape[1:4], (1, 1, 1), tuple(phase.gap for phase in phases))
        product, weights = product_of(op, own, window, finish.epilogue, None, context)
        parts.append((phases, _convolution(op, product, window, context), weights))
    return _Transposed(op, finish, context.place(op.input), parts)


@dataclass(frozen=True)
class _Transposed:
    op: ops.ConvTranspose
    finish: Finish
    source: Place
    parts: list[tuple[tuple[Phase, ...], FloatConvolution, Place]]

    def calls(self, sizing: Sizing) -> list[Call]:
        self.finish.check(sizing)
        (batch, source, target, _), strides = extent_of(self.op, sizing), in_3d(self.op.strides)
        calls = []
        for phases, kernel, weights in self.parts:
            sizes = tuple(len(range(p.offset, n, step)) for p, n, step in zip(phases, target, strides, strict=True))
            if pixels := batch * math.prod(sizes):
                threads = sizing.threads_for(kernel.product.pixel_cycles * pixels)
                # A phase with no tap has only its bias, so its window is put on the padding.
                before = tuple(p.before if p.taps else n for p, n in zip(phases, sizes, strict=True))
                launch = kernel.launch(
                    sizing.isa, Extent(batch, source, sizes, before), Pitches.of(target, 1, strides), threads
                )
                start = Pitches.of(target).offset([phase.offset for phase in phases])
                pointers = {"input": self.source, "weights": weights, **self.finish.moved(start)}
                calls.append(Call.of(kernel, pointers, {}, launch, threads))
        return calls
