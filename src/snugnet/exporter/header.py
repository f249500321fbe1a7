"""The C header of an exported model."""

from __future__ import annotations

import math
import string
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from snugnet.codegen.isa.family import Need
from snugnet.errors import UnsupportedError
from snugnet.exporter.layers import running_layers
from snugnet.exporter.npu import NPU_NOTE
from snugnet.exporter.settings import ExportSettings
from snugnet.plan.blocks import ALIGNMENT
from snugnet.plan.image import Image, TensorInfo

_PLAIN = frozenset((string.ascii_letters + string.digits + " _-.,:;/()[]'").encode())
_OTHER_TYPES = {"float32": "float", "float64": "double", "bool": "uint8_t", "float16": "uint16_t"}

MAKER = "Made by snugnet"
_TEMPLATE = """\
/* $maker for $description. Link with $name.o. */
#ifndef ${NAME}_SNUGNET_H
#define ${NAME}_SNUGNET_H

#include <stdint.h>

$macros

#ifdef __cplusplus
extern "C" {
#endif

$functions

#ifdef __cplusplus
}
#endif

#endif
"""

_SIZES = """\
#define ${NAME}_HASH "$hash"
#define ${NAME}_ARENA_BYTES $arena
#define ${NAME}_ARENA_ALIGNMENT $alignment
#define ${NAME}_STACK_BYTES $stack"""

_INIT = """\
/* Call once, before the first run. Between runs the arena may be put to any other use. */
void ${name}_init(void *arena);"""

_RUN = """\
/* One pointer for each input and output, aligned for its type.
   No output may overlap the arena or another tensor$unless. */
void ${name}_run(void *arena, const void *const *inputs, void *const *outputs);"""

_STEP = """\
/* The state is ${NAME}_STATE_BYTES, aligned as the arena is, which last from one run to the next. Reset it before the
   first run, and whenever a new stream starts. Several streams may each have a state, and share one arena. */
void ${name}_reset(void *state);

/* One pointer for each input and output, aligned for its type.
   No output may overlap the arena or another tensor$unless. */
void ${name}_step(void *arena, void *state, const void *const *inputs, void *const *outputs);"""

_IN_ARENA = """\
/* The arena has room for each tensor, at its OFFSET: pass those addresses. A run may then overwrite the inputs, and
   the outputs last until the arena is next written. */"""

_FAULT = """\
/* Whether the last run met an error of an NPU's driver, or read index 0 for a gather's index outside its axis. */
static inline int ${name}_failed(const void *arena) {
    const unsigned char *word = (const unsigned char *)arena + $offset;
    return (word[0] | word[1] | word[2] | word[3]) != 0;
}"""

_HOOKS = """\
/* Your program defines these two. A run calls them around each layer, with its place in ${NAME}_LAYER_NAMES.
   Layers that run depth-first take turns, and so each is named many times. */
void ${name}_before_layer(int layer);
void ${name}_after_layer(int layer);"""


@dataclass(frozen=True)
class Header:
    """`_macros` and `_functions` give its paragraphs."""

    image: Image
    settings: ExportSettings
    description: str
    arena_bytes: int
    stack_bytes: int
    needs: Sequence[Need]

    def __str__(self) -> str:
        macros, functions = "\n\n".join(self._macros()), "\n\n".join(self._functions())
        return self._filled(_TEMPLATE, maker=MAKER, description=self.description, macros=macros, functions=functions)

    def _filled(self, template: str, **more: object) -> str:
        return string.Template(template).substitute(more, name=self.settings.name, NAME=self.settings.name.upper())

    def _defines(self, facts: Iterable[tuple[str, object]], prefix: str = "") -> str:
        return "\n".join(f"#define {self.settings.name.upper()}_{prefix}{key} {text}" for key, text in facts)

    def _macros(self) -> Iterator[str]:
        image, settings = self.image, self.settings
        if self.needs:
            yield self._guard()
        sizes = {"arena": self.arena_bytes, "alignment": ALIGNMENT, "stack": self.stack_bytes}
        yield self._filled(_SIZES, hash=settings.model_hash, **sizes)
        if settings.npu:
            yield self._filled(NPU_NOTE, npu=settings.npu)
        if image.state is not None:
            yield self._defines([("STATE_BYTES", max(image.state.initial.size, 1))])
        yield "/* Tensors are dense, last axis fastest. A real value is SCALE * (stored value - ZERO_POINT). */"
        if image.end_offsets:
            yield _IN_ARENA
        offsets = iter(image.end_offsets)
        for role, values in (("INPUT", image.inputs), ("OUTPUT", image.outputs)):
            yield self._defines([(f"{role}_COUNT", len(values))])
            for number, value in enumerate(values):
                yield self._defines([*_facts(value), *zip(["OFFSET"], offsets, strict=False)], f"{role}{number}_")
        if settings.hooks:
            layers = running_layers(image)
            names = ", ".join(f"\\\n    {_literal(layer.label)}" for layer in layers) or '""'
            yield self._defines([("LAYER_COUNT", len(layers)), ("LAYER_NAMES", f"{{{names}}}")])

    def _functions(self) -> Iterator[str]:
        name = self.settings.name
        yield self._filled(_INIT)
        unless = ", unless it lies at its OFFSET" * bool(self.image.end_offsets)
        yield self._filled(_RUN if self.image.state is None else _STEP, unless=unless)
        if self.image.fault_offset is not None:
            yield self._filled(_FAULT, offset=self.image.fault_offset)
        if self.settings.hooks:
            yield self._filled(_HOOKS)
        if test := self.settings.self_test:
            parameters, run = "void *arena", [f"{name}_run(arena, inputs, outputs);"]
            if self.image.state is not None:
                reset = f"{name}_reset(state);"
                parameters, run = (
                    "void *arena, void *state",
                    [reset, f"{name}_step(arena, state, inputs, outputs);", reset],
                )
            if self.image.fault_offset is not None:
                # After a failure the outputs may be copied from what an earlier run left in the arena.
                run.append(f"wrong += {name}_failed(arena);")
            yield test.declarations(name, parameters, run, bool(self.image.end_offsets))

    def _guard(self) -> str:
        """Only the first need that is not met is named, since the later ones follow from it."""
        name = self.settings.name
        lines = [
            f"#if defined({name.upper()}_ANY_CPU)",
            "/* For tools that read this header and never run the model. */",
        ]
        for need in self.needs:
            lines += [
                f"#elif !({need.condition})",
                f'#error "{name}.o was exported for {self.settings.cpu}, and needs {need.words}"',
            ]
        return "\n".join([*lines, "#endif"])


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
