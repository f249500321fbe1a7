"""Removing operators that repeat another's work."""

from __future__ import annotations

from snugnet.ir import Op
from snugnet.ir.ops import Quantize, Transpose
from snugnet.passes.engine import Editor, Outcome, rule


@rule(Quantize, Transpose)
def merge_twins(op: Op, edit: Editor) -> Outcome:
    """Compute once what several operators compute from one tensor."""
    twins = [other for other in op.input.uses if _computes_the_same(op, other)]
    if len(twins) < 2:
        return None
    # Which twin runs first is not known, so the one that stays goes straight after the tensor's producer.
    first, *others = twins
    edit.hoist(first)
    for other in others:
        outcome = edit.forward(other.output, first.output)
    return outcome


def _computes_the_same(op: Op, other: Op) -> bool:
    return (
        type(op) is type(other)
        and (op.output.dtype, op.output.quant) == (other.output.dtype, other.output.quant)
        and op.attributes() == other.attributes()
    )
