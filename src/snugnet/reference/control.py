"""Variables, branches and loops."""

from __future__ import annotations

import numpy as np

from snugnet.errors import InputError
from snugnet.ir import Array, Op, limits, ops
from snugnet.ir.types import shape_text
from snugnet.reference.interpreter import evaluate_body
from snugnet.reference.semantics import computes


@computes(ops.ReadState, ops.WriteState)
def first_run(op: Op, x: Array) -> Array:
    """For later runs, see `ir.state.expose_state`."""
    return x


def _holds(op: Op, condition: Array) -> bool:
    if condition.size != 1:
        op.fail("its condition is not a single value")
    return bool(condition.item())


@computes(ops.If)
def branch(op: ops.If, condition: Array, *arguments: Array) -> list[Array]:
    return evaluate_body(op.bodies[0 if _holds(op, condition) else 1], arguments)


@computes(ops.While)
def loop(op: ops.While, *arguments: Array) -> list[Array]:
    (test, body), carried, count = op.bodies, list(arguments), len(arguments)
    stacks: list[list[Array]] = [[] for _ in body.outputs[count:]]
    rounds = stacked_bytes = 0
    while _holds(op, *evaluate_body(test, carried)):
        if rounds == op.most_rounds:
            raise InputError(f"{op.label} has not ended after {rounds:,} rounds")
        results = evaluate_body(body, carried)
        carried, rounds = results[:count], rounds + 1
        for stack, result in zip(stacks, results[count:], strict=True):
            if stack and result.shape != stack[0].shape:
                op.fail(f"its rounds give both {shape_text(stack[0].shape)} and {shape_text(result.shape)}")
            stack.append(result)
            stacked_bytes += result.nbytes + result.__sizeof__()
        if stacked_bytes > limits.MAX_TENSOR_BYTES:
            op.fail(f"what it collects is beyond the limit of {limits.MAX_TENSOR_BYTES >> 30} GiB")
    for stack, value in zip(stacks, body.outputs[count:], strict=True):
        sizes = [size if isinstance(size, int) else 0 for size in value.shape or ()]
        carried.append(np.stack(stack) if stack else np.zeros((0, *sizes), value.dtype))
    return carried


@computes(ops.Recurrence)
def recurrence(op: ops.Recurrence, sequence: Array, *arguments: Array) -> list[Array]:
    count, order = len(op.body.outputs), slice(None, None, -1 if op.reverse else 1)
    carried, history = list(arguments[:count]), []
    for step in sequence[order]:
        carried = evaluate_body(op.body, [step, *carried, *arguments[count:]])
        history.append(carried[0])
    return [np.stack(history[order]), *carried]
