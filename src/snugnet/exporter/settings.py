"""The choices that shape an export's files, once its image is planned."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from snugnet.errors import InputError
from snugnet.exporter.self_test import SelfTest

_SECTION_NAME = re.compile(r"[A-Za-z_.][\w.$-]*", re.ASCII)
_RESERVED_SECTION = re.compile(
    r"\.((s|t|l)?bss|tdata|noinit|note|comment|(pre)?init_array|fini_array|rela?|symtab|(sh)?strtab|group|ARM|riscv|llvm"
    r"|eh_frame|gnu)(\.|$)|\.debug"
)
"""The linker leaves these empty, or reads them as something else."""


class Sections(NamedTuple):
    """Where the linker is to put the weights and the code. None is `.rodata` and `.text`."""

    weights: str | None = None
    code: str | None = None

    @classmethod
    def of(cls, section: str | Mapping[str, str] | None) -> Sections:
        """From one name for both, or from a name for each part."""
        named = section if isinstance(section, Mapping) else dict.fromkeys(cls._fields * (section is not None), section)
        for part, name in named.items():
            if part not in cls._fields:
                raise InputError(f"a section is for 'weights' or for 'code', not for {part!r}")
            if not isinstance(name, str) or not _SECTION_NAME.fullmatch(name):
                raise InputError(f"a section's name has letters, digits and the signs . _ - $ only, unlike {name!r}")
            if _RESERVED_SECTION.match(name):
                raise InputError(f"the section {name!r} cannot hold {part}: linkers keep that name for another use")
        return cls(**named)


@dataclass(frozen=True)
class ExportSettings:
    name: str
    cpu: str
    arithmetic: str
    model_hash: str
    hooks: bool = False
    sections: Sections = field(default_factory=Sections)
    self_test: SelfTest | None = None
    package: str | None = None
    npu: str | None = None
