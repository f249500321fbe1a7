"""How much of the arena is in use while each layer runs."""

from __future__ import annotations

from snugnet.plan.arena.compact import CompactPlan


def occupied_bytes(plan: CompactPlan) -> list[int]:
    """For each layer, its scratch and the tensors that are alive. Bytes that two of them share count once."""
    schedule, layout = plan.schedule, plan.layout
    spans = [
        [(start, max((call.scratch for call in calls), default=0))]
        for calls, start in zip(schedule.calls, layout.scratch_offsets, strict=True)
    ]
    for root, (_, first, last) in plan.needs.items():
        for alive in spans[first : last + 1]:
            alive.append((layout.offsets[root], schedule.nbytes(root)))
    return list(map(_covered, spans))


def _covered(spans: list[tuple[int, int]]) -> int:
    total = reached = 0
    for start, size in sorted(spans):
        total += max(0, start + size - max(start, reached))
        reached = max(reached, start + size)
    return total
