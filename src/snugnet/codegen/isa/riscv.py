"""RISC-V: scalar code with 31 registers, and the vector extension."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from snugnet.codegen.isa.base import Dot
from snugnet.codegen.isa.scalar import Scalar
from snugnet.codegen.language import BOOL, F32, I16, I32, U8, Expr, Index, Type, concat

_TIES_UP, _DOWN = 0, 2
"""A rounding mode of fixed-point instructions, and one of floats."""


@dataclass(frozen=True)
class RiscV(Scalar):
    """A product takes two instructions and an operand one, so the tile is as large as the registers allow."""

    registers: int = 28

    def tile(self, dot: Dot, vectors: int) -> int:
        return 3

    def tile_widths(self, dot: Dot) -> tuple[int, ...]:
        return (4,)

    def rounded_high(self, total: Expr, mantissa: Expr) -> Expr:
        """There is no carry flag, but what rounding would carry is the top bit of the product's lower half."""
        if self.word != I32:
            return super().rounded_high(total, mantissa)
        doubled = mantissa << 1
        return self.multiply_high(total, doubled) + total - (total * doubled >> 31)


@dataclass(frozen=True)
class Vector(Scalar):
    """`vwmacc` multiplies a vector of weights by an activation in a scalar register.

    Totals take two registers, or in a depthwise layer four, of the shortest length that the CPU's name allows. The
    code runs on any longer ones.
    """

    name: str = "rvv"
    registers: int = 16

    def tile(self, dot: Dot, vectors: int) -> int:
        return min(8, 12 // vectors)

    def tile_widths(self, dot: Dot) -> tuple[int, ...]:
        return (2, 3)

    def steps_together(self, dot: Dot) -> int:
        return 4

    def broadcast(self, dot: Dot, address: Expr) -> Expr:
        return address.load(dot.activation).splat(dot.lanes)

    def broadcasts(self, dot: Dot, address: Expr, steps: int) -> Iterator[Expr]:
        """As scalars, which `accumulate` takes too."""
        for step in range(steps):
            yield (address + step * dot.activation.size).load(dot.activation, aligned=True)

    def accumulate(self, dot: Dot, total: Expr, activations: Expr, weights: Expr) -> Expr:
        if dot.total != I32:
            return super().accumulate(dot, total, activations, weights)
        # The last operand leaves the lanes beyond the vector's end to the CPU.
        return self._whole("vwmacc", total, activations.to(I16), weights.to(I16), after=[1])

    def scale_down(self, total: Expr, mantissa: Expr, shift: Expr, ties_away: bool) -> Expr:
        if total.lanes not in (self.lanes, 2 * self.lanes):
            return super().scale_down(total, mantissa, shift, ties_away)
        product = self._whole("vsmul", None, total, total.like(mantissa), before=[_TIES_UP])
        product = product + (product >> 31) if ties_away else product
        return self._whole("vssra", None, product >> ~shift, total.function.index(1), before=[_TIES_UP])

    def cut(self, value: Expr, element: Type) -> Expr | None:
        """The size is rounded down, since `vfcvt.rtz` makes QEMU 7 abort."""
        if value.lanes == 1 or not self.vector_floats:
            return None
        if value.type.element != F32 or element.bits > 32:
            return concat([lane.to(element) for lane in value.parts(1)])
        parts = value.math("fabs").parts(self.lanes)
        size = concat([self._whole("vfcvt.xu.f.v", None, part, before=[_DOWN]) for part in parts]).part(0, value.lanes)
        return (value < 0).select(-size, size).to(element)

    def _whole(
        self, name: str, start: Expr | None, *operands: Expr, before: Sequence[int] = (), after: Sequence[int] = ()
    ) -> Expr:
        """An instruction that gives a vector of totals. `before` and `after` are the numbers around the lanes' count.

        LLVM's intrinsics take only vectors of the machine's own length, so ours are laid into those.
        """
        function, word = operands[0].function, self.word.llvm
        result = I32.times(max(operand.lanes for operand in operands))

        def holder(kind: Type) -> str:
            return f"<vscale x {4 * kind.lanes // self.lanes} x {kind.element.llvm}>"

        def call(target: str, kind: str, arguments: Sequence[str]) -> Expr:
            # LLVM declares an intrinsic by itself, and completes its name.
            return function.emit(result, f"call {kind} @llvm.{target}({', '.join(arguments)})")

        def held(vector: Expr) -> str:
            if vector.lanes == 1:
                return str(vector)
            kind = holder(vector.type)
            return f"{kind} {call('vector.insert', kind, [f'{kind} poison', str(vector), 'i64 0']).ref}"

        first = f"{holder(result)} poison" if start is None else held(start)
        numbers = [f"{word} {number}" for number in (*before, result.lanes, *after)]
        found = call(f"riscv.{name}", holder(result), [first, *map(held, operands), *numbers])
        return call("vector.extract", result.llvm, [f"{holder(result)} {found.ref}", "i64 0"])

    def pack(self, vectors: Sequence[Expr], offset: Expr | None, element: Type) -> tuple[Expr, list[int]]:
        """Bounds that are the type's own become `vnclip`."""
        moved = vectors if offset is None else [vector.math("sadd.sat", offset) for vector in vectors]
        return super().pack(moved, None, element)

    def lookup(self, table: Expr, indices: Expr) -> Expr:
        if indices.lanes == 1:
            return super().lookup(table, indices)
        function, lanes = table.function, indices.lanes
        offsets, found = indices.to(U8).to(self.word), U8.times(lanes)
        addresses = function.emit(Type("p", 0, lanes), f"getelementptr i8, {table}, {offsets}")
        name = f"llvm.masked.gather.{found.suffix}.v{lanes}p0"
        return function.call(
            name, found, addresses, function.constant(BOOL.times(lanes), 1), function.constant(found, 0)
        )

    def store_first(self, address: Expr, value: Expr, count: Index) -> None:
        function = address.function
        wanted = function.index(count).min(value.lanes).to(I32)
        every = function.constant(BOOL.times(value.lanes), 1)
        function.run(f"llvm.vp.store.{value.type.suffix}.p0", value, address, every, wanted)

    def base(self, address: Expr) -> Expr:
        """A vector load takes no offset, and LLVM would compute every address before the loop, and spill them."""
        return address.function.emit(address.type, f'call ptr asm sideeffect "", "=r,0"({address})')

    def settle(self, values: Sequence[Expr]) -> None:
        """After any piece of assembly, LLVM sets the vectors' type anew. `base` keeps enough order."""
