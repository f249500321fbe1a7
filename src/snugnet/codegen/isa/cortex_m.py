"""Cortex-M: Helium, the DSP extension, and the smallest cores. The others take the scalar back end."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

from snugnet.codegen.isa.base import Dot
from snugnet.codegen.isa.scalar import Scalar
from snugnet.codegen.language import I8, I16, I32, U8, U32, Expr, Index, Type, Variable, concat


@dataclass(frozen=True)
class Thumb1(Scalar):
    """The M0, M0+ and M23 keep only the lower half of a product, so the upper one is put together from four."""

    def multiply_high(self, left: Expr, right: Expr) -> Expr:
        upper, middle = _product_parts(left, right, 0)
        return upper + (middle >> 16)

    def rounded_high(self, total: Expr, mantissa: Expr) -> Expr:
        upper, middle = _product_parts(total, mantissa, 1 << 14)
        return upper + upper + (middle >> 15)


def _product_parts(left: Expr, right: Expr, addend: int) -> tuple[Expr, Expr]:
    """`upper` · 2^16 + `middle` is the product over 2^16, rounded down, plus `addend`."""
    left_low, left_high, right_low, right_high = left & 0xFFFF, left >> 16, right & 0xFFFF, right >> 16
    lower = left_high * right_low + ((left_low * right_low).to(U32) >> 16).to(I32)
    middle = left_low * right_high + (lower & 0xFFFF)
    return left_high * right_high + (lower >> 16), middle + addend


@dataclass(frozen=True)
class Dsp(Scalar):
    """`smlad` adds two products of 16-bit halves, and `sxtb16` makes such halves from every other byte of a word."""

    name: str = "dsp"
    dots: tuple[Dot, ...] = (Dot(I8, I8, 4, 1), Dot(I16, I16, 2, 1))
    depthwise_dots: tuple[Dot, ...] = Scalar.dots

    def broadcast(self, dot: Dot, address: Expr) -> Expr:
        return address.load(U32).view(dot.activation) if dot in self.dots else super().broadcast(dot, address)

    def accumulate(self, dot: Dot, total: Expr, activations: Expr, weights: Expr) -> Expr:
        if dot not in self.dots:
            return super().accumulate(dot, total, activations, weights)
        for pair in zip(halves(activations), halves(weights), strict=True):
            total = total.function.call("llvm.arm.smlad", I32, *pair, total)
        return total

    def pack(self, vectors: Sequence[Expr], offset: Expr | None, element: Type) -> tuple[Expr, list[int]]:
        moved = vectors if offset is None else [vector.math("sadd.sat", offset) for vector in vectors]
        return super().pack(moved, None, element)


def halves(group: Expr) -> list[Expr]:
    """The elements of a word, as words of two 16-bit halves."""
    word = group.view(U32)
    if group.lanes == 2:
        return [word]
    return [word.function.call("llvm.arm.sxtb16", I32, turned) for turned in (word, word >> 8 | word << 24)]


class _LaneTotals(Variable):
    """A vector whose lanes each stay in a scalar register."""

    def __init__(self, initial: Expr) -> None:
        self._lanes = [initial.function.variable(lane) for lane in initial.parts(1)]

    def get(self) -> Expr:
        return gathered([lane.get() for lane in self._lanes])

    def set(self, value: Expr) -> None:
        for variable, lane in zip(self._lanes, value.parts(1), strict=True):
            variable.set(lane)


def gathered(lanes: Sequence[Expr], positions: Sequence[int] = (), vector: Expr | None = None) -> Expr:
    """As `concat`, or at some `positions` of a `vector`, in a form that LLVM sees through."""
    function = lanes[0].function
    vector = function.constant(lanes[0].type.times(len(lanes)), 0) if vector is None else vector
    for position, lane in zip(positions or range(len(lanes)), lanes, strict=True):
        vector = function.emit(vector.type, f"insertelement {vector}, {lane}, i32 {position}")
    return vector


def mve(name: str, result: Type, *arguments: Expr | int) -> Expr:
    function = next(argument for argument in arguments if isinstance(argument, Expr)).function
    operands = (each if isinstance(each, Expr) else function.constant(I32, each) for each in arguments)
    return function.call(f"llvm.arm.mve.{name}", result, *operands)


@dataclass(frozen=True)
class Helium(Scalar):
    """`vmlava` adds the products of two whole vectors to a scalar register, so a tile is one pixel by four filters.

    Loads widen bytes at no cost, which gives shorter groups for layers with few inputs.
    """

    name: str = "helium"
    lanes: int = 4
    segment: int = 4
    registers: int = 8
    dots: tuple[Dot, ...] = (Dot(I8, I8, 16, 4), Dot(I8, I16, 8, 4), Dot(I8, I32, 4, 4), Dot(I16, I16, 8, 4))
    depthwise_dots: tuple[Dot, ...] = (Dot(I8, I8, 1, 4), Dot(I8, I16, 1, 4), Dot(I16, I16, 1, 4))

    def dots_for(self, run: int) -> Sequence[Dot]:
        """The zeros that fill a run's last group take flash: a third more at most, unless the run is one group."""
        suits = [dot.group // 2 < run <= dot.group or -run % dot.group <= run // 3 for dot in self.dots[:2]]
        # Where a group divides a short run, the input needs no stage, and a depthwise layer can take this one in.
        suits[0] &= run not in range(8, 48, 16)
        return [*compress(self.dots, suits), *self.dots[2:]]

    def tile(self, dot: Dot, vectors: int) -> int:
        return 1

    def tile_widths(self, dot: Dot) -> tuple[int, ...]:
        return (1,)

    def steps_together(self, dot: Dot) -> int:
        return 2

    def running_total(self, dot: Dot, start: Expr) -> Variable:
        return _LaneTotals(start) if dot in self.dots else super().running_total(dot, start)

    def broadcast(self, dot: Dot, address: Expr) -> Expr:
        group = address.load(dot.activation.times(dot.group))
        return group if dot in self.dots else group.splat(dot.lanes)

    def accumulate(self, dot: Dot, total: Expr, activations: Expr, weights: Expr) -> Expr:
        if dot not in self.dots:
            return super().accumulate(dot, total, activations, weights)
        wide = activations.to(dot.weight)
        pairs = zip(total.parts(1), weights.parts(dot.group), strict=True)
        return gathered([mve(f"vmldava.{wide.type.suffix}", I32, 0, 0, 0, lane, wide, own) for lane, own in pairs])

    def scale_down(self, total: Expr, mantissa: Expr, shift: Expr, ties_away: bool) -> Expr:
        if total.lanes != self.lanes:
            return super().scale_down(total, mantissa, shift, ties_away)
        product = mve("vqrdmulh.v4i32", total.type, total, total.like(mantissa))
        product = product + (product >> 31) if ties_away else product
        name = "vshl.scalar.v4i32" if shift.lanes == 1 else "vshl.vector.v4i32.v4i32"
        return mve(name, total.type, product, shift, 0, 1, 0)

    def pack(self, vectors: Sequence[Expr], offset: Expr | None, element: Type) -> tuple[Expr, list[int]]:
        """Through the stack, since only a store narrows lanes and keeps their order."""
        if len(vectors) == 1:
            return super().pack(vectors, offset, element)
        whole = element.times(sum(vector.lanes for vector in vectors))
        slot = vectors[0].function.stack(whole, alignment=4).opaque()
        for number, vector in enumerate(vectors):
            (slot + number * self.lanes * element.size).store(super().pack([vector], offset, element)[0])
        return slot.load(whole), list(range(whole.lanes))

    def lookup(self, table: Expr, indices: Expr) -> Expr:
        if indices.lanes < 4:
            return super().lookup(table, indices)
        lanes = 4 if indices.lanes == 4 else 16
        kind = Type("u", 128 // lanes, lanes)
        name = f"vldr.gather.offset.{kind.suffix}.p0.{kind.suffix}"
        found = [mve(name, kind, table, part.to(kind), 8, 0, 1).to(U8) for part in indices.to(U8).parts(lanes)]
        return concat(found).part(0, indices.lanes)

    def store_first(self, address: Expr, value: Expr, count: Index) -> None:
        if value.type.size != 16 or value.lanes != 16:
            super().store_first(address, value, count)
            return
        wanted = mve("vctp8", Type("u", 1, 16), address.function.index(count))
        address.function.run("llvm.masked.store.v16i8.p0", value, address, wanted)

    def base(self, address: Expr) -> Expr:
        """Widening loads reach only 127 bytes, and LLVM would spill a pointer for each rather than share one."""
        return address.opaque()

    def settle(self, values: Sequence[Expr]) -> None:
        """Dense totals are not in a vector register, and depthwise ones are too few to spill."""
