"""From a tile's sums to stored values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from snugnet.codegen.isa.cortex_m import mve
from snugnet.codegen.isa.scalar import Scalar
from snugnet.codegen.kernel import Frame
from snugnet.codegen.kernels.epilogue import Epilogue, centred
from snugnet.codegen.kernels.micro.memory import load
from snugnet.codegen.kernels.scaling import Field
from snugnet.codegen.language import I8, I16, I32, U8, Expr


class Finisher(NamedTuple):
    """`packed` are the fields that differ among channels. Each of the others is the number `all_` and its name.

    With `rounds_once`, the fields `mantissa` and `shift` give TFLite's scaling of 64-bit sums, for sums that fit 32
    bits. With `roomy`, a scaled sum cannot overflow when twice the zero point is added before the last shift.
    """

    epilogue: Epilogue
    packed: tuple[str, ...]
    rounds_once: bool
    roomy: bool

    def field(self, k: Frame, constants: Expr, lanes: int, vectors: int = 1, vector: int = 0) -> Field:
        """Reads one vector's constants from a block laid out as [field, vector, lane]."""

        def read(name: str) -> Expr:
            if name not in self.packed:
                return k.integer(f"all_{name}").splat(lanes)
            return load(constants + (self.packed.index(name) * vectors + vector) * 4 * lanes, I32.times(lanes))

        return read

    def stored(self, k: Frame, totals: Sequence[Expr], fields: Sequence[Field], second: Expr | None = None) -> Expr:
        """Of one scalar, one vector, or two with the even and the odd channels. `second` is the residual."""
        epilogue, output = self.epilogue, self.epilogue.output
        halves_last = self.rounds_once or epilogue.scaling.method == "down"
        if totals[0].lanes == 1 and halves_last and self.roomy and second is None:
            value = self._doubled(k, totals[0], fields[0]) + (2 * k.integer("zero_point") + 1) >> 1
            value = self._clamped(k, value).to(output.type)
        else:
            steps = [self._scaled(k, total, field) for total, field in zip(totals, fields, strict=True)]
            if epilogue.residual is not None and second is not None:
                own = steps[0].clamp(k.integer("inner_low"), k.integer("inner_high"))
                steps = [epilogue.residual.steps(k, own, centred(k, second, "second"))]
            value = output.narrow(k, steps) if steps[0].lanes == 1 else self._narrowed(k, steps)
        return k.isa.lookup(k.pointer("table"), value) if epilogue.lookup else value

    def _doubled(self, k: Frame, total: Expr, field: Field) -> Expr:
        """Twice the steps, rounded down."""
        if self.rounds_once:
            return k.isa.multiply_high(total, field("mantissa")) >> ~field("shift")
        assert isinstance(k.isa, Scalar)
        product = k.isa.rounded_high(total, field("mantissa"))
        return (product + (product >> 31) if self.epilogue.scaling.careful else product) >> ~field("shift")

    def _scaled(self, k: Frame, total: Expr, field: Field) -> Expr:
        if not self.rounds_once:
            return self.epilogue.scaling.apply(k, total, field)
        if total.lanes == 1:
            return self._doubled(k, total, field) + 1 >> 1
        product = k.isa.multiply_high(total, field("mantissa"))
        return mve("vshl.vector.v4i32.v4i32", total.type, product, field("shift"), 0, 1, 0)

    def _clamped(self, k: Frame, value: Expr) -> Expr:
        output = self.epilogue.output
        if output.clamp:
            return value.clamp(k.integer("low").to(value.type.element), k.integer("high").to(value.type.element))
        return value.clamp(*output.type.limits)

    def _narrowed(self, k: Frame, steps: Sequence[Expr]) -> Expr:
        """Helium saturates within wide lanes, and its stores then take the lanes' lower parts."""
        output, value = self.epilogue.output, steps[0]
        if len(steps) == 2 and output.type.bits == 16 and output.offset:
            steps = [each.math("sadd.sat", k.integer("zero_point")) for each in steps]
        if len(steps) == 2:
            value = _saturated(steps[1], top=1, other=_saturated(steps[0]))
        if output.offset and (len(steps) == 1 or output.type.bits == 8):
            value = value.math("sadd.sat", k.integer("zero_point").to(value.type.element))
        if output.clamp or output.type == U8:
            return self._clamped(k, value).to(output.type)
        narrow = value
        while narrow.type.bits > output.type.bits:
            narrow = _saturated(narrow)
        return narrow.view(value.type.element).to(output.type)


def _saturated(wide: Expr, top: int = 0, other: Expr | None = None) -> Expr:
    """Each lane in half its bits, in the even lanes of `other` or with `top` in the odd ones."""
    other = wide.view(I16 if wide.type.bits == 32 else I8) if other is None else other
    return mve(f"vqmovn.{other.type.suffix}.{wide.type.suffix}", other.type, other, wide, 0, 0, top)
