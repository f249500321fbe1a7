"""The instruction-set interface, with every operation in plain vector code. Back ends override what they do better."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

from snugnet.codegen.language import F32, I8, I16, I32, I64, U8, Expr, Function, Index, Type, Variable, concat

_ROUNDING_MAGIC = 1.5 * 2**23


class Dot(NamedTuple):
    """A multiply-accumulate step: each of `lanes` totals gains the products of `group` adjacent pairs."""

    activation: Type
    weight: Type
    group: int
    lanes: int
    total: Type = I32


class Machine(NamedTuple):
    """What LLVM compiles for. An empty triple is this process's."""

    triple: str = ""
    cpu: str = ""
    features: str = ""
    abi: str = ""
    optimised: bool = True


_THIS_PROCESS = Machine()


@dataclass(frozen=True)
class Isa:
    name: str = "generic"
    machine: Machine = _THIS_PROCESS
    word: Type = I64
    lanes: int = 4
    """The 32-bit lanes of a vector."""
    segment: int = 4
    """The 32-bit lanes within which interleaving and packing are cheap."""
    registers: int = 16
    dots: tuple[Dot, ...] = (Dot(I16, I16, 2, 4),)
    """The dot products of dense layers, fastest first. The last takes 16-bit operands."""
    depthwise_dots: tuple[Dot, ...] = ()
    """The same for depthwise layers, where they differ."""
    byte: Type = I8
    """How 8-bit activations are best stored."""
    cache_bytes: int = 32 << 10
    """The data that a kernel may expect to find again in the nearest cache."""

    prefetches: bool = True
    compact_weights: bool = False
    """Whether to keep weights as bytes where the dot product takes wider ones."""
    vector_floats: bool = True
    rounds_shifts: bool = False
    """Whether layers should use `scale_down`, which needs the fewest constants for each channel."""
    rounds_down: bool = False
    """Whether it has `round_down`, and a fused multiply-add that is as fast as a multiplication."""
    crosses_products: bool = False
    """Whether `Gemm.crossed` pays: additions have more units than the multiplications that they replace."""
    scarce_memory: bool = False
    """Whether a little speed is worth giving up for a smaller arena and smaller weights."""

    def emulated(self) -> Isa:
        """The same tiles, packing and lane orders in plain vector code, which runs on any CPU."""
        shape = {entry.name: getattr(self, entry.name) for entry in fields(Isa)}
        return replace(
            _Emulated(**shape, original=self),
            name=f"{self.name}-emulated",
            machine=Machine(),
            word=I64,
            rounds_down=False,
        )

    def hasty(self) -> Isa:
        """A back end for this CPU whose code takes half as long to make and twice as long to run, or else itself."""
        return self

    def dots_for(self, run: int) -> Sequence[Dot]:
        """Those of `dots` that suit a dense layer whose inputs lie in runs of this length."""
        return self.dots

    def tile(self, dot: Dot, vectors: int) -> int:
        """The pixels of a dense tile that is `vectors` totals wide. Each needs a pointer register."""
        return max(1, min(8, (self.registers - vectors - 2) // vectors))

    def tile_widths(self, dot: Dot) -> tuple[int, ...]:
        """The widths of dense tiles that reach the peak, best first."""
        return (4, 3, 5) if self.registers >= 32 else (2,)

    def broadcast(self, dot: Dot, address: Expr) -> Expr:
        """One group of activations, for every lane."""
        group = address.load(Type("u", dot.activation.bits * dot.group))
        return group.splat(dot.lanes).view(dot.activation)

    def steps_together(self, dot: Dot) -> int:
        """How many steps make one turn of a dense tile's inner loop."""
        return 1

    def broadcasts(self, dot: Dot, address: Expr, steps: int) -> Iterator[Expr]:
        """`broadcast` for some consecutive steps, each emitted when it is asked for."""
        for step in range(steps):
            yield self.broadcast(dot, address + step * dot.group * dot.activation.size)

    def running_total(self, dot: Dot, start: Expr) -> Variable:
        """Where a dense tile keeps what `accumulate` gives."""
        return start.function.variable(start)

    def accumulate(self, dot: Dot, total: Expr, activations: Expr, weights: Expr) -> Expr:
        products = activations.to(I32) * weights.to(I32)
        terms = [products.shuffle(range(first, products.lanes, dot.group)) for first in range(dot.group)]
        return total + sum(terms[1:], terms[0]).to(dot.total)

    def multiply_high(self, left: Expr, right: Expr) -> Expr:
        """The upper halves of signed 32-bit products."""
        return (left.to(I64) * right.to(I64) >> 32).to(I32)

    def multiply_rounded(self, left: Expr, right: Expr) -> Expr:
        """left · right / 2^31 with ties up, of signed 32-bit lanes."""
        return (left.to(I64) * right.to(I64) + (1 << 30) >> 31).to(I32)

    def scale_down(self, total: Expr, mantissa: Expr, shift: Expr, ties_away: bool) -> Expr:
        """TFLite's two roundings, for a `mantissa` of at least 2^30 and a `shift` from -32 to -1.

        Without `ties_away`, negative ties go up.
        """
        # The doubled mantissa wraps round by 2^32, which adding the total makes up for.
        product = (total.to(I64) * (mantissa << 1).to(I64) + (1 << 31) >> 32).to(I32) + total
        product = product + (product >> 31) if ties_away else product
        return (product >> ~shift) + 1 >> 1

    def round(self, value: Expr) -> Expr:
        """Floats below 2^31 in size to integers, ties to even. Results beyond ±2^22 need only stay beyond."""
        shifted = value.clamp(-(2**22), 2**22) + _ROUNDING_MAGIC
        return shifted.view(I32) - value.function.constant(F32, _ROUNDING_MAGIC).view(I32)

    def cut(self, value: Expr, element: Type) -> Expr | None:
        """Floats to integers, towards zero. None leaves that to LLVM."""
        return None

    def round_down(self, function: Function) -> Callable[[], None]:
        """Let floats, and `round`, round towards −∞ from here on. Gives what emits the return to the caller's mode."""
        raise NotImplementedError

    def sqrt(self, value: Expr) -> Expr:
        """Of float32, correctly rounded."""
        return value.math("sqrt")

    def pack(self, vectors: Sequence[Expr], offset: Expr | None, element: Type) -> tuple[Expr, list[int]]:
        """Up to four vectors plus `offset`, saturated to `element`; and the source lane of each lane of the result.

        A result may hold a source lane twice.
        """
        low, high = element.limits
        if offset is None:
            narrow = [vector.clamp(low, high).to(element) for vector in vectors]
        else:
            narrow = [(vector.clamp(low - offset, high - offset) + offset).to(element) for vector in vectors]
        return concat(narrow), list(range(sum(vector.lanes for vector in vectors)))

    def pack_order(self, widths: Sequence[int], element: Type) -> list[int]:
        """The source lanes that `pack` gives for vectors of these widths."""
        return list(range(sum(widths)))

    def spread(self, count: int, lanes: int) -> list[int]:
        """The order in which `count` vectors, read one after the other, hold elements when they are cheap to pack."""
        segment = min(self.segment, lanes)
        return [
            (lane // segment * count + vector) * segment + lane % segment
            for vector in range(count)
            for lane in range(lanes)
        ]

    def table(self, entries: bytes) -> bytes:
        """256 entries as `lookup` reads them."""
        return entries

    def lookup(self, table: Expr, indices: Expr) -> Expr:
        """The entries of a `table`."""
        function = table.function
        if indices.lanes == 1:
            return (table + indices.to(U8)).load(U8)
        slot = function.stack(indices.type)
        slot.store(indices)
        with function.loop(0, indices.lanes) as lane:
            (slot + lane).store((table + (slot + lane).load(U8)).load(U8))
        return slot.load(U8.times(indices.lanes))

    def store_first(self, address: Expr, value: Expr, count: Index) -> None:
        """Store the first `count` lanes; `count` is not negative, and may exceed them."""
        function = address.function
        count = function.index(count)
        with function.branch(count >= value.lanes) as (whole, partial):
            with whole:
                address.store(value)
            with partial:
                slot = function.stack(value.type)
                slot.store(value)
                for bit in range((value.lanes - 1).bit_length()):
                    with function.when((count & 1 << bit) > 0):
                        start = (count & -(2 << bit)) * value.type.element.size
                        (address + start).store((slot + start).load(value.type.times(1 << bit)))

    def base(self, address: Expr) -> Expr:
        """The same address, for several loads at small offsets from it."""
        return address

    def sealed(self, vector: Expr) -> Expr:
        """The same whole vector, through which LLVM cannot look."""
        return vector

    def settle(self, values: Sequence[Expr]) -> None:
        """Have these vectors computed here. Left alone, LLVM reorders long unrolled code until it spills."""

    @staticmethod
    def _hold(values: Sequence[Expr], register_class: str) -> None:
        """`settle`, as an empty piece of assembly that reads the values."""
        constraints, operands = ",".join(register_class * len(values)), ", ".join(map(str, values))
        values[0].function.statement(f'call void asm sideeffect "", "{constraints}"({operands})')

    def prefetch(self, address: Expr) -> None:
        """Start bringing a line nearer. The address need not be valid."""
        flags = [address.function.constant(I32, flag) for flag in (0, 2, 1)]
        address.function.run("llvm.prefetch.p0", address, *flags)

    def pause(self, anchor: Expr) -> None:
        """One beat of a spin loop in `anchor`'s function."""


@dataclass(frozen=True, kw_only=True)
class _Emulated(Isa):
    """Asks `original` whatever shapes a kernel, and emits none of its instructions."""

    original: Isa

    def dots_for(self, run: int) -> Sequence[Dot]:
        return self.original.dots_for(run)

    def tile(self, dot: Dot, vectors: int) -> int:
        return self.original.tile(dot, vectors)

    def tile_widths(self, dot: Dot) -> tuple[int, ...]:
        return self.original.tile_widths(dot)

    def steps_together(self, dot: Dot) -> int:
        return self.original.steps_together(dot)

    def pack(self, vectors: Sequence[Expr], offset: Expr | None, element: Type) -> tuple[Expr, list[int]]:
        order = self.original.pack_order([vector.lanes for vector in vectors], element)
        return super().pack(vectors, offset, element)[0].shuffle(order), order
