"""What a family of back ends knows about its CPUs: their names, which of them this is, and their stack frames."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

from snugnet.codegen.isa.base import Isa
from snugnet.errors import InputError


class Cpu(NamedTuple):
    """What an object is compiled for. `float_abi` is None where there is no choice."""

    isa: Isa
    float_abi: str | None = None


class Need(NamedTuple):
    """What an object asks of the core: as a condition for C's preprocessor, and in words that follow "needs"."""

    condition: str
    words: str


class Family:
    triples: ClassVar[tuple[str, ...]]
    """How LLVM's names of its machines start."""
    cpus: ClassVar[Mapping[str, frozenset[str]]]
    """Those that a model can be exported for, each with the extensions that a chip may leave out."""
    idle_options: ClassVar[str] = ""
    """A pattern for GCC's options about what no kernel uses."""
    back_ends: ClassVar[tuple[Isa, ...]] = ()
    """Those that a session can use, fastest first."""

    def usable_here(self) -> list[Isa]:
        """Those of `back_ends` that this process's CPU, which is of this family, can run."""
        return []

    def knows(self, name: str) -> bool:
        return name in self.cpus

    def extensions(self, name: str, options: Sequence[str]) -> frozenset[str]:
        """Those that a chip has, from the options that follow its name. As in GCC, a later option prevails."""
        possible = present = self.cpus[name]
        for option in options:
            if option in possible:
                present |= {option}
            elif option.removeprefix("no") in possible:
                present -= {option.removeprefix("no")}
            elif not self.idle_options or not re.fullmatch(self.idle_options, option):
                known = ", ".join(sorted(f"+no{extension}" for extension in possible)) or "none"
                raise InputError(f"{name} has no option {'+' + option!r}; it takes {known}")
        return present

    def cpu(self, name: str, extensions: frozenset[str], float_abi: str | None) -> Cpu:
        """One of `cpus`, with the extensions that it has."""
        raise NotImplementedError

    def needs(self, cpu: Cpu, assembly: str) -> list[Need]:
        """What a program's compiler must say of its core, if that is to run this code."""
        return []

    def finished(self, cpu: Cpu, object_code: bytes) -> bytes:
        """LLVM's object, as this family's linkers want it."""
        return object_code

    def frame_bytes(self, assembly: str) -> int:
        """The most stack that one function takes for itself."""
        raise NotImplementedError


def chosen_float_abi(name: str, float_abi: str | None, has_fpu: bool) -> str:
    if float_abi is None:
        return "hard" if has_fpu else "soft"
    if float_abi not in ("soft", "softfp", "hard"):
        raise InputError(f"the float ABI must be 'soft', 'softfp' or 'hard', not {float_abi!r}")
    if float_abi == "hard" and not has_fpu:
        raise InputError(f"the float ABI 'hard' needs an FPU, which this {name} lacks")
    return float_abi


def refuse_float_abi(name: str, float_abi: str | None) -> None:
    if float_abi is not None:
        raise InputError(f"only Cortex-M, 32-bit Cortex-A and RISC-V have a choice of float ABI, not {name}")
