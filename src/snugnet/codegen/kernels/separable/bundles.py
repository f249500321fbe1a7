"""Rows of bundles, which are what a depthwise layer's dot products read with no shuffling at all.

A bundle has one channel in each 32-bit lane, and in the lane as many neighbouring pixels as one dot product sums.
A row holds one block of channels, as [bundle, vector, lane, pixel].
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from snugnet.codegen.isa import Dot, Isa
from snugnet.codegen.kernel import Frame, ceil_div
from snugnet.codegen.kernels.epilogue import Epilogue
from snugnet.codegen.kernels.gemm import Block, Gemm
from snugnet.codegen.kernels.scaling import Field
from snugnet.codegen.kernels.staging import restored
from snugnet.codegen.kernels.tiles import Strip, Tiles
from snugnet.codegen.language import U8, U16, U32, Expr, Index, Type

BLOCK_VECTORS = 2


class Bundles(NamedTuple):
    """Of one block, with so many `channels`. Number: `padding`, the value of real zero."""

    dot: Dot
    channels: int

    @property
    def vectors(self) -> int:
        return ceil_div(self.channels, self.dot.lanes)

    @property
    def vector(self) -> Type:
        return self.dot.activation.times(self.dot.lanes * self.dot.group)

    @property
    def size(self) -> int:
        """The bytes of one bundle."""
        return self.vectors * self.vector.size

    def holds(self, isa: Isa) -> list[int]:
        """The channel in each lane of the vectors. Those beyond the block's are idle."""
        return isa.spread(self.vectors, self.dot.lanes)

    def padding(self, k: Frame) -> Expr:
        return k.integer("padding").to(self.dot.activation).splat(self.vector.lanes)

    def fill(self, k: Frame, row: Expr, first: Index, stop: Index, padding: Expr) -> None:
        with k.loop(first, stop) as bundle:
            for vector in range(self.vectors):
                (row + bundle * self.size + vector * self.vector.size).store(padding)

    def end_at(self, k: Frame, row: Expr, width: Expr, padding: Expr) -> None:
        """Pad the bundle in which a row of `width` pixels ends."""
        bundle, pixels = divmod(width, self.dot.group)
        with k.when(pixels > 0):
            places = k.vector(self.dot.activation, [n % self.dot.group for n in range(self.vector.lanes)])
            for vector in range(self.vectors):
                address = row + bundle * self.size + vector * self.vector.size
                address.store((places < pixels.to(self.dot.activation)).select(address.load(self.vector), padding))

    def gather(self, k: Frame, row: Expr, pixels: Expr, source: Type, pitch: int, width: Expr) -> None:
        """Bundle `width` pixels that lie `pitch` bytes apart. The last bundle may repeat a pixel."""
        group = self.dot.group

        def bundle(first: Expr, places: Sequence[Expr]) -> None:
            loaded = [(pixels + place * pitch).load(source.times(self.channels)) for place in places]
            cells = [restored(each.part(0, self.vectors * self.dot.lanes), self.dot.activation) for each in loaded]
            for number, vector in enumerate(self._interleaved(k.isa, cells)):
                (row + first * (self.size // group) + number * self.vector.size).store(vector)

        whole = width - width % group
        with k.loop(0, whole, group) as first:
            bundle(first, [first + n for n in range(group)])
        with k.when(whole < width):
            bundle(whole, [(whole + n).min(width - 1) for n in range(group)])

    def _interleaved(self, isa: Isa, cells: Sequence[Expr]) -> list[Expr]:
        def joined(parts: Sequence[Expr], kind: Type) -> Expr:
            bits = self.dot.activation.bits
            shifted = [part.view(Type("u", bits)).to(kind) << bits * n for n, part in enumerate(parts)]
            for part in shifted[1:]:
                shifted[0] = shifted[0] | part
            return shifted[0]

        if self.vectors == 1:
            return [joined(cells, U32)]
        middle, lanes, holds = len(cells) // 2, self.dot.lanes, self.holds(isa)
        low, high = (isa.sealed(joined(half, U16)) for half in (cells[:middle], cells[middle:]))
        return [
            low.shuffle([channel + side for channel in holds[first : first + lanes] for side in (0, low.lanes)], high)
            for first in range(0, len(holds), lanes)
        ]


def finished(
    k: Frame, epilogue: Epilogue, totals: Sequence[Expr], fields: Sequence[Field], wanted: Sequence[int], kind: Type
) -> list[Expr]:
    """The results of up to four vectors, as vectors of `kind`. `wanted` lists the lanes, counted across the totals."""
    lanes = k.isa.lanes
    if kind.bits == epilogue.output.type.bits:
        places = {lane: place for place, lane in enumerate(wanted)}
        stored = epilogue.finish(k, totals, fields, holds=[places[lane] for lane in range(len(wanted))])
        return stored.parts(min(stored.lanes, k.vector_lanes(kind)))
    # Bytes stay in the order that packing leaves, since the shuffle that widens them can also sort them.
    order = k.isa.pack_order([lanes] * 4, U8)
    holds = sorted(range(4 * lanes), key=order.__getitem__)
    four = [min(number, len(totals) - 1) for number in range(4)]
    stored = epilogue.finish(k, [totals[n] for n in four], [fields[n] for n in four], holds=holds)
    stored, zeros = k.isa.sealed(stored), k.constant(stored.type, 0)
    runs = (wanted[first : first + 2 * lanes] for first in range(0, len(wanted), 2 * lanes))
    return [stored.shuffle([n for lane in run for n in (holds[lane], 4 * lanes)], zeros).view(kind) for run in runs]


class Expansion(Tiles):
    """Tiles that write a row of bundles. The product's filters are in the order of `Bundles.holds`."""

    def __init__(self, k: Frame, gemm: Gemm, block: Block, bundles: Bundles) -> None:
        super().__init__(k, gemm, block)
        self.bundles = bundles

    def write(self, row: Expr, pixels: Expr, pitch: int, sums: Expr, width: Expr) -> None:
        """For `width` pixels that lie `pitch` bytes apart. The last bundle may repeat a pixel."""
        share = self.bundles.size // self.bundles.dot.group
        self.sweep(
            Strip(
                width,
                lambda pixel, offset: pixels + pixel * pitch + offset * pitch,
                lambda pixel, offset: row + pixel * share + offset * share,
                sums,
            )
        )

    def sizes(self) -> tuple[int, int]:
        """Whole bundles."""
        group = self.bundles.dot.group
        return max(1, self.gemm.tile_rows(self.k.isa, self.vectors) // group) * group, group

    def store(self, totals: Sequence[Sequence[Expr]], offsets: Sequence[Expr], adjacent: bool = False) -> None:
        """Here `offsets` are addresses."""
        dot, size = self.bundles.dot, self.bundles.vector.size
        targets = [(first, vector) for first in range(0, len(totals), dot.group) for vector in range(self.vectors)]
        for start in range(0, len(targets), 4 // dot.group):
            chunk = targets[start : start + 4 // dot.group]
            cells = [(first + pixel, vector) for first, vector in chunk for pixel in range(dot.group)]
            wanted = [
                (number * dot.group + pixel) * self.lanes + lane
                for number in range(len(chunk))
                for lane in range(self.lanes)
                for pixel in range(dot.group)
            ]
            sums, fields = [totals[pixel][vector] for pixel, vector in cells], [self.field(v) for _, v in cells]
            results = finished(self.k, self.gemm.epilogue, sums, fields, wanted, dot.activation)
            for (first, vector), result in zip(chunk, results, strict=True):
                (offsets[first] + vector * size).store(result)
