"""What all 32-bit Arm objects share: how their frames are described, and how they tell a linker their float ABI."""

from __future__ import annotations

import re

from llvmlite import binding

from snugnet.codegen.isa.family import Cpu, Family

_FIRST_TAG = len(b"A....aeabi\0\1....")
_CPU_NAMES, _VFP_ARGS, _HALF_FORMAT = (4, 5), 28, 38
_EITHER_WAY = 3


class EabiFamily(Family):
    def finished(self, cpu: Cpu, object_code: bytes) -> bytes:
        """No float crosses the object's interface, and an attribute can say so. It then links with either float ABI.

        LLVM cannot be asked for that value. Where it wrote no such attribute, one that matters to no kernel makes room.
        """
        sections = binding.ObjectFileRef.from_data(object_code).sections()
        attributes = next(section.data() for section in sections if section.name() == b".ARM.attributes")
        places = _places(attributes)
        start = object_code.rindex(attributes) + (places.get(_VFP_ARGS) or places[_HALF_FORMAT])
        view = memoryview(object_code)
        return b"".join([view[:start], bytes([_VFP_ARGS, _EITHER_WAY]), view[start + 2 :]])

    def frame_bytes(self, assembly: str) -> int:
        saves = re.findall(r"\.(v?)save\s+\{(.*)\}", assembly)
        saved = sum((8 if vectors else 4) * (registers.count(",") + 1) for vectors, registers in saves)
        return saved + sum(map(int, re.findall(r"\.pad\s+#(\d+)", assembly)))


def uses_float_registers(assembly: str) -> bool:
    """The names of all instructions of the FPU, of Helium and of NEON start with a v, and no others do."""
    return "\n\tv" in assembly


def _places(attributes: bytes) -> dict[int, int]:
    """Where each tag stands. A string follows the names and the odd tags above 32, and a small number the others."""
    places, at = {}, _FIRST_TAG
    while at < len(attributes):
        places[tag := attributes[at]] = at
        at = attributes.index(0, at) + 1 if tag in _CPU_NAMES or (tag > 32 and tag % 2) else at + 2
    return places
