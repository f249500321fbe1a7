"""How a layer's output may lie over the tensors that it reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from snugnet.codegen.kernels.micro.kernel import MicroKernel
from snugnet.ir import Value
from snugnet.plan.arena.depth_first import DepthFirst
from snugnet.plan.calls import Call, Sizer


class Overlaps(NamedTuple):
    """`leads` are the least bytes from the root `output` up to each other root. It may also start just where one of
    the `aliases` does.
    """

    output: Value
    leads: dict[Value, int]
    aliases: frozenset[Value] = frozenset()


def overlaps_of(sizer: Sizer | None, calls: Sequence[Call]) -> Overlaps | None:
    if isinstance(sizer, DepthFirst):
        return Overlaps(sizer.output, sizer.order.root_leads(0))
    if len(calls) != 1 or "output" not in calls[0].pointers:
        return None
    kernel, pointers, numbers, items, *_ = calls[0]
    output, start = pointers["output"]
    by_name, replaced = kernel.leads(numbers, items), kernel.aliases() if isinstance(kernel, MicroKernel) else ()
    names: dict[Value, list[str]] = {}
    for name, (root, _) in pointers.items():
        if isinstance(root, Value):
            names.setdefault(root, []).append(name)
    leads = {
        root: max(0, *(by_name[name] + start - pointers[name].offset for name in own))
        for root, own in names.items()
        if set(own) <= by_name.keys()
    }
    aliases = (root for root, own in names.items() if all(n in replaced and pointers[n].offset == start for n in own))
    return Overlaps(output, leads, frozenset(aliases)) if isinstance(output, Value) else None
