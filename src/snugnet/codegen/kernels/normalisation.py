"""L2 normalisation along the last axis, in TFLite's fixed point."""

from __future__ import annotations

from dataclasses import dataclass

from snugnet.codegen.kernel import Frame, Kernel
from snugnet.codegen.kernels.epilogue import Output
from snugnet.codegen.kernels.scaling import high_multiply, rounding_shift
from snugnet.codegen.language import BOOL, I32, I64, Expr, Type
from snugnet.reference.normalisation import LARGEST_ROOTED


@dataclass(frozen=True)
class L2Norm(Kernel):
    """Pointers: `input`, `output`. Number: `input_zero_point`. A work item is a row of `count` cells."""

    source: Type
    output: Output
    count: int | None

    def emit(self, k: Frame) -> None:
        count = k.size("count") if self.count is None else self.count
        with k.loop(k.first, k.last) as row:
            source, target = (k.pointer(name) + row * count for name in ("input", "output"))
            squares = k.variable(k.constant(I64, 0))

            def steps(first: Expr, lanes: int) -> Expr:
                return (source + first).load(self.source.times(lanes)).to(I32) - k.integer("input_zero_point")

            def add_squares(first: Expr, lanes: int) -> None:
                values = steps(first, lanes)
                squares.set(squares.get() + (values * values).reduce("add add -").to(I64))

            k.sweep(count, 4 * k.isa.lanes, add_squares)
            mantissa, exponent = inverse_root(k, squares.get().clamp(1, I32.limits[1]))
            left, right = (exponent + 7).max(0), (-7 - exponent).max(0)

            def write(first: Expr, lanes: int) -> None:
                scaled = rounding_shift(high_multiply(steps(first, lanes).to(I64) << left, mantissa), right)
                (target + first).store(self.output.narrow(k, [scaled.to(I32)]))

            k.cover(count, k.isa.lanes, write)


def inverse_root(k: Frame, x: Expr) -> tuple[Expr, Expr]:
    """The mantissa and the exponent of 1 / √x, by five of Newton's steps with three integer bits."""
    quartered = (x >= LARGEST_ROOTED).select(x.like(1), 0)
    small = x >> 2 * quartered
    pairs = (k.call("llvm.ctlz.i64", I64, small, k.constant(BOOL, 0)) - 33 >> 1) - 1
    half, guess = (small << 2 * pairs >> 1) + 1 >> 1, k.variable(x.like(1 << 28))
    with k.loop(0, 5):
        root = guess.get()
        cube = (high_multiply(high_multiply(root, root), root) << 6).clamp(*I32.limits)
        guess.set((high_multiply(root, 3 << 27) - high_multiply(half, cube) << 3).clamp(*I32.limits))
    mantissa = high_multiply(guess.get(), round(2**30.5)) << (pairs - 11).max(0)
    return (x > 1).select(mantissa, I32.limits[1]), (x > 1).select((pairs - 11).min(0) - quartered, 0)
