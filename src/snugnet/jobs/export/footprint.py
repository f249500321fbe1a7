"""The flash and the stack that compiled code needs."""

from __future__ import annotations

import re

from llvmlite import binding

_HELPER_BYTES = 128
"""Covers the compiler's helpers, the red zone below an x86 frame, and what aligning a frame may skip."""

_FUNCTION_START = re.compile(r"^(?=_?[A-Za-z][\w.]*:)", re.MULTILINE)
_ARM_SAVES = re.compile(r"\.(v?)save\s+\{(.*)\}")
_SUBTRACTIONS = re.compile(
    r"\.pad\s+#(?P<thumb>\d+)"
    r"|\[sp, #-(?P<indexed>\d+)\]!"
    r"|sub\s+(?:sp|x9), sp, #(?P<aarch64>\d+)(?P<shifted>, lsl #12)?"
    r"|(?:subq\s+\$|addq\s+\$-|andq\s+\$-)(?P<x86>\d+), %rsp"
)


def loaded_bytes(object_code: bytes) -> int:
    """Of the sections with code and constants, as ELF, Mach-O and COFF name them."""
    names = (b".text", b".rodata", b".ARM.exidx", b".rdata", b"__text", b"__const", b"__literal")
    contents = binding.ObjectFileRef.from_data(object_code)
    return sum(section.size() for section in contents.sections() if (section.name() or b"").startswith(names))


def stack_bytes(assembly: str, name: str, triple: str) -> int:
    """An upper bound for a call of `name`_run. Kernels call no other kernels."""
    entry = kernel = 0
    for function in _FUNCTION_START.split(assembly):
        label, size = function.partition(":")[0].lstrip("_"), _frame_bytes(function, triple)
        if label == f"{name}_run":
            entry = size
        elif label.startswith(f"{name}."):
            kernel = max(kernel, size)
    return entry + kernel + _HELPER_BYTES


def _frame_bytes(function: str, triple: str) -> int:
    is_thumb = triple.startswith("thumb")
    total = 8 * (function.count("pushq") + 1) if triple.startswith("x86") else 0
    for vectors, registers in _ARM_SAVES.findall(function):
        total += (8 if vectors else 4) * (registers.count(",") + 1)
    for found in _SUBTRACTIONS.finditer(function):
        amount = found["thumb"] if is_thumb else found["indexed"] or found["aarch64"] or found["x86"]
        total += int(amount or 0) << (12 if found["shifted"] else 0)
    return total
