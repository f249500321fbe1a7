"""The families of back ends, and the CPUs that a model can be exported for."""

from __future__ import annotations

from dataclasses import replace

from llvmlite import binding

from snugnet.codegen import host
from snugnet.codegen.isa.cortex_m import CortexMFamily
from snugnet.codegen.isa.family import Cpu, Family, refuse_float_abi
from snugnet.errors import InputError

FAMILIES: tuple[Family, ...] = (CortexMFamily(), *host.FAMILIES)
_FAMILY_OF = {name: family for family in FAMILIES for name in family.cpus}
CPUS = ("host", *_FAMILY_OF)


def find_cpu(cpu: str, float_abi: str | None = None) -> Cpu:
    """`cpu` is named as for GCC, with `+no...` for each extension that the chip leaves out."""
    name, *options = str(cpu).lower().replace("cortex-m0+", "cortex-m0plus+").rstrip("+").split("+")
    if name not in CPUS:
        raise InputError(f"unknown CPU {cpu!r}; it must be one of {', '.join(CPUS)}")
    family = _FAMILY_OF.get(name)
    extensions = family.cpus[name] if family else frozenset()
    allowed = sorted(f"no{extension}" for extension in extensions)
    for option in options:
        if option not in allowed:
            known = ", ".join(f"+{each}" for each in allowed) or "none"
            raise InputError(f"{name} has no option {'+' + option!r}; it takes {known}")
    if family:
        return family.cpu(name, extensions - {option.removeprefix("no") for option in options}, float_abi)
    refuse_float_abi(name, float_abi)
    isa = host.best_isa()
    return Cpu(replace(isa, machine=isa.machine._replace(triple=binding.get_process_triple())))


def family_of(triple: str) -> Family | None:
    return next((family for family in FAMILIES if triple.startswith(family.triples)), None)
