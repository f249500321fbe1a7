"""Which float operators run as one layer: element-wise ones join the operator before, whatever their graph."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Set

import numpy as np

from snugnet.codegen.kernels.elementwise import OPERANDS
from snugnet.codegen.kernels.floats.recipe import FUNCTIONS, HEAVY_FUNCTIONS
from snugnet.ir import Graph, Op, Value, ops
from snugnet.plan.kinds import has_float_kernel, is_float
from snugnet.reference.functions import clamp_bounds

_LONGEST_TAIL = 24
_FEWEST_HEAVY_CHANNELS = 5
"""With fewer, a costly function is better off on its own, where its vectors are full."""


def is_scalar(value: Value) -> bool:
    return value.data is not None and value.data.size == 1 and value.dtype.kind in "fiu" and value.quant is None


def is_float_map(op: Op) -> bool:
    """Whether a recipe can compute it."""
    if isinstance(op, ops.Unary | ops.Binary):
        if op.function not in FUNCTIONS and not (isinstance(op, ops.Unary) and clamp_bounds(op)):
            return False
        tensors = op.inputs[:1] if op.function == "pow" and is_scalar(op.inputs[1]) else op.inputs
        return all(value.dtype in (np.float32, np.bool_) for value in (*tensors, op.output))
    return isinstance(op, ops.Select) and op.output.dtype == np.float32


def is_per_channel(value: Value, result: Value) -> bool:
    *pixels, channels = value.shape or (None,)
    return set(pixels) <= {1} and isinstance(channels, int) and (channels,) == (result.shape or ())[-1:]


def _may_be_alike(first: Value, second: Value) -> bool:
    """Whether their shapes are equal if their open sizes are. A layer checks that once it knows them."""
    fixed = [[size if isinstance(size, int) else None for size in value.shape or ()] for value in (first, second)]
    return fixed[0] == fixed[1]


def tails(graph: Graph) -> dict[Op, tuple[Op, ...]]:
    """For each float operator that heads a layer, those that join it. The layer must run in its last one's place."""
    position, outputs = {op: number for number, op in enumerate(graph)}, set(graph.outputs)
    found: dict[Op, tuple[Op, ...]] = {}
    joined: set[Op] = set()
    for op in (*filter(_has_epilogue, graph), *filter(is_float_map, graph)):
        if op not in joined:
            found[op] = _attention(op, outputs, joined) or _tail(op, position, outputs, joined)
            joined.update((op, *found[op]))
    return found


def _has_epilogue(op: Op) -> bool:
    if isinstance(op, ops.Norm):
        return is_float(op) and op.axes == (len(op.input.shape or ()) - 1,)
    return has_float_kernel(op) or (isinstance(op, ops.MatMul) and is_float(op))


def _attention(head: Op, outputs: Set[Value], joined: Set[Op]) -> tuple[Op, ...]:
    """What follows a product of queries and keys: scales and masks, a softmax, and the product with the values."""
    if not isinstance(head, ops.MatMul) or head.transpose_left or any(len(v.shape or ()) < 2 for v in head.inputs):
        return ()
    members: list[Op] = []
    value = head.output
    keys, rank = (value.shape or (None,))[-1], value.type.rank or 0
    while keys != 0 and len(value.uses) == 1 and value not in outputs and (op := value.readers[0]) not in joined:
        if members and isinstance(members[-1], ops.Softmax):
            is_mix = isinstance(op, ops.MatMul) and is_float(op) and op.input is value and not op.transpose_left
            return (*members, op) if is_mix and len(op.inputs[1].shape or ()) >= 2 else ()
        if isinstance(op, ops.Softmax):
            fits = is_float(op) and op.axis == rank - 1 and op.beta == 1 and not op.log
        else:
            widths = [(mask.shape or (1,))[-1] for mask in op.inputs if not is_scalar(mask)]
            fits = is_float_map(op) and all(size == keys or not isinstance(size, int) for size in widths)
        if not fits or op.output.dtype != np.float32 or not _may_be_alike(op.output, value):
            break
        members.append(op)
        value = op.output
    return ()


def _followers(head: Op, position: dict[Op, int]) -> Iterator[Op]:
    """The operators that depend on `head`, in running order."""
    waiting, seen = [(position[head], head)], {head}
    while waiting:
        _, op = heapq.heappop(waiting)
        if op is not head:
            yield op
        for reader in set(op.output.readers) - seen:
            seen.add(reader)
            heapq.heappush(waiting, (position[reader], reader))


def _tail(head: Op, position: dict[Op, int], outputs: Set[Value], joined: Set[Op]) -> tuple[Op, ...]:
    """The longest run of followers from which only the last result is seen outside."""
    members: list[Op] = []
    best: tuple[Op, ...] = ()
    inner = {head.output}
    operands = {value for value in head.inputs if not is_scalar(value)} if is_float_map(head) else {head.output}
    for op in _followers(head, position):
        if (
            op in joined
            or not is_float_map(op)
            or not _may_be_alike(op.output, head.output)
            or len(members) > _LONGEST_TAIL
        ):
            break
        others = [value for value in dict.fromkeys(op.inputs) if value not in inner and not is_scalar(value)]
        if len(operands := operands | set(others)) > len(OPERANDS) or not _suits(head, op, others):
            break
        if has_float_kernel(head):
            members += [pad for value in others if (pad := _channel_pad(head, value, outputs))]
        members.append(op)
        is_closed = all(value not in outputs and set(value.readers) <= set(members) for value in inner)
        inner.add(op.output)
        if is_closed and (op.output.dtype == np.float32 or is_float_map(head)):
            best = tuple(members)
    return best


def _suits(head: Op, op: Op, others: list[Value]) -> bool:
    """Whether the head's kernel can read these further operands of `op`."""
    if is_float_map(head):
        return True
    if isinstance(head, ops.MatMul):
        return not others and op.kind not in HEAVY_FUNCTIONS
    if isinstance(head, ops.Norm):
        return all(value.dtype == np.float32 and is_per_channel(value, head.output) for value in others)
    channels = (head.output.shape or (None,))[-1]
    if op.kind in HEAVY_FUNCTIONS and isinstance(channels, int) and channels < _FEWEST_HEAVY_CHANNELS:
        return False
    return all(
        value.dtype == np.float32 and (_may_be_alike(value, head.output) or is_per_channel(value, head.output))
        for value in others
    )


def _channel_pad(head: Op, value: Value, outputs: Set[Value]) -> ops.Pad | None:
    """The operator that makes `value` by adding channels of zeros, if the epilogue can do without it."""
    pad = value.producer
    if not isinstance(pad, ops.Pad) or pad.mode != "constant" or pad.fill != 0 or len(value.uses) > 1:
        return None
    *outer, (before, after) = pad.widths or [(1, 1)]
    is_grouped = isinstance(head, ops.Convolution) and head.groups > 1
    is_plain = not (is_grouped or before or after <= 0 or any(map(any, outer)) or value in outputs)
    return pad if is_plain and is_float(pad) else None
