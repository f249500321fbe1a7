"""Moving the rows that a line buffer still needs to its start."""

from __future__ import annotations

import math
from dataclasses import dataclass

from snugnet.codegen.kernel import Frame, Kernel
from snugnet.codegen.kernels.micro.memory import load, store, walk
from snugnet.codegen.language import Type

_TOGETHER = 8


@dataclass(frozen=True)
class Slide(Kernel):
    """Pointers: `input`, and `output`, which lies before it and may overlap it. Number: `pieces`, to be moved.

    A piece is `count` loads of `unit`, and both addresses are aligned for its element.
    """

    unit: Type
    count: int

    @classmethod
    def for_rows(cls, row_bytes: int, lanes: int) -> Slide:
        size = math.gcd(row_bytes, 4 * lanes)
        count = max(n for n in range(1, _TOGETHER + 1) if row_bytes // size % n == 0)
        return cls(Type("u", 32, lanes) if size == 4 * lanes else Type("u", 8 * min(size, 4)), count)

    @property
    def piece_bytes(self) -> int:
        return self.unit.size * self.count

    def emit(self, k: Frame) -> None:
        cursors = ((k.pointer(name), self.piece_bytes) for name in ("input", "output"))
        with walk(k.size("pieces"), *cursors) as (source, target):
            for offset in range(0, self.piece_bytes, self.unit.size):
                store(target + offset, load(source + offset, self.unit))
