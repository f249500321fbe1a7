"""What the reader leaves in `source`, so that the writer can give back what the graph does not say."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from snugnet.formats.tflite.tables import Table
from snugnet.ir import Array, Op, TensorType, Value


@dataclass(frozen=True, eq=False)
class Packing:
    """The bytes of a constant that NumPy cannot view as it is stored: a sparse, 4-bit or string tensor."""

    stored: Array
    unpacked: Array


@dataclass(eq=False)
class TensorRecord:
    """`name` and `type` are what the tensor had in the graph when reading ended."""

    index: int
    table: Table
    name: str
    type: TensorType
    packing: Packing | None = None
    is_state: bool = False
    """Whether the runtime provides its memory and first value: a variable, or a custom operator's scratch."""
    readers: set[str] = field(default_factory=set)
    """For a packed constant, the operators that read it in the file, and so can read it packed."""


Operand = int | Value | None
"""A position in the operator's inputs, a constant that became an attribute, or an optional input that is left out."""


@dataclass(frozen=True, eq=False)
class OperatorRecord:
    index: int
    name: str
    code: Table
    table: Table
    operands: tuple[Operand, ...]
    intermediates: tuple[Value, ...]
    state: tuple[Any, ...]
    """`state_of` the operator when reading ended."""


def state_of(op: Op) -> tuple[Any, ...]:
    """All that an operator's entry in a file depends on."""
    return type(op), op.attributes(), [value.type for value in op.inputs], [value.type for value in op.outputs]


def settings_of(op: Op) -> object:
    """An operator's options, and which of its optional inputs it has."""
    if not isinstance(record := op.source, OperatorRecord):
        return None
    options = {name: field for name, field in record.table.items() if "options" in name}
    return options, [each is None for each in record.operands], [value.type for value in record.intermediates]


@dataclass(frozen=True, eq=False)
class SubgraphRecord:
    """`table` is without its tensors and operators."""

    table: Table
    tensor_count: int
    operator_count: int


@dataclass(frozen=True, eq=False)
class ModelRecord:
    """`table` is without its subgraphs and buffers. `buffers` has those that metadata refers to."""

    table: Table
    buffers: dict[int, Array | None]
    archive: bytes
