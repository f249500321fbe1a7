"""What `report` finds, as plain data."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from snugnet.ir import Model
from snugnet.jobs.report.firmware import FirmwareReport
from snugnet.targets import Target
from snugnet.targets.outlook import Delegation


@dataclass(frozen=True)
class TensorReport:
    """An input or a computed tensor. It is alive from the operator of index `first` to that of index `last`."""

    name: str
    type: str
    bytes: int
    first: int
    last: int


@dataclass(frozen=True)
class OperatorReport:
    """`type` is the file's name for the operator, and `kind` is snugnet's, by which targets list it.

    `inputs` and `outputs` are indices into the report's `tensors`; constants are left out. `live_bytes` are the
    activations alive while it runs. `cycles` is an estimate, for an Ethos-U only.
    """

    index: int
    name: str
    type: str
    kind: str
    placement: Literal["npu", "cpu"]
    reason: str
    subgraph: int | None
    macs: int
    wasted_macs: int
    cycles: int | None
    live_bytes: int
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class PadReport:
    """An explicit pad, by its output's name. Unless `optimize` `folds` it out of the file, `reason` says why not.

    `absorbed_by` names what runs it without a copy all the same.
    """

    name: str
    folds: bool
    reason: str
    absorbed_by: tuple[str, ...]


@dataclass(frozen=True)
class Subject:
    """What a report was asked for. Its page needs this to optimise and to time the model."""

    model: Model
    target: Target
    prefer: str
    profile: bool
    export: dict[str, Any] | None = None
    """The keywords of `export`, if a CPU was named."""


@dataclass(frozen=True, repr=False)
class Findings:
    """The main graph of a file as it is. A size that is not a number counts as 1.

    `inputs`, `outputs` and `peak_tensors` are indices into `tensors`. `wasted_macs` are spent on aligning channels.
    `fallbacks` are the operators that a Session would run through the NumPy reference, or None if it cannot run the
    model; then a note says why.
    """

    target: str
    format: str
    operators: tuple[OperatorReport, ...]
    delegation: Delegation
    warnings: tuple[str, ...]
    pads: tuple[PadReport, ...]
    macs: int
    wasted_macs: int
    cycles: int | None
    sram_bytes: int | None
    peak_bytes: int
    peak_tensors: tuple[int, ...]
    tensors: tuple[TensorReport, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    fallbacks: tuple[str, ...] | None
    notes: tuple[str, ...]
    subject: Subject = field(compare=False)
    firmware: FirmwareReport | None = None

    def to_json(self) -> dict[str, Any]:
        found = asdict(replace(self, subject=None))  # type: ignore[arg-type]
        del found["subject"]
        return found
