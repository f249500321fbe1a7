"""Which tensors Vela keeps in memory, where, and in what layout."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from itertools import accumulate

from snugnet.consumers.vela.patterns import MAX_STRIDE, absorbed_pad
from snugnet.ir import Graph, Op, Value, ops
from snugnet.ir.memory import activation_bytes, lifetimes
from snugnet.targets.ethos_u.cost.timing import BRICK, Access, round_up
from snugnet.targets.ethos_u.hardware import Accelerator, Box
from snugnet.targets.places import Placement, as_sized

_VIEWS = (ops.View, ops.Identity)
_CROWDED = 0.8
"""The share of the cache that feature maps can have before they compete with the weights."""


def box_of(value: Value) -> Box:
    """The last three sizes."""
    height, width, depth = (1, 1, 1, *(max(size, 1) if isinstance(size, int) else 1 for size in value.shape or ()))[-3:]
    return height, width, depth


def batch_of(value: Value) -> int:
    return max(activation_bytes(value) // (math.prod(box_of(value)) * value.dtype.itemsize), 1)


class Residence:
    """An operator is `free` if it costs nothing: its output is the memory of its input, read in another way."""

    def __init__(self, graph: Graph, placements: Mapping[Op, Placement], npu: Accelerator) -> None:
        self.graph, self.npu = graph, npu
        self.on_npu = {op for op, placement in placements.items() if placement.subgraph is not None}
        self._outputs = set(graph.outputs)
        self.free: set[Op] = set()
        self._home: dict[Value, Value] = {}
        for op in graph:
            if op in self.on_npu and self._is_free(op):
                self.free.add(op)
                self._home[op.output] = self.home(op.input)
        for op in graph:
            if isinstance(op, ops.Concat) and op in self.on_npu:
                self._home |= {value: op.output for value in op.inputs if self.is_written_in_place(value, op)}
        values = graph.values()
        self._exposed = {self.home(value) for value in values if self._is_exposed(value)}
        self._plain = self._exposed | {self.home(value) for value in values if self._needs_plain_layout(value)}

    def home(self, value: Value) -> Value:
        return self._home.get(value, value)

    def access(self, value: Value, box: Box | None = None) -> Access:
        home, npu = self.home(value), self.npu
        bricks = home not in self._plain
        memory = npu.external if home.data is not None else npu.sram
        # Between two windows, a large tensor passes through the cache a few rows at a time.
        streams = bricks and len(home.uses) == 1 and isinstance(home.producer, ops.Windowed)
        if npu.cache_bytes and (
            home in self._exposed or (self.stored_bytes(home) > npu.cache_bytes / 2 and not streams)
        ):
            memory = npu.external
        return Access(box or box_of(value), memory, bricks, value.dtype.itemsize)

    def is_written_in_place(self, value: Value, concat: ops.Concat) -> bool:
        """Whether the producer writes straight into the concatenation."""
        maker = value.producer
        if maker not in self.on_npu or maker is None or maker.moves_data or isinstance(maker, ops.Concat):
            return False
        is_private = len(value.uses) == concat.inputs.count(value) == 1 and value not in self._outputs
        return is_private and value.quant == concat.output.quant

    def sram_bytes(self) -> int:
        """The most SRAM that feature maps need at once, if no layers run interleaved."""
        peak = self._peak_bytes(lambda home: self.access(home).memory is self.npu.sram)
        return min(peak, self.npu.cache_bytes or peak)

    def spill_cycles(self) -> float:
        """What is at stake where the feature maps crowd the cache: the time for each to go to DRAM and come back.

        Vela then interleaves layers or spills, and a small change can tip it from one to the other.
        """
        cache, memory = self.npu.cache_bytes, self.npu.external
        if cache is None or self._peak_bytes(lambda home: True) <= _CROWDED * cache:
            return 0
        moved = sum(map(self.stored_bytes, {self.home(value) for value in lifetimes(self.graph)}))
        return moved / memory.bandwidth + moved / min(memory.bandwidth, memory.read_rate)

    def spans(self) -> dict[Value, tuple[int, int]]:
        """The first and the last operator during which each home is in use."""
        spans: dict[Value, tuple[int, int]] = {}
        for value, (first, last) in lifetimes(self.graph).items():
            earlier = spans.get(self.home(value), (first, last))
            spans[self.home(value)] = min(first, earlier[0]), max(last, earlier[1])
        return spans

    def _peak_bytes(self, counts: Callable[[Value], bool]) -> int:
        changes = [0] * (len(self.graph) + 2)
        for home, (first, last) in self.spans().items():
            if counts(home):
                changes[first] += self.stored_bytes(home)
                changes[last + 1] -= self.stored_bytes(home)
        return max(accumulate(changes))

    def stored_bytes(self, home: Value) -> int:
        depth = box_of(home)[2]
        return int(activation_bytes(home) // depth * (depth if home in self._plain else round_up(depth, BRICK)))

    def _is_exposed(self, value: Value) -> bool:
        """Whether the caller or the CPU reads or writes it."""
        return value in self._outputs or not all(op in self.on_npu for op in (value.producer, *value.uses))

    def _is_free(self, op: Op) -> bool:
        if isinstance(as_sized(op), _VIEWS):
            between_ends = self._is_exposed(self.home(op.input)) and self._is_exposed(op.output)
            # A mirror pad reads its own output, and so is a second reader.
            is_mirrored = isinstance(op.input.producer, ops.Pad) and op.input.producer.mode != "constant"
            return not between_ends and not is_mirrored and len(op.input.uses) == 1
        if isinstance(op, ops.SpaceToBatch | ops.BatchToSpace):
            return True
        if not op.outputs or any(map(self._is_exposed, op.outputs)):
            return False
        if isinstance(op, ops.Pad):
            return all(absorbed_pad(reader) is op for reader in op.output.uses)
        if isinstance(op, ops.Slice) and batch_of(op.output) == 1:
            return not any(isinstance(each, (*_VIEWS, ops.Transpose, ops.Gather, ops.Slice)) for each in op.output.uses)
        return False

    def _needs_plain_layout(self, value: Value) -> bool:
        neighbours = [op for op in (value.producer, *value.uses) if op is not None]
        for op in neighbours:
            if isinstance(op, ops.Gather) or (isinstance(op, ops.Transpose) and not self.npu.keeps_accumulators):
                return True
            if isinstance(op, _VIEWS) and box_of(op.input)[1:] != box_of(op.output)[1:]:
                return True
            if isinstance(op, ops.Conv) and op.groups > 1 and not op.is_depthwise:
                return True
        if isinstance(pad := value.producer, ops.Pad):
            return pad.mode != "constant" or any(pad.widths[-1]) or any(map(self._reads_part_of_rows, value.uses))
        if isinstance(value.producer, ops.Concat) and value.producer.axis == len(value.shape or ()) - 1:
            return any(box_of(part)[2] % BRICK for part in value.producer.inputs)
        return any(self._reads_part_of_rows(op) for op in value.uses)

    def _reads_part_of_rows(self, op: Op) -> bool:
        if isinstance(op, ops.Slice | ops.Split):
            return box_of(op.input)[1:] != box_of(op.output)[1:]
        return isinstance(op, ops.Conv | ops.Pool) and max(op.strides) > MAX_STRIDE
