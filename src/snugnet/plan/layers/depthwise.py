"""Depthwise convolutions."""

from __future__ import annotations

import math

from snugnet.codegen.kernel import even_share
from snugnet.codegen.kernels.depthwise import UNROLLED_TAPS, Depthwise
from snugnet.codegen.kernels.staging import Stager
from snugnet.ir import ops
from snugnet.plan.builder import Builder
from snugnet.plan.fusion import Chain
from snugnet.plan.layers.weighted import choose_operands, lower_epilogue
from snugnet.plan.layers.windows import extent_of, window_of
from snugnet.plan.steps import Binder, Sizing, Step


def lower_depthwise(op: ops.Conv, chain: Chain, builder: Builder) -> Binder:
    isa, window = builder.isa, window_of(op)
    operands = choose_operands(op, isa.depthwise_dots or isa.dots, row_sums=False)
    dot, channels, taps = operands.dot, len(operands.filters), math.prod(window.kernel)
    epilogue, fields, pointers, numbers = lower_epilogue(op, chain, operands, builder)
    source = builder.stored(op.input)
    stager = Stager(source, dot.activation, op.groups, builder.pitch(op.input, op.groups), channels // op.groups)

    height, width = [1, *builder.known(op.output)[1:-1]][-2:]
    rows = (
        2 if dot.group > 1 and dot.lanes > 1 and window.kernel[1] > 1 and taps <= UNROLLED_TAPS and height != 1 else 1
    )
    ring_rows = (rows - 1) * window.strides[1] + window.span(1)
    most = max(isa.cache_bytes // (ring_rows * window.strides[2] * stager.pixel_bytes), 4 * window.span(2), 14)
    columns = most if width is None else even_share(width, most, 1)
    if isa.scarce_memory:
        # Whole rows let the layer run in place, and each further pixel of a period is another copy of the weights.
        columns = width or columns
    period = Depthwise.best_period(dot, channels, columns, 1.25 if isa.scarce_memory else 1.04)
    kernel = Depthwise(dot, operands.stored(isa.compact_weights), stager, window, epilogue, rows, columns, period)
    pointers["weights"] = builder.constant(kernel.pack(isa, operands.filters, fields))

    def bind(sizing: Sizing) -> list[Step]:
        threads = sizing.threads_for(math.prod(sizing.shapes[op.output]) * (taps // dot.group + 2) // dot.lanes)
        return [Step.of(kernel, pointers, numbers, kernel.launch(extent_of(op, sizing), threads), threads)]

    return bind
