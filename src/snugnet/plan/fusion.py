"""Which operators run as one layer: a residual sum and a table join the epilogue of the operator before."""

from __future__ import annotations

from typing import NamedTuple

from snugnet.ir import Graph, Op, Value, is_quantized, ops
from snugnet.plan.float_chains import tails
from snugnet.plan.kinds import has_float_kernel, has_kernel, is_depthwise, is_float_depthwise
from snugnet.plan.tables import Table


class Chain(NamedTuple):
    head: Op
    residual: ops.Binary | None = None
    table: Table | None = None
    tail: tuple[Op, ...] = ()
    """The float operators that join it."""

    @property
    def ops(self) -> list[Op]:
        return [op for op in (self.head, self.residual, self.table, *self.tail) if op is not None]

    @property
    def output(self) -> Value:
        return self.ops[-1].output


def chains(graph: Graph) -> list[Chain]:
    """In running order. What joins a chain has all its other inputs before the chain's head runs."""
    outputs = set(graph.outputs)
    position = {op: number for number, op in enumerate(graph)}
    floats = {chain.ops[-1]: chain for head, tail in tails(graph).items() if (chain := Chain(head, tail=tail))}
    joined = {op for chain in floats.values() for op in chain.ops}
    waiting: dict[Op, list[Chain]] = {}

    def only_reader(value: Value) -> Op | None:
        return value.readers[0] if len(value.uses) == 1 and value not in outputs else None

    def residual_of(op: Op) -> ops.Binary | None:
        add = only_reader(op.output)
        if not isinstance(add, ops.Binary) or not isinstance(op, ops.Conv) or is_depthwise(op) or not is_sum(add):
            return None
        other = add.inputs[add.input is op.output]
        is_ready = other.producer is None or position[other.producer] < position[op]
        return add if add.function == "add" and is_ready and other.shape == op.output.shape else None

    result: list[Chain] = []
    for op in graph:
        if op in floats:
            # A depthwise layer and its neighbours run one after the other, so that they can become one kernel.
            head, reader = floats[op].head, only_reader(op.output)
            (ready := waiting.pop(head, [])).append(floats[op])
            if reader and has_float_kernel(reader) and (is_float_depthwise(head) or is_float_depthwise(reader)):
                waiting[reader] = ready
            else:
                result += ready
        if op in joined:
            continue
        chain = Chain(op, residual_of(op) if has_kernel(op) else None)
        if has_kernel(op) or is_sum(op):
            table = only_reader(chain.output)
            if isinstance(table, Table) and table.input.dtype.itemsize == table.output.dtype.itemsize == 1:
                chain = chain._replace(table=table)
        joined.update(chain.ops)
        result.append(chain)
    return result


def is_sum(op: Op) -> bool:
    """Whether this is a sum, difference or product of quantised tensors of one width."""
    if not isinstance(op, ops.Binary) or op.function not in ("add", "sub", "mul"):
        return False
    ends = (*op.inputs, op.output)
    return all(is_quantized(v) and v.q.per_tensor and v.dtype.itemsize == op.output.dtype.itemsize for v in ends)
