"""The families of back ends, and the CPUs that a model can be exported for."""

from __future__ import annotations

import re
from dataclasses import replace

from llvmlite import binding

from snugnet.codegen import host
from snugnet.codegen.isa.aarch32 import AArch32Family
from snugnet.codegen.isa.cortex_m_cpus import CortexMFamily
from snugnet.codegen.isa.family import Cpu, Family, refuse_float_abi
from snugnet.codegen.isa.riscv_cpus import RiscVFamily
from snugnet.errors import InputError

FAMILIES: tuple[Family, ...] = (CortexMFamily(), AArch32Family(), RiscVFamily(), *host.FAMILIES)
CPUS = ("host", *(name for family in FAMILIES for name in family.cpus))


def find_cpu(cpu: str, float_abi: str | None = None) -> Cpu:
    """`cpu` is named as for GCC, with `+no...` for each extension that the chip leaves out."""
    spelling = re.sub(r"^-?m(cpu|arch)=", "", str(cpu).strip().lower())
    name, *options = spelling.replace("cortex-m0+", "cortex-m0plus+").rstrip("+").split("+")
    # After a dot comes the kind of multiplier, or the little core of a pair, which runs what the big one does.
    name = re.sub(r"\.(small-multiply|cortex-a\d+)$", "", name)
    if family := next((family for family in FAMILIES if family.knows(name)), None):
        return family.cpu(name, family.extensions(name, options), float_abi)
    if name != "host":
        raise InputError(f"unknown CPU {cpu!r}; it must be one of {', '.join(CPUS)}, or another -march of RISC-V")
    if options:
        raise InputError(f"host has no option {'+' + options[0]!r}; it takes none")
    refuse_float_abi(name, float_abi)
    isa = host.best_isa()
    return Cpu(replace(isa, machine=isa.machine._replace(triple=binding.get_process_triple())))


def family_of(triple: str) -> Family | None:
    return next((family for family in FAMILIES if triple.startswith(family.triples)), None)
