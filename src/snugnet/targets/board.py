"""The memories around an NPU, as Vela is told of them."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Board:
    """Two sections of a Vela configuration. `config` is the text of the file, or None for Vela's own."""

    system_config: str
    memory_mode: str
    config: str | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return f"the system {self.system_config} with the memory mode {self.memory_mode}"
