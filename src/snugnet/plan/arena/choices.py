"""The ways to run each stretch of a program's layers, and the fastest choice among them within some memory.

Both the bytes and the instructions are estimates here. Only packing tells a choice's true arena.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from snugnet.codegen.isa import Isa
from snugnet.codegen.kernel import ceil_div, round_up
from snugnet.codegen.kernels.micro.kernel import MicroKernel
from snugnet.codegen.kernels.winograd import Winograd
from snugnet.ir import Value
from snugnet.plan.arena.bands import banded
from snugnet.plan.arena.depth_first import DepthFirst, Order
from snugnet.plan.arena.layout import Need, alignment_for
from snugnet.plan.arena.overlaps import Overlaps, overlaps_of
from snugnet.plan.calls import Call, Layer, Sizer, Sizing
from snugnet.plan.program import Program
from snugnet.plan.schedule import Schedule

_SQUEEZES = (1, 4, 8, 16, 64)
"""A layer's scratch shrinks with the `cache_bytes` that it is told of, which is divided by one of these."""
_BANDS = ((1, 1), (1, 8), (1, 64), (2, 1), (4, 1), (8, 1))
"""The rows of a turn, each with a squeeze."""
_MOST_LAYERS = 32
_MOST_TURNS = 320
"""Of a layer. Taller images take taller bands."""
_CALL_INSTRUCTIONS = 20
_SETUP_INSTRUCTIONS = 150
_IN_TURNS = 1.01
"""Uneven first and last bands cost a little more than the middle one, by which they are estimated."""


class Way(NamedTuple):
    """The layers from `first` up to `stop` run as they are, or depth-first by bands of `height` rows."""

    first: int
    stop: int
    size: int
    instructions: float
    squeeze: int = 1
    height: int = 0


@dataclass(frozen=True)
class _Squeezed:
    sizer: Sizer
    isa: Isa

    def calls(self, sizing: Sizing) -> list[Call]:
        return self.sizer.calls(Sizing(self.isa, sizing.shapes, threads=1, handover=1))


class Choices:
    """`needs` has each root in the arena."""

    def __init__(self, schedule: Schedule, needs: Mapping[Value, Need], depth_first: bool) -> None:
        self._schedule, self._needs = schedule, needs
        self._program = program = schedule.program
        self._alignment, count = alignment_for(program.isa), len(program.layers)
        self._isas = {n: replace(program.isa, cache_bytes=program.isa.cache_bytes // n) for n in _SQUEEZES}
        self._work = list(map(self._rough_instructions, program.layers, schedule.macs()))
        self._born, changes = [list[Need]() for _ in range(count + 1)], [0] * (count + 2)
        for need in needs.values():
            self._born[need.first].append(need)
            changes[need.first] += need.size
            changes[need.last + 1] -= need.size
        self._alive = list(accumulate(changes))
        self._banded = [banded(layer, program) if depth_first else None for layer in program.layers]
        self._turn = cache(self._turn_of)
        self._ways = [[*self._alone(last), *self._together(last)] for last in range(count)]
        """By their last layer."""

    def least(self) -> int:
        """The bytes of the smallest choice."""
        peaks = [0]
        for ways in self._ways:
            peaks.append(min(max(peaks[way.first], way.size) for way in ways))
        return peaks[-1]

    def fastest(self, limit: float, thrift: float = 0) -> list[Way]:
        """With at most `limit` bytes, and no less than `least`. Each way's bytes count as `thrift` instructions."""
        totals, chosen = [0.0], []
        for ways in self._ways:
            scored = [(totals[w.first] + w.instructions + thrift * w.size, w) for w in ways if w.size <= limit]
            total, way = min(scored, default=(math.inf, ways[0]))
            totals.append(total)
            chosen.append(way)
        path, stop = [], len(chosen)
        while stop:
            path.append(chosen[stop - 1])
            stop = path[-1].first
        return path[::-1]

    def program(self, path: Sequence[Way]) -> Program:
        """With one layer for each way."""
        layers, numbers, inner = [], [], set[Value]()
        for way in path:
            own, isa = self._program.layers[way.first : way.stop], self._isas[way.squeeze]
            if way.height:
                order = self._order(way.first, way.stop, way.height)
                inner |= {layer.output.value for layer, rows in zip(order.layers, order.held, strict=True) if rows}
                layer = Layer.of([op for each in own for op in each.ops], DepthFirst(order, isa))
                layers.append(layer._replace(parts=tuple(own)))
            elif way.squeeze > 1 and own[0].sizer:
                layers.append(own[0]._replace(sizer=_Squeezed(own[0].sizer, isa)))
            else:
                layers.append(own[0])
            numbers += [len(layers) - 1] * len(own)
        numbers.append(len(layers))
        spans = self._program.lifetimes.items()
        lifetimes = {root: (numbers[first], numbers[last]) for root, (first, last) in spans if root not in inner}
        return replace(self._program, layers=layers, lifetimes=lifetimes)

    def _rough_instructions(self, layer: Layer, macs: int) -> float:
        cells = sum(math.prod(self._schedule.shapes[value]) for value in layer.ops[-1].outputs)
        return (2 * macs + 10 * cells) / math.pow(self._program.isa.lanes, 1.5)

    def _instructions(self, calls: Sequence[Call], work: float, squeeze: int) -> float:
        """`work` stands for kernels that cannot tell, and which squeezing is taken to slow a little."""
        if len(calls) == 1 and isinstance(kernel := calls[0].kernel, MicroKernel):
            return _CALL_INSTRUCTIONS + kernel.instructions(calls[0].numbers, calls[0].items)
        if len(calls) == 1 and isinstance(kernel := calls[0].kernel, Winograd):
            work *= kernel.share_of_work(calls[0].numbers)
        return bool(calls) * (_SETUP_INSTRUCTIONS + work * (1 + math.log2(squeeze) / 50))

    def _scratch(self, calls: Sequence[Call]) -> int:
        return round_up(max((call.scratch for call in calls), default=0), self._alignment)

    def _saved(self, overlaps: Overlaps | None, first: int, stop: int) -> int:
        output = overlaps and self._needs.get(overlaps.output)
        if not overlaps or not output or output.first < first:
            return 0
        leads = overlaps.leads | dict.fromkeys(overlaps.aliases, 0)
        ending = [(need, lead) for root, lead in leads.items() if (need := self._needs.get(root)) and need.last < stop]
        return max([0, *(min(output.size - round_up(lead, self._alignment), need.size) for need, lead in ending)])

    def _alone(self, number: int) -> Iterator[Way]:
        sizer, calls, smallest = self._program.layers[number].sizer, self._schedule.calls[number], math.inf
        for squeeze, isa in self._isas.items() if sizer and calls else [(1, self._program.isa)]:
            if sizer and squeeze > 1:
                calls = sizer.calls(Sizing(isa, self._schedule.shapes, threads=1, handover=1))
            size = (
                self._alive[number] + self._scratch(calls) - self._saved(overlaps_of(sizer, calls), number, number + 1)
            )
            if size < smallest:
                smallest = size
                yield Way(number, number + 1, size, self._instructions(calls, self._work[number], squeeze), squeeze)

    def _order(self, first: int, stop: int, height: int) -> Order:
        layers = [layer for layer in self._banded[first:stop] if layer]
        spans = ((layer.output.value, self._program.lifetimes.get(layer.output.value)) for layer in layers)
        read = {reading.rows.value for layer in layers for reading in layer.readings}
        return Order(
            layers, frozenset(value for value, span in spans if span and span[1] < stop and value in read), height
        )

    def _turn_of(self, number: int, height: int, squeeze: int) -> tuple[int, float]:
        """The scratch of a layer's turn, and its instructions for each row."""
        layer = self._banded[number]
        assert layer is not None
        height, rows = min(height, layer.output.height), layer.output.height
        calls = layer.calls(self._isas[squeeze], range((rows - height) // 2, (rows + height) // 2), {})
        return self._scratch(calls), self._instructions(calls, self._work[number] * height / rows, squeeze) / height

    def _together(self, last: int) -> Iterator[Way]:
        """One order serves for every first layer."""
        start, stop = last + 1, last + 1
        while start and stop - start < _MOST_LAYERS and self._banded[start - 1]:
            start -= 1
        # To end where more bytes are alive than both before and after this layer would keep the largest tensor.
        if stop - start < 2 or self._between(stop) > max(self._between(last), self._between(stop + 1)):
            return
        unit = ceil_div(max(layer.output.height for layer in self._banded[start:stop] if layer), _MOST_TURNS)
        bands = [(unit * rows, squeeze) for rows, squeeze in _BANDS]
        orders = {height: self._order(start, stop, height) for height in dict(bands)}
        for height, squeeze in bands:
            order, scratch, instructions, born = orders[height], 0, 0.0, 0
            for first in reversed(range(start, stop)):
                layer, number = order.layers[first - start], first - start
                own, per_row = self._turn(first, height, squeeze)
                moved = order.slid[number] * layer.output.row_bytes / (4 * self._program.isa.lanes)
                instructions += _IN_TURNS * per_row * layer.output.height
                instructions += (2.4 * moved + 40 * order.calls[number]) * bool(moved)
                born += sum(need.size for need in self._born[first])
                born -= self._needs[layer.output.value].size if order.held[number] else 0
                scratch = max(scratch, own)
                if first < last:
                    overlaps = Overlaps(order.layers[-1].output.root, order.root_leads(number))
                    size = self._between(first) + born + scratch + order.buffers(number, self._alignment)[1]
                    yield Way(first, stop, size - self._saved(overlaps, first, stop), instructions, squeeze, height)

    def _between(self, number: int) -> int:
        """The bytes that are kept from before this layer."""
        if number >= len(self._born):
            return 0
        return self._alive[number] - sum(need.size for need in self._born[number])
