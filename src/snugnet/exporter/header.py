"""The C header of an exported model."""

from __future__ import annotations

import math
import string
from collections.abc import Iterator

import numpy as np

from snugnet.errors import UnsupportedError
from snugnet.plan.blocks import ALIGNMENT
from snugnet.plan.image import Image, TensorInfo

_PLAIN = frozenset((string.ascii_letters + string.digits + " _-.,:;/()[]").encode())
_OTHER_TYPES = {"float32": "float", "float64": "double", "bool": "uint8_t", "float16": "uint16_t"}

_TEMPLATE = string.Template("""\
/* Made by snugnet for $description. Link with $name.o. */
#ifndef ${NAME}_SNUGNET_H
#define ${NAME}_SNUGNET_H

#include <stdint.h>

#define ${NAME}_ARENA_BYTES $arena
#define ${NAME}_ARENA_ALIGNMENT $alignment
#define ${NAME}_STACK_BYTES $stack

/* Tensors are dense, last axis fastest. A real value is SCALE * (stored value - ZERO_POINT). */
$tensors
#ifdef __cplusplus
extern "C" {
#endif

/* Call once, before the first run. Between runs the arena may be put to any other use. */
void ${name}_init(void *arena);

/* One pointer for each input and output, aligned for its type. No output may overlap the arena or another tensor. */
void ${name}_run(void *arena, const void *const *inputs, void *const *outputs);
$fault
#ifdef __cplusplus
}
#endif

#endif
""")

_FAULT = string.Template("""
/* Whether the last run met a gather index outside its axis. It then read index 0 instead. */
static inline int ${name}_failed(const void *arena) {
    const unsigned char *word = (const unsigned char *)arena + $offset;
    return (word[0] | word[1] | word[2] | word[3]) != 0;
}
""")


def header_text(image: Image, name: str, description: str, arena_bytes: int, stack_bytes: int) -> str:
    prefix, fault_offset = name.upper(), image.fault_offset
    lines = []
    for role, values in (("INPUT", image.inputs), ("OUTPUT", image.outputs)):
        lines += [f"#define {prefix}_{role}_COUNT {len(values)}", ""]
        for number, value in enumerate(values):
            lines += [*(f"#define {prefix}_{role}{number}_{key} {text}" for key, text in _facts(value)), ""]
    return _TEMPLATE.substitute(
        name=name,
        NAME=prefix,
        description=description,
        arena=arena_bytes,
        alignment=ALIGNMENT,
        stack=stack_bytes,
        tensors="\n".join(lines),
        fault="" if fault_offset is None else _FAULT.substitute(name=name, offset=fault_offset),
    )


def _facts(value: TensorInfo) -> Iterator[tuple[str, object]]:
    yield "NAME", _literal(value.name)
    yield "TYPE", _c_type(value)
    yield "RANK", len(value.sizes)
    yield "SHAPE", "{" + ", ".join(map(str, value.sizes or (1,))) + "}"
    yield "ELEMENTS", math.prod(value.sizes)
    yield "BYTES", value.nbytes
    if value.scale is not None:
        yield "SCALE", np.format_float_scientific(np.float32(value.scale), trim="0") + "f"
        yield "ZERO_POINT", f"({value.zero_point})"


def _c_type(value: TensorInfo) -> str:
    if value.dtype.kind in "iu":
        return f"{value.dtype.name}_t"
    if value.dtype.name not in _OTHER_TYPES:
        raise UnsupportedError(f"tensor {value.name!r} has the type {value.dtype}, which C lacks")
    return _OTHER_TYPES[value.dtype.name]


def _literal(text: str) -> str:
    """A C string in which nothing can end the string, a comment or the line, or be a trigraph."""
    encoded = text.encode(errors="replace")
    return '"' + "".join(chr(byte) if byte in _PLAIN else f"\\{byte:03o}" for byte in encoded) + '"'
