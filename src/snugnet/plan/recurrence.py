"""A recurrent layer: its body is planned once, and its calls are repeated for every frame with other addresses."""

from __future__ import annotations

import math
from dataclasses import dataclass

from snugnet.ir import Graph, Value, limits, ops
from snugnet.passes.engine import Declined
from snugnet.plan.calls import Buffer, Call, NeedsFixedShapes, Place, Sizing
from snugnet.plan.context import Context
from snugnet.plan.form import to_body_form
from snugnet.plan.layers.strided import Located, Mapper
from snugnet.plan.lowering import Lowered, lowers
from snugnet.plan.program import Program
from snugnet.plan.schedule import Schedule


def _specialised_body(op: ops.Recurrence) -> tuple[Graph, list[Value]]:
    """With the layer's sizes and constants, and the further tensors that it still takes."""
    body, own, captured = op.body.copy(), 1 + len(op.carried), []
    for position, (inner, outer) in enumerate(zip(body.inputs, op.inputs, strict=True)):
        inner.type = outer.type.with_shape(outer.shape and outer.shape[position == 0 :])
        if not inner.type.is_static:
            raise NeedsFixedShapes
        if position >= own and outer.data is None:
            captured.append(outer)
        elif position >= own:
            inner.data = outer.data
    body.inputs = [value for value in body.inputs if value.data is None]
    to_body_form(body, [value.shape for value in body.inputs])
    return body, captured


@lowers(ops.If, ops.While)
def lower_choice(op: ops.Control, context: Context) -> Lowered:
    """Those that are decided beforehand have been written out."""
    if not all(value.type.is_static for value in (*op.inputs, *op.outputs)):
        raise NeedsFixedShapes
    return Declined("what it runs is decided only as the model runs")


@lowers(ops.Recurrence)
def lower_recurrence(op: ops.Recurrence, context: Context) -> Lowered:
    body, captured = _specialised_body(op)
    program = Program.of(body, context.isa)
    for layer in program.fallbacks:
        return Declined(f"it holds {layer.label}, and {layer.reason}")
    context.blobs += program.blobs
    for root in program.lifetimes:
        context.spare(op, root)
    spares = [context.spare(op, Value(value.name, value.type)) for value in body.outputs[1:]]
    given, results = (
        [Located.of(value, context) for value in end] for end in (op.inputs[: 1 + len(op.carried)], op.outputs)
    )
    return _Repeated(
        op, program, given, list(map(context.place, captured)), results, spares, Mapper(context, op.outputs[1])
    )


@dataclass(frozen=True)
class _Repeated:
    """The first carried tensor goes from one row of the history to the next. Each other takes turns between its
    output and a spare, so that the last frame writes the output."""

    op: ops.Recurrence
    program: Program
    given: list[Located]
    captured: list[Place]
    results: list[Located]
    spares: list[Place]
    mapper: Mapper

    def calls(self, sizing: Sizing) -> list[Call]:
        body, (sequence, *initial), (history, *final) = self.program.graph, self.given, self.results
        count = sizing.shapes[sequence.value][0]
        schedule = Schedule(self.program, [value.sizes for value in body.inputs], sizing.threads)
        once = [call for own in schedule.calls for call in own]
        if count * len(once) > limits.MAX_OPERATORS:
            self.op.fail(f"its {count:,} frames come to more than {limits.MAX_OPERATORS:,} calls")

        def row(tensor: Located, index: int) -> Place:
            return tensor.place.plus(index * math.prod(sizing.shapes[tensor.value][1:]) * tensor.type.size)

        calls, carried = [], [each.place for each in initial]
        ends: list[Buffer] = [*body.inputs, *self.program.storage.output_roots]
        for done, index in enumerate(range(count)[:: -1 if self.op.reverse else 1]):
            others = [each.place for each in final[1:]] if (count - done) % 2 else self.spares
            written = [row(history, index), *others]
            places = dict(zip(ends, [row(sequence, index), *carried, *self.captured, *written], strict=True))
            calls += [_moved(call, places) for call in once]
            carried = written
        hidden = final[0].view(sizing)
        return calls + self.mapper.copy(hidden._replace(place=carried[0]), hidden, sizing)


def _moved(call: Call, places: dict[Buffer, Place]) -> Call:
    pointers = {
        name: places[place.buffer].plus(place.offset) if place.buffer in places else place
        for name, place in call.pointers.items()
    }
    return call._replace(pointers=pointers)
