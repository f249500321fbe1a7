"""Float depthwise convolutions, alone or with the layers on either side."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from snugnet.codegen.kernels.floats.depthwise import Row, Taps
from snugnet.codegen.kernels.floats.product import Product
from snugnet.codegen.kernels.floats.recipe import Recipe
from snugnet.codegen.kernels.floats.separable import BEFORE, DEPTHWISE, FloatDepthwise, Mapping
from snugnet.codegen.kernels.floats.vectors import float_lanes
from snugnet.ir import ops
from snugnet.plan.calls import Call, Place, Sizer, Sizing
from snugnet.plan.context import Context
from snugnet.plan.float_chains import is_float_map, is_per_channel
from snugnet.plan.fusion import Chain
from snugnet.plan.kinds import has_float_kernel, is_float_depthwise, is_pointwise
from snugnet.plan.layers.floats.dense import product_of
from snugnet.plan.layers.floats.recipes import Finish, finish_of, recipe_of
from snugnet.plan.layers.windows import extent_of, window_of
from snugnet.plan.lowering import Lowered, fuses, lowers

_FEWEST_COLUMNS = 12


@fuses
def lower_float_block(chains: Sequence[Chain], context: Context) -> tuple[int, Sizer] | None:
    position = next((n for n, chain in enumerate(chains[:2]) if is_float_depthwise(chain.head)), None)
    if position is None:
        return None
    middle, op = chains[position], chains[position].head
    assert isinstance(op, ops.Conv)
    if position and not _can_fill_ring(chains[0], op, context):
        return None
    after = next((chain for chain in chains[position + 1 :][:1] if _can_read_row(middle, chain, context)), None)
    return 1 + position + (after is not None), _lower(chains[0] if position else None, middle, after, context)


@lowers(ops.Conv)
def lower_float_depthwise(op: ops.Conv, context: Context) -> Lowered | None:
    return _lower(None, context.chain(op), None, context) if is_float_depthwise(op) else None


def _is_plain_pointwise(chain: Chain) -> bool:
    op = chain.head
    return isinstance(op, ops.Conv) and has_float_kernel(op) and is_pointwise(op) and not is_float_depthwise(op)


def _needs_no_pixel(chain: Chain) -> bool:
    """Whether its epilogue is the same wherever a pixel is written."""
    own, *others = recipe_of(chain.ops)[1]
    return all(is_per_channel(value, own) for value in others)


def _has_rows(op: ops.Conv, sizes: Sequence[int | None], context: Context) -> bool:
    """Whether an image is worth taking a row at a time. Short rows would leave a product's tiles part empty."""
    height, width = [1, *sizes[1:-1]][-2:]
    return height != 1 and (context.isa.scarce_memory or width is None or width >= _FEWEST_COLUMNS)


def _can_fill_ring(chain: Chain, op: ops.Conv, context: Context) -> bool:
    if not context.only_passes(chain.output, op) or not _has_rows(op, context.known(op.input), context):
        return False
    if is_float_map(chain.head):
        operands = recipe_of(chain.ops)[1]
        return [(value.dtype, value.shape) for value in operands] == [(op.input.dtype, op.input.shape)]
    return _is_plain_pointwise(chain) and _needs_no_pixel(chain) and op.filter_shape[0] == op.groups


def _can_read_row(middle: Chain, chain: Chain, context: Context) -> bool:
    assert isinstance(middle.head, ops.Conv)
    if not _is_plain_pointwise(chain) or not context.only_passes(middle.output, chain.head):
        return False
    return _needs_no_pixel(middle) and _has_rows(middle.head, context.known(middle.output), context)


def _row(op: ops.Conv, context: Context) -> Row | None:
    width, output_width = (context.known(value)[-2] for value in (op.input, op.output))
    pads = op.pads_for(op.input.shape)
    return Row(width, output_width, pads[-1][0]) if width and output_width and pads else None


def _lower(first: Chain | None, middle: Chain, last: Chain | None, context: Context) -> Sizer:
    op = middle.head
    assert isinstance(op, ops.Conv)
    channels, row = op.filter_shape[0], _row(op, context)
    pointers: dict[str, Place] = {}

    def note(prefix: str, finish: Finish, weights: Place) -> None:
        own = {"weights": weights, **finish.pointers}
        pointers.update({prefix + name: place for name, place in own.items() if not prefix or name != "output"})

    def product(chain: Chain, prefix: str, pixels: int | None) -> tuple[Product, Finish]:
        assert isinstance(chain.head, ops.Conv)
        filters = chain.head.filters()
        finish = finish_of(chain, len(filters), context)
        result, weights = product_of(chain.head, filters, None, finish.epilogue, pixels, context)
        note(prefix, finish, weights)
        return replace(result, into_scratch=bool(prefix)), finish

    before: Product | Mapping | None = Mapping(Recipe(), op.groups, channels // op.groups)
    source = op.input
    if first is None:
        before = before if channels > op.groups else None
    elif is_float_map(first.head):
        recipe, (source,) = recipe_of(first.ops)
        before = Mapping(recipe, op.groups, channels // op.groups)
    else:
        source, (before, _) = first.head.input, product(first, BEFORE, row and row.input)
    pointers["input"] = context.place(source)
    pitch = context.pitch(source, before.groups * before.run if isinstance(before, Product) else op.groups)

    finish, lanes = finish_of(middle, channels, context), min(float_lanes(context.isa), 1 << channels.bit_length() - 1)
    taps = Taps(lanes, channels, pitch if before is None else channels, window_of(op), finish.epilogue, row)
    bias = np.zeros(channels) if op.bias is None else op.bias.array.reshape(-1)
    note(DEPTHWISE if last else "", finish, context.constant(taps.pack(op.filters(), bias)))
    after, finish = product(last, "", row and row.output) if last else (None, finish)
    return _Depthwise(op, FloatDepthwise(pitch, before, taps, after), finish, pointers)


@dataclass(frozen=True)
class _Depthwise:
    op: ops.Conv
    kernel: FloatDepthwise
    finish: Finish
    pointers: dict[str, Place]

    def calls(self, sizing: Sizing) -> list[Call]:
        self.finish.check(sizing)
        threads = sizing.threads_for(math.prod(sizing.shapes[self.op.output][:-1]) * self.kernel.pixel_cycles)
        launch = self.kernel.launch(extent_of(self.op, sizing), threads, sizing.isa.word.size)
        return [Call.of(self.kernel, self.pointers, {}, launch, threads)]
