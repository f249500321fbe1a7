"""Copies that follow indices: constant ones in the code or in a table, or computed ones that are checked."""

from __future__ import annotations

from dataclasses import dataclass

from snugnet.codegen.kernel import Frame, Kernel
from snugnet.codegen.kernels.staging import restored
from snugnet.codegen.language import BOOL, I32, I64, Expr, Index, Type


def _copy(k: Frame, target: Expr, source: Expr, types: tuple[Type, Type], count: Index) -> None:
    def move(first: Expr, lanes: int) -> None:
        value = (source + first * types[0].size).load(types[0].times(lanes))
        (target + first * types[1].size).store(restored(value, types[1]))

    k.cover(count, k.vector_lanes(types[0]), move)


@dataclass(frozen=True)
class PickChannels(Kernel):
    """Pointers: `input0` and so on, `output`. A work item is a pixel, whose channels are shuffled in registers."""

    sources: tuple[tuple[Type, int], ...]
    """The type and the channels of each input."""
    target: Type
    picks: tuple[tuple[int, int], ...]
    """The input and the channel of each output channel."""

    def emit(self, k: Frame) -> None:
        lanes = min(k.vector_lanes(self.target), 1 << len(self.picks).bit_length() - 1)
        with k.loop(k.first, k.last) as pixel:
            target = k.pointer("output") + pixel * (len(self.picks) * self.target.size)
            starts = [min(first, len(self.picks) - lanes) for first in range(0, len(self.picks), lanes)]
            vectors = [self._vector(k, pixel, self.picks[first : first + lanes]) for first in starts]
            for first, vector in zip(starts, vectors, strict=True):
                (target + first * self.target.size).store(vector)

    def _vector(self, k: Frame, pixel: Expr, picks: tuple[tuple[int, int], ...]) -> Expr:
        """Each window of an input that holds a wanted channel is loaded, shuffled and blended in."""
        result, waiting = None, dict(enumerate(picks))
        while waiting:
            source, lowest = min(waiting.values())
            kind, channels = self.sources[source]
            width = min(k.vector_lanes(kind), 1 << channels.bit_length() - 1)
            start = min(lowest, channels - width)
            found = {lane: at - start for lane, (own, at) in waiting.items() if own == source and at < start + width}
            window = (k.pointer(f"input{source}") + (pixel * channels + start) * kind.size).load(kind.times(width))
            placed = restored(window, self.target).shuffle([found.get(lane) for lane in range(len(picks))])
            if result is not None:
                placed = result.shuffle([lane + len(picks) * (lane in found) for lane in range(len(picks))], placed)
            result, waiting = placed, {lane: pick for lane, pick in waiting.items() if lane not in found}
        assert result is not None
        return result


@dataclass(frozen=True)
class Take(Kernel):
    """output[n, y, x] = the run at input + n · `image_bytes` + rows[y] + columns[x], with tables of byte offsets.

    Numbers: `height` and `width` of the output, and `run` unless it is fixed. A work item is an output row.
    """

    source: Type
    target: Type
    run: int | None

    def emit(self, k: Frame) -> None:
        run: Index = k.size("run") if self.run is None else self.run
        with k.loop(k.first, k.last) as row:
            image, y = divmod(row, k.size("height"))
            source = k.pointer("input") + image * k.size("image_bytes") + (k.pointer("rows") + y * 4).load(I32)
            with k.loop(0, k.size("width")) as x:
                target = k.pointer("output") + (row * k.size("width") + x) * run * self.target.size
                _copy(k, target, source + (k.pointer("columns") + x * 4).load(I32), (self.source, self.target), run)


@dataclass(frozen=True)
class Gather(Kernel):
    """output[b, n, i] = the run of input[b, n] that indices[b, i] addresses along `depth` axes.

    Numbers: `outer`, `count`, `run`, and `size0` and so on. A work item is one (b, n). An index that is out of
    range reads the first cell instead, and leaves the number `fault_code` at the pointer `fault`.
    """

    source: Type
    target: Type
    index: Type
    depth: int

    def emit(self, k: Frame) -> None:
        with k.loop(k.first, k.last) as item, k.loop(0, k.size("count")) as position:
            entry = (item // k.size("outer") * k.size("count") + position) * (self.depth * self.index.size)
            cell, valid = item, k.constant(BOOL, 1)
            for axis in range(self.depth):
                size = k.size(f"size{axis}").to(I64)
                index = (k.pointer("indices") + entry + axis * self.index.size).load(self.index).to(I64)
                inside = (index >= -size) & (index < size)
                cell = cell * k.size(f"size{axis}") + k.index(inside.select((index < 0).select(index + size, index), 0))
                valid = valid & inside
            with k.when(~valid):
                k.pointer("fault").store(k.integer("fault_code"))
            source = k.pointer("input") + cell * k.size("run") * self.source.size
            target = k.pointer("output") + (item * k.size("count") + position) * k.size("run") * self.target.size
            _copy(k, target, source, (self.source, self.target), k.size("run"))
