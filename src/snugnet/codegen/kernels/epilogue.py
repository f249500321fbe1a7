"""From steps to stored values, and what a layer may fuse on the way: a residual sum and a table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from snugnet.codegen.kernel import Frame
from snugnet.codegen.kernels.scaling import Field, Scaling, nearest
from snugnet.codegen.language import F32, I32, Expr, Type, concat


class Output(NamedTuple):
    """Numbers: `zero_point` if there is an `offset`, and `low` and `high` if there is a `clamp`."""

    type: Type
    offset: bool = True
    clamp: bool = True

    def narrow(self, k: Frame, steps: Sequence[Expr], holds: Sequence[int] | None = None) -> Expr:
        """One stored vector from up to four of steps. `holds` has each lane's element, if they are not in order."""
        count = sum(vector.lanes for vector in steps)
        if self.type.bits >= 32:
            packed, order = concat(steps).to(self.type), list(range(count))
        else:
            whole = [
                vector.part(0, k.isa.lanes) if count > 1 and vector.lanes < k.isa.lanes else vector for vector in steps
            ]
            packed, order = k.isa.pack(whole, k.integer("zero_point") if self.offset else None, self.type)
        places = {}
        for place, lane in reversed(list(enumerate(order))):
            places[lane if holds is None else holds[lane]] = place
        picks = [places[element] for element in range(count)]
        if picks == list(range(count)):
            return self.bounded(k, packed).part(0, count)
        # Some masks make LLVM 22 loop for ever when it merges this shuffle with those that cut the result up.
        in_order = self.bounded(k, packed).shuffle([*picks, *sorted(set(range(packed.lanes)) - set(picks))])
        return k.isa.sealed(in_order).part(0, count)

    def bounded(self, k: Frame, stored: Expr) -> Expr:
        return stored.clamp(k.integer("low").to(self.type), k.integer("high").to(self.type)) if self.clamp else stored


class Sum(NamedTuple):
    """A quantised add or subtract. `scalings` are of each operand and of the result; without them it is in float.

    A `floored` one gives the bits of the scalings, by numbers that `flooring` has proved. Its sign is in its factor.
    """

    subtract: bool
    scalings: tuple[Scaling, ...] = ()
    careful: bool = False
    floored: bool = False

    def steps(self, k: Frame, first: Expr, second: Expr) -> Expr:
        """Of centred operands."""
        if self.floored:
            factors = k.real("first_factor"), k.real("second_factor")
            return k.floor_fma(first.to(F32), factors[0], second.to(F32), factors[1], k.real("sum_addend"))
        if not self.scalings:
            first, second = first.to(F32) * k.real("first_factor"), second.to(F32) * k.real("second_factor")
            return nearest(k, first - second if self.subtract else first + second, self.careful)
        first = self.scalings[0].apply_numbers(k, first, "first")
        second = self.scalings[1].apply_numbers(k, second, "second")
        return self.scalings[2].apply_numbers(k, first - second if self.subtract else first + second, "sum")


def centred(k: Frame, stored: Expr, name: str) -> Expr:
    return stored.to(I32) - k.integer(f"{name}_zero_point")


class Epilogue(NamedTuple):
    """`fields` are the constants of each output channel, in their packed order; a `bias` among them starts the sum.

    With a `residual`, the layer's own result is held between `inner_low` and `inner_high` and is the sum's first
    operand. The second is at the pointer `second`. With `lookup`, the pointer `table` has the last word.
    """

    scaling: Scaling
    fields: tuple[str, ...]
    output: Output
    residual: Sum | None = None
    residual_type: Type | None = None
    lookup: bool = False
    widened: Type | None = None
    """The type that the results are written in, for a reader that multiplies 16 bits."""

    def field(self, constants: Expr, vectors: int, vector: int, lanes: int) -> Field:
        """Reads one vector's constants from a block laid out as [field, vector, lane], and aligned to 4."""
        kind = I32.times(lanes)
        return lambda name: (constants + (self.fields.index(name) * vectors + vector) * kind.size).load(kind, True)

    def start(self, k: Frame, field: Field, total: Type) -> Expr:
        return field("bias").to(total) if "bias" in self.fields else k.constant(total, 0)

    def finish(
        self,
        k: Frame,
        totals: Sequence[Expr],
        fields: Sequence[Field],
        residuals: Sequence[Expr] = (),
        holds: Sequence[int] | None = None,
    ) -> Expr:
        steps = [self.scaling.apply(k, total, field) for total, field in zip(totals, fields, strict=True)]
        if self.residual is not None:
            low, high = k.integer("inner_low"), k.integer("inner_high")
            steps = [
                self.residual.steps(k, own.clamp(low, high), centred(k, other, "second"))
                for own, other in zip(steps, residuals, strict=True)
            ]
        stored = self.output.narrow(k, steps, holds)
        stored = k.isa.lookup(k.pointer("table"), stored) if self.lookup else stored
        return stored.to(self.widened) if self.widened else stored
