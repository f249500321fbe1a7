"""The two ends of a hybrid layer: quantising by a measured range, and scaling integer sums back to floats."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from snugnet.codegen.kernel import Frame, Kernel
from snugnet.codegen.kernels.floats.vectors import at_least, at_most, float_lanes, load, store
from snugnet.codegen.kernels.staging import restored
from snugnet.codegen.language import F32, I8, I32, U8, Expr, Type
from snugnet.ir.ops.dynamic import Method


@dataclass(frozen=True)
class DynamicQuantize(Kernel):
    """Pointers: `input`, `output`, `scales`, `zero_points`. Number: `count`. A work item is a row of so many cells."""

    method: Method
    target: Type
    zero_type: Type

    def emit(self, k: Frame) -> None:
        count, lanes, kind = k.size("count"), float_lanes(k.isa), U8 if self.method == "unsigned" else I8
        with k.loop(k.first, k.last) as row:
            source, target = k.pointer("input") + row * count * 4, k.pointer("output") + row * count
            scale, zero, convert = self._parameters(k, *_extremes(k, source, count, lanes))
            store(k.pointer("scales") + row * 4, scale)
            (k.pointer("zero_points") + row).store(restored(zero.to(kind), self.zero_type))

            def write(first: Expr, width: int) -> None:
                (target + first).store(restored(convert(load(source + first * 4, width)).to(kind), self.target))

            k.cover(count, lanes, write)

    def _parameters(self, k: Frame, low: Expr, high: Expr) -> tuple[Expr, Expr, Callable[[Expr], Expr]]:
        steps = 127 if self.method == "symmetric" else 255
        span = high.max(-low) if self.method == "symmetric" else high - low
        span = (span > 0).select(span, steps)
        scale = span / steps
        if self.method == "unsigned":
            zero = k.isa.round((-low / scale).clamp(0, 255))
            return scale, zero, lambda x: (k.isa.round((x / scale).clamp(-256, 256)) + zero).clamp(0, 255)
        if self.method == "symmetric":
            factor = span.like(steps) / span
            return scale, k.constant(I32, 0), lambda x: _round_away((x * factor).clamp(-127, 127))
        zero, inverse = _round_away((127 - high / span * steps).clamp(-128, 127)), scale.like(1) / scale
        offset = zero.to(F32)
        return scale, zero, lambda x: _round_away((x * inverse + offset).clamp(-128, 127))


def _round_away(value: Expr) -> Expr:
    whole = value.to(I32)
    fraction = value - whole.to(F32)
    return whole + (fraction + fraction).to(I32)


def _extremes(k: Frame, source: Expr, count: Expr, lanes: int) -> tuple[Expr, Expr]:
    """Of the numbers and zero."""
    low, high = (k.variable(k.constant(F32.times(lanes), 0)) for _ in range(2))

    def visit(first: Expr, width: int) -> None:
        values = load(source + first * 4, width)
        values = values if width == lanes else values.shuffle([lane % width for lane in range(lanes)])
        low.set(values.min(low.get()))
        high.set(values.max(high.get()))

    k.sweep(count, lanes, visit)
    least, greatest = low.get(), high.get()
    while least.lanes > 1:
        least, greatest = Expr.min(*least.parts(least.lanes // 2)), Expr.max(*greatest.parts(greatest.lanes // 2))
    return least, greatest


@dataclass(frozen=True)
class Rescale(Kernel):
    """(sum − zero point · weight sum) · scale · weight scale + bias, held within `bounds`. A work item is a pixel.

    Pointers: `input`, `output`, `scales` and `zero_points` by row, and `weight_sums`, `weight_scales` and `bias` by
    channel. Number: `pixels` in a row.
    """

    channels: int
    zero_type: Type
    bounds: tuple[float, float]

    def emit(self, k: Frame) -> None:
        with k.loop(k.first, k.last) as pixel:
            row, start = pixel // k.size("pixels"), pixel * (self.channels * 4)
            scale = load(k.pointer("scales") + row * 4, 1)
            zero = restored((k.pointer("zero_points") + row).load(self.zero_type), I8).to(I32)

            def write(first: Expr, lanes: int) -> None:
                sums, weight_sums = (
                    (address + first * 4).load(I32.times(lanes), aligned=True)
                    for address in (k.pointer("input") + start, k.pointer("weight_sums"))
                )
                factors, bias = (load(k.pointer(name) + first * 4, lanes) for name in ("weight_scales", "bias"))
                value = (sums - weight_sums * zero).to(F32) * (factors * scale) + bias
                store(k.pointer("output") + start + first * 4, at_most(at_least(value, self.bounds[0]), self.bounds[1]))

            k.sweep(self.channels, float_lanes(k.isa), write)

    def leads(self, numbers: dict[str, int], items: int) -> dict[str, int]:
        return {"input": 0}
