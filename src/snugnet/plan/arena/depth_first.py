"""Running adjacent layers a few rows at a time, so that the tensors between them are only *line buffers*.

The last layer asks for the rows that it needs next, and so on up the chain. Each row is computed once, and stays in
its buffer until every reader has passed it. The rows that are still needed then slide to the buffer's start, so every
kernel sees an ordinary, short image.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from snugnet.codegen.isa import Isa
from snugnet.codegen.kernel import ceil_div, round_up
from snugnet.codegen.kernels.slide import Slide
from snugnet.ir import Value
from snugnet.plan.arena.bands import Banded, Reading, Rows
from snugnet.plan.arena.layout import alignment_for
from snugnet.plan.calls import SCRATCH, Call, Place, Sizing


class Turn(NamedTuple):
    """A layer computes a band. The rows of its output from `kept` on are still needed."""

    layer: int
    band: range
    kept: int


class Order:
    """The turns of some layers, each of at most `height` rows. Only these layers read the `inner` tensors.

    What happens from any layer on does not depend on the layers before it.
    """

    def __init__(self, layers: Sequence[Banded], inner: frozenset[Value], height: int) -> None:
        self.layers, self.height = layers, height
        self.turns: list[Turn] = []
        self.held = [0] * len(layers)
        """The most rows in each layer's line buffer, or 0 if its output is whole."""
        self.calls, self.slid = [0] * len(layers), [0] * len(layers)
        """Each layer's turns, and the rows that its buffer kept at their starts."""
        self.leads: dict[Rows, int] = {}
        """For each tensor, how many bytes before its root the last layer's may start."""
        self._inner, self._done = inner, [0] * len(layers)
        makers = {layer.output.value: number for number, layer in enumerate(layers)}
        self._readers: dict[Rows, list[tuple[int, Reading]]] = {}
        for number, layer in enumerate(layers):
            for reading in layer.readings:
                self._readers.setdefault(reading.rows, []).append((number, reading))
        # The nearest maker comes last, so that nothing runs between it and the reader of a passing buffer.
        self._sources = [
            sorted(((makers[r.rows.value], r) for r in layer.readings if r.rows.value in makers), key=lambda s: s[0])
            for layer in layers
        ]
        ends = [number for number, layer in enumerate(layers) if layer.output.value not in inner]
        beats = ceil_div(layers[-1].output.height, height)
        for beat in range(1, beats + 1):
            self._reach(ends[-1], min(beat * height, layers[-1].output.height))
            for number in ends[:-1]:
                self._reach(number, ceil_div(layers[number].output.height * beat, beats))

    def is_passing(self, number: int) -> bool:
        """Whether the layer's line buffer is emptied by the very next turn."""
        rows = self.layers[number].output
        return (
            self._readers[rows] == [(number + 1, Reading(rows))]
            and self.layers[number + 1].output.height == rows.height
        )

    def _needed(self, rows: Rows) -> int:
        """The first row that is still to be read."""
        waiting = (pair for pair in self._readers[rows] if self._done[pair[0]] < self.layers[pair[0]].output.height)
        return min([reading.first(self._done[number]) for number, reading in waiting], default=rows.height)

    def _reach(self, number: int, stop: int) -> None:
        output = self.layers[number].output
        while (start := self._done[number]) < stop:
            band, kept = range(start, min(start + self.height, stop)), start
            for maker, reading in self._sources[number]:
                self._reach(maker, reading.stop(band.stop))
            if output.value in self._inner:
                kept = min(self._needed(output), start)
                self.held[number] = max(self.held[number], band.stop - kept)
                self.slid[number] += start - kept
            if number == len(self.layers) - 1:
                written = output.offset + band.stop * output.row_bytes
                for rows in self._readers:
                    lead = written - rows.offset - self._needed(rows) * rows.row_bytes
                    self.leads[rows] = max(self.leads.get(rows, 0), lead)
            self.turns.append(Turn(number, band, kept))
            self.calls[number] += 1
            self._done[number] = band.stop

    def buffers(self, first: int, alignment: int) -> tuple[dict[int, int], int]:
        """The offset of each line buffer from the layer `first` on, and their bytes.

        Passing buffers share two places, since at most one is being read and one written.
        """
        sizes = {
            number: round_up(rows * self.layers[number].output.row_bytes, alignment)
            for number, rows in enumerate(self.held)
            if rows and number >= first
        }
        sides: dict[int, int] = {}
        for number in filter(self.is_passing, sizes):
            sides[number] = 1 - sides.get(number - 1, 1)
        widths = [max((sizes[number] for number in sides if sides[number] == side), default=0) for side in (0, 1)]
        offsets, total = {number: side * widths[0] for number, side in sides.items()}, sum(widths)
        for number in sorted(sizes.keys() - sides.keys()):
            offsets[number], total = total, total + sizes[number]
        return offsets, total

    def root_leads(self, first: int) -> dict[Value, int]:
        """As `leads`, by the roots that the layers from `first` on only read, row by row."""
        layers, found = self.layers[first:], dict[Value, int]()
        written = [layer.output.root for layer in layers]
        barred = {*written, *(root for layer in layers for root in layer.whole)}
        if written.count(written[-1]) == 1:
            for rows in (reading.rows for layer in layers for reading in layer.readings):
                if rows.root not in barred:
                    found[rows.root] = max(found.get(rows.root, 0), self.leads[rows])
        return found


@dataclass(frozen=True)
class DepthFirst:
    """The calls of an order, for kernels that keep to the `cache_bytes` of `isa`. The buffers follow their scratch."""

    order: Order
    isa: Isa

    @property
    def output(self) -> Value:
        return self.order.layers[-1].output.root

    def calls(self, sizing: Sizing) -> list[Call]:
        layers, alignment = self.order.layers, alignment_for(self.isa)
        offsets, size = self.order.buffers(0, alignment)
        moved = {layers[number].output.value: (Place(SCRATCH, offset), 0) for number, offset in offsets.items()}
        calls: list[Call] = []
        for number, band, kept in self.order.turns:
            output, own = layers[number].output, []
            if number in offsets and band.stop - moved[output.value][1] > self.order.held[number]:
                own = self._slide(output, moved, range(kept, band.start))
                moved[output.value] = moved[output.value][0], kept
            calls += [call._replace(part=number) for call in own + layers[number].calls(self.isa, band, moved)]
        room = round_up(max((call.scratch for call in calls), default=0), alignment)

        def behind(place: Place) -> Place:
            return place.plus(room) if place.buffer is SCRATCH else place

        return [
            call._replace(pointers={name: behind(place) for name, place in call.pointers.items()}, scratch=room + size)
            for call in calls
        ]

    def _slide(self, output: Rows, moved: Mapping[Value, tuple[Place, int]], rows: range) -> list[Call]:
        start, held = moved[output.value]
        kernel = Slide.for_rows(output.row_bytes, self.isa.lanes)
        pointers = {"input": start.plus((rows.start - held) * output.row_bytes), "output": start}
        return [Call(kernel, pointers, {"pieces": len(rows) * output.row_bytes // kernel.piece_bytes}, 1)] * bool(rows)
