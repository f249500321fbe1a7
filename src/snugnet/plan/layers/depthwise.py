"""Depthwise convolutions, alone or with the pointwise layer before them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from snugnet.codegen.kernel import Numbers, even_share
from snugnet.codegen.kernels.depthwise import UNROLLED_TAPS, Depthwise
from snugnet.codegen.kernels.expansion import PREFIX, ExpandedDepthwise
from snugnet.codegen.kernels.staging import Stager
from snugnet.ir import ops
from snugnet.passes.engine import Declined
from snugnet.plan.calls import Call, Place, Sizer, Sizing
from snugnet.plan.context import Context
from snugnet.plan.fusion import Chain
from snugnet.plan.kinds import has_kernel, is_depthwise, is_pointwise, refusal
from snugnet.plan.layers.dense import LoweredGemm, inner_product
from snugnet.plan.layers.separable import lower_separable, suits_bundles
from snugnet.plan.layers.weighted import Factors, choose_factors, lower_epilogue
from snugnet.plan.layers.windows import extent_of, window_of
from snugnet.plan.lowering import Lowered, fuses, lowers
from snugnet.reference.quantization import uses_fixed_point

_FEWEST_EXPANDED_COLUMNS = 12


@fuses
def lower_expanded(chains: Sequence[Chain], context: Context) -> tuple[int, Sizer] | None:
    """A pointwise and a depthwise layer as one kernel, if their rows are long enough to fill tiles."""
    if len(chains) < 2:
        return None
    first, second, *_ = chains
    isa, pointwise, op = context.isa, first.head, second.head
    if not (has_kernel(pointwise) and has_kernel(op) and isinstance(pointwise, ops.Conv) and isinstance(op, ops.Conv)):
        return None
    if not is_depthwise(op) or op.filter_shape[0] != op.groups or not context.only_passes(first.output, op):
        return None
    if not is_pointwise(pointwise) or pointwise.groups > 1 or first.residual or suits_bundles(op, context):
        return None
    width = context.known(op.output)[-2]
    is_light = pointwise.weights.array.size <= isa.cache_bytes // 2
    pays = isa.lanes >= 8 or isa.scarce_memory
    if not pays or not (is_light if width is None else width >= _FEWEST_EXPANDED_COLUMNS):
        return None
    # The two would need different rounding modes.
    if uses_fixed_point(op) != uses_fixed_point(pointwise):
        return None
    factors = choose_factors(op, isa.depthwise_dots or isa.dots, row_sums=False)
    ring, stored = factors.dot.activation, context.stored(op.input)
    if stored != isa.byte or pointwise.input.dtype.itemsize > 1 or (ring.bits == 8 and ring != stored):
        return None
    return 2, _lower(op, second, factors, inner_product(first, context), context)


@lowers(ops.Conv)
def lower_depthwise(op: ops.Conv, context: Context) -> Lowered:
    if (reason := refusal(op)) or not is_depthwise(op):
        return Declined(reason or "it is not depthwise")
    if suits_bundles(op, context):
        return lower_separable(None, context.chain(op), None, context)
    factors = choose_factors(op, context.isa.depthwise_dots or context.isa.dots, row_sums=False)
    return _lower(op, context.chain(op), factors, None, context)


def _lower(op: ops.Conv, chain: Chain, factors: Factors, product: LoweredGemm | None, context: Context) -> Sizer:
    isa, window = context.isa, window_of(op)
    dot, channels, taps = factors.dot, len(factors.filters), math.prod(window.kernel)
    epilogue, fields, pointers, numbers = lower_epilogue(op, chain, factors, context)
    pitch = product.stager.pitch if product else context.pitch(op.input, op.groups)
    stager = Stager(context.stored(op.input), dot.activation, op.groups, pitch, channels // op.groups)

    height, width = [1, *context.known(op.output)[1:-1]][-2:]
    shares_taps = dot.group > 1 and dot.lanes > 1 and window.kernel[1] > 1 and taps <= UNROLLED_TAPS
    rows = 2 if shares_taps and height != 1 else 1
    ring_rows = (rows - 1) * window.strides[1] + window.span(1)
    most = max(isa.cache_bytes // (ring_rows * window.strides[2] * stager.pixel_bytes), 4 * window.span(2), 14)
    columns = most if width is None else even_share(width, most, 1)
    if isa.scarce_memory:
        # Whole rows let the layer run in place, and each further pixel of a period is another copy of the weights.
        columns = width or columns
    period = Depthwise.best_period(dot, channels, columns, 1.25 if isa.scarce_memory else 1.04)
    parts = dot, factors.stored(isa.compact_weights), stager, window, epilogue, rows, columns, period
    kernel = Depthwise(*parts)
    if product:
        widened = product.gemm.epilogue._replace(widened=dot.activation if dot.activation.bits > 8 else None)
        kernel = ExpandedDepthwise(*parts, replace(product.gemm, epilogue=widened), product.stager)
    pointers["weights"] = context.constant(kernel.pack(isa, factors.filters, fields))
    cycles = channels * (taps // dot.group + 2) / dot.lanes
    if product:
        own = dict(product.finish.pointers)
        pointers["input"], _ = own.pop("input"), own.pop("output")
        pointers |= {PREFIX + name: place for name, place in own.items()}
        numbers |= {PREFIX + name: number for name, number in product.finish.numbers.items()}
        cycles += product.pixel_cycles * math.prod(window.strides)
    return _Depthwise(op, kernel, pointers, numbers, cycles)


@dataclass(frozen=True)
class _Depthwise:
    op: ops.Conv
    kernel: Depthwise
    pointers: dict[str, Place]
    numbers: Numbers
    pixel_cycles: float

    def calls(self, sizing: Sizing) -> list[Call]:
        threads = sizing.threads_for(math.prod(sizing.shapes[self.op.output][:-1]) * self.pixel_cycles)
        launch = self.kernel.launch(extent_of(self.op, sizing), threads)
        return [Call.of(self.kernel, self.pointers, self.numbers, launch, threads)]
