"""The Cortex-M cores, and the back end that each gets."""

from __future__ import annotations

from types import MappingProxyType

from snugnet.codegen.isa.base import Machine
from snugnet.codegen.isa.cortex_m import Dsp, Helium, Thumb1
from snugnet.codegen.isa.eabi import EabiFamily, uses_float_registers
from snugnet.codegen.isa.family import Cpu, Need, chosen_float_abi
from snugnet.codegen.isa.scalar import Scalar

_CORES = {
    **dict.fromkeys(("cortex-m0", "cortex-m0plus", "cortex-m1"), ("thumbv6m",)),
    "cortex-m3": ("thumbv7m",),
    **dict.fromkeys(("cortex-m4", "cortex-m7"), ("thumbv7em", "dsp", "fp")),
    "cortex-m23": ("thumbv8m.base",),
    **dict.fromkeys(("cortex-m33", "cortex-m35p"), ("thumbv8m.main", "dsp", "fp")),
    **dict.fromkeys(("cortex-m52", "cortex-m55", "cortex-m85"), ("thumbv8.1m.main", "mve", "dsp", "fp")),
}
"""Each core's architecture, and then its extensions."""
_MAINLINE = Need("__ARM_ARCH_ISA_THUMB >= 2 && __ARM_ARCH >= 8", "an Armv8-M Mainline core")
_ARCHITECTURES = {
    "thumbv7m": Need("__ARM_ARCH_ISA_THUMB >= 2", "Thumb-2, as from the Cortex-M3 on"),
    "thumbv7em": Need("__ARM_ARCH_ISA_THUMB >= 2", "Thumb-2, as from the Cortex-M3 on"),
    "thumbv8m.base": Need("__ARM_ARCH >= 7", "a core with division, as from the Cortex-M23 on"),
    "thumbv8m.main": _MAINLINE,
    # GCC has no macro that tells Armv8.1-M from Armv8-M.
    "thumbv8.1m.main": _MAINLINE,
}
_TURNED_ON = "which -mfloat-abi=soft leaves off. For such a program, export with --float-abi soft"


class CortexMFamily(EabiFamily):
    triples = ("thumb",)
    cpus = MappingProxyType({name: frozenset(core[1:]) for name, core in _CORES.items()})
    idle_options = r"(no)?(fp\.dp|mve\.fp|pacbti)|cdecp[0-7]"

    def cpu(self, name: str, extensions: frozenset[str], float_abi: str | None) -> Cpu:
        architecture = _CORES[name][0]
        has_fpu = "fp" in extensions
        has_helium = {"mve", "dsp"} <= extensions
        float_abi = chosen_float_abi(name, float_abi, has_fpu or has_helium)
        if float_abi == "soft":
            # Helium shares the FPU's registers, and such a program never turns those on.
            has_fpu = has_helium = False
        # Doubles and float vectors are optional on every core. The vectors also flush subnormals to zero, and LLVM 22
        # aborts when it scales one by a power of two.
        features = ["-fp64", "-mve.fp"]
        if not has_fpu:
            features += ["-vfp2sp"] if has_helium else ["-fpregs", "+soft-float"]
        elif name == "cortex-m7":
            # No macro tells its FPU from the M4's, so the header could not guard the few newer instructions.
            features.append("-fp-armv8d16sp")
        if not has_helium:
            features.append("-mve")
        if is_thumb1 := architecture in ("thumbv6m", "thumbv8m.base"):
            features.append("+strict-align")
        if "dsp" not in extensions:
            features.append("-dsp")
        triple = f"{architecture}-unknown-none-eabi{'hf' if float_abi == 'hard' else ''}"
        back_end = Helium if has_helium else Dsp if "dsp" in extensions else Thumb1 if is_thumb1 else Scalar
        return Cpu(back_end(machine=Machine(triple, name, ",".join(features)), has_fpu=has_fpu), float_abi)

    def needs(self, cpu: Cpu, assembly: str) -> list[Need]:
        needs = [Need("defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'", "a Cortex-M core")]
        if architecture := _ARCHITECTURES.get(cpu.isa.machine.triple.partition("-")[0]):
            needs.append(architecture)
        if isinstance(cpu.isa, Dsp | Helium):
            needs.append(Need("defined(__ARM_FEATURE_DSP)", "the DSP extension"))
        if isinstance(cpu.isa, Helium):
            needs.append(Need("defined(__ARM_FEATURE_MVE)", f"Helium, {_TURNED_ON}"))
        if ".f32" in assembly if isinstance(cpu.isa, Helium) else uses_float_registers(assembly):
            needs.append(Need("defined(__ARM_FP)", f"an FPU, {_TURNED_ON}"))
        return needs
