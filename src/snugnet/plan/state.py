"""Where the variables lie between runs, and the last layer of a run, which puts their new values there.

A streaming buffer lies there whole, so the newest frame is computed into it and its readers read it in place. Another
variable's new value is computed over the old one if nothing reads that any more, and is otherwise copied.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from snugnet.codegen.kernel import round_up
from snugnet.codegen.kernels.shift import Shift
from snugnet.ir import Value, ops
from snugnet.ir.memory import activation_bytes
from snugnet.ir.state import Variable
from snugnet.plan.calls import Call, Layer, Place, Sizing
from snugnet.plan.context import Context
from snugnet.plan.layers.strided import Located, Mapper, View
from snugnet.plan.storage import Storage

Lifetimes = dict[Value, tuple[int, int]]


class StateLayout(NamedTuple):
    variables: Sequence[Variable]
    offsets: dict[Value, int]
    """Of the roots that lie in the state."""
    size: int

    @classmethod
    def of(
        cls, variables: Sequence[Variable], storage: Storage, layers: Sequence[Layer], spans: Lifetimes, lanes: int
    ) -> StateLayout:
        """`spans` are those of the roots that the caller does not hold, with the new values read after all layers."""
        roots = [storage.home(variable.old).root for variable in variables]
        offsets, size = {}, 0
        for root in roots:
            offsets[root], size = size, size + round_up(activation_bytes(root), max(8, 4 * lanes))
        for variable, root in zip(variables, roots, strict=True):
            new = storage.home(variable.new).root
            if root is not variable.old or new in offsets or new not in spans:
                continue
            is_alike = new.type.nbytes == root.type.nbytes and storage.stored(new) == storage.stored(root)
            last, first = spans[root][1], spans[new][0]
            if is_alike and (last < first or (last == first and _updates(layers[first], root, new, storage))):
                offsets[new] = offsets[root]
        return cls(variables, offsets, size)


def _updates(layer: Layer, old: Value, new: Value, storage: Storage) -> bool:
    op = layer.ops[0]
    if not isinstance(op, ops.Cell) or layer.sizer is None:
        return False
    roots = [storage.home(value).root for value in op.inputs]
    return roots[-1] is old and roots.count(old) == 1 and op.outputs[-1] is new


def keeping_layer(state: StateLayout, storage: Storage, context: Context) -> Layer:
    """A new value that lies in another variable's bytes is set aside before any is written."""
    shifts, early, late = [], [], []
    for variable in state.variables:
        source, target = (Located.of(value, context) for value in (variable.new, variable.old))
        (root, offset, _), own = storage.home(variable.new), storage.home(variable.old).root
        sizes = variable.initial.shape
        views = [View.dense(each.place, each.type, sizes) for each in (source, target)]
        if state.offsets.get(root) == state.offsets[own]:
            shifts += [(source.place, target.place, variable.initial.nbytes)] * (offset > 0)
        elif root in state.offsets:
            spare = context.spare(state.variables[0].write, Value(variable.name, variable.old.type))
            early.append((views[0], views[0]._replace(place=spare)))
            late.append((early[-1][1], views[1]))
        else:
            late.append((views[0], views[1]))
    mapper = Mapper(context, *(variable.old for variable in state.variables))
    return Layer.of([variable.write for variable in state.variables], _Kept(early + late, shifts, mapper))


@dataclass(frozen=True)
class _Kept:
    copies: list[tuple[View, View]]
    shifts: list[tuple[Place, Place, int]]
    mapper: Mapper

    def calls(self, sizing: Sizing) -> list[Call]:
        calls = [call for source, target in self.copies for call in self.mapper.copy(source, target, sizing)]
        for source, target, size in self.shifts:
            calls.append(Call(Shift(), {"input": source, "output": target}, {"bytes": size}, 1))
        return calls
