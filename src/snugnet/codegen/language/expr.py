"""Values of the kernel language. Python's operators on them emit instructions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

from snugnet.codegen.language.types import BOOL, I32, POINTER, Type

if TYPE_CHECKING:
    from snugnet.codegen.language.function import Function

Numeric: TypeAlias = "Expr | float"
Index: TypeAlias = "Expr | int"


class Expr:
    """A scalar, a vector or a byte pointer. Numbers and scalars widen to the other operand's lanes."""

    __slots__ = ("function", "ref", "type")

    def __init__(self, function: Function, type: Type, ref: str) -> None:
        self.function = function
        self.type = type
        self.ref = ref

    def __str__(self) -> str:
        return f"{self.type.llvm} {self.ref}"

    def __bool__(self) -> bool:
        raise TypeError("an Expr is known only at run time; use Function.when or Expr.select")

    @property
    def lanes(self) -> int:
        return self.type.lanes

    def like(self, other: Numeric) -> Expr:
        return other.splat(self.lanes) if isinstance(other, Expr) else self.function.constant(self.type, other)

    def _pair(self, other: Numeric) -> tuple[Expr, Expr]:
        left = self.splat(other.lanes) if isinstance(other, Expr) and self.lanes == 1 else self
        right = left.like(other)
        assert left.type.llvm == right.type.llvm, f"{left.type} against {right.type}"
        return left, right

    def _spelling(self, names: str) -> str:
        """The signed, unsigned or float one of three names; a shorter list repeats its first."""
        options = names.split()
        signed, unsigned, real = options if len(options) == 3 else (options[0], options[0], options[-1])
        return {"i": signed, "f": real}.get(self.type.kind, unsigned)

    def _binary(self, names: str, other: Numeric, neutral: int | None = None) -> Expr:
        if self.type.kind != "f" and not isinstance(other, Expr) and other == neutral:
            return self
        left, right = self._pair(other)
        return self.function.emit(left.type, f"{self._spelling(names)} {left}, {right.ref}")

    def __add__(self, other: Numeric) -> Expr:
        if self.type.kind != "p":
            return self._binary("add fadd", other, 0)
        if not isinstance(other, Expr) and other == 0:
            return self
        return self.function.emit(POINTER, f"getelementptr i8, {self}, {self.function.index(other)}")

    def __sub__(self, other: Numeric) -> Expr:
        return self._binary("sub fsub", other, 0)

    def __rsub__(self, other: float) -> Expr:
        return self.like(other) - self

    def __neg__(self) -> Expr:
        return self.function.emit(self.type, f"fneg {self}") if self.type.kind == "f" else 0 - self

    def __mul__(self, other: Numeric) -> Expr:
        return self._binary("mul fmul", other, 1)

    def __truediv__(self, other: Numeric) -> Expr:
        """Integers are divided towards zero."""
        return self._binary("sdiv udiv fdiv", other, 1)

    def __floordiv__(self, other: Index) -> Expr:
        """For operands that are not negative."""
        return self._binary("udiv", other, 1)

    def __mod__(self, other: Index) -> Expr:
        """For operands that are not negative."""
        return self._binary("urem", other)

    def __divmod__(self, other: Index) -> tuple[Expr, Expr]:
        return self // other, self % other

    def __and__(self, other: Index) -> Expr:
        return self._binary("and", other)

    def __or__(self, other: Index) -> Expr:
        return self._binary("or", other, 0)

    def __xor__(self, other: Index) -> Expr:
        return self._binary("xor", other, 0)

    def __invert__(self) -> Expr:
        return self ^ -1

    def __lshift__(self, other: Index) -> Expr:
        return self._binary("shl", other, 0)

    def __rshift__(self, other: Index) -> Expr:
        return self._binary("ashr lshr -", other, 0)

    __radd__, __rmul__ = __add__, __mul__

    def _compare(self, names: str, other: Numeric) -> Expr:
        left, right = self._pair(other)
        test = f"{self._spelling('icmp fcmp')} {self._spelling(names)}"
        return self.function.emit(BOOL.times(left.lanes), f"{test} {left}, {right.ref}")

    def __lt__(self, other: Numeric) -> Expr:
        return self._compare("slt ult olt", other)

    def __le__(self, other: Numeric) -> Expr:
        return self._compare("sle ule ole", other)

    def __gt__(self, other: Numeric) -> Expr:
        return self._compare("sgt ugt ogt", other)

    def __ge__(self, other: Numeric) -> Expr:
        return self._compare("sge uge oge", other)

    def equals(self, other: Numeric) -> Expr:
        return self._compare("eq oeq", other)

    def select(self, chosen: Expr, otherwise: Numeric) -> Expr:
        """`chosen` where this condition holds."""
        chosen, other = chosen.splat(max(self.lanes, chosen.lanes))._pair(otherwise)
        return self.function.emit(chosen.type, f"select {self}, {chosen}, {other}")

    def min(self, other: Numeric) -> Expr:
        """Of floats, `other` where either is not a number."""
        return (self < other).select(self, other) if self.type.kind == "f" else self.math("smin umin -", other)

    def max(self, other: Numeric) -> Expr:
        """Of floats, `other` where either is not a number."""
        return (self > other).select(self, other) if self.type.kind == "f" else self.math("smax umax -", other)

    def clamp(self, low: Numeric, high: Numeric) -> Expr:
        return self.max(low).min(high)

    def math(self, names: str, other: Numeric | None = None) -> Expr:
        """One of LLVM's element-wise intrinsics."""
        operands = (self,) if other is None else self._pair(other)
        kind = operands[0].type
        return self.function.call(f"llvm.{self._spelling(names)}.{kind.suffix}", kind, *operands)

    def reduce(self, names: str) -> Expr:
        """All lanes combined by one of LLVM's integer reductions."""
        name = f"llvm.vector.reduce.{self._spelling(names)}.{self.type.suffix}"
        return self if self.lanes == 1 else self.function.call(name, self.type.element, self)

    def to(self, element: Type) -> Expr:
        """Each lane converted: integers wrap, and floats, which must be in range, are cut towards zero."""
        source, target = self.type, element.times(self.lanes)
        grows = target.bits > source.bits
        if source.llvm == target.llvm:
            return Expr(self.function, target, self.ref)
        if source.kind == "f" and target.kind != "f" and (own := self.function.cut(self, element)) is not None:
            return own
        if source.kind == "f":
            name = {"i": "fptosi", "u": "fptoui"}.get(target.kind, "fpext" if grows else "fptrunc")
        elif target.kind == "f":
            name = self._spelling("sitofp uitofp -")
        else:
            name = self._spelling("sext zext -") if grows else "trunc"
        return self.function.emit(target, f"{name} {self} to {target.llvm}")

    def view(self, element: Type) -> Expr:
        """The same bits as lanes of another type."""
        target = element.times(self.type.bits * self.lanes // element.bits)
        if target.llvm == self.type.llvm:
            return Expr(self.function, target, self.ref)
        return self.function.emit(target, f"bitcast {self} to {target.llvm}")

    def splat(self, lanes: int) -> Expr:
        return self if self.lanes == lanes else self.shuffle([0] * lanes)

    def shuffle(self, picks: Sequence[int | None], other: Expr | None = None) -> Expr:
        """The lanes at `picks`, which count on into `other`. None leaves a lane undefined."""
        if len(picks) == self.lanes and all(pick in (lane, None) for lane, pick in enumerate(picks)):
            return self
        if len(picks) == 1:
            source, lane = divmod(picks[0] or 0, self.lanes)
            vector = other if source and other is not None else self
            if self.lanes == 1:
                return vector
            return self.function.emit(self.type.element, f"extractelement {vector}, i32 {lane}")
        first = self._as_vector()
        second = f"<{self.lanes} x {self.type.element.llvm}> poison" if other is None else other._as_vector()
        mask = ", ".join("i32 poison" if pick is None else f"i32 {pick}" for pick in picks)
        text = f"shufflevector {first}, {second}, <{len(picks)} x {I32.llvm}> <{mask}>"
        return self.function.emit(self.type.times(len(picks)), text)

    def _as_vector(self) -> str:
        if self.lanes > 1:
            return str(self)
        kind = f"<1 x {self.type.llvm}>"
        return f"{kind} {self.function.emit(self.type, f'insertelement {kind} poison, {self}, i32 0').ref}"

    def part(self, start: int, count: int) -> Expr:
        """`count` lanes from `start` on; those beyond the end are undefined."""
        return self.shuffle([lane if lane < self.lanes else None for lane in range(start, start + count)])

    def parts(self, lanes: int) -> list[Expr]:
        return [self.part(start, lanes) for start in range(0, self.lanes, lanes)]

    def opaque(self, register_class: str = "r") -> Expr:
        """The same value, held in one register: LLVM cannot take it apart into the terms that it came from."""
        return self.function.emit(self.type, f'call {self.type.llvm} asm "", "={register_class},0"({self})')

    def load(self, type: Type, aligned: bool = False) -> Expr:
        """Exactly the type's bytes. With `aligned`, the address is a multiple of the element's size."""
        alignment = (type.element.size or self.function.word.size) if aligned else 1
        return self.function.emit(type, f"load {type.llvm}, {self}, align {alignment}")

    def store(self, value: Expr) -> None:
        self.function.statement(f"store {value}, {self}, align 1")


def concat(parts: Sequence[Expr]) -> Expr:
    """One vector with the lanes of all, in order."""
    if len(parts) == 1:
        return parts[0]
    middle = 1 << (len(parts) - 1).bit_length() - 1
    left, right = concat(parts[:middle]), concat(parts[middle:])
    width = max(left.lanes, right.lanes)
    picks = [*range(left.lanes), *range(width, width + right.lanes)]
    return left.part(0, width).shuffle(picks, right.part(0, width))
