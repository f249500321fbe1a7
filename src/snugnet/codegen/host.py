"""This machine's CPU, and the back end that suits it."""

from __future__ import annotations

import contextlib
import os
import platform
import sys
from functools import cache
from pathlib import Path

from llvmlite import binding

from snugnet.codegen.isa import Isa
from snugnet.codegen.isa.arm import AArch64Family
from snugnet.codegen.isa.family import Family
from snugnet.codegen.isa.x86 import X86Family
from snugnet.codegen.language import I32, I64
from snugnet.errors import InputError

GENERIC = Isa(word=I64 if sys.maxsize > 2**32 else I32)
FAMILIES: tuple[Family, ...] = (AArch64Family(), X86Family())
"""Those that a session can run on."""


@cache
def back_ends() -> list[Isa]:
    """Those that this CPU can run, fastest first."""
    own = (family for family in FAMILIES if binding.get_process_triple().startswith(family.triples))
    return [*(isa for family in own for isa in family.usable_here()), GENERIC]


def best_isa() -> Isa:
    """The fastest back end here that does not exceed the one named by SNUGNET_ISA, if that is of its family."""
    cap = os.environ.get("SNUGNET_ISA", "").strip().lower()
    if not cap or cap == GENERIC.name:
        return GENERIC if cap else back_ends()[0]
    families = [[isa.name for isa in family.back_ends] for family in FAMILIES]
    for names in families:
        if cap in names:
            return next(isa for isa in back_ends() if isa.name not in names[: names.index(cap)])
    known = dict.fromkeys(name for names in families for name in names)
    raise InputError(f"SNUGNET_ISA is {cap!r}; it must be one of {', '.join([*known, GENERIC.name])}")


def cpu_name() -> str:
    """The maker's name for the CPU, with LLVM's name for its core."""
    name = platform.machine()
    with contextlib.suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        name = next((line.split(":", 1)[1].strip() for line in lines if line.startswith("model name")), name)
    return f"{name} ({binding.get_host_cpu_name()})"
