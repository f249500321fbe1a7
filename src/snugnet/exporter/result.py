"""What an export gives."""

from __future__ import annotations

import gc
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from snugnet.codegen import compiler
from snugnet.codegen.cpus import family_of
from snugnet.codegen.isa.family import Cpu, Family
from snugnet.errors import InputError
from snugnet.exporter import footprint, packages
from snugnet.exporter.costs import LayerCost, layer_costs
from snugnet.exporter.header import Header
from snugnet.exporter.module import Module
from snugnet.exporter.settings import ExportSettings
from snugnet.files import PathLike, atomic_writers
from snugnet.plan.image import Image
from snugnet.wording import columns

_WORTH_COLLECTING = 16 << 20
_FPU_MACROS = re.compile("__ARM_(FP|NEON|FEATURE_MVE)|__riscv_flen")


def _without_stack_note(object_code: bytes) -> bytes:
    """LLVM always adds this empty section. Bare-metal GCC never does, and its linker warns of a mixture.

    The sections' names follow their contents in the file.
    """
    name, view = b".note.GNU-stack\0", memoryview(object_code)
    if (start := object_code.rfind(name)) < 0:
        return object_code
    return b"".join([view[:start], b".comment".ljust(len(name), b"\0"), view[start + len(name) :]])


class Exported:
    """A compiled model: `object_code` and `header` are the two files, and sizes are in bytes."""

    def __init__(self, image: Image, chosen: Cpu, settings: ExportSettings, occupied: Sequence[int]) -> None:
        self.name, self.cpu, self.arithmetic = settings.name, settings.cpu, settings.arithmetic
        self.model_hash, self._occupied = settings.model_hash, occupied
        self._settings, self._chosen, self._family = settings, chosen, family_of(chosen.isa.machine.triple) or Family()
        self.isa, self.float_abi = chosen.isa.name, chosen.float_abi
        self._image, self._machine, self._module = image, chosen.isa.machine, Module(image, chosen.isa, settings)
        self._blank = compiler.optimised(self._module.text(blank=True), self._machine, thorough=True)
        # C has no arrays of no elements.
        self.arena_bytes = max(image.arena_bytes, image.alignment)
        self.state_bytes = 0 if image.state is None else image.state.initial.size
        self.io_bytes = 0 if image.end_offsets else sum(info.nbytes for info in (*image.inputs, *image.outputs))
        """The inputs and outputs, unless they are in the arena."""

    @cached_property
    def object_code(self) -> bytes:
        if self._image.constants.size > _WORTH_COLLECTING:
            # LLVM is about to hold the weights twice, and a dropped model is freed only as a cycle.
            gc.collect()
        code = bytes(compiler.target_machine(self._machine).emit_object(self._blank.clone()))
        if "-none-" in self._machine.triple:
            code = _without_stack_note(code)
        return self._module.fill(self._family.finished(self._chosen, code))

    @cached_property
    def flash_bytes(self) -> int:
        """Code and constants."""
        return footprint.loaded_bytes(self.object_code, filter(None, self._settings.sections))

    @cached_property
    def assembly(self) -> str:
        whole = compiler.optimised(self._module.text(blank=False), self._machine, thorough=True)
        return str(compiler.target_machine(self._machine).emit_assembly(whole))

    @cached_property
    def _code(self) -> str:
        """The assembly, without the weights."""
        return str(compiler.target_machine(self._machine).emit_assembly(self._blank.clone()))

    @cached_property
    def stack_bytes(self) -> int:
        """At most."""
        return footprint.stack_bytes(self._code, self.name, self._machine.triple)

    @cached_property
    def header(self) -> str:
        needs = self._family.needs(self._chosen, self._code)
        return str(Header(self._image, self._settings, self.description, self.arena_bytes, self.stack_bytes, needs))

    @property
    def description(self) -> str:
        abi = f", {self.float_abi} float ABI" if self.float_abi else ""
        return f"{self.cpu} ({self.isa} kernels, {self.arithmetic} arithmetic{abi})"

    @cached_property
    def layers(self) -> list[LayerCost]:
        """What each takes of flash and RAM, and about how many instructions it executes."""
        return layer_costs(self._image, self._chosen.isa, self._settings, self.flash_bytes, self._occupied)

    @cached_property
    def _files(self) -> packages.Files:
        defined = (each for each in (*self._blank.functions, *self._blank.global_variables) if not each.is_declaration)
        contents = packages.Contents(
            self.name,
            self.model_hash,
            self.object_code,
            self.header.encode(),
            symbols=[each.name for each in defined if each.linkage.name == "external"],
            core=self._machine.cpu,
            abi=self._machine.abi,
            needs_fpu=any(_FPU_MACROS.search(need.condition) for need in self._family.needs(self._chosen, self._code)),
        )
        return packages.PACKAGES.get(self._settings.package or "", packages.plain)(contents)

    def paths(self, directory: PathLike) -> tuple[Path, ...]:
        """The object or its libraries, the header, and then a package's build files."""
        header, *others = self._files
        compiled = [name for name in others if isinstance(self._files[name], bytes)]
        return tuple(Path(directory, name) for name in (*compiled, header, *others[len(compiled) :]))

    def save(self, directory: PathLike) -> None:
        """Write the object and the header, or the package, and make the directory if need be."""
        contents = {Path(directory, name): content for name, content in self._files.items()}
        for path in contents:
            if self._settings.package and path.is_file():
                packages.refuse_foreign(path, self.name)
        for folder in dict.fromkeys(path.parent for path in contents):
            try:
                folder.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InputError(f"cannot make the directory {folder}: {error.strerror}") from None
        # The header is first: an object with a stale one would overrun its arena.
        with atomic_writers(*contents) as streams:
            for stream, content in zip(streams, contents.values(), strict=True):
                stream.write(content.encode() if isinstance(content, str) else content)

    def to_json(self) -> dict[str, object]:
        names = "name cpu isa arithmetic float_abi flash_bytes arena_bytes state_bytes stack_bytes io_bytes model_hash"
        return {name: getattr(self, name) for name in names.split()}

    def __str__(self) -> str:
        sizes = [
            ("flash", self.flash_bytes, "code and constants"),
            ("arena", self.arena_bytes, "activations and scratch"),
            *[("state", self.state_bytes, "kept between runs")] * bool(self.state_bytes),
            ("stack", self.stack_bytes, "at most"),
            ("inputs and outputs", self.io_bytes, "in the arena" if self._image.end_offsets else "outside the arena"),
        ]
        rows = [(label, f"{count:,} B", f"{count / 1024:,.1f} KiB", note) for label, count, note in sizes]
        return "\n".join([f"{self.name} for {self.description}", *columns(rows, "<>><")])

    def __repr__(self) -> str:
        return f"<snugnet export: {self.name} for {self.description}>"
