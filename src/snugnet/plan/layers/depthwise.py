"""Depthwise convolutions, alone or with the pointwise layer before them."""

from __future__ import annotations

import math

from snugnet.codegen.kernel import even_share
from snugnet.codegen.kernels.depthwise import UNROLLED_TAPS, Depthwise
from snugnet.codegen.kernels.expansion import PREFIX, ExpandedDepthwise
from snugnet.codegen.kernels.staging import Stager
from snugnet.ir import ops
from snugnet.plan.builder import Builder
from snugnet.plan.fusion import Chain
from snugnet.plan.layers.dense import Product, expansion
from snugnet.plan.layers.weighted import Operands, choose_operands, has_kernel, is_depthwise, lower_epilogue
from snugnet.plan.layers.windows import extent_of, window_of
from snugnet.plan.steps import Binder, Sizing, Step

_FEWEST_EXPANDED_COLUMNS = 12


def lower_expanded(first: Chain, second: Chain, builder: Builder) -> Binder | None:
    """Both as one kernel, if they are a pointwise and a depthwise layer whose rows are long enough to fill tiles."""
    isa, pointwise, op = builder.isa, first.head, second.head
    if not (has_kernel(pointwise) and has_kernel(op) and isinstance(pointwise, ops.Conv) and isinstance(op, ops.Conv)):
        return None
    if not is_depthwise(op) or op.filter_shape[0] != op.groups or not builder.only_passes(first.output, op):
        return None
    width = builder.known(op.output)[-2]
    is_light = pointwise.weights.array.size <= isa.cache_bytes // 2
    pays = isa.lanes >= 8 or isa.scarce_memory
    if not pays or not (is_light if width is None else width >= _FEWEST_EXPANDED_COLUMNS):
        return None
    operands = choose_operands(op, isa.depthwise_dots or isa.dots, row_sums=False)
    if not operands.dot.activation == builder.stored(op.input) == isa.byte:
        return None
    product = expansion(pointwise, first, builder)
    return product and _lower(op, second, operands, product, builder)


def lower_depthwise(op: ops.Conv, chain: Chain, builder: Builder) -> Binder:
    operands = choose_operands(op, builder.isa.depthwise_dots or builder.isa.dots, row_sums=False)
    return _lower(op, chain, operands, None, builder)


def _lower(op: ops.Conv, chain: Chain, operands: Operands, product: Product | None, builder: Builder) -> Binder:
    isa, window = builder.isa, window_of(op)
    dot, channels, taps = operands.dot, len(operands.filters), math.prod(window.kernel)
    epilogue, fields, pointers, numbers = lower_epilogue(op, chain, operands, builder)
    pitch = product.stager.pitch if product else builder.pitch(op.input, op.groups)
    stager = Stager(builder.stored(op.input), dot.activation, op.groups, pitch, channels // op.groups)

    height, width = [1, *builder.known(op.output)[1:-1]][-2:]
    shares_taps = dot.group > 1 and dot.lanes > 1 and window.kernel[1] > 1 and taps <= UNROLLED_TAPS
    rows = 2 if shares_taps and height != 1 else 1
    ring_rows = (rows - 1) * window.strides[1] + window.span(1)
    most = max(isa.cache_bytes // (ring_rows * window.strides[2] * stager.pixel_bytes), 4 * window.span(2), 14)
    columns = most if width is None else even_share(width, most, 1)
    if isa.scarce_memory:
        # Whole rows let the layer run in place, and each further pixel of a period is another copy of the weights.
        columns = width or columns
    period = Depthwise.best_period(dot, channels, columns, 1.25 if isa.scarce_memory else 1.04)
    parts = dot, operands.stored(isa.compact_weights), stager, window, epilogue, rows, columns, period
    kernel = ExpandedDepthwise(*parts, product.gemm) if product else Depthwise(*parts)
    pointers["weights"] = builder.constant(kernel.pack(isa, operands.filters, fields))
    cycles = channels * (taps // dot.group + 2) / dot.lanes
    if product:
        own = dict(product.finish.pointers)
        pointers["input"], _ = own.pop("input"), own.pop("output")
        pointers |= {PREFIX + name: place for name, place in own.items()}
        numbers |= {PREFIX + name: number for name, number in product.finish.numbers.items()}
        cycles += product.pixel_cycles * math.prod(window.strides)

    def bind(sizing: Sizing) -> list[Step]:
        threads = sizing.threads_for(math.prod(sizing.shapes[op.output][:-1]) * cycles)
        return [Step.of(kernel, pointers, numbers, kernel.launch(extent_of(op, sizing), threads), threads)]

    return bind
