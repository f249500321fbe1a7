"""Vela, behind the interface of all compilers."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from snugnet.consumers.flaws import Finding
from snugnet.consumers.vela.defects import Vela
from snugnet.consumers.vela.patterns import (
    COMPILED,
    VARIABLE_ACCESSES,
    absorbed_pad,
    space_to_batch_ends,
    variable_data,
)
from snugnet.ir import Graph, Model, Op
from snugnet.targets.compiler import Compiled, Compiler, Placements
from snugnet.targets.estimate import Estimate
from snugnet.targets.ethos_u.boards import default_board
from snugnet.targets.ethos_u.cost.cascades import least_sram_bytes
from snugnet.targets.ethos_u.cost.estimate import estimate
from snugnet.targets.ethos_u.cost.operations import has_cost
from snugnet.targets.ethos_u.cost.residence import Residence
from snugnet.targets.ethos_u.emulator.payload import npu_name
from snugnet.targets.ethos_u.hardware import ACCELERATORS, is_u85
from snugnet.targets.ethos_u.vela import VelaSettings, compile_in_vela, vela_command
from snugnet.targets.target import Target
from snugnet.wording import bytes_text

_WORTH_SAYING = 0.9


class VelaCompiler(Compiler):
    name = "Vela"
    knows_speed = absorbs_pads = True
    takes_packed_weights = False
    """Vela crashes on 4-bit tensors, and compresses such weights by itself."""

    def __init__(self, target: Target, accelerator: str) -> None:
        super().__init__(target)
        self.accelerator = accelerator

    def amend_places(self, graph: Graph, taken: dict[Op, str], removed: dict[Op, str]) -> None:
        taken |= {op: "already compiled by Vela" for op in graph if op.kind == COMPILED}
        if is_u85(self.accelerator):
            for handle in filter(_is_integer_variable, graph):
                taken |= dict.fromkeys(handle.output.uses, "the NPU keeps an integer variable itself")
                removed[handle] = "it names a variable that the NPU keeps, so the compiler removes it"
        for op in list(taken):
            taken |= dict.fromkeys(space_to_batch_ends(op) or (), "Vela makes it part of a dilated convolution")

    def absorbed_pad(self, reader: Op) -> Op | None:
        return absorbed_pad(reader)

    def estimate(self, graph: Graph, placements: Placements) -> Estimate:
        return estimate(graph, placements, ACCELERATORS[self.accelerator])

    def why_no_estimate(self, model: Model, placements: Placements) -> str | None:
        if model.format != "tflite":
            return "they depend on the layout, which a conversion to TFLite changes"
        for op, placement in placements.items():
            if op.kind == COMPILED:
                return "Vela has compiled the model already"
            if placement.subgraph is not None and not has_cost(op):
                return f"the cost of {op.label} on the NPU is not known"
        return None

    def assumptions(self, graph: Graph, placements: Placements) -> list[str]:
        npu, board = ACCELERATORS[self.accelerator], default_board(self.accelerator)
        system = f"The estimates are for Vela's defaults: {board}, and the fastest schedule."
        if npu.cache_bytes is not None:
            return [f"{system} The SRAM is then only a cache, and the arena is in DRAM."]
        residence = Residence(graph, placements, npu)
        if (least := least_sram_bytes(residence)) > _WORTH_SAYING * residence.sram_bytes():
            return [system]
        return [
            system,
            f"By interleaving layers Vela needs less SRAM: at best about {bytes_text(least)}, and often somewhat more. "
            "'snugnet compile --sram' finds what fits.",
        ]

    def defects(self, graph: Graph, placements: Placements) -> list[Finding]:
        others = ((op, npu_name(op)) for op in graph if op.kind == COMPILED)
        misfits = [
            Finding(op, f"it was compiled for an {name}, so the driver of an {self.accelerator} refuses it")
            for op, name in others
            if name not in (None, self.accelerator)
        ]
        return [*misfits, *self._flaws(lambda op: placements[op].on_npu).findings(graph)]

    def has_defect(self, op: Op) -> bool:
        return any(self._flaws().problems(op))

    def interface_defects(self, graph: Graph) -> list[str]:
        return list(self._flaws().interface_problems(graph))

    def _flaws(self, on_npu: Callable[[Op], bool] = lambda op: True) -> Vela:
        return Vela(self.accelerator, on_npu)

    def require_installed(self) -> None:
        vela_command()

    def settings(self, on_cpu: Iterable[str]) -> VelaSettings:
        return VelaSettings(self.accelerator, self.target.board, on_cpu=tuple(on_cpu))

    def compile(self, content: bytes) -> Compiled | None:
        return compile_in_vela(content, self.accelerator, self.target.board)


def _is_integer_variable(op: Op) -> bool:
    accesses = op.output.uses if op.kind == "VAR_HANDLE" and op.outputs else ()
    return bool(accesses) and all(
        each.kind in VARIABLE_ACCESSES and variable_data(each).dtype.kind in "iu" for each in accesses
    )
