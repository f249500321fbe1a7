"""From a schedule and the layout of its arena to an image: every place becomes a region and an offset."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from snugnet.codegen.language import Type
from snugnet.ir import Array, Op, Value
from snugnet.plan import blocks
from snugnet.plan.arena.layout import ArenaLayout
from snugnet.plan.calls import FAULT, SCRATCH, Blob, Buffer
from snugnet.plan.image import Fallback, Image, LinkedCall, Region, Slot, Span, State, TensorInfo, Variable
from snugnet.plan.schedule import Schedule

_SAMPLED_BYTES = 64


class Constants(NamedTuple):
    """Blobs in one block."""

    block: Array
    offsets: dict[Blob, int]

    @classmethod
    def of(cls, blobs: Iterable[Blob], alignment: int = blocks.ALIGNMENT) -> Constants:
        """Equal blobs share their bytes. Each blob then refers to its copy, so that it is not held twice."""
        offsets: dict[Blob, int] = {}
        alike: dict[tuple[int, bytes], list[Blob]] = {}
        size = 0
        for blob in dict.fromkeys(blobs):
            data = blob.data
            rivals = alike.setdefault((data.size, data[:: 1 + data.size // _SAMPLED_BYTES].tobytes()), [])
            if twin := next((rival for rival in rivals if np.array_equal(rival.data, data)), None):
                offsets[blob] = offsets[twin]
                continue
            rivals.append(blob)
            offsets[blob] = size + -size % alignment
            size = offsets[blob] + data.size
        block = blocks.allocate(size)
        for blob, offset in offsets.items():
            blob.move(block, offset)
        return cls(block, offsets)


def link(schedule: Schedule, layout: ArenaLayout, constants: Constants) -> Image:
    """The blobs that `constants` lacks become the image's tables."""
    program = schedule.program
    graph = program.graph
    tables = Constants.of(blob for blob in schedule.blobs() if blob not in constants.offsets)
    homes: dict[Buffer, tuple[int, int]] = {FAULT: (Region.ARENA.value, layout.size)}
    for region, offsets in (
        (Region.ARENA.value, layout.offsets),
        (Region.CONSTANTS.value, constants.offsets),
        (Region.TABLES.value, tables.offsets),
        (Region.STATE.value, program.state.offsets),
    ):
        homes.update({buffer: (region, offset) for buffer, offset in offsets.items()})
    ends = (*graph.inputs, *program.storage.output_roots)
    homes.update({root: (n, 0) for n, root in enumerate(ends, Region.ARRAYS)})

    routines, linked, spans, can_fail = [], list[LinkedCall](), [], False
    for layer, calls, scratch in zip(program.layers, schedule.calls, layout.scratch_offsets, strict=True):
        first, homes[SCRATCH] = len(linked), (Region.ARENA.value, scratch)
        for call in calls:
            if "fault" in call.pointers:
                call, can_fail = call._replace(numbers={**call.numbers, "fault_code": len(linked) + 1}), True
            arguments: list[int] = []
            for buffer, offset in call.pointers.values():
                region, start = homes[buffer]
                arguments += region, start + offset
            arguments += call.numbers.values()
            routines.append(call.routine)
            linked.append(LinkedCall(arguments, call.items, max(1, min(call.threads, call.items)), scratch, call.part))
        fallback = _fallback(layer.ops[0], schedule, homes) if layer.sizer is None else None
        parts = tuple((part.label, part.tensors) for part in layer.parts)
        spans.append(Span(layer.label, layer.tensors, first, len(linked), fallback, parts))

    inputs, outputs = (
        tuple(TensorInfo.of(v, schedule.shapes[v]) for v in end) for end in (graph.inputs, graph.outputs)
    )
    return Image(
        inputs,
        outputs,
        tuple(routines),
        tuple(linked),
        tuple(spans),
        constants.block,
        tables.block,
        arena_bytes=layout.size + layout.alignment * can_fail,
        alignment=layout.alignment,
        scratch_stride=layout.scratch_stride,
        fault_offset=layout.size if can_fail else None,
        state=_state(schedule, homes),
        end_offsets=tuple(layout.offsets[root] for root in ends if root in layout.offsets),
    )


def _slot(schedule: Schedule, homes: dict[Buffer, tuple[int, int]], value: Value) -> Slot:
    """Only kernels space a tensor out by a pitch."""
    storage = schedule.program.storage
    root, offset, _ = storage.home(value)
    region, start = homes[root]
    flipped = storage.stored(value) != Type.of(value.dtype)
    return Slot(region, start + offset * value.dtype.itemsize, schedule.shapes[value], flipped)


def _state(schedule: Schedule, homes: dict[Buffer, tuple[int, int]]) -> State | None:
    layout = schedule.program.state
    if not layout.variables:
        return None
    variables = tuple(
        Variable(each.name, each.old.dtype, _slot(schedule, homes, each.old)) for each in layout.variables
    )
    state = State(blocks.allocate(layout.size), variables)
    for variable, each in zip(variables, layout.variables, strict=True):
        variable.write(state.initial, each.initial)
    return state


def _fallback(op: Op, schedule: Schedule, homes: dict[Buffer, tuple[int, int]]) -> Fallback:
    storage, slot = schedule.program.storage, partial(_slot, schedule, homes)

    def detached(value: Value) -> Value:
        root, offset, _ = storage.home(value)
        if root is value or root.data is None:
            return value.detached()
        cells = root.data.reshape(-1)[offset:][: schedule.nbytes(value) // value.dtype.itemsize]
        return Value(value.name, value.type, cells.reshape(schedule.shapes[value]))

    inputs = list(map(detached, op.inputs))
    slots = tuple(slot(value) if twin.data is None else None for value, twin in zip(op.inputs, inputs, strict=True))
    alone = op.clone(inputs, outputs=[value.detached() for value in op.outputs])
    return Fallback(alone, slots, tuple(map(slot, op.outputs)))
