"""Layers that can compute any band of their output's rows, from a band of each input's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from snugnet.codegen.isa import Isa
from snugnet.ir import Value, ops
from snugnet.plan.calls import Buffer, Call, Layer, Place, Sizing
from snugnet.plan.program import Program


class Rows(NamedTuple):
    """A tensor that is one image. Its first row starts `offset` bytes into `root`."""

    value: Value
    root: Value
    offset: int
    height: int
    row_bytes: int


class Reading(NamedTuple):
    """Output row y reads `span` of the tensor's rows, from y · `stride` − `before` on."""

    rows: Rows
    stride: int = 1
    before: int = 0
    span: int = 1

    def first(self, y: int) -> int:
        return max(y * self.stride - self.before, 0)

    def stop(self, stop: int) -> int:
        """The row after the last that is read for the output rows before `stop`."""
        return min((stop - 1) * self.stride - self.before + self.span, self.rows.height)


class Banded(NamedTuple):
    """The `whole` roots are read by every band alike."""

    layer: Layer
    readings: tuple[Reading, ...]
    output: Rows
    whole: frozenset[Value]

    def calls(self, isa: Isa, band: range, moved: Mapping[Value, tuple[Place, int]]) -> list[Call]:
        """`moved` has the tensors that are not at home: where they start instead, and with which row."""
        operators, head = self.layer.ops, self.layer.ops[0]
        shapes = {value: value.sizes for op in operators for value in op.inputs}
        shapes |= {op.output: (1, len(band), *op.output.sizes[2:]) for op in operators}
        firsts = {self.output: band.start}
        for reading in self.readings:
            firsts[reading.rows] = first = reading.first(band.start)
            shapes[reading.rows.value] = (1, reading.stop(band.stop) - first, *reading.rows.value.sizes[2:])
        sizing = Sizing(isa, shapes, threads=1, handover=1)
        if isinstance(head, ops.Windowed):
            (_, after), columns = head.pads_for(head.input.sizes) or ()
            sizing.pads[head] = ((max(self.readings[0].before - band.start * head.strides[0], 0), after), columns)
        shifts: dict[Buffer, Place] = {}
        for rows, first in firsts.items():
            start, held = moved.get(rows.value, (Place(rows.root), 0))
            shifts[rows.root] = start.plus((first - held) * rows.row_bytes)

        def shifted(place: Place) -> Place:
            return shifts[place.buffer].plus(place.offset) if place.buffer in shifts else place

        assert self.layer.sizer is not None
        return [
            call._replace(pointers={name: shifted(place) for name, place in call.pointers.items()})
            for call in self.layer.sizer.calls(sizing)
        ]


def banded(layer: Layer, program: Program) -> Banded | None:
    """If it is a convolution, a pool or an element-wise operator on one image, with only element-wise ones behind."""
    head, shape = layer.ops[0], layer.ops[-1].outputs[0].sizes
    is_windowed = isinstance(head, ops.Conv | ops.Pool) and head.channels_last and len(head.strides) == 2
    if layer.sizer is None or not all(isinstance(op, ops.Elementwise) for op in layer.ops[is_windowed:]):
        return None
    if (
        len(shape) != 4
        or shape[0] != 1
        or shape[1] < 2
        or 0 in shape
        or any(op.output.sizes != shape for op in layer.ops)
    ):
        return None

    def rows_of(value: Value) -> Rows:
        root, offset, pitch = program.storage.home(value)
        _, height, width, channels = value.sizes
        size = value.dtype.itemsize
        return Rows(value, root, offset * size, height, width * (pitch or channels) * size)

    readings, whole, made = [], set(), {op.output for op in layer.ops}
    if isinstance(head, ops.Windowed):
        (before, _), _ = head.pads_for(head.input.sizes) or ()
        readings.append(first := Reading(rows_of(head.input), head.strides[0], before, head.spans[0]))
        if first.stop(1) <= 0 or first.first(shape[1] - 1) >= first.rows.height:
            return None
        whole |= {program.storage.home(value).root for value in head.inputs[1:]}
    for value in (value for op in layer.ops[is_windowed:] for value in op.inputs if value not in made):
        if len(value.sizes) < 3 or value.sizes[-3] == 1:
            whole.add(program.storage.home(value).root)
        elif len(value.sizes) == 4:
            readings.append(Reading(rows_of(value)))
        else:
            return None
    readings, output = list(dict.fromkeys(readings)), rows_of(layer.ops[-1].output)
    # A pointer is told by its root. The state's tensors overwrite each other as soon as a whole layer has read them.
    roots = [output.root, *(reading.rows.root for reading in readings)]
    if len({*roots, *whole}) < len(roots) + len(whole) or output.root in program.state.offsets:
        return None
    is_computed = all(root.data is None for root in roots)
    return Banded(layer, tuple(readings), output, frozenset(whole)) if is_computed else None
