"""What NEON does alike in 32 and in 64 bits, under other names."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from snugnet.codegen.language import I8, I16, Expr, Type, concat

Narrow = Callable[[Type, Expr], Expr]


def pack_bytes(
    vectors: Sequence[Expr], offset: Expr | None, element: Type, to_signed: Narrow, to_unsigned: Narrow
) -> tuple[Expr, list[int]]:
    """`Isa.pack` of whole vectors to 8 bits, by the two instructions that halve signed lanes and saturate."""
    halves = concat([to_signed(I16.times(4), vector) for vector in vectors]).parts(8)
    if offset is not None:
        halves = [half.math("sadd.sat", offset.to(I16)) for half in halves]
    narrow = to_signed if element == I8 else to_unsigned
    packed = concat([narrow(element.times(8), half) for half in halves])
    return packed, list(range(sum(vector.lanes for vector in vectors)))
