"""Convolutions, transposed convolutions and fully connected layers, all on one matrix product."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np

from snugnet.codegen.kernels.convolution import Convolution, Pitches, window_runs
from snugnet.codegen.kernels.gemm import Gemm
from snugnet.codegen.kernels.pointwise import Pointwise
from snugnet.codegen.kernels.staging import Extent, Stager, Window
from snugnet.ir import ops
from snugnet.plan.builder import Builder
from snugnet.plan.fusion import Chain
from snugnet.plan.layers.weighted import Finish, Operands, Weighted, choose_operands, lower_epilogue
from snugnet.plan.layers.windows import extent_of, in_3d, window_of
from snugnet.plan.steps import Binder, NeedsFixedShapes, Sizes, Sizing, Step

_SINGLE_TAP = Window((1, 1, 1), (1, 1, 1), (1, 1, 1))


class _Product(NamedTuple):
    gemm: Gemm
    stager: Stager
    finish: Finish

    def cycles(self, pixels: int) -> int:
        """Roughly. A lone pixel waits for its weights."""
        gemm = self.gemm
        return max(pixels, 2) * gemm.groups * -(-gemm.filters // gemm.dot.lanes) * (gemm.steps + 3) // 2


def _product(op: Weighted, chain: Chain, operands: Operands, window: Window, builder: Builder) -> _Product:
    isa, dot, filters = builder.isa, operands.dot, operands.filters
    groups = op.groups if isinstance(op, ops.Convolution) else 1
    count, depth = len(filters) // groups, filters.shape[-1]
    finish = lower_epilogue(op, chain, operands, builder)
    runs, run = window_runs(window, groups, depth)
    pixels = builder.known(op.output)[:-1]
    lone = all(size == 1 for size in pixels)
    few = all(size in (1, None) for size in pixels[:1]) and all(size == 1 for size in pixels[1:])
    stored = operands.stored(compact=few or isa.compact_weights)
    gemm = Gemm(
        dot,
        stored,
        groups,
        count,
        () if window == _SINGLE_TAP and not isinstance(op, ops.ConvTranspose) and not _pads(op) else runs,
        run,
        Gemm.best_width(isa, dot, count),
        finish.epilogue,
        row_sums=operands.sum_factor != 0,
        few_pixels=lone,
        prefetch=isa.prefetches and not few and filters.size * stored.size > isa.cache_bytes,
    )
    finish.pointers["weights"] = builder.constant(gemm.pack(filters.reshape(len(filters), -1), finish.fields))
    channels = depth * groups
    return _Product(
        gemm, Stager(builder.stored(op.input), dot.activation, channels, builder.pitch(op.input, channels)), finish
    )


def _pads(op: Weighted) -> bool:
    return isinstance(op, ops.Convolution) and not isinstance(op.padding, ops.Same) and any(map(any, op.padding))


def _operands(op: Weighted, builder: Builder) -> Operands:
    return choose_operands(op, builder.isa.dots, row_sums=not isinstance(op, ops.Convolution) or op.groups == 1)


def _pitches(sizes: tuple[int, ...], pixel_bytes: int, steps: Sizes = (1, 1, 1)) -> Pitches:
    depth, height, width = sizes
    row = width * pixel_bytes
    return Pitches(depth * height * row, height * row * steps[0], row * steps[1], pixel_bytes * steps[2])


def lower_dense(op: Weighted, chain: Chain, builder: Builder) -> Binder:
    isa, operands = builder.isa, _operands(op, builder)
    window = window_of(op) if isinstance(op, ops.Convolution) else _SINGLE_TAP
    product = _product(op, chain, operands, window, builder)
    gemm, stager, (_, _, pointers, numbers) = product
    pitch = builder.pitch(chain.output, len(operands.filters))
    kernel = Convolution(gemm, stager, window) if gemm.runs else Pointwise(gemm, stager, pitch)

    def bind(sizing: Sizing) -> list[Step]:
        shape = sizing.shapes[op.output]
        if chain.residual is not None and any(sizing.shapes[value] != shape for value in chain.residual.inputs):
            raise NeedsFixedShapes
        pixels = math.prod(shape[:-1])
        threads = sizing.threads_for(product.cycles(pixels))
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
        product = _product(op, chain, operands._replace(filters=own), window, builder)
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
                threads = sizing.threads_for(product.cycles(pixels))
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
