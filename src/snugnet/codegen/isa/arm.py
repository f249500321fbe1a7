"""AArch64: NEON with the 8-bit dot product, and without it. Both multiply by element, so no activation is spread."""

from __future__ import annotations

import ctypes
import platform
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import MappingProxyType

from snugnet.codegen.isa.base import Dot, Isa, Machine
from snugnet.codegen.isa.family import Cpu, Family, Need, refuse_float_abi
from snugnet.codegen.isa.neon import pack_bytes
from snugnet.codegen.isa.scalar import Scalar
from snugnet.codegen.language import I8, I16, I32, I64, U8, Expr, Type, concat

_VECTOR_BYTES = 16


def _neon(name: str, result: Type, *arguments: Expr) -> Expr:
    return arguments[0].function.call(f"llvm.aarch64.neon.{name}.{result.suffix}", result, *arguments)


@dataclass(frozen=True)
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
        product = _neon("sqrdmulh", total.type, total, total.like(mantissa))
        return _neon("srshl", total.type, product + (product >> 31) if ties_away else product, total.like(shift))

    def round(self, value: Expr) -> Expr:
        parts = [
            value.function.call("llvm.aarch64.neon.fcvtns.v4i32.v4f32", I32.times(self.lanes), part)
            for part in value.parts(self.lanes)
        ]
        return concat(parts).part(0, value.lanes)

    def pack(self, vectors: Sequence[Expr], offset: Expr | None, element: Type) -> tuple[Expr, list[int]]:
        if element.bits != 8 or any(vector.lanes != self.lanes for vector in vectors):
            return super().pack(vectors, offset, element)
        return pack_bytes(vectors, offset, element, partial(_neon, "sqxtn"), partial(_neon, "sqxtun"))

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


# Android, Windows, Apple and shadow call stacks keep x18 for themselves.
_RESERVED = "+reserve-x18"
NEON = Neon(
    "neon", Machine("", "generic", f"+neon,{_RESERVED}"), registers=32, dots=(Dot(I16, I16, 1, 4),), rounds_shifts=True
)
NEON_DOT = replace(
    NEON,
    name="neondot",
    machine=Machine("", "generic", f"+neon,+dotprod,{_RESERVED}"),
    dots=(Dot(I8, I8, 4, 4), *NEON.dots),
)

_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20
_PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE = 43


class AArch64Family(Family):
    triples = ("aarch64-", "arm64")
    cpus = MappingProxyType(
        {
            **{f"cortex-a{number}": frozenset({"simd"}) for number in (35, 53, 57, 72, 73)},
            **{f"cortex-a{number}": frozenset({"dotprod", "simd"}) for number in (55, 75, 76, 77, 78)},
            **dict.fromkeys(("cortex-x1", "neoverse-n1"), frozenset({"dotprod", "simd"})),
        }
    )
    idle_options = "(no)?(crypto|crc|aes|sha2)|fp|fp16|lse|rcpc|rdma|ssbs"
    back_ends = (NEON_DOT, NEON)

    def usable_here(self) -> list[Isa]:
        return [NEON_DOT, NEON] if _has_dot_product() else [NEON]

    def cpu(self, name: str, extensions: frozenset[str], float_abi: str | None) -> Cpu:
        refuse_float_abi(name, float_abi)
        triple = "aarch64-unknown-linux-gnu"
        if "simd" not in extensions:
            return Cpu(Scalar(machine=Machine(triple, name, f"-neon,{_RESERVED}"), word=I64))
        isa, dot = (NEON_DOT, "+dotprod") if "dotprod" in extensions else (NEON, "-dotprod")
        return Cpu(replace(isa, machine=Machine(triple, name, f"+neon,{dot},{_RESERVED}")))

    def needs(self, cpu: Cpu, assembly: str) -> list[Need]:
        """A program that is compiled for any AArch64 core may well run on one with the dot product."""
        words = "an AArch64 core. For a 32-bit program, export for cortex-a7"
        return [Need("defined(__aarch64__) || defined(_M_ARM64)", words)]

    def frame_bytes(self, assembly: str) -> int:
        """On Windows a frame of a page or more is probed by `__chkstk`, which is given a sixteenth of it in x15."""
        indexed = re.findall(r"\[sp, #-(\d+)\]!", assembly)
        subtracted = re.findall(r"sub\s+(?:sp|x9), sp, #(\d+)(, lsl #12)?", assembly)
        prologue, probes, _ = assembly.partition("chkstk")
        probed = re.findall(r"movk?\s+[wx]15, #(\d+)(, lsl #16)?", prologue) if probes else []
        plain = sum(int(count) << (12 if shifted else 0) for count, shifted in subtracted)
        return sum(map(int, indexed)) + plain + sum(int(count) << (20 if shifted else 4) for count, shifted in probed)


def _has_dot_product() -> bool:
    """Only the operating system can tell, and LLVM does not always ask it."""
    if platform.system() == "Darwin":
        return True
    try:
        if platform.system() == "Windows":
            return bool(ctypes.CDLL("kernel32").IsProcessorFeaturePresent(_PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE))
        return bool(ctypes.CDLL(None).getauxval(ctypes.c_ulong(_AT_HWCAP)) & _HWCAP_ASIMDDP)
    except (OSError, AttributeError):
        return False
