"""The integer product of two computed matrices. The right one is packed as weights are, but as the kernel runs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from snugnet.codegen.isa import Isa
from snugnet.codegen.kernel import Frame, Kernel, Launch, ceil_div, even_share, round_up
from snugnet.codegen.kernels.gemm import Block, Gemm
from snugnet.codegen.kernels.staging import Stager, restored
from snugnet.codegen.kernels.tiles import Strip, Tiles, sum_rows
from snugnet.codegen.language import I32, Expr, Index, Type, concat

_CHUNK = 16


@dataclass(frozen=True)
class ComputedProduct(Kernel):
    """Pointers: `input`, `right`, `output`, `fields` as [field, column], and `matrices`.

    The last has the byte offsets of the left and the right matrix of each product. The right one is [depth, columns],
    or if it is `transposed` the reverse. Numbers: `right_offset` is taken from its cells, and each column's sum times
    `padding` from its bias. A work item is some rows of one product.

    Scratch holds the packed weights of `chunk` blocks, then the sums of a strip's rows, and then its stage.
    """

    gemm: Gemm
    stager: Stager
    right: Type
    transposed: bool
    chunk: int

    @property
    def name(self) -> str:
        return "matrix_product"

    @cached_property
    def _staged(self) -> bool:
        return self.stager.source != self.stager.target or self.gemm.run % self.gemm.dot.group > 0

    @cached_property
    def _block_bytes(self) -> int:
        return self.gemm.layout.width * self.gemm.vector_bytes

    def launch(self, isa: Isa, products: int, rows: int, threads: int) -> Launch:
        tile, row_bytes = self.gemm.tile_pixels(isa), self.stager.pixel_bytes
        share = even_share(rows, rows, 1 if products % threads == 0 else threads, tile)
        strip = even_share(share, max(isa.cache_bytes // (2 * row_bytes), tile), 1, tile)
        sums = round_up(self.chunk * self._block_bytes, 4 * isa.lanes)
        stage = sums + round_up(4 * strip, 4 * isa.lanes) * self.gemm.row_sums
        shares = ceil_div(rows, share)
        numbers = {"rows": rows, "share": share, "shares": shares, "strip": strip, "sums": sums, "stage": stage}
        return Launch(numbers, products * shares, stage + (min(strip, rows) * row_bytes + 16) * self._staged)

    def emit(self, k: Frame) -> None:
        gemm = self.gemm
        with k.loop(k.first, k.last) as item, k.loop(0, gemm.blocks, self.chunk) as first_block:
            product, share = divmod(item, k.size("shares"))
            left, right = (
                k.pointer(name) + (k.pointer("matrices") + product * 8 + offset).load(I32)
                for name, offset in (("input", 0), ("right", 4))
            )
            blocks = first_block, (first_block + self.chunk).min(gemm.blocks)
            bottom = ((share + 1) * k.size("share")).min(k.size("rows"))
            # The blocks lie where they would if all of them were packed.
            with k.scope("", weights=k.scratch + first_block * -self._block_bytes):
                gemm.each_block(k, *blocks, lambda block: self._pack(k, right, block), 0)
                with k.loop(share * k.size("share"), bottom, k.size("strip")) as top:
                    count = (bottom - top).min(k.size("strip"))
                    strip = self._strip(k, left, product * k.size("rows") + top, top, count)
                    gemm.each_block(k, *blocks, lambda block: Tiles(k, gemm, block).sweep(strip), 0)

    def _strip(self, k: Frame, left: Expr, first_output: Expr, top: Expr, count: Expr) -> Strip:
        stager, pitch = self.stager, self.stager.pitch * self.stager.source.size
        start, output_pitch = left + top * pitch, self.gemm.filters * self.gemm.epilogue.output.type.size
        if self._staged:
            stager.copy(k, k.scratch + k.size("stage"), start, count)
            start, pitch = k.scratch + k.size("stage"), stager.pixel_bytes
        strip = Strip(
            count,
            lambda row, offset: start + row * pitch + offset * pitch,
            lambda row, offset: (first_output + row) * output_pitch + offset * output_pitch,
            k.scratch + k.size("sums"),
            steps=[0] * len(self.gemm.runs),
            spacing=pitch,
            adjacent=True,
        )
        return sum_rows(k, self.gemm, strip)

    def _pack(self, k: Frame, right: Expr, block: Block) -> None:
        gemm, lanes = self.gemm, self.gemm.dot.lanes
        names, vectors = gemm.epilogue.fields, ceil_div(block.channels, lanes)
        vector_bytes = lanes * gemm.dot.group * gemm.stored.size
        for vector in range(vectors):
            column, count = block.first_channel + vector * lanes, min(lanes, block.channels - vector * lanes)
            target = block.weights + (4 * lanes * len(names) * vectors + vector * vector_bytes)
            pack = self._pack_rows if self.transposed else self._pack_columns
            sums = pack(k, right, column, count, target, vectors * vector_bytes)
            for number, name in enumerate(names):
                field = (k.pointer("fields") + (column + number * gemm.vectors * lanes) * 4).load(I32.times(lanes))
                if name == "bias":
                    field = field - sums * k.integer("padding")
                (block.weights + (number * vectors + vector) * 4 * lanes).store(field)

    def _cells(self, k: Frame, address: Expr, count: int, lanes: int) -> Expr:
        """`count` cells as they are packed, and zeros up to `lanes`."""
        stored = self.gemm.stored
        if not count:
            return k.constant(stored.times(lanes), 0)
        cells = restored(address.load(self.right.times(count)), stored)
        cells = cells - k.integer("right_offset").to(stored) if stored.bits > 8 else cells
        return cells if count == lanes else concat([cells, k.constant(stored.times(lanes - count), 0)])

    def _store(self, place: Expr, cells: Expr, step_bytes: int) -> None:
        if self.gemm.bytewise:
            (place + self.gemm.run_steps * step_bytes).store(cells & 0xFF)
        place.store(cells >> 8 * self.gemm.bytewise)

    def _pack_columns(self, k: Frame, right: Expr, column: Expr, count: int, target: Expr, step_bytes: int) -> Expr:
        """Interleaves the rows of each group. Gives the columns' sums."""
        lanes, group, pitch = self.gemm.dot.lanes, self.gemm.dot.group, self.gemm.filters * self.right.size
        sums, source = k.variable(k.constant(I32.times(lanes), 0)), right + column * self.right.size

        def step(index: Index, depth: int) -> None:
            rows = [
                self._cells(k, source + (index * group + n) * pitch, count * (n < depth), lanes) for n in range(group)
            ]
            sums.set(sum((row.to(I32) for row in rows[:depth]), sums.get()))
            picks = [n * lanes + lane for lane in range(lanes) for n in range(group)]
            self._store(target + index * step_bytes, concat(rows).shuffle(picks), step_bytes)

        whole, rest = divmod(self.gemm.run, group)
        with k.loop(0, whole) as index:
            step(index, group)
        if rest:
            step(whole, rest)
        return sums.get()

    def _pack_rows(self, k: Frame, right: Expr, column: Expr, count: int, target: Expr, step_bytes: int) -> Expr:
        """The same for a transposed matrix, whose groups are adjacent already."""
        gemm, group = self.gemm, self.gemm.dot.group
        length = max(group, min(_CHUNK, 4 * gemm.dot.lanes))
        sums = k.stack(I32.times(gemm.dot.lanes))
        sums.store(k.constant(I32.times(gemm.dot.lanes), 0))
        with k.loop(0, count) as lane:
            source = right + (column + lane) * (gemm.run * self.right.size)
            total = k.variable(k.constant(I32.times(length), 0))

            def chunk(first: Index, depth: int) -> None:
                cells = self._cells(k, source + first * self.right.size, depth, length)
                total.set(total.get() + cells.to(I32))
                place = target + lane * (group * gemm.stored.size) + first // group * step_bytes
                for number, cell in enumerate(cells.parts(group)[: ceil_div(depth, group)]):
                    self._store(place + number * step_bytes, cell, step_bytes)

            whole = gemm.run - gemm.run % length
            with k.loop(0, whole, length) as first:
                chunk(first, length)
            if whole < gemm.run:
                chunk(whole, gemm.run - whole)
            (sums + lane * 4).store(total.get().reduce("add"))
        return sums.load(I32.times(gemm.dot.lanes))
