"""TFLite's 8-bit log-softmax along the last axis."""

from __future__ import annotations

import math
from dataclasses import dataclass

from snugnet.codegen.kernel import Frame, Kernel
from snugnet.codegen.kernels.epilogue import Output
from snugnet.codegen.kernels.scaling import high_multiply, rounding_shift
from snugnet.codegen.kernels.softmax import reciprocal
from snugnet.codegen.language import BOOL, I32, I64, Expr, Type


@dataclass(frozen=True)
class LogSoftmax(Kernel):
    """Pointers: `input`, `output`, and the tables `exponents` and `terms`, by the distance from the row's maximum.

    Numbers: `count`, and `reach`, the distance from which a cell is dropped. A work item is a row.
    """

    source: Type
    output: Output

    def emit(self, k: Frame) -> None:
        count = k.size("count")
        with k.loop(k.first, k.last) as row:
            source, target = (k.pointer(name) + row * count for name in ("input", "output"))
            greatest, total = k.variable(source.load(self.source)), k.variable(k.constant(I64, 0))

            def raise_greatest(first: Expr, lanes: int) -> None:
                greatest.set(greatest.get().max((source + first).load(self.source.times(lanes)).reduce("smax umax -")))

            def distance(column: Expr) -> Expr:
                return k.index(greatest.get().to(I32) - (source + column).load(self.source).to(I32))

            def entry(table: str, column: Expr) -> Expr:
                return (k.pointer(table) + distance(column) * 4).load(I32, aligned=True).to(I64)

            k.cover(count, k.vector_lanes(self.source), raise_greatest)
            with k.loop(0, count) as column:
                total.set(total.get() + entry("terms", column))
            logarithm = _log(k, total.get().min(I32.limits[1]))
            with k.loop(0, count) as column:
                steps = rounding_shift(entry("exponents", column) - logarithm, k.constant(I64, 22)).to(I32)
                (target + column).store(
                    self.output.narrow(k, [(distance(column) < k.size("reach")).select(steps, -255)])
                )


def _fixed(real: float, integer_bits: int = 0) -> int:
    return round(math.ldexp(real, 31 - integer_bits))


def _log(k: Frame, x: Expr) -> Expr:
    """As `reference.approximations.log`."""

    def free_bits(value: Expr) -> Expr:
        return k.call("llvm.ctlz.i64", I64, value, k.constant(BOOL, 0)) - 32

    root_half, fourth_root = _fixed(0.5**0.5), 2**0.25
    room, lowered_room = free_bits(x), free_bits(high_multiply(x, root_half)) - 1
    rest = (high_multiply(x << room - 1, root_half) << 1).min(x << lowered_room).min(I32.limits[1])
    power = ((12 - room << 25) + _fixed(0.25, 6)).max((12 - lowered_room << 25) - _fixed(0.25, 6))

    centre = _fixed(1 / fourth_root)
    mean, gap = rest + (centre + 1) >> 1, (rest - centre) * 2
    square = high_multiply(gap, gap)
    above = high_multiply(gap, rest) + high_multiply(high_multiply(gap, square), _fixed(11 / 240 * fourth_root))
    inner = gap + _fixed(2 / fourth_root - fourth_root) + high_multiply(square, _fixed(fourth_root / 20))
    below = high_multiply(mean, inner) + high_multiply(gap, _fixed(fourth_root / 4))
    fraction = high_multiply(rounding_shift(above, x.like(6)), reciprocal(below + (1 << 31)))
    return (high_multiply(power, _fixed(math.log(2))) + fraction << 1).clamp(*I32.limits)
