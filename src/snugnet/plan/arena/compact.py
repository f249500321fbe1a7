"""The plan with the smallest arena, for one thread and fixed sizes. It takes longer to find than the quick one."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace

from snugnet.codegen.isa import Isa
from snugnet.codegen.kernel import round_up
from snugnet.ir import Graph, Op, Value, ops
from snugnet.plan.arena import packing
from snugnet.plan.arena.layout import ArenaLayout, Need
from snugnet.plan.arena.ordering import frugal_order, reorder
from snugnet.plan.program import Program
from snugnet.plan.schedule import Schedule
from snugnet.plan.steps import Step

_MOST_COPIES_TRIED = 8
_WORTH_SHORT_STRIPS = 0.9


class CompactPlan:
    """Outputs overlap the inputs that they outlive, and each layer's scratch lives only as long as the layer.

    The concatenations in `copied` take their parts by copying them, and so need room only from then on.
    """

    def __init__(self, graph: Graph, isa: Isa, copied: Set[Op] = frozenset()) -> None:
        self.program = program = Program.of(graph, isa, copied=copied)
        self.schedule = schedule = Schedule(program, [value.sizes for value in graph.inputs])
        self.copied = copied
        alignment = max(8, 4 * isa.lanes)
        numbers = {root: number for number, root in enumerate(program.lifetimes)}
        needs = [Need(round_up(schedule.nbytes(root), alignment), *span) for root, span in program.lifetimes.items()]
        leads = {}
        for layer, steps in enumerate(schedule.steps):
            needs.append(Need(round_up(max((step.scratch for step in steps), default=0), alignment), layer, layer))
            output = steps[0].pointers["output"].buffer if len(steps) == 1 else None
            if isinstance(output, Value) and output in numbers and program.lifetimes[output][0] == layer:
                for root, lead in _leads(steps[0]).items():
                    if root in numbers and program.lifetimes[root][1] == layer:
                        leads[numbers[output], numbers[root]] = round_up(lead, alignment)
        offsets, self.arena_bytes = packing.pack(needs, leads)
        schedule.check_memory(self.arena_bytes)
        tensors, scratch = dict(zip(numbers, offsets, strict=False)), offsets[len(numbers) :]
        self.layout = ArenaLayout(tensors, scratch, 0, self.arena_bytes, alignment)
        self._crowding = packing.crowding(needs, leads)

    def costly_concats(self) -> list[Op]:
        """Those whose whole output is alive at the most crowded layer, only because a part is written into it."""
        peak, program = self._crowding.index(max(self._crowding)), self.program
        return [
            op
            for layer in program.layers[peak + 1 :]
            if isinstance(op := layer.ops[0], ops.Concat) and op not in self.copied
            if (span := program.lifetimes.get(program.storage.home(op.output).root)) and span[0] <= peak
        ]


def _leads(step: Step) -> dict[Value, int]:
    """For each tensor that the step's output may overlap, the least bytes from the output's root up to its own."""
    by_name, target = step.kernel.leads(step.numbers, step.items), step.pointers["output"]
    barred = {place.buffer for name, place in step.pointers.items() if name not in by_name}
    found: dict[Value, int] = {}
    for name, (root, offset) in step.pointers.items():
        if isinstance(root, Value) and root not in barred:
            found[root] = max(found.get(root, 0), by_name[name] + target.offset - offset)
    return found


def smallest_plan(graph: Graph, isa: Isa) -> CompactPlan:
    """Takes a graph in `kernel_form`, and may reorder it."""
    best = _best_order(graph, isa)
    if isa.scarce_memory:
        # Beside small tensors, scratch and leads matter. Short strips cut both, but read the weights more often.
        shorter = CompactPlan(graph, replace(isa, cache_bytes=isa.cache_bytes // 4), best.copied)
        if shorter.arena_bytes <= _WORTH_SHORT_STRIPS * best.arena_bytes:
            return shorter
    return best


def _best_order(graph: Graph, isa: Isa) -> CompactPlan:
    best = _fewest_early_concats(graph, isa)
    given, order = graph.ops, frugal_order(graph)
    if order != given:
        reorder(graph, order)
        if (other := _fewest_early_concats(graph, isa)).arena_bytes < best.arena_bytes:
            return other
        reorder(graph, given)
    return best


def _fewest_early_concats(graph: Graph, isa: Isa) -> CompactPlan:
    best = plan = CompactPlan(graph, isa)
    for _ in range(_MOST_COPIES_TRIED):
        if not (costly := plan.costly_concats()):
            break
        plan = CompactPlan(graph, isa, plan.copied | {costly[-1]})
        best = min(best, plan, key=lambda each: each.arena_bytes)
    return best
