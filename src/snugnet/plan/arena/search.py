"""The plan for an export: an order of the operators, and how much speed to give for how much memory."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Literal, NamedTuple

from snugnet.codegen.isa import Isa
from snugnet.codegen.kernels.winograd import Winograd
from snugnet.errors import UnsupportedError
from snugnet.ir import Graph, Op, ops
from snugnet.ir.memory import peak_bytes
from snugnet.passes.engine import apply_rules
from snugnet.passes.streaming import project_frame_by_frame
from snugnet.plan.arena.choices import Choices, Way
from snugnet.plan.arena.compact import CompactPlan
from snugnet.plan.arena.ordering import frugal_order, reorder
from snugnet.plan.program import Program

Preference = Literal["speed", "balance", "memory"]

_MOST_COPIES_TRIED = 8
_BYTES_EXPONENT = 0.15
"""In the balance, a plan with half the RAM is worth a tenth more instructions."""
_INTERPRETER_BYTES = 512
"""The least that an interpreter keeps beside the tensors."""
_NEAR_LEAST = 1.05
_PACKS_BADLY = 1.3
_LIMIT_STEP = 0.97
_MOST_PACKED = 6
_THRIFTS = (0, 1, 30)


class Goal(NamedTuple):
    """`ram` bounds the arena, the state, and the inputs and outputs together."""

    prefer: Preference = "balance"
    ram: int | None = None
    io_in_arena: bool = False


class _Candidate(NamedTuple):
    choices: Choices
    path: list[Way]

    @property
    def size(self) -> int:
        return max((way.size for way in self.path), default=0)

    @property
    def instructions(self) -> float:
        return sum(way.instructions for way in self.path)


def best_plan(graph: Graph, isa: Isa, goal: Goal) -> CompactPlan:
    """Takes a graph in `kernel_form`, and may reorder it. Raises UnsupportedError if nothing fits the goal's RAM."""
    is_pressed = goal.prefer == "memory" or goal.ram is not None
    depth_first = is_pressed or (goal.prefer == "balance" and isa.scarce_memory)
    if depth_first:
        apply_rules(graph, [project_frame_by_frame])
    plain, copied = _best_order(graph, isa, goal.io_in_arena)
    if plain.program.fallbacks:
        return plain
    plans = [plain]
    if depth_first and not _suits_bands(plain):
        plans.append(CompactPlan(Program.of(graph, isa, copied=copied, in_bands=True), goal.io_in_arena))
    choices = [Choices(plan.schedule, plan.needs, depth_first) for plan in plans]

    def packed(candidate: _Candidate) -> CompactPlan:
        return CompactPlan(candidate.choices.program(candidate.path), goal.io_in_arena)

    def tightest(candidates: Iterator[_Candidate]) -> CompactPlan:
        """Of ever slower candidates, up to one that packs as well as it promises."""
        best, seen = None, []
        for candidate in candidates:
            if candidate not in seen and (best is None or candidate.size < best.arena_bytes):
                seen.append(candidate)
                plan = packed(candidate)
                best = plan if best is None or plan.arena_bytes < best.arena_bytes else best
        assert best is not None
        return best

    if goal.ram is not None and goal.prefer != "memory":
        fitting = _front(choices, goal.ram - plain.outside_bytes)
        for candidate in fitting[:2] + fitting[2 :: max(1, len(fitting) // _MOST_PACKED)]:
            if (plan := packed(candidate)).ram_bytes <= goal.ram:
                return plan
    front = _front(choices)
    if is_pressed:
        near = front[-1 : -1 - _MOST_PACKED : -1]
        plan = tightest(chain(_thriftier(near[0]), near[1:], _thriftier(near[-1])))
        if goal.ram is not None and plan.ram_bytes > goal.ram:
            raise UnsupportedError(_too_small(plan, goal))
        return plan
    if goal.prefer == "speed":
        return packed(front[0])
    outside = plain.outside_bytes
    # No more than an interpreter would need, or where the inputs and outputs rule that out, little more than the least.
    interpreted = peak_bytes(graph) + plain.program.state.size + _INTERPRETER_BYTES
    modest = [
        each for each in front if each.size + outside <= max(interpreted, (front[-1].size + outside) * _NEAR_LEAST)
    ]
    chosen = min(modest, key=lambda each: each.instructions * (each.size + outside) ** _BYTES_EXPONENT)
    plan = tightest(_thriftier(chosen, _THRIFTS[:2]))
    if isa.scarce_memory and plan.arena_bytes > _PACKS_BADLY * chosen.size:
        # Each layer of a chain starts a little before the last, which no estimate of a single layer shows.
        return min(plan, tightest(_thriftier(front[-1])), key=lambda each: each.arena_bytes)
    return plan


def _suits_bands(plan: CompactPlan) -> bool:
    """A kernel with two convolutions, or with Winograd's patches, would compute rows anew for each band."""
    if any(isinstance(call.kernel, Winograd) for calls in plan.schedule.calls for call in calls):
        return False
    return all(sum(isinstance(op, ops.Conv) for op in layer.ops) <= 1 for layer in plan.program.layers)


def _front(choices: Sequence[Choices], most: float = math.inf) -> list[_Candidate]:
    """Ever smaller and slower choices, from the fastest with at `most` so many bytes to the smallest."""
    found = []
    for each in choices:
        limit, least = most, each.least()
        while limit >= least:
            found.append(candidate := _Candidate(each, each.fastest(limit)))
            if candidate.size <= least:
                break
            limit = max(least, candidate.size * _LIMIT_STEP)
    front: list[_Candidate] = []
    for candidate in sorted(found, key=lambda each: (each.instructions, each.size)):
        if not front or candidate.size < front[-1].size:
            front.append(candidate)
    return front


def _thriftier(candidate: _Candidate, thrifts: Sequence[float] = _THRIFTS) -> Iterator[_Candidate]:
    """With ever less memory away from the peak. Where many layers come near it, their buffers do not pack."""
    for thrift in thrifts:
        scale = candidate.instructions / (len(candidate.path) * candidate.size * 10 + 1)
        yield candidate._replace(path=candidate.choices.fastest(candidate.size, thrift * scale))


def _too_small(plan: CompactPlan, goal: Goal) -> str:
    ends = sum(plan.schedule.end_bytes)
    hint = "" if goal.io_in_arena else f", of which {ends:,} are the inputs and outputs; try --io-in-arena"
    return f"the model does not fit {goal.ram:,} bytes of RAM: the least that it needs is {plan.ram_bytes:,}{hint}"


def _best_order(graph: Graph, isa: Isa, io_in_arena: bool) -> tuple[CompactPlan, frozenset[Op]]:
    """With the concatenations that copy their parts."""
    best = _fewest_early_concats(graph, isa, io_in_arena)
    given, order = graph.ops, frugal_order(graph)
    if order != given:
        reorder(graph, order)
        if max((other := _fewest_early_concats(graph, isa, io_in_arena))[0].crowding) < max(best[0].crowding):
            return other
        reorder(graph, given)
    return best


def _fewest_early_concats(graph: Graph, isa: Isa, io_in_arena: bool) -> tuple[CompactPlan, frozenset[Op]]:
    """A concatenation that copies its parts needs room only from then on."""
    copied = frozenset[Op]()
    best = (plan := CompactPlan(Program.of(graph, isa), io_in_arena)), copied
    for _ in range(_MOST_COPIES_TRIED):
        if not (costly := [op for op in plan.costly_concats() if op not in copied]):
            break
        copied |= {costly[-1]}
        plan = CompactPlan(Program.of(graph, isa, copied=copied), io_in_arena)
        best = min(best, (plan, copied), key=lambda each: max(each[0].crowding))
    return best
