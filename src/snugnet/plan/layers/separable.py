"""Depthwise layers on wide vectors, with the pointwise layers on either side where that pays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from snugnet.codegen.kernel import Numbers, round_up
from snugnet.codegen.kernels.separable.kernel import EXPANSION, PROJECTION, Separable
from snugnet.codegen.kernels.separable.taps import Taps, lane_channels
from snugnet.codegen.kernels.staging import Stager
from snugnet.codegen.language import I32, U8
from snugnet.ir import Op, ops
from snugnet.plan.calls import Call, NeedsFixedShapes, Place, Sizer, Sizing
from snugnet.plan.context import Context
from snugnet.plan.fusion import Chain
from snugnet.plan.kinds import has_kernel, is_depthwise, is_pointwise
from snugnet.plan.layers.dense import LoweredGemm, inner_product
from snugnet.plan.layers.weighted import Factors, choose_factors, lower_epilogue
from snugnet.plan.layers.windows import extent_of, window_of
from snugnet.plan.lowering import fuses
from snugnet.reference.quantization import uses_fixed_point

_MOST_IDLE_LANES = 1.35
_MOST_COLUMN_TAPS = 9
_FEWEST_COLUMNS = 4
_LONG_ROW, _FEWEST_LONG_ROWS = 256, 16
_GATHERING_PRODUCTS = 3
"""What it costs to write a vector of bytes and read it back as bundles."""
_FEWEST_PROJECTED_PIXELS = 100


def _factors(op: ops.Conv, context: Context) -> Factors:
    return choose_factors(op, context.isa.dots, row_sums=False)


def _known_size(op: ops.Conv, context: Context) -> tuple[int | None, int | None]:
    height, width = [1, *context.known(op.output)[1:-1]][-2:]
    return height, width


def _left_padding(op: ops.Conv, context: Context) -> int | None:
    pads = op.pads_for(tuple(context.known(op.input)))
    return None if pads is None else pads[-1][0]


def suits_bundles(op: Op, context: Context) -> bool:
    """Whether this is a depthwise layer whose channels fill the lanes, and whose rows fill the bundles."""
    isa = context.isa
    if isa.lanes < 8 or isa.scarce_memory or not (has_kernel(op) and isinstance(op, ops.Conv) and is_depthwise(op)):
        return False
    channels, (height, width) = op.filter_shape[0], _known_size(op, context)
    if channels != op.groups or round_up(channels, isa.lanes) > _MOST_IDLE_LANES * channels:
        return False
    if op.kernel[-1] > _MOST_COLUMN_TAPS or (width or _FEWEST_COLUMNS) < _FEWEST_COLUMNS:
        return False
    # Rows are not cut, so a sound's one long row would fill scratch and leave the other threads idle.
    if height is not None and height < _FEWEST_LONG_ROWS and (width is None or width > _LONG_ROW):
        return False
    return _left_padding(op, context) is not None and _factors(op, context).dot.total == I32


@fuses
def lower_block(chains: Sequence[Chain], context: Context) -> tuple[int, Sizer] | None:
    position = next((n for n, chain in enumerate(chains[:2]) if suits_bundles(chain.head, context)), None)
    if position is None:
        return None
    middle, first = chains[position], chains[0] if position else None
    if first and not _can_expand(first, middle, context):
        return None
    last = next((chain for chain in chains[position + 1 :][:1] if _can_project(middle, chain, context)), None)
    return 1 + position + (last is not None), lower_separable(first, middle, last, context)


def _can_join(writer: Chain, reader: Chain, pointwise: Op, context: Context) -> bool:
    """Whether bytes pass from one to the other alone, and all of their operators round in the same mode."""
    if not (has_kernel(pointwise) and isinstance(pointwise, ops.Conv) and is_pointwise(pointwise)):
        return False
    modes = {uses_fixed_point(op) for chain in (writer, reader) for op in (chain.head, chain.residual) if op}
    is_bytes = all(value.dtype.itemsize == 1 for value in (writer.head.input, reader.output))
    passes = context.only_passes(writer.output, reader.head) and context.stored(writer.output) == U8
    return pointwise.groups == 1 and len(modes) == 1 and is_bytes and passes


def _can_expand(first: Chain, middle: Chain, context: Context) -> bool:
    op = middle.head
    assert isinstance(op, ops.Conv)
    if first.residual or not _can_join(first, middle, first.head, context):
        return False
    width, weights, isa = context.known(op.input)[-2], first.head.inputs[1], context.isa
    if width is None:
        return weights.array.size <= isa.cache_bytes // 2
    # The pixels that fill a row's last bundle are computed in vain.
    products = weights.array.size / op.groups / isa.dots[0].group
    return -width % _factors(op, context).dot.group * products <= _GATHERING_PRODUCTS * width


def _can_project(middle: Chain, last: Chain, context: Context) -> bool:
    """A small image has heavy weights, which threads had better share out."""
    assert isinstance(middle.head, ops.Conv)
    height, width = _known_size(middle.head, context)
    is_small = height is not None and width is not None and height * width < _FEWEST_PROJECTED_PIXELS
    return not is_small and _can_join(middle, last, last.head, context)


def lower_separable(first: Chain | None, middle: Chain, last: Chain | None, context: Context) -> Sizer:
    op, isa = middle.head, context.isa
    assert isinstance(op, ops.Conv)
    factors, window, channels = _factors(op, context), window_of(op), op.groups
    epilogue, fields, pointers, numbers = lower_epilogue(op, middle, factors, context)

    def pointwise(chain: Chain, prefix: str, end: str) -> LoweredGemm:
        """`end` is the block's own pointer that the layer reads or writes."""
        order = lane_channels(isa, factors.dot, channels) if chain is first else None
        product = inner_product(chain, context, order, prefetch=chain is last)
        own = product.finish.pointers
        pointers[end] = own[end]
        pointers.update(
            {prefix + name: place for name, place in own.items() if name not in {"input", "output"} - {end}}
        )
        numbers.update({prefix + name: number for name, number in product.finish.numbers.items()})
        return product

    expansion = first and pointwise(first, EXPANSION, "input")
    projection = last and pointwise(last, PROJECTION, "output")
    written = projection.stager.target if projection else epilogue.output.type
    tile = Taps.best_tile(isa, factors.dot, _known_size(op, context)[1])
    taps = Taps(factors.dot, window, _left_padding(op, context) or 0, epilogue, written, tile)
    pointers["weights"] = context.constant(taps.pack(isa, factors.filters, fields))

    stager = Stager(context.stored(op.input), factors.dot.activation, channels, context.pitch(op.input, channels))
    output, widths = (last or middle).output, (context.known(op.input)[-2], context.known(op.output)[-2])
    kernel = Separable(
        expansion.stager if expansion else stager,
        expansion.gemm if expansion else None,
        taps,
        channels,
        projection.gemm if projection else None,
        context.pitch(output, context.channels(output)),
        (widths[0], widths[1]) if widths[0] and widths[1] else None,
    )
    cycles = channels * (taps.products + 3) / factors.dot.lanes / 2
    cycles += expansion.pixel_cycles * math.prod(window.strides) if expansion else 0
    cycles += projection.pixel_cycles if projection else 0
    return _Separable(op, last and last.residual, kernel, pointers, numbers, cycles)


@dataclass(frozen=True)
class _Separable:
    op: ops.Conv
    residual: ops.Binary | None
    kernel: Separable
    pointers: dict[str, Place]
    numbers: Numbers
    pixel_cycles: float

    def calls(self, sizing: Sizing) -> list[Call]:
        if self.residual is not None and len({sizing.shapes[value] for value in self.residual.inputs}) > 1:
            raise NeedsFixedShapes
        threads = sizing.threads_for(math.prod(sizing.shapes[self.op.output][:-1]) * self.pixel_cycles)
        launch = self.kernel.launch(sizing.isa, extent_of(self.op, sizing), threads)
        return [Call.of(self.kernel, self.pointers, self.numbers, launch, threads)]
