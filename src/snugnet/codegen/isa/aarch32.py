"""Cortex-A in 32 bits: NEON with sixteen registers, multiplying 16-bit operands by element."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType

from snugnet.codegen.isa.base import Dot, Isa, Machine
from snugnet.codegen.isa.eabi import EabiFamily, uses_float_registers
from snugnet.codegen.isa.family import Cpu, Need, chosen_float_abi
from snugnet.codegen.isa.neon import pack_bytes
from snugnet.codegen.isa.scalar import Scalar
from snugnet.codegen.language import I16, I32, U8, Expr, Type, concat

_PRODUCT = Dot(I16, I16, 1, 4)


def _neon(name: str, result: Type, *arguments: Expr) -> Expr:
    return arguments[0].function.call(f"llvm.arm.neon.{name}.{result.suffix}", result, *arguments)


@dataclass(frozen=True)
class Neon32(Isa):
    name: str = "neon32"
    word: Type = I32
    dots: tuple[Dot, ...] = (_PRODUCT,)
    rounds_shifts: bool = True

    def tile(self, dot: Dot, vectors: int) -> int:
        """An operand that is multiplied by element must lie in the first four registers."""
        return 4

    def steps_together(self, dot: Dot) -> int:
        return 4

    def broadcasts(self, dot: Dot, address: Expr, steps: int) -> Iterator[Expr]:
        whole = steps - steps % 4 if dot == _PRODUCT else 0
        for first in range(0, whole, 4):
            loaded = (address + first * I16.size).load(I16.times(4))
            yield from (loaded.shuffle([lane] * dot.lanes) for lane in range(4))
        yield from super().broadcasts(dot, address + whole * I16.size, steps - whole)

    def accumulate(self, dot: Dot, total: Expr, activations: Expr, weights: Expr) -> Expr:
        if dot != _PRODUCT:
            return super().accumulate(dot, total, activations, weights)
        return total + _neon("vmulls", total.type, weights, activations)

    def scale_down(self, total: Expr, mantissa: Expr, shift: Expr, ties_away: bool) -> Expr:
        if total.lanes != self.lanes:
            return super().scale_down(total, mantissa, shift, ties_away)
        product = _neon("vqrdmulh", total.type, total, total.like(mantissa))
        return _neon("vrshifts", total.type, product + (product >> 31) if ties_away else product, total.like(shift))

    def pack(self, vectors: Sequence[Expr], offset: Expr | None, element: Type) -> tuple[Expr, list[int]]:
        if element.bits != 8 or any(vector.lanes != self.lanes for vector in vectors):
            return super().pack(vectors, offset, element)
        return pack_bytes(vectors, offset, element, partial(_neon, "vqmovns"), partial(_neon, "vqmovnsu"))

    def lookup(self, table: Expr, indices: Expr) -> Expr:
        """A lane at a time: the table would fill every register."""
        if indices.lanes > 16:
            return super().lookup(table, indices)
        return concat([(table + index).load(U8) for index in indices.to(U8).parts(1)])

    def base(self, address: Expr) -> Expr:
        """A vector load takes no offset, and LLVM would spill a pointer for each rather than share one."""
        return address.opaque()

    def settle(self, values: Sequence[Expr]) -> None:
        if all(value.type.size == 16 for value in values):
            self._hold(values, "w")


class AArch32Family(EabiFamily):
    triples = ("armv7",)
    cpus = MappingProxyType({f"cortex-a{number}": frozenset({"simd", "fp"}) for number in (5, 7, 8, 9, 12, 15, 17, 32)})
    idle_options = "(no)?(crypto|crc)|mp|sec"

    def cpu(self, name: str, extensions: frozenset[str], float_abi: str | None) -> Cpu:
        float_abi = chosen_float_abi(name, float_abi, "fp" in extensions)
        has_fpu = "fp" in extensions and float_abi != "soft"
        triple = f"armv7a-unknown-linux-gnueabi{'hf' if float_abi == 'hard' else ''}"
        if has_fpu and "simd" in extensions:
            return Cpu(Neon32(machine=Machine(triple, name, "+neon")), float_abi)
        # Without NEON, an FPU may have only sixteen registers.
        features = "-neon,-d32" if has_fpu else "-neon,-fpregs,+soft-float"
        return Cpu(Scalar(machine=Machine(triple, name, features), has_fpu=has_fpu), float_abi)

    def needs(self, cpu: Cpu, assembly: str) -> list[Need]:
        """Linux turns on whatever the core has, and its compilers assume less than that by default."""
        profile = "defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'A'"
        needs = [Need(f"defined(__arm__) && (defined(__linux__) || ({profile}))", "a Cortex-A core in 32 bits")]
        if isinstance(cpu.isa, Neon32):
            needs.append(Need("defined(__linux__) || defined(__ARM_NEON)", "NEON"))
        elif uses_float_registers(assembly):
            needs.append(Need("defined(__linux__) || defined(__ARM_FP)", "an FPU"))
        return needs
