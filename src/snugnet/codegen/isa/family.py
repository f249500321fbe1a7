"""What a family of back ends knows about its CPUs: their names, which of them this is, and their stack frames."""

from __future__ import annotations

from collections.abc import Mapping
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
    back_ends: ClassVar[tuple[Isa, ...]] = ()
    """Those that a session can use, fastest first."""

    def usable_here(self) -> list[Isa]:
        """Those of `back_ends` that this process's CPU, which is of this family, can run."""
        return []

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


def refuse_float_abi(name: str, float_abi: str | None) -> None:
    if float_abi is not None:
        raise InputError(f"only Cortex-M has a choice of float ABI, not {name}")
