"""Where each tensor lives, and as which type.

Views share their input's bytes. Where they can, the parts of a concatenation are written straight into it, and a
slice is read where it lies. 8-bit tensors that the caller never sees take the signedness that the CPU multiplies
fastest.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from snugnet.codegen.language import Type
from snugnet.ir import Graph, Op, Shape, Value, ops
from snugnet.ir.memory import activation_bytes
from snugnet.ir.state import Variable, variables_of
from snugnet.ir.types import element_count
from snugnet.plan.fusion import Chain
from snugnet.plan.kinds import has_float_kernel, has_kernel, is_depthwise

_FEW_FRAME_BYTES = 256
"""What a streaming buffer may add to the state, if that is more than its variable has."""


class Home(NamedTuple):
    """A tensor lies `offset` elements into `root`. With a `pitch`, that many elements separate its pixels."""

    root: Value
    offset: int = 0
    pitch: int | None = None


class Storage:
    def __init__(self, graph: Graph, chains: Sequence[Chain], byte: Type, copied: Collection[Op] = ()) -> None:
        """The concatenations in `copied` leave their parts where they are."""
        self._byte = byte
        self._parents: dict[Value, Home] = {}
        self._homes: dict[Value, Home] = {}
        self._outputs = set(graph.outputs)
        self._external = set(graph.inputs)
        self._pinned: set[Value] = set()
        self._wholes: dict[Value, Value] = {}
        self._pitchable = {c.output for c in chains if _writes_with_pitch(c)}
        self.output_roots: list[Value] = []
        """The tensor that each of the caller's arrays holds. Where it is not the output's own root, it gets a copy."""

        for op in graph:
            if isinstance(op, ops.View | ops.Identity):
                self._parents[op.output] = Home(op.input)
                self._wholes[op.output] = self._whole(op.input)
        variables = variables_of(graph)
        self._pinned.update(variable.old for variable in variables)
        for value in graph.outputs:
            whole = self._whole(value)
            self.output_roots.append(whole if self._is_free(whole) else Value(value.name, value.type))
            self._external.add(self.output_roots[-1])
        for variable in variables:
            self._place_variable(variable)
        for op in graph:
            if isinstance(op, ops.Concat) and op.activation is ops.Activation.NONE and op not in copied:
                self._place_parts(op)
            elif isinstance(op, ops.Split | ops.Slice):
                self._place_slices(op)
        layers = (op for op in graph if isinstance(op, ops.Recurrence))
        # A body is planned by itself, with its inputs and outputs in their own types.
        self._unflipped = self._external | {self.home(v).root for op in layers for v in (*op.inputs, *op.outputs)}

    def home(self, value: Value) -> Home:
        trail = []
        while value not in self._homes and value in self._parents:
            trail.append(value)
            value = self._parents[value].root
        home = self._homes.setdefault(value, Home(value))
        for child in reversed(trail):
            _, offset, pitch = self._parents[child]
            home = self._homes[child] = Home(home.root, home.offset + offset, pitch)
        return home

    def stored(self, value: Value) -> Type:
        root = self.home(value).root
        is_inner_byte = value.dtype.kind in "iu" and value.dtype.itemsize == 1 and root not in self._unflipped
        return self._byte if is_inner_byte and root.data is None else Type.of(root.dtype)

    def _whole(self, value: Value) -> Value:
        """The tensor of which this is a view."""
        return self._wholes.get(value, value)

    def _is_free(self, value: Value) -> bool:
        return value.data is None and not any(value in taken for taken in (self._external, self._pinned, self._parents))

    def _place_variable(self, variable: Variable) -> None:
        """A streaming buffer starts with its variable. Any other new value has its own bytes."""
        new, (buffer, start) = self._whole(variable.new), self._buffer_of(variable) or (None, 0)
        self._parents[variable.write.output] = Home(variable.old)
        if buffer is None:
            self._pinned.add(new)
            return
        self._parents[variable.old] = Home(buffer)
        self._pinned.add(buffer)
        if self._is_free(new):
            self._parents[new] = Home(buffer, start)

    def _buffer_of(self, variable: Variable) -> tuple[Value, int] | None:
        """The variable joined with a few new frames, and the element at which the variable's next value starts."""
        cut = self._whole(variable.new).producer
        if not isinstance(cut, ops.Slice) or not isinstance(join := self._whole(cut.input).producer, ops.Concat):
            return None
        buffer, size, starts = join.output, variable.initial.nbytes, _starts(cut)
        if self._whole(join.input) is not variable.old or join.activation is not ops.Activation.NONE or not starts:
            return None
        homes = _part_of(buffer, join.axis, 0), _part_of(cut.input, *starts[0])
        if not buffer.type.is_static or buffer.dtype != variable.old.dtype or not self._is_free(buffer):
            return None
        is_small = activation_bytes(buffer) <= size + max(size, _FEW_FRAME_BYTES)
        is_flat = all(home is not None and home.pitch is None for home in homes)
        return (buffer, homes[1].offset) if is_small and is_flat and homes[1] else None

    def _place_parts(self, op: ops.Concat) -> None:
        start = 0
        for part in op.inputs:
            size, whole = (part.shape or (None,) * (op.axis + 1))[op.axis], self._whole(part)
            if not isinstance(size, int):
                return
            home = _part_of(op.output, op.axis, start)
            start += size
            if home is None or not self._is_free(whole) or part.dtype != op.output.dtype:
                continue
            others = [reader for reader in part.uses if reader is not op]
            if home.pitch is None or (
                part in self._pitchable and op.inputs.count(part) == 1 and _read_with_pitch(part, others)
            ):
                self._parents[whole] = home

    def _place_slices(self, op: ops.Split | ops.Slice) -> None:
        for value, (axis, start) in zip(op.outputs, _starts(op), strict=False):
            home = _part_of(op.input, axis, start)
            if home and self._is_free(value) and (home.pitch is None or _read_with_pitch(value, value.readers)):
                self._parents[value] = home


def _part_of(whole: Value, axis: int, start: int) -> Home | None:
    """The home of the cells of `whole` from `start` on along `axis`, if they are in one run or are channels."""
    shape: Shape = whole.shape or ()
    inner = element_count(shape[axis + 1 :])
    if shape and inner is not None and element_count(shape[:axis]) == 1:
        return Home(whole, start * inner)
    channels = shape[-1] if shape else None
    return Home(whole, start, channels) if axis == len(shape) - 1 and isinstance(channels, int) else None


def _starts(op: ops.Split | ops.Slice) -> list[tuple[int, int]]:
    """The axis and the first index of each output, or nothing unless they are plain ranges of one axis."""
    shape = op.input.shape or ()
    if isinstance(op, ops.Split):
        size = shape[op.axis] if shape else None
        lengths = op.lengths(size) if isinstance(size, int) and not op.squeeze else ()
        return [(op.axis, sum(lengths[:number])) for number in range(len(lengths))]
    cut = []
    for axis, (size, bounds) in enumerate(zip(shape, op.ranges, strict=False)):
        taken = range(size)[slice(*bounds)] if isinstance(size, int) else None
        if bounds in ((None, None, 1), (0, None, 1)) or (isinstance(size, int) and taken == range(size)):
            continue
        if taken is None or taken.step != 1 or op.squeeze or op.unsqueeze:
            return []
        cut.append((axis, taken.start))
    return cut if len(cut) == 1 else []


def _writes_with_pitch(chain: Chain) -> bool:
    op = chain.head
    if isinstance(op, ops.Convolution) and has_float_kernel(op):
        return True
    return isinstance(op, ops.Convolution) and has_kernel(op) and not is_depthwise(op) and chain.residual is None


def _read_with_pitch(value: Value, readers: Sequence[Op]) -> bool:
    return all(
        isinstance(op, ops.Convolution) and (has_kernel(op) or has_float_kernel(op)) and op.input is value
        for op in readers
    )
