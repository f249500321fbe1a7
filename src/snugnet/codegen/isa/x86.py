"""x86-64: AVX2, AVX-VNNI and AVX-512 VNNI. None uses the 8-bit multiply that saturates."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from llvmlite import binding

from snugnet.codegen.isa.base import Dot, Isa, Machine
from snugnet.codegen.isa.family import Cpu, Family, Need, refuse_float_abi
from snugnet.codegen.language import BOOL, I8, I16, I32, I64, U8, U64, Expr, Function, Index, Type, concat

_ROUNDING_BITS, _TOWARDS_MINUS_INFINITY = 0x6000, 0x2000


@dataclass(frozen=True)
class X86(Isa):
    rounds_down: bool = True

    def _has(self, feature: str) -> bool:
        return f"+{feature}" in self.machine.features.split(",")

    def hasty(self) -> Isa:
        """One back end for all, which every machine that runs the tests can try."""
        return replace(AVX2, machine=AVX2.machine._replace(optimised=False))

    def _intrinsic(self, name: str) -> str:
        return f"llvm.x86.avx512.{name}.512" if self.lanes == 16 else f"llvm.x86.avx2.{name}"

    def steps_together(self, dot: Dot) -> int:
        """Without VNNI a step has twice the instructions, and leaves no room for the loop's own."""
        return 2 if len(self.dots) == 1 else 1

    def accumulate(self, dot: Dot, total: Expr, activations: Expr, weights: Expr) -> Expr:
        function = total.function
        if dot not in self.dots:
            return super().accumulate(dot, total, activations, weights)
        if len(self.dots) == 1:
            return total + function.call(self._intrinsic("pmadd.wd"), total.type, activations, weights)
        name = "vpdpbusd" if dot.group == 4 else "vpdpwssd"
        return function.call(f"llvm.x86.avx512.{name}.{self.lanes * 32}", total.type, total, activations, weights)

    def multiply_high(self, left: Expr, right: Expr) -> Expr:
        if left.lanes != self.lanes:
            return super().multiply_high(left, right)
        return self._upper_halves(left, right, lambda product: product)

    def multiply_rounded(self, left: Expr, right: Expr) -> Expr:
        if left.lanes != self.lanes:
            return super().multiply_rounded(left, right)
        return self._upper_halves(left, right, lambda product: product + (1 << 30) << 1)

    def _upper_halves(self, left: Expr, right: Expr, adjusted: Callable[[Expr], Expr]) -> Expr:
        def products(first: int) -> Expr:
            picks = [lane | first for lane in range(self.lanes)]
            a, b = (side.splat(self.lanes).shuffle(picks).view(I64) << 32 >> 32 for side in (left, right))
            return adjusted(a * b).view(I32)

        return products(0).shuffle([(lane | 1) + lane % 2 * self.lanes for lane in range(self.lanes)], products(1))

    def round(self, value: Expr) -> Expr:
        function, whole = value.function, value.part(0, self.lanes)
        if value.lanes > self.lanes:
            return concat([self.round(part) for part in value.parts(self.lanes)]).part(0, value.lanes)
        result = I32.times(self.lanes)
        if self.lanes == 8:
            return function.call("llvm.x86.avx.cvt.ps2dq.256", result, whole).part(0, value.lanes)
        unmasked = function.constant(result, 0), function.constant(I16, -1), function.constant(I32, 4)
        return function.call("llvm.x86.avx512.mask.cvtps2dq.512", result, whole, *unmasked).part(0, value.lanes)

    def round_down(self, function: Function) -> Callable[[], None]:
        given, ours = function.stack(I32), function.stack(I32)
        function.run("llvm.x86.sse.stmxcsr", given)
        ours.store(given.load(I32) & ~_ROUNDING_BITS | _TOWARDS_MINUS_INFINITY)
        function.run("llvm.x86.sse.ldmxcsr", ours)
        return lambda: function.run("llvm.x86.sse.ldmxcsr", given)

    def pack(self, vectors: Sequence[Expr], offset: Expr | None, element: Type) -> tuple[Expr, list[int]]:
        if element.bits != 8 or any(vector.lanes != self.lanes for vector in vectors):
            return super().pack(vectors, offset, element)
        function = vectors[0].function
        sources = _packed_sources(len(vectors))
        halves = []
        for first, second in (sources[:2], sources[2:]):
            half = function.call(
                self._intrinsic("packssdw"), I16.times(2 * self.lanes), vectors[first], vectors[second]
            )
            halves.append(half if offset is None else half.math("sadd.sat", offset.to(I16)))
        name = self._intrinsic("packsswb" if element == I8 else "packuswb")
        packed = function.call(name, element.times(4 * self.lanes), *halves)
        return packed, self.pack_order([self.lanes] * len(vectors), element)

    def pack_order(self, widths: Sequence[int], element: Type) -> list[int]:
        if element.bits != 8 or set(widths) != {self.lanes}:
            return super().pack_order(widths, element)
        sources, order = _packed_sources(len(widths)), [0] * (4 * self.lanes)
        for source, position in enumerate(self.spread(4, self.lanes)):
            order[position] = sources[source // self.lanes] * self.lanes + source % self.lanes
        return order

    def table(self, entries: bytes) -> bytes:
        """Behind the entries, each row of 16 again as its XOR with the row before it in the same half."""
        return entries + bytes(entry ^ entries[n - 16] * (n % 128 >= 16) for n, entry in enumerate(entries))

    def lookup(self, table: Expr, indices: Expr) -> Expr:
        width = 4 * self.lanes
        if indices.lanes < 8:
            return super().lookup(table, indices)
        found = [self._lookup_vector(table, part.to(U8)) for part in indices.parts(width)]
        return concat(found).part(0, indices.lanes)

    def _lookup_vector(self, table: Expr, indices: Expr) -> Expr:
        function, kind = table.function, indices.type
        if self._has("avx512vbmi"):
            quarters = [(table + 64 * number).load(kind) for number in range(4)]
            name = "llvm.x86.avx512.vpermi2var.qi.512"
            halves = [function.call(name, kind, quarters[n], indices, quarters[n + 1]) for n in (0, 2)]
        else:
            # A byte shuffle reads 16 entries and gives 0 for a negative index, so the rows up to an index's own answer.
            halves, local = [function.constant(kind, 0)] * 2, indices & 127
            for row in range(8):
                for half in range(2):
                    entries = (table + (256 + 128 * half + 16 * row)).load(U8.times(16))
                    entries = entries.shuffle([lane % 16 for lane in range(kind.lanes)])
                    halves[half] = halves[half] ^ function.call(self._intrinsic("pshuf.b"), kind, entries, local)
                local = self.sealed(local - 16)
        return (indices.view(I8) < 0).select(halves[1], halves[0])

    def store_first(self, address: Expr, value: Expr, count: Index) -> None:
        if self.lanes != 16 or value.lanes != 64:
            super().store_first(address, value, count)
            return
        function = address.function
        count = function.index(count)
        # A masked store is much slower than a plain one, even with every lane on.
        with function.branch(count >= 64) as (whole, partial):
            with whole:
                address.store(value)
            with partial:
                bits = function.call("llvm.x86.bmi.bzhi.64", U64, function.constant(U64, -1), count)
                function.run(f"llvm.masked.store.{value.type.suffix}.p0", value, address, bits.view(BOOL))

    def sealed(self, vector: Expr) -> Expr:
        return vector.opaque("v") if vector.type.size == 4 * self.lanes else vector

    def settle(self, values: Sequence[Expr]) -> None:
        if all(value.type.size == 4 * self.lanes for value in values):
            self._hold(values, "v")

    def pause(self, anchor: Expr) -> None:
        anchor.function.run("llvm.x86.sse2.pause")


def _packed_sources(count: int) -> list[int]:
    """The instructions always pack four vectors."""
    return [min(number, count - 1) for number in range(4)] if count > 2 else [0, count - 1] * 2


AVX2 = X86("avx2", Machine("", "x86-64-v3"), lanes=8, crosses_products=True, dots=(Dot(I16, I16, 2, 8),), byte=U8)
AVX_VNNI = replace(
    AVX2,
    name="avxvnni",
    crosses_products=False,
    machine=Machine("", "x86-64-v3", "+avxvnni,+fast-dpwssd"),
    dots=(Dot(U8, I8, 4, 8), Dot(I16, I16, 2, 8)),
)
AVX512_VNNI = X86(
    "avx512vnni",
    Machine("", "x86-64-v4", "+avx512vnni,+fast-dpwssd,-prefer-256-bit"),
    lanes=16,
    registers=32,
    dots=(Dot(U8, I8, 4, 16), Dot(I16, I16, 2, 16)),
    byte=U8,
)
AVX512_VBMI = replace(
    AVX512_VNNI, machine=AVX512_VNNI.machine._replace(features=AVX512_VNNI.machine.features + ",+avx512vbmi")
)


_V3 = frozenset({"64bit", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"})
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl", "avx512vnni"}
_NEEDS = {AVX512_VBMI: _V4 | {"avx512vbmi"}, AVX512_VNNI: _V4, AVX_VNNI: _V3 | {"avxvnni"}, AVX2: _V3}
_EXPORTED = {"x86-64": Isa(), "x86-64-v3": AVX2}


class X86Family(Family):
    triples = ("x86_64",)
    cpus = dict.fromkeys(_EXPORTED, frozenset())
    back_ends = tuple(_NEEDS)

    def usable_here(self) -> list[Isa]:
        try:
            features = {name for name, present in binding.get_host_cpu_features().items() if present}
        except RuntimeError:
            return []
        return [isa for isa, needs in _NEEDS.items() if needs <= features]

    def cpu(self, name: str, extensions: frozenset[str], float_abi: str | None) -> Cpu:
        refuse_float_abi(name, float_abi)
        return Cpu(replace(_EXPORTED[name], machine=Machine("x86_64-unknown-linux-gnu", name)))

    def needs(self, cpu: Cpu, assembly: str) -> list[Need]:
        """A program that is compiled for any x86-64 may well run on one with AVX2."""
        return [Need("defined(__x86_64__) || defined(_M_X64)", "an x86-64 core")]

    def frame_bytes(self, assembly: str) -> int:
        """On Windows a frame of a page or more is probed by `__chkstk`, which is given its size in a register."""
        plain = re.findall(r"(?:subq\s+\$|addq\s+\$-|andq\s+\$-)(\d+), %rsp", assembly)
        probed = re.findall(r"\$(\d+), %[er]ax\n\s*callq\s+_*chkstk", assembly)
        return 8 * (assembly.count("pushq") + 1) + sum(map(int, plain + probed))
