"""The least SRAM that Vela needs, when it runs chains of layers a few rows at a time."""

from __future__ import annotations

import math

from snugnet.ir import Op, Value, ops
from snugnet.ir.memory import activation_bytes
from snugnet.targets.ethos_u.cost.residence import Residence, batch_of, box_of

_LONGEST = 64


def least_sram_bytes(residence: Residence) -> int:
    """The greatest need of any cascade, in the best division of the operators into cascades.

    When it saves memory, Vela keeps only the rolling buffers in bricks.
    """
    operators, spans = residence.graph.ops, residence.spans()
    alive: list[list[Value]] = [[] for _ in operators]
    for home, (first, last) in spans.items():
        for position in range(first, min(last + 1, len(operators))):
            alive[position].append(home)
    best = [0]
    for last in range(len(operators)):
        held, options = {home: activation_bytes(home) for home in alive[last]}, []
        for first in range(last, max(last - _LONGEST, -1), -1):
            options.append(max(best[first], sum(held.values())))
            if not first or not _passes_rows(operators[first - 1], operators[first], residence):
                break
            held |= {home: activation_bytes(home) for home in alive[first - 1] if home not in held}
            if (reader := operators[first]) not in residence.free:
                passed = residence.home(operators[first - 1].output)
                held[passed] = min(
                    held[passed], _rows_needed(reader) * residence.stored_bytes(passed) // box_of(passed)[0]
                )
        best.append(min(options))
    return best[-1]


def _passes_rows(maker: Op, reader: Op, residence: Residence) -> bool:
    def works_by_rows(op: Op) -> bool:
        is_local = isinstance(op, ops.Conv | ops.Pool | ops.Elementwise) or (
            isinstance(op, ops.Pad) and op in residence.free
        )
        return is_local and op in residence.on_npu

    if not (works_by_rows(maker) and works_by_rows(reader)):
        return False
    passed = maker.output
    return passed.readers == [reader] and passed not in residence.graph.outputs and batch_of(passed) == 1


def _rows_needed(reader: Op) -> int:
    """Its window, and the rows that the layer before makes meanwhile."""
    return math.prod(reader.spans[:1]) + reader.strides[0] if isinstance(reader, ops.Conv | ops.Pool) else 2
