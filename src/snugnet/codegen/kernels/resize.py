"""Linear resizing over two axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from snugnet.codegen.kernel import Frame, Kernel
from snugnet.codegen.kernels.epilogue import Output
from snugnet.codegen.kernels.scaling import nearest
from snugnet.codegen.kernels.staging import restored
from snugnet.codegen.language import F32, I32, I64, Expr, Type
from snugnet.reference.resize import WEIGHT_BITS


@dataclass(frozen=True)
class Bilinear(Kernel):
    """Pointers: `input`, `output`, and the tables `rows` and `columns`. A work item is an output row.

    A table has three 32-bit words for each output cell: two byte offsets into the input, and the second's weight.
    The methods are TFLite's for signed values (`fixed`) and for uint8 (`corners`), and `float`, which takes the
    numbers `input_zero_point` and `factor`. All work on the values as the model has them, of type `original`.
    """

    source: Type
    original: Type
    output: Output
    channels: int
    method: Literal["fixed", "corners", "float"]
    rescales: bool = True

    def emit(self, k: Frame) -> None:
        weight = I32 if self.method == "fixed" else F32

        def entry(table: str, index: Expr) -> tuple[Expr, Expr, Expr]:
            address = k.pointer(table) + index * 12
            return address.load(I32), (address + 4).load(I32), (address + 8).load(weight)

        with k.loop(k.first, k.last) as row:
            image, y = divmod(row, k.size("output_height"))
            *row_offsets, down = entry("rows", y)
            rows = [k.pointer("input") + image * k.size("image_bytes") + offset for offset in row_offsets]
            with k.loop(0, k.size("output_width")) as x:
                *column_offsets, right = entry("columns", x)
                corners = [start + offset for start in rows for offset in column_offsets]
                target = k.pointer("output") + (row * k.size("output_width") + x) * (
                    self.channels * self.output.type.size
                )

                def channels(first: Expr, count: int) -> None:
                    steps = []
                    for offset in range(0, count, k.isa.lanes):
                        kind, start = self.source.times(min(k.isa.lanes, count - offset)), first + offset
                        values = [restored((at + start * self.source.size).load(kind), self.original) for at in corners]
                        steps.append(self._blend(k, [value.to(I32) for value in values], down, right))
                    (target + first * self.output.type.size).store(self.output.narrow(k, steps))

                k.cover(self.channels, 4 * k.isa.lanes, channels)

    def _blend(self, k: Frame, corners: Sequence[Expr], down: Expr, right: Expr) -> Expr:
        if self.method == "fixed":
            a, b, c, d = corners
            wide = I32 if self.source.bits == 8 else I64
            top, bottom = ((low * (1 << WEIGHT_BITS) + (high - low) * right).to(wide) for low, high in ((a, b), (c, d)))
            total = top * (1 << WEIGHT_BITS) + (bottom - top) * down.to(wide)
            return (total + (1 << 2 * WEIGHT_BITS - 1) + (total >> wide.bits - 1) >> 2 * WEIGHT_BITS).to(I32)
        a, b, c, d = (corner.to(F32) for corner in corners)
        if self.method == "corners":
            up, left = 1 - down, 1 - right
            return (a * up * left + c * down * left + b * up * right + d * down * right + 0.5).to(I32)
        top, bottom = a + (b - a) * right, c + (d - c) * right
        steps = top + (bottom - top) * down - k.integer("input_zero_point").to(F32)
        return nearest(k, steps * k.real("factor"), careful=True) if self.rescales else nearest(k, steps, careful=False)
