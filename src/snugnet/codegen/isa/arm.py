"""AArch64: NEON with the 8-bit dot product, and without it. Both multiply by element, so no activation is spread."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from snugnet.codegen.isa.base import Dot, Isa, Machine
from snugnet.codegen.language import I8, I16, I32, U8, Expr, Type, concat

_VECTOR_BYTES = 16


def _neon(name: str, result: Type, *arguments: Expr) -> Expr:
    return arguments[0].function.call(f"llvm.aarch64.neon.{name}.{result.suffix}", result, *arguments)


class Neon(Isa):
    def tile(self, dot: Dot, vectors: int) -> int:
        """Each pixel keeps a vector of activations beside its totals."""
        return min(8, (self.registers - vectors - 2) // (vectors + 1))

    def tile_widths(self, dot: Dot) -> tuple[int, ...]:
        return (4, 3)

    def broadcasts(self, dot: Dot, address: Expr, steps: int) -> Iterator[Expr]:
        group = Type("u", dot.activation.bits * dot.group)
        done = 0
        while done < steps:
            count = min(1 << (steps - done).bit_length() - 1, _VECTOR_BYTES // group.size)
            loaded = (address + done * group.size).load(group.times(count))
            for lane in range(count):
                yield loaded.shuffle([lane] * dot.lanes).view(dot.activation)
            done += count

    def steps_together(self, dot: Dot) -> int:
        return _VECTOR_BYTES // (dot.group * dot.activation.size)

    def accumulate(self, dot: Dot, total: Expr, activations: Expr, weights: Expr) -> Expr:
        if dot not in self.dots:
            return super().accumulate(dot, total, activations, weights)
        if dot.group == 1:
            return total + _neon("smull", total.type, activations, weights)
        return total.function.call("llvm.aarch64.neon.sdot.v4i32.v16i8", total.type, total, weights, activations)

    def scale_down(self, total: Expr, mantissa: Expr, shift: Expr, ties_away: bool) -> Expr:
        if total.lanes != self.lanes:
            return super().scale_down(total, mantissa, shift, ties_away)
        product = _neon("sqrdmulh", total.type, total, mantissa)
        return _neon("srshl", total.type, product + (product >> 31) if ties_away else product, shift)

    def round(self, value: Expr) -> Expr:
        parts = [
            value.function.call("llvm.aarch64.neon.fcvtns.v4i32.v4f32", I32.times(self.lanes), part)
            for part in value.parts(self.lanes)
        ]
        return concat(parts).part(0, value.lanes)

    def pack(self, vectors: Sequence[Expr], offset: Expr | None, element: Type) -> tuple[Expr, list[int]]:
        if element.bits != 8 or any(vector.lanes != self.lanes for vector in vectors):
            return super().pack(vectors, offset, element)
        halves = concat([_neon("sqxtn", I16.times(4), vector) for vector in vectors]).parts(8)
        if offset is not None:
            halves = [half.math("sadd.sat", offset.to(I16)) for half in halves]
        packed = concat([_neon("sqxtn" if element == I8 else "sqxtun", element.times(8), half) for half in halves])
        return packed, list(range(len(vectors) * self.lanes))

    def lookup(self, table: Expr, indices: Expr) -> Expr:
        if indices.lanes < 4:
            return super().lookup(table, indices)
        kind, found = U8.times(_VECTOR_BYTES), []
        for part in indices.to(U8).parts(_VECTOR_BYTES):
            # Each instruction reads 64 entries, and keeps the lanes whose index lies beyond them.
            result = table.function.constant(kind, 0)
            for first in range(0, 256, 64):
                rows = [(table + first + row).load(kind) for row in range(0, 64, _VECTOR_BYTES)]
                result = _neon("tbx4", kind, result, *rows, part - first)
            found.append(result)
        return concat(found).part(0, indices.lanes)

    def settle(self, values: Sequence[Expr]) -> None:
        if all(value.type.size == _VECTOR_BYTES for value in values):
            self._hold(values, "w")

    def pause(self, anchor: Expr) -> None:
        # `yield` does nothing on most cores; a barrier takes about as long as x86's `pause`.
        anchor.function.run("llvm.aarch64.isb", anchor.function.constant(I32, 15))


NEON = Neon("neon", Machine("", "generic", "+neon"), registers=32, dots=(Dot(I16, I16, 1, 4),), rounds_shifts=True)
NEON_DOT = replace(
    NEON, name="neondot", machine=Machine("", "generic", "+neon,+dotprod"), dots=(Dot(I8, I8, 4, 4), *NEON.dots)
)
