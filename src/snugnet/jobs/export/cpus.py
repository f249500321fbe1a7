"""The CPUs that a model can be exported for, and the back end and calling convention of each."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from llvmlite import binding

from snugnet.codegen.host import best_isa
from snugnet.codegen.isa import Isa, Machine, arm, x86
from snugnet.codegen.isa.cortex_m import Dsp, Helium, Scalar
from snugnet.codegen.language import I64
from snugnet.errors import InputError

FLOAT_ABIS = ("soft", "softfp", "hard")


class _Core(NamedTuple):
    architecture: str
    extensions: frozenset[str]


def _core(architecture: str, *extensions: str) -> _Core:
    return _Core(architecture, frozenset(extensions))


_CORES = {
    **dict.fromkeys(("cortex-m0", "cortex-m0plus"), _core("thumbv6m")),
    "cortex-m3": _core("thumbv7m"),
    **dict.fromkeys(("cortex-m4", "cortex-m7"), _core("thumbv7em", "dsp", "fp")),
    "cortex-m23": _core("thumbv8m.base"),
    **dict.fromkeys(("cortex-m33", "cortex-m35p"), _core("thumbv8m.main", "dsp", "fp")),
    **dict.fromkeys(("cortex-m52", "cortex-m55", "cortex-m85"), _core("thumbv8.1m.main", "mve", "dsp", "fp")),
    **{f"cortex-a{number}": _core("aarch64", "simd") for number in (35, 53, 57, 72, 73)},
    **{f"cortex-a{number}": _core("aarch64", "dotprod", "simd") for number in (55, 75, 76, 77, 78)},
    **dict.fromkeys(("cortex-x1", "neoverse-n1"), _core("aarch64", "dotprod", "simd")),
}
_X86 = {"x86-64": Isa(), "x86-64-v3": x86.AVX2}
CPUS = ("host", *_CORES, *_X86)


class Target(NamedTuple):
    """`float_abi` is None where there is no choice."""

    isa: Isa
    float_abi: str | None = None


def target_for(cpu: str, float_abi: str | None = None) -> Target:
    """`cpu` is named as for GCC, with `+no...` for each extension that the chip leaves out."""
    name, *options = str(cpu).lower().replace("cortex-m0+", "cortex-m0plus+").rstrip("+").split("+")
    if name not in CPUS:
        raise InputError(f"unknown CPU {cpu!r}; it must be one of {', '.join(CPUS)}")
    architecture, extensions = _CORES.get(name, _core("x86_64"))
    allowed = sorted(f"no{extension}" for extension in extensions)
    for option in options:
        if option not in allowed:
            known = ", ".join(f"+{each}" for each in allowed) or "none"
            raise InputError(f"{name} has no option {'+' + option!r}; it takes {known}")
    extensions -= {option.removeprefix("no") for option in options}
    if architecture.startswith("thumb"):
        return _cortex_m(name, _Core(architecture, extensions), float_abi)
    if float_abi is not None:
        raise InputError(f"only Cortex-M has a choice of float ABI, not {name}")
    if name == "host":
        isa = best_isa()
        return Target(replace(isa, machine=isa.machine._replace(triple=binding.get_process_triple())))
    triple = f"{architecture}-unknown-linux-gnu"
    if name in _X86:
        return Target(replace(_X86[name], machine=Machine(triple, name)))
    if "simd" not in extensions:
        return Target(Scalar(machine=Machine(triple, name, "-neon"), word=I64))
    isa, dot = (arm.NEON_DOT, "+dotprod") if "dotprod" in extensions else (arm.NEON, "-dotprod")
    return Target(replace(isa, machine=Machine(triple, name, f"+neon,{dot}")))


def _cortex_m(name: str, core: _Core, float_abi: str | None) -> Target:
    has_fpu = "fp" in core.extensions
    has_helium = {"mve", "dsp"} <= core.extensions
    if float_abi is None:
        float_abi = "hard" if has_fpu or has_helium else "soft"
    if float_abi not in FLOAT_ABIS:
        raise InputError(f"the float ABI must be 'soft', 'softfp' or 'hard', not {float_abi!r}")
    if float_abi == "hard" and not (has_fpu or has_helium):
        raise InputError(f"the float ABI 'hard' needs an FPU, which this {name} lacks")
    if float_abi == "soft":
        # Helium shares the FPU's registers, and such a program never turns those on.
        has_fpu = has_helium = False
    # Doubles and float vectors are optional on every core. The vectors also flush subnormals to zero, and LLVM 22
    # aborts when it scales one by a power of two.
    features = ["-fp64", "-mve.fp"]
    if not has_fpu:
        features += ["-vfp2sp"] if has_helium else ["-fpregs", "+soft-float"]
    if not has_helium:
        features.append("-mve")
    if core.architecture in ("thumbv6m", "thumbv8m.base"):
        features.append("+strict-align")
    if "dsp" not in core.extensions:
        features.append("-dsp")
    triple = f"{core.architecture}-unknown-none-eabi{'hf' if float_abi == 'hard' else ''}"
    back_end = Helium if has_helium else Dsp if "dsp" in core.extensions else Scalar
    return Target(back_end(machine=Machine(triple, name, ",".join(features)), has_fpu=has_fpu), float_abi)
