"""What an export gives."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path

from snugnet.codegen import compiler
from snugnet.errors import InputError
from snugnet.files import PathLike, atomic_writers
from snugnet.jobs.export import footprint
from snugnet.jobs.export.cpus import Target
from snugnet.jobs.export.header import header_text
from snugnet.jobs.export.module import Module
from snugnet.jobs.wording import columns
from snugnet.plan.compact import CompactPlan


def _without_stack_note(object_code: bytes) -> bytes:
    """LLVM always adds this empty section. Bare-metal GCC never does, and its linker warns of a mixture.

    The sections' names follow their contents in the file.
    """
    before, name, after = object_code.rpartition(b".note.GNU-stack\0")
    return before + b".comment".ljust(len(name), b"\0") + after if name else object_code


class Exported:
    """A compiled model: `object_code` and `header` are the two files, and sizes are in bytes."""

    def __init__(self, plan: CompactPlan, target: Target, *, name: str, cpu: str, arithmetic: str) -> None:
        self.name, self.cpu, self.arithmetic = name, cpu, arithmetic
        self.isa, self.float_abi = target.isa.name, target.float_abi
        self._plan, self._machine, self._module = plan, target.isa.machine, Module(plan, name)
        self._optimised = compiler.optimised(self._module.text, self._machine, thorough=True)
        self.arena_bytes = self._module.arena_bytes
        graph = plan.program.graph
        self.io_bytes = sum(map(plan.schedule.nbytes, (*graph.inputs, *graph.outputs)))
        """The inputs and outputs, which are not in the arena."""
        self.object_code = bytes(compiler.target_machine(self._machine).emit_object(self._optimised.clone()))
        if self.float_abi is not None:
            self.object_code = _without_stack_note(self.object_code)

    @cached_property
    def assembly(self) -> str:
        return str(compiler.target_machine(self._machine).emit_assembly(self._optimised.clone()))

    @cached_property
    def flash_bytes(self) -> int:
        """Code and constants."""
        return footprint.loaded_bytes(self.object_code)

    @cached_property
    def stack_bytes(self) -> int:
        """At most."""
        return footprint.stack_bytes(self.assembly, self.name, self._machine.triple)

    @cached_property
    def header(self) -> str:
        graph = self._plan.program.graph
        return header_text(self, graph.inputs, graph.outputs, self._module.fault_offset)

    @property
    def description(self) -> str:
        abi = f", {self.float_abi} float ABI" if self.float_abi else ""
        return f"{self.cpu} ({self.isa} kernels, {self.arithmetic} arithmetic{abi})"

    def paths(self, directory: PathLike) -> tuple[Path, Path]:
        return Path(directory, f"{self.name}.o"), Path(directory, f"{self.name}.h")

    def save(self, directory: PathLike) -> None:
        """Write the object and the header, and make the directory if need be."""
        header = self.header.encode()
        try:
            Path(directory).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot make the directory {directory}: {error.strerror}") from None
        object_path, header_path = self.paths(directory)
        # An object with a stale header would overrun its arena.
        with atomic_writers(header_path, object_path) as (header_stream, object_stream):
            header_stream.write(header)
            object_stream.write(self.object_code)

    def to_json(self) -> dict[str, object]:
        names = "name cpu isa arithmetic float_abi flash_bytes arena_bytes stack_bytes io_bytes"
        return {name: getattr(self, name) for name in names.split()}

    def __str__(self) -> str:
        sizes = [
            ("flash", self.flash_bytes, "code and constants"),
            ("arena", self.arena_bytes, "activations and scratch"),
            ("stack", self.stack_bytes, "at most"),
            ("inputs and outputs", self.io_bytes, "outside the arena"),
        ]
        rows = [(label, f"{count:,} B", f"{count / 1024:,.1f} KiB", note) for label, count, note in sizes]
        return "\n".join([f"{self.name} for {self.description}", *columns(rows, "<>><")])

    def __repr__(self) -> str:
        return f"<snugnet export: {self.name} for {self.description}>"
