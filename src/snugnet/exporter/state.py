"""The function that gives an exported model's variables their first values."""

from __future__ import annotations

from itertools import groupby

from snugnet.codegen.language import POINTER, U8, Expr, Function, Type
from snugnet.plan.image import State


def reset_function(name: str, word: Type, state: State) -> tuple[Function, bytes]:
    """Also the bytes that it reads at the symbol `name`.initial. A variable of equal bytes needs none."""
    f, stored = Function(f"{name}_reset", word, [POINTER]), bytearray()
    starts = [each.slot.offset for each in state.variables]
    parts = []
    for each, start, stop in zip(state.variables, starts, [*starts[1:], state.initial.size], strict=True):
        content = state.initial[start : start + each.nbytes]
        fill = None if len(set(content.tobytes())) > 1 else int(content[0]) if content.size else 0
        parts.append((fill, start, start + each.nbytes if fill is None else stop))
    for fill, group in groupby(parts, lambda part: part[0]):
        run = list(group)
        start, stop = run[0][1], run[-1][2]
        with f.loop(0, stop - start) as index:
            source = Expr(f, POINTER, f"@{name}.initial") + len(stored)
            (f.parameters[0] + start + index).store((source + index).load(U8) if fill is None else f.constant(U8, fill))
        stored += state.initial[start:stop].tobytes() * (fill is None)
    return f, bytes(stored)
