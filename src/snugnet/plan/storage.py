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
from snugnet.ir.types import element_count
from snugnet.plan.fusion import Chain
from snugnet.plan.kinds import has_float_kernel, has_kernel, is_depthwise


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
        self._wholes: dict[Value, Value] = {}
        self._pitchable = {c.output for c in chains if _writes_with_pitch(c)}
        self.output_roots: list[Value] = []
        """The tensor that each of the caller's arrays holds. Where it is not the output's own root, it gets a copy."""

        for op in graph:
            if isinstance(op, ops.View | ops.Identity):
                self._parents[op.output] = Home(op.input)
                self._wholes[op.output] = self._whole(op.input)
        for value in graph.outputs:
            whole = self._whole(value)
            self.output_roots.append(whole if self._is_free(whole) else Value(value.name, value.type))
            self._external.add(self.output_roots[-1])
        for op in graph:
            if isinstance(op, ops.Concat) and op.activation is ops.Activation.NONE and op not in copied:
                self._place_parts(op)
            elif isinstance(op, ops.Split | ops.Slice):
                self._place_slices(op)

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
        is_inner_byte = value.dtype.kind in "iu" and value.dtype.itemsize == 1 and root not in self._external
        return self._byte if is_inner_byte and root.data is None else Type.of(root.dtype)

    def _whole(self, value: Value) -> Value:
        """The tensor of which this is a view."""
        return self._wholes.get(value, value)

    def _is_free(self, value: Value) -> bool:
        return value.data is None and value not in self._external and value not in self._parents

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
