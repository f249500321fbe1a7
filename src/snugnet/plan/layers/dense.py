"""Convolutions, transposed convolutions and fully connected layers, all on one matrix product."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np

from snugnet.codegen.kernels import winograd
from snugnet.codegen.kernels.convolution import Convolution, Pitches, window_runs
from snugnet.codegen.kernels.gemm import Gemm, Layout
from snugnet.codegen.kernels.pointwise import Pointwise
from snugnet.codegen.kernels.staging import Extent, Stager, Window
from snugnet.ir import Array, ops
from snugnet.plan.builder import Builder
from snugnet.plan.fusion import Chain
from snugnet.plan.layers.weighted import Finish, Operands, Weighted, choose_operands, lower_epilogue
from snugnet.plan.layers.windows import extent_of, in_3d, window_of
from snugnet.plan.steps import Binder, NeedsFixedShapes, Sizes, Sizing, Step

_SINGLE_TAP = Window((1, 1, 1), (1, 1, 1), (1, 1, 1))
_WINOGRAD_WINDOW = Window((1, 3, 3), (1, 1, 1), (1, 1, 1))
_WINOGRAD_CHANNELS = 16
_SUMMED_PRODUCTS = 768


class Product(NamedTuple):
    gemm: Gemm
    stager: Stager
    finish: Finish
    pixel_cycles: float
    """Roughly."""


def _product(
    op: Weighted,
    chain: Chain,
    operands: Operands,
    runs: tuple[tuple[int, ...], int],
    builder: Builder,
    filters: Array,
    prefetch: bool = True,
) -> Product:
    """`filters` are the operands' own, or their transform. Without `runs` the pixels are evenly spaced."""
    isa, dot = builder.isa, operands.dot
    groups = op.groups if isinstance(op, ops.Convolution) else 1
    count, channels = len(filters) // groups, filters.shape[-1] * groups
    finish = lower_epilogue(op, chain, operands, builder)
    pixels = builder.known(op.output)[:-1]
    few = all(size in (1, None) for size in pixels[:1]) and all(size == 1 for size in pixels[1:])
    is_direct = filters is operands.filters
    stored = operands.stored(compact=is_direct and (few or isa.compact_weights))
    most_fold = 1 if groups > 1 or not is_direct else 4 if runs[0] else dot.lanes
    adjacent = not runs[0] and groups == 1 and builder.pitch(chain.output, count) == count
    steps = filters[0].size // dot.group
    layout = Layout.for_few_pixels(isa, dot, count) if few else Layout.best(isa, dot, count, steps, most_fold, adjacent)
    gemm = Gemm(
        dot,
        stored,
        groups,
        count,
        *runs,
        layout,
        finish.epilogue,
        row_sums=operands.sum_factor != 0,
        few_pixels=few,
        one_pixel=all(size == 1 for size in pixels),
        prefetch=prefetch and isa.prefetches and not few and filters.size * stored.size > isa.cache_bytes,
    )
    finish.pointers["weights"] = builder.constant(gemm.pack(filters.reshape(len(filters), -1), finish.fields))
    stager = Stager(builder.stored(op.input), dot.activation, channels, builder.pitch(op.input, channels))
    # A lone pixel waits for its weights.
    cycles = groups * gemm.vectors * (gemm.steps + 3) / gemm.layout.fold / (1 if few else 2)
    return Product(gemm, stager, finish, cycles if is_direct else cycles / 4)


def _operands(op: Weighted, builder: Builder) -> Operands:
    """Summing the inputs of a window costs more than 16-bit operands do, unless many filters share the sums."""
    row_sums, run = True, op.weights.sizes[isinstance(op, ops.FullyConnected) and not op.transposed]
    if isinstance(op, ops.Convolution):
        filters, *kernel, depth = op.filter_shape
        row_sums = op.groups == 1 and (math.prod(kernel) == 1 or filters * depth * kernel[-1] > _SUMMED_PRODUCTS)
        _, run = window_runs(window_of(op), op.groups, depth)
    return choose_operands(op, builder.isa.dots_for(run), row_sums)


def expansion(op: ops.Conv, chain: Chain, builder: Builder) -> Product | None:
    """The product of a pointwise layer that reads its input as it is, and so can run inside the next layer."""
    if op.groups > 1 or window_of(op) != _SINGLE_TAP or any(map(any, op.pads_for(None) or ())) or chain.residual:
        return None
    operands = _operands(op, builder)
    depth, dot = operands.filters.shape[-1], operands.dot
    if operands.sum_factor or depth % dot.group or not dot.activation == builder.stored(op.input) == builder.isa.byte:
        return None
    return _product(op, chain, operands, ((), depth), builder, operands.filters, prefetch=False)


def _suits_winograd(op: Weighted, window: Window, operands: Operands, builder: Builder) -> bool:
    """It pays where the operands have 16 bits anyway, and the transforms are shared by enough channels."""
    if not isinstance(op, ops.Conv) or window != _WINOGRAD_WINDOW or op.groups > 1 or op.input.dtype.itemsize > 1:
        return False
    filters, *_, depth = op.filter_shape
    is_wide = operands.dot.group == 2 and operands.dot.lanes > 1 and not builder.isa.compact_weights
    is_roomy = all(size is None or size > 2 for size in builder.known(op.output)[1:-1])
    # The staged inputs are not centred, which at most doubles the sums.
    fits = 2 * np.max(operands.reach) < winograd.LARGEST_SUM
    return bool(is_wide and is_roomy and fits and len(op.strides) == 2 and min(filters, depth) >= _WINOGRAD_CHANNELS)


def _pitches(sizes: tuple[int, ...], pixel_bytes: int, steps: Sizes = (1, 1, 1)) -> Pitches:
    depth, height, width = sizes
    row = width * pixel_bytes
    return Pitches(depth * height * row, height * row * steps[0], row * steps[1], pixel_bytes * steps[2])


def lower_dense(op: Weighted, chain: Chain, builder: Builder) -> Binder:
    isa, operands = builder.isa, _operands(op, builder)
    window = window_of(op) if isinstance(op, ops.Convolution) else _SINGLE_TAP
    filters, pitch = operands.filters, builder.pitch(chain.output, len(operands.filters))
    kernel: Pointwise | Convolution
    if _suits_winograd(op, window, operands, builder):
        runs = (winograd.POSITIONS,), filters.shape[-1]
        product = _product(op, chain, operands, runs, builder, winograd.transform_filters(filters))
        kernel = winograd.Winograd(product.gemm, product.stager, winograd.WINDOW)
    elif isinstance(op, ops.Convolution) and (window != _SINGLE_TAP or any(map(any, op.pads_for(None) or ()))):
        product = _product(op, chain, operands, window_runs(window, op.groups, filters.shape[-1]), builder, filters)
        kernel = Convolution(product.gemm, product.stager, window)
    else:
        product = _product(op, chain, operands, ((), filters.shape[-1]), builder, filters)
        kernel = Pointwise(product.gemm, product.stager, pitch)
    gemm, _, (_, _, pointers, numbers), cycles = product

    def bind(sizing: Sizing) -> list[Step]:
        shape = sizing.shapes[op.output]
        if chain.residual is not None and any(sizing.shapes[value] != shape for value in chain.residual.inputs):
            raise NeedsFixedShapes
        pixels = math.prod(shape[:-1])
        threads = sizing.threads_for(cycles * pixels)
        if isinstance(kernel, Pointwise):
            launch = kernel.launch(isa, pixels, threads)
        else:
            assert isinstance(op, ops.Conv)
            extent = extent_of(op, sizing)
            launch = kernel.launch(
                isa, extent, _pitches(extent.output, pitch * gemm.epilogue.output.type.size), threads
            )
        return [Step.of(kernel, pointers, numbers, launch, threads)]

    return bind


class _Phase(NamedTuple):
    """Along one axis, the outputs at `offset` plus multiples of the stride are a plain convolution with these taps."""

    offset: int
    taps: list[int]
    gap: int
    before: int


def _phases(taps: int, stride: int, gap: int, crop: int) -> list[_Phase]:
    phases = []
    for offset in range(stride):
        own = [tap for tap in reversed(range(taps)) if (offset + crop - tap * gap) % stride == 0]
        spacing = gap // math.gcd(stride, gap) if len(own) > 1 else 1
        phases.append(_Phase(offset, own, spacing, (own[0] * gap - offset - crop) // stride if own else 0))
    return phases


def lower_transposed(op: ops.ConvTranspose, chain: Chain, builder: Builder) -> Binder:
    """One small convolution for each phase of the output."""
    operands, whole = _operands(op, builder), window_of(op)
    filters = operands.filters.reshape(len(operands.filters), *whole.kernel, -1)
    crops = in_3d([before for before, _ in op.pads_for(None) or ()], 0)
    pixel_bytes = builder.pitch(chain.output, len(filters)) * op.output.dtype.itemsize
    parts = []
    for phases in itertools.product(*map(_phases, *whole, crops)):
        own = filters[np.ix_(range(len(filters)), *(phase.taps or [0] for phase in phases))]
        if not all(phase.taps for phase in phases):
            own = np.full_like(own, -operands.sum_factor)
        window = Window(own.shape[1:4], (1, 1, 1), tuple(phase.gap for phase in phases))
        product = _product(
            op, chain, operands._replace(filters=own), window_runs(window, op.groups, own.shape[-1]), builder, own
        )
        parts.append((phases, product, Convolution(product.gemm, product.stager, window)))

    def bind(sizing: Sizing) -> list[Step]:
        batch, source, target, _ = extent_of(op, sizing)
        dense, spaced = _pitches(target, pixel_bytes), _pitches(target, pixel_bytes, whole.strides)
        steps = []
        for phases, product, kernel in parts:
            sizes = tuple(
                len(range(p.offset, n, step)) for p, n, step in zip(phases, target, whole.strides, strict=True)
            )
            if pixels := batch * math.prod(sizes):
                threads = sizing.threads_for(product.pixel_cycles * pixels)
                launch = kernel.launch(
                    builder.isa, Extent(batch, source, sizes, tuple(p.before for p in phases)), spaced, threads
                )
                pointers = product.finish.pointers
                start = pointers["output"].plus(
                    sum(p.offset * pitch for p, pitch in zip(phases, dense[1:], strict=True))
                )
                steps.append(Step.of(kernel, pointers | {"output": start}, product.finish.numbers, launch, threads))
        return steps

    return bind
