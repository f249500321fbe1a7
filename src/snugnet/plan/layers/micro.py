"""Convolutions and fully connected layers of known sizes, on a microcontroller. The other kernels take the rest."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from snugnet.codegen.isa import Dot
from snugnet.codegen.kernel import Numbers
from snugnet.codegen.kernels.micro.cores import Core, core_of
from snugnet.codegen.kernels.micro.dense import Filters, MicroDense
from snugnet.codegen.kernels.micro.depthwise import MicroDepthwise, Taps
from snugnet.codegen.kernels.micro.finish import Finisher
from snugnet.codegen.kernels.micro.windows import Windows
from snugnet.codegen.kernels.scaling import Fields
from snugnet.codegen.kernels.staging import Extent, Window
from snugnet.codegen.language import I8, I16, I32, Type
from snugnet.ir import is_quantized, ops
from snugnet.passes.operands import Weighted
from snugnet.plan.calls import Call, Place, Sizer, Sizing
from snugnet.plan.context import Context
from snugnet.plan.fusion import Chain
from snugnet.plan.kinds import has_kernel, is_depthwise
from snugnet.plan.layers.weighted import Factors, choose_factors, lower_epilogue
from snugnet.plan.layers.windows import extent_of, window_of
from snugnet.plan.lowering import overrides

_ROOM = 8
"""A layer's scratch keeps within this many times the back end's `cache_bytes`, if it can."""
_SMALL_SHARE = 1 / 25


@overrides
def lower_micro(chains: Sequence[Chain], context: Context) -> tuple[int, Sizer] | None:
    chain, core = chains[0], core_of(context.isa)
    op = chain.head
    if core is None or not has_kernel(op) or isinstance(op, ops.ConvTranspose) or not is_quantized(op.output):
        return None
    sizes = [*context.known(op.input), *context.known(op.output)]
    if not all(sizes) or op.output.dtype.itemsize > 2 or (isinstance(op, ops.Conv) and len(op.strides) > 2):
        return None
    # A depthwise product takes several times as long as a dense one.
    core = replace(core, lean=op.macs() * (5 if is_depthwise(op) else 1) < _SMALL_SHARE * context.products)
    if isinstance(op, ops.Conv) and op.groups > 1:
        sizer = _depthwise(op, chain, core, context) if is_depthwise(op) else None
    else:
        sizer = _dense(op, chain, core, context)
    return None if sizer is None else (1, sizer)


def _factors(op: Weighted, operand: Type) -> Factors | None:
    """If the weights fit bytes, and the sums 32 bits."""
    factors = choose_factors(op, [Dot(operand, I8, 1, 1), Dot(I16, I16, 1, 1)], row_sums=True)
    return factors if factors.dot.weight == I8 and factors.dot.total == I32 else None


def _fits_nibbles(factors: Factors) -> bool:
    return bool(factors.filters.min() >= -8 and factors.filters.max() <= 7)


def _finisher(
    op: Weighted, chain: Chain, factors: Factors, context: Context
) -> tuple[Finisher, Fields, dict[str, Place], Numbers]:
    epilogue, fields, pointers, numbers = lower_epilogue(op, chain, factors, context)
    bias = np.zeros(len(factors.filters), np.int64) if op.bias is None else op.bias.array.reshape(-1).astype(np.int64)
    reach, rounds_once = np.abs(bias) + factors.reach, False
    if epilogue.scaling.method == "wide" and np.all(reach < 2**31):
        shift = np.where(fields["mantissa"] == 0, -32, 16 - fields["right"])
        if rounds_once := bool(np.all(shift < 0)):
            fields = {"bias": fields["bias_low"], "mantissa": fields["mantissa"] << 16, "shift": shift}
    if "bias" not in fields:
        # The sum fits 32 bits only once it has the zero point's share of the bias.
        fields |= {"bias": fields["bias_low"] - bias, "bias_low": bias, "bias_high": bias >> 32}
    roomy = bool(np.all((reach < 2**30) | (fields.get("shift", 0) < -1)))
    packed = tuple(name for name, values in fields.items() if np.any(values != values[0]))
    numbers |= {f"all_{name}": int(values.astype(np.int32)[0]) for name, values in fields.items() if name not in packed}
    return Finisher(epilogue, packed, rounds_once, roomy), fields, pointers, numbers


def _windows(op: ops.Conv, extent: Extent, source: Type, pitch: int) -> Windows:
    padded = any(map(any, op.pads_for(op.input.sizes) or ()))
    return Windows(
        window_of(op), source, op.input.sizes[-1], pitch, extent.input[2], extent.output[2], extent.before[2], padded
    )


def _dense(op: Weighted, chain: Chain, core: Core, context: Context) -> Sizer | None:
    source, lone = context.stored(op.input), math.prod(op.output.sizes[:-1]) == 1
    operand = core.operand(source, lone)
    if (factors := _factors(op, operand)) is None:
        return None
    weights = factors.filters.reshape(len(factors.filters), -1)
    count, depth = weights.shape
    finisher, fields, pointers, numbers = _finisher(op, chain, factors, context)
    # Nibbles are multiplied where they lie in a byte's upper half.
    nibbles = _fits_nibbles(factors) and 16 * int(np.abs(weights).sum(1).max()) << source.bits < 2**31
    block = core.filters(lone, nibbles)
    filters = Filters(core, operand, count, depth, block, nibbles, factors.sum_factor != 0, finisher)
    pointers["weights"] = context.constant(filters.pack(weights, fields))
    channels = op.input.sizes[-1] if isinstance(op, ops.Conv) else depth
    pitch, alignment = context.pitch(op.input, channels), context.alignment(op.input, channels)
    kernel = MicroDense(filters, source, pitch, alignment, context.pitch(chain.output, count), None, lone, 1, 0)
    return _Dense(op, kernel, pointers, numbers)


@dataclass(frozen=True)
class _Dense:
    op: Weighted
    kernel: MicroDense
    pointers: dict[str, Place]
    numbers: Numbers

    def calls(self, sizing: Sizing) -> list[Call]:
        op, kernel, images = self.op, self.kernel, 1
        numbers = self.numbers | {"pixels": math.prod(sizing.shapes[op.output]) // kernel.filters.channels}
        if isinstance(op, ops.Conv):
            extent = extent_of(op, sizing)
            windows = _windows(op, extent, kernel.source, kernel.pitch)
            if windows.padded or math.prod(op.kernel) > 1 or math.prod(op.strides) > 1:
                alignment = math.gcd(kernel.alignment, windows.channels * windows.source.size)
                kernel, images = replace(kernel, windows=windows._replace(alignment=alignment)), extent.batch
                numbers |= {
                    "pixels": numbers["pixels"] // images,
                    "height": extent.input[1],
                    "before": extent.before[1],
                }
        pixels = numbers["pixels"]
        most = min(pixels, kernel.filters.core.pixels(kernel.filters.block))
        kernels = [replace(kernel, tile=tile, rest=pixels % tile) for tile in range(1, most + 1)]
        fitting = [each for each in kernels if each.scratch <= _ROOM * sizing.isa.cache_bytes] or kernels[:1]
        # A second tile for the rest nearly doubles the code.
        penalty = 1.1 if kernel.filters.core.lean else 1.03
        kernel = min(fitting, key=lambda each: each.instructions(numbers, 1) * (penalty if each.rest else 1))
        return [Call(kernel, self.pointers, numbers, images, kernel.scratch)]


def _depthwise(op: ops.Conv, chain: Chain, core: Core, context: Context) -> Sizer | None:
    source, channels = context.stored(op.input), op.groups
    operand = Type("i", source.bits) if core.unit > 1 else core.operand(source, lone=False)
    factors, block = _factors(op, operand), core.channels(channels)
    if factors is None or len(factors.filters) > channels or not block:
        return None
    finisher, fields, pointers, numbers = _finisher(op, chain, factors, context)
    weights = factors.filters.reshape(channels, -1)
    nibbles, offset = _fits_nibbles(factors), factors.sum_factor != 0
    taps = Taps(core, operand, channels, weights.shape[1], block, nibbles, offset, finisher)
    pointers["weights"] = context.constant(taps.pack(weights, fields))
    return _Depthwise(op, taps, source, context.pitch(op.input, channels), pointers, numbers)


@dataclass(frozen=True)
class _Depthwise:
    op: ops.Conv
    taps: Taps
    source: Type
    pitch: int
    pointers: dict[str, Place]
    numbers: Numbers

    def calls(self, sizing: Sizing) -> list[Call]:
        extent = extent_of(self.op, sizing)
        windows = _windows(self.op, extent, self.source, self.pitch)
        height, output_height, before = extent.input[1], extent.output[1], extent.before[1]
        if windows.width == windows.output_width == windows.window.kernel[2] == 1 and not windows.left and height:
            # Tiles lie along rows, and a lone column is one.
            turned = Window(*((1, sizes[2], sizes[1]) for sizes in windows.window))
            windows = windows._replace(window=turned, width=height, output_width=output_height, left=before)
            height, output_height, before = 1, 1, 0
        numbers = self.numbers | {"height": height, "output_height": output_height, "before": before}
        kernel, room = (
            MicroDepthwise(self.taps, windows, None, _shrinks(windows, numbers)),
            _ROOM * sizing.isa.cache_bytes,
        )
        strips = 1
        while kernel.scratch(numbers) > room and (kernel.strip or output_height) > 1:
            strips += 1
            kernel = replace(kernel, strip=-(-output_height // strips))
        return [Call(kernel, self.pointers, numbers, extent.batch, kernel.scratch(numbers))]


def _shrinks(windows: Windows, numbers: Numbers) -> bool:
    fits = windows.output_width <= windows.width and numbers["output_height"] <= numbers["height"]
    return fits and numbers["before"] < windows.window.span(1)
