"""Tidying an unrolled loop that filled an array row by row, each time joining the new row with two slices."""

from __future__ import annotations

from snugnet.ir import Op, ops
from snugnet.passes.engine import Editor, Outcome, rule


def _joins_rows(op: Op | None) -> bool:
    if not isinstance(op, ops.Concat) or op.axis or not op.selects_cells or (op.output.type.rank or 0) < 2:
        return False
    return all(value.type.is_static and value.quant == op.output.quant for value in op.inputs)


@rule(ops.Slice)
def take_joined_rows(op: ops.Slice, edit: Editor) -> Outcome:
    """Rows that are only cut out to be joined again come from the parts of the first join."""
    join = op.input.producer
    if join is None or not _joins_rows(join) or not _joins_rows(edit.only_reader(op.output)):
        return None
    taken, *others = (range(size)[slice(*bounds)] for size, bounds in zip(op.input.sizes, op.ranges, strict=True))
    if op.squeeze or op.unsqueeze or not taken or taken.step != 1 or op.input.quant != op.output.quant:
        return None
    if others != list(map(range, op.input.sizes[1:])):
        return None
    make, parts, start = edit.builder(op), [], 0
    for part in join.inputs:
        if rows := range(max(taken.start - start, 0), min(taken.stop - start, part.sizes[0])):
            parts.append(make.cut(part, {0: rows}))
        start += part.sizes[0]
    return edit.replace(op, ops.Concat(parts, axis=0, rounding=op.rounding))


@rule(ops.Concat)
def join_rows_once(op: ops.Concat, edit: Editor) -> Outcome:
    if not _joins_rows(op):
        return None
    parts = []
    for value in op.inputs:
        maker = value.producer
        is_inner = _joins_rows(maker) and edit.only_reader(value) is op
        parts += maker.inputs if maker is not None and is_inner else [value] * bool(value.sizes[0])
    return edit.update(op, inputs=parts) if parts and parts != op.inputs else None
