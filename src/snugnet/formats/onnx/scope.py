"""The names and the constants of one graph that is being written."""

from __future__ import annotations

from collections.abc import Iterable

from snugnet.formats.onnx.encoders import NodeInput
from snugnet.formats.onnx.records import GraphRecord, TensorRecord
from snugnet.ir import Array, Value


class Names:
    """Hands out names that differ from each other and from those that are reserved."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._counts = dict.fromkeys(reserved, 0)

    def reserve(self, name: str) -> None:
        self._counts.setdefault(name, 0)

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._counts:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._counts[name] = 0
        return name


class Scope:
    """A tensor keeps its name, unless that now belongs to another one anywhere in the model.

    `position` is the number of nodes written so far. The file's constants that are still read are in `kept`, and the
    new ones in `added`, each with the position of its first reader.
    """

    def __init__(self, record: GraphRecord | None, names: Names, outer: Scope | None) -> None:
        self.tensors = record.tensors if record else {}
        self.position = 0
        self.named: dict[str, Value] = {}
        self.kept: dict[str, int] = {}
        self.added: list[tuple[int, str, Array]] = []
        self._names, self._outer = names, outer
        self._of: dict[Value, str] = {}
        self._literals: dict[tuple[str, tuple[int, ...], bytes], str] = {}

    def declare(self, value: Value, *, pinned: bool = False) -> str:
        """Name a tensor that this graph defines. A `pinned` name is the interface's, and comes before all others."""
        if value not in self._of:
            record = self.tensors.get(value.name)
            is_own = record is not None and (record.data is None or value.source is record)
            if value.name and value.name not in self.named and (pinned or is_own):
                name = value.name
                self._names.reserve(name)
            else:
                name = self._names.fresh(value.name or "tensor")
            self._of[value], self.named[name] = name, value
        return self._of[value]

    def alias(self, value: Value, name: str) -> None:
        self._of[value] = name

    def has(self, value: Value) -> bool:
        return value in self._of

    def name_of(self, operand: NodeInput, *, pinned: bool = False) -> str:
        """The name under which a node reads an operand."""
        if operand is None:
            return ""
        if not isinstance(operand, Value):
            return self._literal(operand)
        if operand not in self._of:
            self._name_constant(operand, pinned)
        return self._of[operand]

    def _name_constant(self, value: Value, pinned: bool) -> None:
        record = value.source
        if (
            isinstance(record, TensorRecord)
            and record.data is value.array
            and (value.name == record.name or not pinned)
            and self.can_read(record)
        ):
            self.alias(value, self.read(record))
            return
        # New data under an old constant's name must not displace it, since other nodes may still read that.
        if value.name in self.tensors and self.tensors[value.name].data is not None and not pinned:
            self.alias(value, self._names.fresh(value.name))
        self.added.append((self.position, self.declare(value, pinned=pinned), value.array))

    def _literal(self, array: Array) -> str:
        key = (array.dtype.name, array.shape, array.tobytes())
        # With session.x64quantprecision, ONNX Runtime fails on an int8 zero point that several constants share.
        if key not in self._literals or array.dtype == "int8":
            self._literals[key] = self._names.fresh("constant")
            self.added.append((self.position, self._literals[key], array))
        return self._literals[key]

    def can_read(self, record: TensorRecord) -> bool:
        """Whether a tensor of the file is still to be had under its name."""
        owner = self._owner(record)
        if owner is None:
            return False
        holder = owner.named.get(record.name)
        return record.data is not None if holder is None else holder.source is record

    def read(self, record: TensorRecord) -> str:
        owner = self._owner(record)
        assert owner is not None
        owner.kept.setdefault(record.name, owner.position)
        return record.name

    def _owner(self, record: TensorRecord) -> Scope | None:
        scope: Scope | None = self
        while scope is not None and scope.tensors.get(record.name) is not record:
            scope = scope._outer
        return scope
