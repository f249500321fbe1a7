"""This machine's CPU, and the back end that suits it."""

from __future__ import annotations

import contextlib
import ctypes
import os
import platform
import sys
from functools import cache
from pathlib import Path

from snugnet.codegen.isa import Isa, arm, x86
from snugnet.codegen.language import I32, I64
from snugnet.errors import InputError

GENERIC = Isa(word=I64 if sys.maxsize > 2**32 else I32)

_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20
_PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE = 43

_V3 = frozenset({"64bit", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"})
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl", "avx512vnni"}
_BACK_ENDS: tuple[tuple[Isa, frozenset[str]], ...] = (
    (x86.AVX512_VBMI, _V4 | {"avx512vbmi"}),
    (x86.AVX512_VNNI, _V4),
    (x86.AVX_VNNI, _V3 | {"avxvnni"}),
    (x86.AVX2, _V3),
    (arm.NEON_DOT, frozenset({"neon", "dotprod"})),
    (arm.NEON, frozenset({"neon"})),
    (GENERIC, frozenset()),
)
"""Each with the CPU features that it needs, fastest first."""


@cache
def _features() -> frozenset[str]:
    from llvmlite import binding

    triple = binding.get_process_triple()
    if triple.startswith(("aarch64-", "arm64")):
        return frozenset({"neon", "dotprod"} if _has_dot_product() else {"neon"})
    if not triple.startswith("x86_64"):
        return frozenset()
    try:
        return frozenset(name for name, present in binding.get_host_cpu_features().items() if present)
    except RuntimeError:
        return frozenset()


def _has_dot_product() -> bool:
    """On AArch64 only the operating system can tell, and LLVM does not always ask it."""
    if platform.system() == "Darwin":
        return True
    try:
        if platform.system() == "Windows":
            return bool(ctypes.CDLL("kernel32").IsProcessorFeaturePresent(_PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE))
        return bool(ctypes.CDLL(None).getauxval(ctypes.c_ulong(_AT_HWCAP)) & _HWCAP_ASIMDDP)
    except (OSError, AttributeError):
        return False


def back_ends() -> list[Isa]:
    """Those that this CPU can run, fastest first."""
    return [isa for isa, needs in _BACK_ENDS if needs <= _features()]


def best_isa() -> Isa:
    """The fastest back end here that does not exceed the one named by SNUGNET_ISA, if that is of its family."""
    names = [isa.name for isa, _ in _BACK_ENDS]
    cap = os.environ.get("SNUGNET_ISA", "").strip().lower() or names[0]
    if cap not in names:
        raise InputError(f"SNUGNET_ISA is {cap!r}; it must be one of {', '.join(dict.fromkeys(names))}")
    position = names.index(cap)
    limit = _BACK_ENDS[position][0]
    beyond = {isa.name for isa, _ in _BACK_ENDS[:position] if limit is GENERIC or type(isa) is type(limit)}
    return next(isa for isa in back_ends() if isa.name not in beyond)


def cpu_name() -> str:
    """The maker's name for the CPU, with LLVM's name for its core."""
    from llvmlite import binding

    name = platform.machine()
    with contextlib.suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        name = next((line.split(":", 1)[1].strip() for line in lines if line.startswith("model name")), name)
    return f"{name} ({binding.get_host_cpu_name()})"
