"""Rules that write out a branch that is decided, and the rounds of a loop whose count is known."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from snugnet.ir import Array, Graph, Op, Value, ops
from snugnet.ir.builder import WHOLE, Builder
from snugnet.ir.inference import refine_outputs
from snugnet.passes.engine import Applied, Declined, Editor, Outcome, rule

MOST_UNROLLED = 20_000
"""The operators that one loop may become."""
_MOST_COUNTER_CELLS = 64

Round = dict[Value, Array]
"""What is known of a loop's body in one round, before the model runs."""


def inline(edit: Editor, body: Graph, arguments: Sequence[Value], constants: dict[Value, Value]) -> list[Value]:
    """Copy the body's operators, and give its outputs. `constants` lets several copies share the body's own."""
    graph, copies = edit.graph, dict(zip(body.inputs, arguments, strict=True))
    for value in body.values():
        if value.data is not None and value not in copies:
            if value not in constants:
                constants[value] = graph.constant(value.name, value.data, value.quant)
            copies[value] = constants[value]
    for inner in body:
        for value in inner.outputs:
            # A size's name means nothing outside.
            shape = value.shape and tuple(size if isinstance(size, int) else None for size in value.shape)
            copies[value] = Value(graph.fresh_name(value.name), value.type.with_shape(shape))
        inputs, outputs = ([copies[value] for value in end] for end in (inner.inputs, inner.outputs))
        source = inner.source if isinstance(inner, ops.Opaque | ops.Deferred) else None
        edit.insert(copy := inner.clone(inputs, outputs=outputs, source=source, name=""))
        refine_outputs(copy)
    return [copies[value] for value in body.outputs]


def finish(op: Op, results: Sequence[Value], edit: Editor) -> Applied:
    return edit.replace_each(op, [ops.Identity([value], rounding=op.rounding) for value in results])


def _is_flat(graph: Graph) -> bool:
    """A graph within an opaque operator finds its tensors by name, and copies get new names."""
    return not graph.defaults and not any(isinstance(op, ops.Opaque) and op.bodies for op in graph)


@rule(ops.If)
def take_branch(op: ops.If, edit: Editor) -> Outcome:
    if op.input.data is None or op.input.data.size != 1:
        return Declined("its branch is chosen as the model runs")
    body = op.bodies[0 if op.input.data.item() else 1]
    return finish(op, inline(edit, body, op.inputs[1:], {}), edit) if _is_flat(body) else None


def _known(graph: Graph, arguments: Sequence[Array | None]) -> Round:
    """The tensors that follow from the arguments that are given, through small tensors."""
    from snugnet.reference import evaluate_op, refusal

    known = {value: array for value, array in zip(graph.inputs, arguments, strict=True) if array is not None}
    for op in graph:
        arrays = [array for value in op.inputs if (array := known.get(value, value.data)) is not None]
        is_small = all(array.size <= _MOST_COUNTER_CELLS for array in arrays)
        if len(arrays) == len(op.inputs) and is_small and not op.has_effects and not refusal(op):
            known.update(zip(op.outputs, evaluate_op(op, arrays), strict=True))
    return known


def _may_count(value: Value) -> bool:
    return value.dtype.kind in "biu" or (value.dtype.kind == "f" and value.shape in ((), (1,)))


def known_rounds(op: ops.While) -> list[Round] | Declined:
    (test, body), rounds = op.bodies, list[Round]()
    if not all(value.type.is_static for value in op.inputs):
        return Declined("the sizes of its tensors are not fixed")
    carried = [value.data if _may_count(value) else None for value in op.inputs]
    while len(rounds) * (1 + len(body)) <= MOST_UNROLLED:
        holds = _known(test, carried).get(test.outputs[0], test.outputs[0].data)
        if holds is None or holds.size != 1:
            return Declined("the count of its rounds is known only as the model runs")
        if not holds.item():
            return rounds
        rounds.append(_known(body, carried))
        before, carried = carried, [rounds[-1].get(value, value.data) for value in body.outputs[: len(carried)]]
        pairs = zip(before, carried, strict=True)
        if all(old is new or np.array_equal(np.asarray(old), np.asarray(new)) for old, new in pairs):
            return Declined("it never ends")
    return Declined(f"its rounds come to more than {MOST_UNROLLED:,} operators")


@rule(ops.While)
def unroll_loop(op: ops.While, edit: Editor) -> Outcome:
    body, count = op.bodies[1], len(op.inputs)
    if isinstance(rounds := known_rounds(op), Declined):
        return rounds
    if not _is_flat(body) or (not rounds and len(body.outputs) > count):
        return None
    carried, stacks, constants = op.inputs, [], dict[Value, Value]()
    for _ in rounds:
        results = inline(edit, body, carried, constants)
        carried = results[:count]
        stacks.append(results[count:])
    stacked = [edit.builder(op).emit(ops.Stack(list(parts), axis=0)) for parts in zip(*stacks, strict=True)]
    return finish(op, [*carried, *stacked], edit)


def _unrolled(op: ops.Recurrence, edit: Editor) -> Outcome:
    """Each step's tensors are matrices, which every runtime slices and joins."""
    sequence, count = op.input, len(op.carried)
    steps, *rest = sequence.shape or (None,)
    if not isinstance(steps, int) or len(rest) != 2:
        return Declined("the length of its sequence is not fixed")
    if steps * len(op.body) > MOST_UNROLLED:
        return Declined(f"its frames come to more than {MOST_UNROLLED:,} operators")
    make, carried, history, constants = edit.builder(op), op.carried, {}, dict[Value, Value]()
    step_of = _steps_of(make, sequence, steps)
    for step in reversed(range(steps)) if op.reverse else range(steps):
        carried = inline(edit, op.body, [step_of(step), *carried, *op.inputs[1 + count :]], constants)
        history[step] = carried[0]
    parts = [history[step] for step in range(steps)]
    if op.output.type.is_static:
        return finish(op, [make.reshape(make.concat(parts, 0), op.output.sizes), *carried], edit)
    return finish(op, [make.emit(ops.Stack(parts, axis=0)), *carried], edit)


def _steps_of(make: Builder, sequence: Value, steps: int) -> Callable[[int], Value]:
    if steps == 1:
        return lambda _: make.emit(ops.Squeeze([sequence], axes=(0,)))
    if not sequence.type.is_static:
        return lambda n: make.emit(ops.Slice([sequence], ranges=((n, n + 1, 1), WHOLE, WHOLE), squeeze=(0,)))
    _, batch, width = sequence.sizes
    rows = make.reshape(sequence, (steps * batch, width))
    return lambda n: make.cut(rows, {0: range(n * batch, (n + 1) * batch)})


@rule(ops.Recurrence)
def unroll_recurrence(op: ops.Recurrence, edit: Editor) -> Outcome:
    return _unrolled(op, edit)


@rule(ops.Recurrence)
def inline_lone_step(op: ops.Recurrence, edit: Editor) -> Outcome:
    return _unrolled(op, edit) if (op.input.shape or ())[:1] == (1,) else None
