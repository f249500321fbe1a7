"""A program's tensors and scratch packed tightly, for one thread and fixed sizes."""

from __future__ import annotations

from snugnet.codegen.kernel import round_up
from snugnet.ir import Op, Value, ops
from snugnet.plan.arena import packing
from snugnet.plan.arena.layout import ArenaLayout, Need, alignment_for
from snugnet.plan.arena.overlaps import overlaps_of
from snugnet.plan.program import Program
from snugnet.plan.schedule import Schedule


class CompactPlan:
    """Outputs overlap the inputs that they outlive, and each layer's scratch lives only as long as the layer.

    With `io_in_arena`, the model's inputs have room until they have been read, and its outputs once they are written.
    """

    def __init__(self, program: Program, io_in_arena: bool = False) -> None:
        self.program = program
        self.schedule = schedule = Schedule(program, [value.sizes for value in program.graph.inputs])
        self._alignment = alignment = alignment_for(program.isa)
        spans = program.lifetimes | (_end_spans(schedule) if io_in_arena else {})
        self.needs = {root: Need(round_up(schedule.nbytes(root), alignment), *span) for root, span in spans.items()}
        self.outside_bytes = program.state.size + (0 if io_in_arena else sum(schedule.end_bytes))
        """The RAM that a run needs beside the arena and the stack."""
        numbers = {root: number for number, root in enumerate(spans)}
        self._needs, self._leads, self._aliases = list(self.needs.values()), {}, set()
        for number, (layer, calls) in enumerate(zip(program.layers, schedule.calls, strict=True)):
            self._needs.append(
                Need(round_up(max((call.scratch for call in calls), default=0), alignment), number, number)
            )
            overlaps = overlaps_of(layer.sizer, calls)
            if overlaps is None or spans.get(overlaps.output, (None,))[0] != number:
                continue
            ending = {root for root in (*overlaps.leads, *overlaps.aliases) if spans.get(root, (0, None))[1] == number}
            for root in ending - {overlaps.output}:
                pair = numbers[overlaps.output], numbers[root]
                if root in overlaps.leads:
                    self._leads[pair] = round_up(overlaps.leads[root], alignment)
                if root in overlaps.aliases:
                    self._aliases.add(pair)
        self.crowding = packing.crowding(self._needs, self._leads | dict.fromkeys(self._aliases, 0))
        """The bytes that each layer needs, however they are placed."""
        self._layout: ArenaLayout | None = None

    @property
    def layout(self) -> ArenaLayout:
        """Found when it is first asked for."""
        if self._layout is None:
            offsets, size = packing.pack(self._needs, self._leads, self._aliases)
            self.schedule.check_memory(size)
            tensors, scratch = dict(zip(self.needs, offsets, strict=False)), offsets[len(self.needs) :]
            self._layout = ArenaLayout(tensors, scratch, 0, size, self._alignment)
        return self._layout

    @property
    def arena_bytes(self) -> int:
        return self.layout.size

    @property
    def ram_bytes(self) -> int:
        """All but the stack. An arena is never empty, and may end with the word for a gather's fault."""
        can_fail = any("fault" in call.pointers for calls in self.schedule.calls for call in calls)
        return max(self.arena_bytes + self._alignment * can_fail, self._alignment) + self.outside_bytes

    def costly_concats(self) -> list[Op]:
        """Those whose whole output is alive at the most crowded layer, only because a part is written into it."""
        peak, program = self.crowding.index(max(self.crowding)), self.program
        return [
            op
            for layer in program.layers[peak + 1 :]
            if isinstance(op := layer.ops[0], ops.Concat)
            if (span := program.lifetimes.get(program.storage.home(op.output).root)) and span[0] <= peak
        ]


def _end_spans(schedule: Schedule) -> dict[Value, tuple[int, int]]:
    program, touching = schedule.program, dict[object, list[int]]()
    for number, calls in enumerate(schedule.calls):
        for buffer in {place.buffer for call in calls for place in call.pointers.values()}:
            touching.setdefault(buffer, []).append(number)
    end = len(program.layers)
    inputs = {root: (0, touching.get(root, [0])[-1]) for root in program.graph.inputs}
    return inputs | {root: (touching.get(root, [end])[0], end) for root in program.storage.output_roots}
