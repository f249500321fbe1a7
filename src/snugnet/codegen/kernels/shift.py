"""Moving a streaming buffer's latest cells to its start."""

from __future__ import annotations

from dataclasses import dataclass

from snugnet.codegen.kernel import Frame, Kernel
from snugnet.codegen.language import U8, Expr


@dataclass(frozen=True)
class Shift(Kernel):
    """Pointers: `input`, and `output`, which is not after it and may overlap it. Number: `bytes`. One work item."""

    def emit(self, k: Frame) -> None:
        def move(first: Expr, lanes: int) -> None:
            (k.pointer("output") + first).store((k.pointer("input") + first).load(U8.times(lanes)))

        k.sweep(k.size("bytes"), k.vector_lanes(U8), move)
