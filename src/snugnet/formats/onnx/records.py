"""What the reader leaves in the `source` fields, so that the writer can give back what has not changed."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnx import ModelProto, NodeProto

from snugnet.formats.onnx.payloads import Payloads
from snugnet.formats.onnx.protos import Body, domain_of
from snugnet.ir import Array, Op, TensorType

RELABEL = "onnx relabel"
"""The source of an Identity that only gives a tensor other quantisation parameters, and is no node in the file."""


@dataclass(eq=False)
class TensorRecord:
    """`data` is the constant or the default. `maker` is the Constant node that holds it."""

    name: str
    type: TensorType
    data: Array | None = None
    maker: NodeRecord | None = None


@dataclass(eq=False)
class Reading:
    """The operator that a node was read as.

    `slots` has the node's input position for each of the operator's inputs. `settings` has the node's other inputs,
    which became attributes or quantisation parameters.
    """

    kind: type[Op]
    attributes: dict[str, Any]
    types: tuple[TensorType, ...]
    slots: tuple[int, ...]
    settings: dict[int, TensorRecord]

    def describes(self, op: Op) -> bool:
        now = [value.type for value in (*op.inputs, *op.outputs)]
        return (
            (type(op), len(op.inputs), len(now)) == (self.kind, len(self.slots), len(self.types))
            and op.attributes() == self.attributes
            and all(new.quant == old.quant and refines(new, old) for new, old in zip(now, self.types, strict=True))
        )


@dataclass(eq=False)
class NodeRecord:
    """`captures` names the outer tensors that subgraphs read, which follow the node's own among the inputs."""

    proto: NodeProto
    position: int
    opsets: dict[str, int]
    payloads: Payloads
    reading: Reading | None = None
    captures: tuple[str, ...] = ()


def settings_of(op: Op) -> object:
    """A node's domain, opset and attributes, and which of its optional inputs and outputs it has."""
    if not isinstance(op.source, NodeRecord):
        return None
    proto, domain = op.source.proto, domain_of(op.source.proto.domain)
    attributes = {attribute.name: attribute for attribute in proto.attribute}
    return domain, op.source.opsets.get(domain), attributes, [*map(bool, proto.input)], [*map(bool, proto.output)]


@dataclass(eq=False)
class GraphRecord:
    """`read` has the names that a node or the caller read."""

    proto: Body
    read: set[str]
    payloads: Payloads
    tensors: dict[str, TensorRecord] = field(default_factory=dict)


@dataclass(eq=False)
class ModelRecord:
    proto: ModelProto
    payloads: Payloads
    data_files: frozenset[Path]


def refines(new: TensorType, old: TensorType) -> bool:
    """Whether `new` is `old`, perhaps with more of it known."""
    if new.dtype != old.dtype and old.dtype != object:
        return False
    if old.shape is None or new.shape == old.shape:
        return True
    if new.shape is None or len(new.shape) != len(old.shape):
        return False
    return all(size == was or not isinstance(was, int) for size, was in zip(new.shape, old.shape, strict=True))
