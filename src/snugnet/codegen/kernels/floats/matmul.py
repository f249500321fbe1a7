"""The product of two computed float tensors. All its sizes are arguments, so one kernel serves every such layer."""

from __future__ import annotations

from dataclasses import dataclass

from snugnet.codegen.isa import Isa
from snugnet.codegen.kernel import Frame, Kernel, Launch, ceil_div, even_share
from snugnet.codegen.kernels.floats import tiles
from snugnet.codegen.kernels.floats.recipe import Recipe
from snugnet.codegen.kernels.floats.vectors import SIZE, float_lanes, load, store
from snugnet.codegen.kernels.transpose import transposed
from snugnet.codegen.language import F32, I32, Expr


@dataclass(frozen=True)
class FloatMatMul(Kernel):
    """Pointers: `input`, `right`, `output`, and `batches`, which has the two operands' byte offsets for each product.

    A work item is some rows by one block of columns. That block of the right operand is first packed into scratch.
    """

    transpose_right: bool
    width: int
    rows: int
    recipe: Recipe

    @property
    def name(self) -> str:
        return "float_matmul"

    def launch(self, isa: Isa, batch: int, rows: int, depth: int, columns: int, threads: int) -> Launch:
        block = self.width * float_lanes(isa)
        blocks = ceil_div(columns, block)
        most = max(8 * isa.cache_bytes // (max(depth, 1) * SIZE), 16 * self.rows)
        strip = even_share(rows, most, threads if batch * blocks < 4 * threads else 1, self.rows)
        strips = ceil_div(rows, strip)
        numbers = {"rows": rows, "depth": depth, "columns": columns, "blocks": blocks, "strip": strip, "strips": strips}
        return Launch(numbers, batch * strips * blocks, (depth + self.rows) * block * SIZE)

    def emit(self, k: Frame) -> None:
        lanes, rows, depth, columns = float_lanes(k.isa), k.size("rows"), k.size("depth"), k.size("columns")
        block = self.width * lanes
        with k.loop(k.first, k.last) as item:
            rest, number = divmod(item, k.size("blocks"))
            batch, strip = divmod(rest, k.size("strips"))
            left, right = (
                k.pointer(name) + k.index((k.pointer("batches") + batch * 8 + offset).load(I32))
                for name, offset in (("input", 0), ("right", 4))
            )
            first, top = number * block, strip * k.size("strip")
            count, bottom = (columns - first).min(block), (top + k.size("strip")).min(rows)
            self._pack(k, right, first, count)
            with k.loop(top, bottom, self.rows) as y:
                inputs = [((left + (y + n).min(bottom - 1) * depth * SIZE).opaque(), 0) for n in range(self.rows)]
                starts = [k.constant(F32.times(lanes), 0)] * self.width
                totals = tiles.multiply(k, k.scratch, inputs, starts, tiles.Depth(depth))
                target = k.pointer("output") + ((batch * rows + y) * columns + first) * SIZE
                self._write(k, totals, target, (bottom - y).min(self.rows), count)

    def _write(self, k: Frame, totals: list[list[Expr]], target: Expr, rows: Expr, count: Expr) -> None:
        """A tile that is not whole goes through scratch."""
        lanes, pitch = float_lanes(k.isa), k.size("columns") * SIZE
        block_bytes = self.width * lanes * SIZE
        spare, is_whole = (
            k.scratch + k.size("depth") * block_bytes,
            (rows * count).equals(self.rows * self.width * lanes),
        )
        start, step = is_whole.select(target, spare), is_whole.select(pitch, block_bytes)
        for row, own in enumerate(totals):
            for vector, total in enumerate(own):
                store(start + step * row + vector * lanes * SIZE, self.recipe.apply(k, total))
        with k.when(~is_whole), k.loop(0, rows) as y:
            _copy(k, target + y * pitch, spare + y * block_bytes, count)

    def _pack(self, k: Frame, right: Expr, first: Expr, count: Expr) -> None:
        lanes, depth, columns = float_lanes(k.isa), k.size("depth"), k.size("columns")
        block = self.width * lanes
        # Whatever scratch held might be subnormal, which some CPUs multiply slowly.
        with k.when(count < block), k.loop(0, depth * self.width) as vector:
            store(k.scratch + vector * (lanes * SIZE), k.constant(F32.times(lanes), 0))
        if not self.transpose_right:
            with k.loop(0, depth) as step:
                _copy(k, k.scratch + step * (block * SIZE), right + (step * columns + first) * SIZE, count)
            return
        side = min(lanes, 4)
        with k.branch(depth.min(count) >= side) as arms:
            for arm, size in zip(arms, (side, 1), strict=True):
                with arm, k.loop(0, count, size) as column, k.loop(0, depth, size) as step:
                    x, y = column.min(count - size), step.min(depth - size)
                    square = [load(right + ((first + x + n) * depth + y) * SIZE, size) for n in range(size)]
                    for n, part in enumerate(transposed(square)):
                        store(k.scratch + (y * block + x) * SIZE + n * block * SIZE, part)


def _copy(k: Frame, target: Expr, source: Expr, count: Expr) -> None:
    k.cover(count, float_lanes(k.isa), lambda first, n: store(target + first * SIZE, load(source + first * SIZE, n)))
