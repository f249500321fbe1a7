"""The product of two computed float tensors. All its sizes are arguments, so one kernel serves every such layer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from snugnet.codegen.isa import Isa
from snugnet.codegen.kernel import Frame, Kernel, Launch, ceil_div, even_share
from snugnet.codegen.kernels.floats import tiles
from snugnet.codegen.kernels.floats.recipe import Recipe
from snugnet.codegen.kernels.floats.vectors import SIZE, float_lanes, load, store
from snugnet.codegen.kernels.transpose import transposed
from snugnet.codegen.language import F32, I32, Expr

Totals = Sequence[Sequence[Expr]]


class Panel(NamedTuple):
    """A block of a right operand's columns, `width` vectors wide, which is packed as [depth, column]."""

    lanes: int
    width: int
    is_transposed: bool

    @property
    def columns(self) -> int:
        return self.width * self.lanes

    def pack(self, k: Frame, target: Expr, matrix: Expr, depth: Expr, columns: Expr, first: Expr) -> None:
        pitch, count = self.columns * SIZE, (columns - first).min(self.columns)
        # Whatever scratch held might be subnormal, which some CPUs multiply slowly.
        with k.when(count < self.columns), k.loop(0, depth * self.width) as vector:
            store(target + vector * (self.lanes * SIZE), k.constant(F32.times(self.lanes), 0))
        if not self.is_transposed:
            with k.loop(0, depth) as step:
                _copy(k, target + step * pitch, matrix + (step * columns + first) * SIZE, count)
            return
        side = min(self.lanes, 4)
        with k.branch(depth.min(count) >= side) as arms:
            for arm, size in zip(arms, (side, 1), strict=True):
                with arm, k.loop(0, count, size) as column, k.loop(0, depth, size) as step:
                    x, y = column.min(count - size), step.min(depth - size)
                    square = [load(matrix + ((first + x + n) * depth + y) * SIZE, size) for n in range(size)]
                    for n, part in enumerate(transposed(square)):
                        store(target + y * pitch + x * SIZE + n * pitch, part)

    def multiply(
        self, k: Frame, packed: Expr, left: Expr, pitch: Expr, rows: int, present: Expr, depth: Expr
    ) -> Totals:
        """A tile of `rows` rows, `pitch` bytes apart. Those beyond the `present` ones repeat the last."""
        inputs = [((left + (present - 1).min(row) * pitch).opaque(), 0) for row in range(rows)]
        starts = [k.constant(F32.times(self.lanes), 0)] * self.width
        return tiles.multiply(k, packed, inputs, starts, tiles.Depth(depth))

    def store(self, totals: Totals, target: Expr, pitch: Expr) -> None:
        for row, own in enumerate(totals):
            for vector, total in enumerate(own):
                store(target + pitch * row + vector * self.lanes * SIZE, total)

    def write(
        self, k: Frame, totals: Totals, target: Expr, pitch: Expr, rows: Expr, columns: Expr, spare: Expr
    ) -> None:
        """Only so many rows and columns, at most. A tile that is not whole goes through `spare`."""
        is_whole, size = (rows >= len(totals)) & (columns >= self.columns), self.columns * SIZE
        self.store(totals, is_whole.select(target, spare), is_whole.select(pitch, size))
        with k.when(~is_whole), k.loop(0, rows.min(len(totals))) as y:
            _copy(k, target + y * pitch, spare + y * size, columns.min(self.columns))


def _copy(k: Frame, target: Expr, source: Expr, count: Expr) -> None:
    k.cover(count, float_lanes(k.isa), lambda first, n: store(target + first * SIZE, load(source + first * SIZE, n)))


def matrices(k: Frame, names: Sequence[str], batch: Expr) -> list[Expr]:
    """The pointer `batches` has, for each product, the byte offset of each operand's matrix."""
    offsets = k.pointer("batches") + batch * (4 * len(names))
    return [k.pointer(name) + k.index((offsets + 4 * n).load(I32, aligned=True)) for n, name in enumerate(names)]


@dataclass(frozen=True)
class FloatMatMul(Kernel):
    """Pointers: `input`, `right`, `output`, `batches`. A work item is a strip of rows by one panel."""

    panel: Panel
    rows: int
    recipe: Recipe

    @property
    def name(self) -> str:
        return "float_matmul"

    def launch(self, isa: Isa, batch: int, rows: int, depth: int, columns: int, threads: int) -> Launch:
        panels = ceil_div(columns, self.panel.columns)
        most = max(8 * isa.cache_bytes // (max(depth, 1) * SIZE), 16 * self.rows)
        strip = even_share(rows, most, threads if batch * panels < 4 * threads else 1, self.rows)
        strips = ceil_div(rows, strip)
        numbers = {"rows": rows, "depth": depth, "columns": columns, "panels": panels, "strip": strip, "strips": strips}
        return Launch(numbers, batch * strips * panels, (depth + self.rows) * self.panel.columns * SIZE)

    def emit(self, k: Frame) -> None:
        panel, rows, depth, columns = self.panel, k.size("rows"), k.size("depth"), k.size("columns")
        spare = k.scratch + depth * (panel.columns * SIZE)
        with k.loop(k.first, k.last) as item:
            rest, number = divmod(item, k.size("panels"))
            batch, strip = divmod(rest, k.size("strips"))
            left, right = matrices(k, ("input", "right"), batch)
            first, top = number * panel.columns, strip * k.size("strip")
            panel.pack(k, k.scratch, right, depth, columns, first)
            with k.loop(top, (top + k.size("strip")).min(rows), self.rows) as y:
                totals = panel.multiply(k, k.scratch, left + y * depth * SIZE, depth * SIZE, self.rows, rows - y, depth)
                results = [[self.recipe.apply(k, total) for total in row] for row in totals]
                target = k.pointer("output") + ((batch * rows + y) * columns + first) * SIZE
                panel.write(k, results, target, columns * SIZE, rows - y, columns - first, spare)
