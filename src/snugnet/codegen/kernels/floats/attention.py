"""softmax(queries · keys) · values, a tile of queries at a time, so that no whole matrix of scores is ever stored."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from snugnet.codegen.kernel import Frame, Kernel, Launch, ceil_div, even_share, round_up
from snugnet.codegen.kernels.floats.functions import decay
from snugnet.codegen.kernels.floats.lines import LARGEST, SUM
from snugnet.codegen.kernels.floats.matmul import Panel, matrices
from snugnet.codegen.kernels.floats.recipe import Recipe
from snugnet.codegen.kernels.floats.vectors import SIZE, load, padded, store
from snugnet.codegen.language import F32, Expr, Type


@dataclass(frozen=True)
class FloatAttention(Kernel):
    """Pointers: `input`, `keys`, `values`, `mask0` and so on, `output`, `batches`. A work item is a strip of queries.

    The recipe takes a score and the masks, whose rows are the numbers `mask0_pitch` and so on apart. Scratch holds
    the packed keys and values of one product, a tile's scores, the inverses of their sums, and a spare tile.
    """

    keys: Panel
    values: Panel
    rows: int
    recipe: Recipe
    masks: tuple[Type, ...]

    @property
    def name(self) -> str:
        return "float_attention"

    @property
    def _wide(self) -> int:
        """The scores whose exponentials are taken together."""
        return self.keys.lanes * (4 if self.keys.lanes > 1 else 1)

    def launch(self, batch: int, rows: int, depth: int, count: int, columns: int, threads: int) -> Launch:
        strip = even_share(rows, rows, threads if batch % threads else 1, self.rows)
        room = round_up(count, self.keys.columns)
        values = room * depth * SIZE
        scores = values + round_up(columns, self.values.columns) * count * SIZE
        shares = scores + self.rows * (room + self._wide) * SIZE
        spare = shares + round_up(self.rows, self.keys.lanes) * SIZE
        numbers = {"rows": rows, "depth": depth, "count": count, "columns": columns, "strip": strip}
        numbers |= {"strips": ceil_div(rows, strip), "pitch": (room + self._wide) * SIZE}
        numbers |= {"packed_values": values, "scores": scores, "shares": shares, "spare": spare}
        return Launch(numbers, batch * numbers["strips"], spare + self.rows * self.values.columns * SIZE)

    def emit(self, k: Frame) -> None:
        rows, depth, count, columns = map(k.size, ("rows", "depth", "count", "columns"))
        scores, shares, pitch = k.scratch + k.size("scores"), k.scratch + k.size("shares"), k.size("pitch")
        names = ["input", "keys", "values", *(f"mask{number}" for number in range(len(self.masks)))]
        with k.loop(k.first, k.last) as item:
            batch, strip = divmod(item, k.size("strips"))
            queries, keys, values, *masks = matrices(k, names, batch)
            with k.when(item.equals(k.first) | strip.equals(0)):
                with k.loop(0, count, self.keys.columns) as first:
                    self.keys.pack(k, k.scratch + first * depth * SIZE, keys, depth, count, first)
                with k.loop(0, columns, self.values.columns) as first:
                    self.values.pack(k, self._packed_values(k, first), values, count, columns, first)
            with k.loop(strip * k.size("strip"), ((strip + 1) * k.size("strip")).min(rows), self.rows) as y:
                with k.loop(0, count, self.keys.columns) as first:
                    packed, left = k.scratch + first * depth * SIZE, queries + y * depth * SIZE
                    totals = self.keys.multiply(k, packed, left, depth * SIZE, self.rows, rows - y, depth)
                    self.keys.store(totals, scores + first * SIZE, pitch)
                with k.loop(0, (rows - y).min(self.rows)) as row:
                    own = [mask + (y + row) * k.size(f"mask{n}_pitch") for n, mask in enumerate(masks)]
                    store(shares + row * SIZE, k.constant(F32, 1) / self._exponentiate(k, scores + row * pitch, own))
                self._mix(k, y, k.pointer("output") + (batch * rows + y) * columns * SIZE)

    def _packed_values(self, k: Frame, first: Expr) -> Expr:
        return k.scratch + k.size("packed_values") + first * k.size("count") * SIZE

    def _exponentiate(self, k: Frame, scores: Expr, masks: Sequence[Expr]) -> Expr:
        """In place, less their largest. It gives their sum."""
        count, wide = k.size("count"), self._wide
        largest, total = (k.variable(k.constant(F32.times(wide), fold.start)) for fold in (LARGEST, SUM))

        def prepare(first: Expr, lanes: int) -> None:
            others = [
                (at + first * kind.size).load(kind.times(lanes)) for at, kind in zip(masks, self.masks, strict=True)
            ]
            store(scores + first * SIZE, value := self.recipe.apply(k, load(scores + first * SIZE, lanes), *others))
            largest.set(LARGEST.combine(padded(value, wide, LARGEST.start), largest.get()))

        k.sweep(count, wide, prepare)
        store(scores + count * SIZE, k.constant(F32.times(wide), -math.inf))
        top = LARGEST.across(largest.get())
        with k.loop(0, count, wide) as first:
            store(scores + first * SIZE, value := decay(load(scores + first * SIZE, wide) - top))
            total.set(total.get() + value)
        return SUM.across(total.get())

    def _mix(self, k: Frame, y: Expr, target: Expr) -> None:
        panel, columns, present = self.values, k.size("columns"), k.size("rows") - y
        scores, shares, spare = (k.scratch + k.size(name) for name in ("scores", "shares", "spare"))
        with k.loop(0, columns, panel.columns) as first:
            packed = self._packed_values(k, first)
            totals = panel.multiply(k, packed, scores, k.size("pitch"), self.rows, present, k.size("count"))
            results = [[total * load(shares + n * SIZE, 1) for total in row] for n, row in enumerate(totals)]
            panel.write(k, results, target + first * SIZE, columns * SIZE, present, columns - first, spare)
