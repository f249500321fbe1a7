"""The flash and the stack that compiled code needs."""

from __future__ import annotations

import re
from collections.abc import Iterable

from llvmlite import binding

from snugnet.codegen.cpus import family_of
from snugnet.errors import UnsupportedError

_HELPER_BYTES = 128
"""Covers the compiler's helpers, the red zone below an x86 frame, and what aligning a frame may skip."""

_FUNCTION_START = re.compile(r"^(?=_?[A-Za-z][\w.]*:)", re.MULTILINE)


def loaded_bytes(object_code: bytes, own_sections: Iterable[str] = ()) -> int:
    """Of the sections with code and constants, as ELF, Mach-O and COFF name them."""
    names = (b".text", b".rodata", b".ARM.exidx", b".rdata", b"__text", b"__const", b"__literal")
    wanted = (*names, b".srodata", *(name.encode() for name in own_sections))
    contents = binding.ObjectFileRef.from_data(object_code)
    return sum(section.size() for section in contents.sections() if (section.name() or b"").startswith(wanted))


def stack_bytes(assembly: str, name: str, triple: str) -> int:
    """An upper bound for a call of `name`_run or `name`_step. Kernels call no other kernels."""
    family, entry, kernel = family_of(triple), 0, 0
    if family is None:
        raise UnsupportedError(f"snugnet cannot bound the stack of code for {triple}")
    for function in _FUNCTION_START.split(assembly):
        label, size = function.partition(":")[0].lstrip("_"), family.frame_bytes(function)
        if label in (f"{name}_run", f"{name}_step"):
            entry = size
        elif label.startswith(f"{name}."):
            kernel = max(kernel, size)
    return entry + kernel + _HELPER_BYTES
