"""What a model takes once it is exported for a CPU."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from snugnet.ir import Model

if TYPE_CHECKING:
    from snugnet.exporter.costs import LayerCost


@dataclass(frozen=True)
class FirmwareReport:
    """The sizes are those of `export`, and `ram_bytes` is the sum of the four after it. Instructions are estimates."""

    cpu: str
    description: str
    instructions: int
    flash_bytes: int
    ram_bytes: int
    arena_bytes: int
    state_bytes: int
    io_bytes: int
    stack_bytes: int
    layers: tuple[LayerCost, ...]

    @classmethod
    def of(cls, model: Model, settings: Mapping[str, Any]) -> FirmwareReport:
        from snugnet.jobs.export import export

        exported = export(model, **settings)
        layers = tuple(exported.layers)
        ram = exported.arena_bytes, exported.state_bytes, exported.io_bytes, exported.stack_bytes
        instructions = sum(layer.instructions for layer in layers)
        return cls(exported.cpu, exported.description, instructions, exported.flash_bytes, sum(ram), *ram, layers)
