"""Linear resizing over two axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from snugnet.codegen.kernel import Frame, Kernel
from snugnet.codegen.kernels.epilogue import Output
from snugnet.codegen.kernels.scaling import nearest
from snugnet.codegen.kernels.staging import restored
from snugnet.codegen.language import F32, I8, I16, I32, I64, Expr, Type, concat
from snugnet.reference.resize import WEIGHT_BITS


@dataclass(frozen=True)
class Bilinear(Kernel):
    """Pointers: `input`, `output`, and the tables `rows` and `columns`. A work item is an output row.

    A table has three 32-bit words for each output cell: two byte offsets into the input, and the second's weight.
    The methods are TFLite's for signed values (`fixed`) and for uint8 (`corners`), and `float`, which takes the
    numbers `input_zero_point` and `factor`. All work on the values as the model has them, of type `original`.
    Floats take neither number.
    """

    source: Type
    original: Type
    output: Output
    channels: int
    method: Literal["fixed", "corners", "float"]
    rescales: bool = True
    keeps_rows: bool = False
    """Whether scratch keeps two input rows, resized along the width, while the output rows lie between them."""

    def scratch_bytes(self, output_width: int) -> int:
        return 2 * self._number.size * output_width * self.channels * self.keeps_rows

    @property
    def _number(self) -> Type:
        return I32 if self.method == "fixed" else F32

    def _narrow(self, k: Frame, steps: Sequence[Expr]) -> Expr:
        return self.output.narrow(k, steps)

    def _entry(self, k: Frame, table: str, index: Expr) -> tuple[Expr, Expr, Expr]:
        address = k.pointer(table) + index * 12
        return address.load(I32), (address + 4).load(I32), (address + 8).load(self._number)

    def emit(self, k: Frame) -> None:
        length, lanes, size = k.size("output_width") * self.channels, k.vector_lanes(self._number), self._number.size
        kept = [k.variable(-1), k.variable(-1)]
        with k.loop(k.first, k.last) as row:
            image, y = divmod(row, k.size("output_height"))
            *offsets, down = self._entry(k, "rows", y)
            starts = [image * k.size("image_bytes") + k.index(offset) for offset in offsets]
            rows, target = (
                [k.pointer("input") + at for at in starts],
                k.pointer("output") + row * length * self.output.type.size,
            )

            def write(first: Expr, steps: list[Expr]) -> None:
                (target + first * self.output.type.size).store(self._narrow(k, steps))

            def keep(first: Expr, pairs: list[list[Expr]]) -> None:
                for number, (top, bottom) in enumerate(pairs):
                    address = k.scratch + (first + number * lanes) * size
                    address.store(top)
                    (address + length * size).store(bottom - top)

            def blend_kept(first: Expr, count: int) -> None:
                steps = []
                for offset in range(0, count, lanes):
                    kind, address = self._number.times(min(lanes, count - offset)), k.scratch + (first + offset) * size
                    steps.append(self._between_rows(k, address.load(kind), (address + length * size).load(kind), down))
                write(first, steps)

            if self.keeps_rows:
                with k.when(~(kept[0].get().equals(starts[0]) & kept[1].get().equals(starts[1]))):
                    self._along_row(
                        k, rows, lambda first, cells, right: keep(first, [self._ends(c, right) for c in cells])
                    )
                for variable, start in zip(kept, starts, strict=True):
                    variable.set(start)
                k.cover(length, 4 * k.isa.lanes, blend_kept)
            else:
                self._along_row(
                    k, rows, lambda first, cells, right: write(first, [self._blend(k, c, down, right) for c in cells])
                )

    def _along_row(self, k: Frame, rows: Sequence[Expr], visit: Callable[[Expr, list[list[Expr]], Expr], None]) -> None:
        """`visit` takes an element's index in the output row, the four corners of some vectors, and their weight."""
        lanes = k.vector_lanes(self._number)
        with k.loop(0, k.size("output_width")) as x:
            *offsets, right = self._entry(k, "columns", x)
            corners = [start + offset for start in rows for offset in offsets]

            def channels(first: Expr, count: int) -> None:
                cells = []
                for offset in range(0, count, lanes):
                    kind, start = self.source.times(min(lanes, count - offset)), (first + offset) * self.source.size
                    cells.append([self._read(at + start, kind) for at in corners])
                visit(x * self.channels + first, cells, right)

            k.cover(self.channels, 4 * k.isa.lanes, channels)

    def _read(self, address: Expr, kind: Type) -> Expr:
        if self.source == F32:
            return address.load(kind, aligned=True)
        return restored(address.load(kind), self.original).to(I32).to(self._number)

    def _ends(self, corners: Sequence[Expr], right: Expr) -> list[Expr]:
        """The upper and the lower row's value at this column."""
        scale = 1 << WEIGHT_BITS if self.method == "fixed" else None
        return [(low * scale if scale else low) + (high - low) * right for low, high in (corners[:2], corners[2:])]

    def _between_rows(self, k: Frame, top: Expr, rise: Expr, down: Expr) -> Expr:
        if self.method == "fixed":
            wide = I32 if self.source.bits == 8 else I64
            total = top.to(wide) * (1 << WEIGHT_BITS) + rise.to(wide) * down.to(wide)
            return (total + (1 << 2 * WEIGHT_BITS - 1) + (total >> wide.bits - 1) >> 2 * WEIGHT_BITS).to(I32)
        if self.source == F32:
            return top + rise * down
        steps = top + rise * down - k.integer("input_zero_point").to(F32)
        return nearest(k, steps * k.real("factor") if self.rescales else steps, careful=self.rescales)

    def _blend(self, k: Frame, corners: Sequence[Expr], down: Expr, right: Expr) -> Expr:
        if self.method == "corners":
            (a, b, c, d), up, left = corners, 1 - down, 1 - right
            return (a * up * left + c * down * left + b * up * right + d * down * right + 0.5).to(I32)
        top, bottom = self._ends(corners, right)
        return self._between_rows(k, top, bottom - top, down)


@dataclass(frozen=True)
class Sixteenths(Bilinear):
    """For bytes and weights in whole sixteenths. No method then rounds before its end, so only their ties differ."""

    keeps_rows: bool = True

    @property
    def name(self) -> str:
        return "bilinear"

    @property
    def _number(self) -> Type:
        return I16

    def _read(self, address: Expr, kind: Type) -> Expr:
        return restored(address.load(kind), I8).to(I16)

    def _ends(self, corners: Sequence[Expr], right: Expr) -> list[Expr]:
        return [(low << 4) + (high - low) * right for low, high in (corners[:2], corners[2:])]

    def _between_rows(self, k: Frame, top: Expr, rise: Expr, down: Expr) -> Expr:
        total = (top << 4) + rise * down
        if self.method == "float":
            return total + 127 + ((total >> 8) - k.integer("input_zero_point").to(I16) & 1) >> 8
        return (total + (total >> 15) if self.method == "fixed" else total) + 128 >> 8

    def _narrow(self, k: Frame, steps: Sequence[Expr]) -> Expr:
        return restored(concat(steps).to(I8), self.output.type)
