"""RISC-V CPUs, which are named by their extensions as for GCC's -march."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Sequence
from types import MappingProxyType

from snugnet.codegen.isa.base import Dot, Machine
from snugnet.codegen.isa.family import Cpu, Family, Need, chosen_float_abi
from snugnet.codegen.isa.riscv import RiscV, Vector
from snugnet.codegen.language import I8, I16, I32, I64
from snugnet.errors import InputError

_VERSION = r"(?:\d+p\d+)?"
_NAME = re.compile(rf"rv(32|64)((?:[a-rt-wy]{_VERSION}_?)+)((?:[zsx][a-z0-9]+_?)*)", re.ASCII)
_IMPLIED = {
    "g": "i m a f d",
    "b": "zba zbb zbs",
    "v": "zve64d zvl128b",
    "zve64d": "zve64f d",
    "zve64f": "zve64x zve32f",
    "zve64x": "zve32x zvl64b",
    "zve32f": "zve32x f",
    "d": "f",
}
"""Each comes before those that it implies."""
_SCALAR = ("m", "f", "d", "c", "zca", "zmmul", "zba", "zbb", "zbs")
_VECTOR = ("zve32x", "zve32f", "zve64x", "zve64f", "zve64d")
"""With `_SCALAR`, all that kernels use. Any other extension is accepted and left alone."""
_FEWEST_VECTOR_BITS, _MOST_VECTOR_BITS = 64, 256
_LONGEST_VECTOR_BYTES = 128
"""A spilt vector takes a whole register's length, so a bound on the stack must assume one."""
_WHOLE_BLOCKS = "+short-forward-branch-ialu"
"""No extension: it keeps a choice between two values from splitting a block, which makes LLVM move code and spill."""
_MACROS = {
    "m": ("defined(__riscv_mul) && defined(__riscv_div)", "the M extension"),
    "zmmul": ("defined(__riscv_mul) || defined(__riscv_zmmul)", "multiplication"),
    "c": ("defined(__riscv_compressed) || defined(__riscv_zca)", "the C extension"),
    "zca": ("defined(__riscv_compressed) || defined(__riscv_zca)", "the Zca extension"),
    "f": ("defined(__riscv_flen)", "the F extension"),
    "d": ("__riscv_flen >= 64", "the D extension"),
}
_ARITHMETIC: dict[str, Callable[..., int]] = {
    "li": int,
    "mv": int,
    "lui": lambda upper: (upper + (1 << 19) & 0xFFFFF) - (1 << 19) << 12,
    **dict.fromkeys(("add", "addi", "addiw"), operator.add),
    "sub": operator.sub,
    "mul": operator.mul,
    "slli": operator.lshift,
    **{f"sh{bits}add": lambda left, right, bits=bits: (left << bits) + right for bits in (1, 2, 3)},
    "bseti": lambda value, bit: value | 1 << bit,
    "csrr": int,
}


class RiscVFamily(Family):
    triples = ("riscv",)
    cpus = MappingProxyType(
        dict.fromkeys(("rv32imc", "rv32imac", "rv32imafc", "rv32gcv", "rv64gc", "rv64gcv"), frozenset())
    )

    def knows(self, name: str) -> bool:
        return name.startswith("rv")

    def extensions(self, name: str, options: Sequence[str]) -> frozenset[str]:
        if options or not (match := _NAME.fullmatch(name)):
            spelling = "+".join([name, *options])
            raise InputError(f"{spelling!r} is not spelt as RISC-V's -march is, such as rv32imc or rv64gcv_zba_zbb")
        letters = re.findall(rf"([a-z]){_VERSION}", match[2])
        if letters[0] not in "ig":
            raise InputError(f"{name} lacks the base I; kernels need its 32 registers")
        found = {*letters, *(re.sub(r"\d+p\d+$", "", word) for word in match[3].split("_"))}
        for extension, implied in _IMPLIED.items():
            found.update(implied.split() if extension in found else ())
        return frozenset(found)

    def cpu(self, name: str, extensions: frozenset[str], float_abi: str | None) -> Cpu:
        bits = name[2:4]
        float_abi = chosen_float_abi(name, float_abi, "f" in extensions)
        if float_abi == "soft":
            extensions -= {"f", "d", "zve32f", "zve64f", "zve64d"}
        passed = "" if float_abi != "hard" else "d" if "d" in extensions else "f"
        lengths = [int(match[1]) for word in extensions if (match := re.fullmatch(r"zvl(\d+)b", word))]
        if any(length.bit_count() != 1 for length in lengths):
            raise InputError(f"{name} names a vector length that is not a power of two")
        length = min(max(lengths, default=0), _MOST_VECTOR_BITS)
        has_vectors = "zve32x" in extensions and length >= _FEWEST_VECTOR_BITS
        features = [f"+{each}" for each in (*_SCALAR, *_VECTOR * has_vectors) if each in extensions]
        features += [f"+zvl{length}b"] * has_vectors + [_WHOLE_BLOCKS]
        abi = f"{'ilp32' if bits == '32' else 'lp64'}{passed}"
        machine = Machine(f"riscv{bits}-unknown-linux-gnu", f"generic-rv{bits}", ",".join(features), abi)
        word, has_fpu = I32 if bits == "32" else I64, "f" in extensions
        if not has_vectors:
            return Cpu(RiscV(machine=machine, word=word, has_fpu=has_fpu), float_abi)
        lanes = length // 16
        isa = Vector(
            machine=machine,
            word=word,
            has_fpu=has_fpu,
            lanes=lanes,
            segment=lanes,
            dots=(Dot(I8, I16, 1, lanes), Dot(I16, I16, 1, lanes)),
            depthwise_dots=(Dot(I8, I16, 1, 2 * lanes), Dot(I16, I16, 1, 2 * lanes)),
            vector_floats="zve32f" in extensions,
        )
        return Cpu(isa, float_abi)

    def needs(self, cpu: Cpu, assembly: str) -> list[Need]:
        """Linux turns on whatever the core has, and its compilers assume no more than rv64gc by default."""
        machine, bits = cpu.isa.machine, cpu.isa.word.bits
        needs = [Need(f"defined(__riscv) && __riscv_xlen == {bits}", f"a {bits}-bit RISC-V core")]
        for extension in machine.features.replace("+", "").split(",")[:-1]:
            if extension in _MACROS:
                needs.append(Need(*_MACROS[extension]))
            elif extension.startswith("zvl"):
                length = extension[3:-1]
                condition = f"defined(__linux__) || __riscv_v_min_vlen >= {length}"
                needs.append(Need(condition, f"vectors of at least {length} bits"))
            else:
                needs.append(Need(f"defined(__linux__) || defined(__riscv_{extension})", extension.capitalize()))
        passing = {"f": "single", "d": "double"}.get(machine.abi[-1], "soft")
        words = f"-mabi={machine.abi}. For another ABI, export with --float-abi"
        return [*needs, Need(f"defined(__riscv_float_abi_{passing})", words)]

    def frame_bytes(self, assembly: str) -> int:
        """A large frame's size is computed, so this follows the arithmetic that leads up to each change of `sp`."""
        known, deepest = {"zero": 0, "vlenb": _LONGEST_VECTOR_BYTES}, 0
        for name, target, rest in re.findall(r"^\t([a-z][\w.]*)\t(\w+), (.*)", assembly, re.MULTILINE):
            known["sp"] = 0
            operands = [int(each) if re.fullmatch(r"-?\d+", each) else known.get(each) for each in rest.split(", ")]
            if name in _ARITHMETIC and None not in operands:
                known[target] = _ARITHMETIC[name](*operands)
                deepest += max(0, -known["sp"])
            elif not re.fullmatch("s[bhwd]", name):
                known.pop(target, None)
        return deepest
