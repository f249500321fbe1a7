"""Which inputs and outputs of two models correspond, and which output holds the classes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from snugnet.data.arrays import long_sizes
from snugnet.data.classes import choice_of
from snugnet.data.heads import Head, head_of
from snugnet.errors import InputError
from snugnet.ir import Graph, Value
from snugnet.ir.types import shape_text
from snugnet.wording import counted

Pairs = list[tuple[int, int]]


def matched_inputs(graphs: Sequence[Graph]) -> list[list[int]]:
    """For each graph, where it has each of the first graph's inputs."""
    ours = graphs[0].inputs
    if not ours:
        raise InputError("the model has no inputs, so no data can change what it gives")
    places = [list(range(len(ours)))]
    for theirs in (graph.inputs for graph in graphs[1:]):
        if len(theirs) != len(ours):
            raise InputError(f"one model has {counted(len(ours), 'input')}, and the other has {len(theirs)}")
        pairs = dict(_paired(ours, theirs))
        places.append([pairs[n] for n in places[0]] if len(pairs) == len(ours) else places[0])
    return places


def matched_outputs(graphs: Sequence[Graph]) -> Pairs:
    """The outputs between which there can be noise. Classes' numbers have none."""
    if len(graphs) == 1:
        return []
    ours, theirs = (graph.outputs for graph in graphs)
    return [(a, b) for a, b in _paired(ours, theirs) if _is_amount(ours[a]) and _is_amount(theirs[b])]


def _paired(ours: Sequence[Value], theirs: Sequence[Value]) -> Pairs:
    """By name, and then the rest in order among those of one size. Converters rename and reorder."""
    pairs: dict[int, int] = {}
    for by_name in (True, False):
        for a, value in enumerate(ours):
            free = (b for b in range(len(theirs)) if b not in pairs.values() and _may_match(value, theirs[b]))
            found = next((b for b in free if not by_name or theirs[b].name == value.name), None)
            if a not in pairs and found is not None:
                pairs[a] = found
    return sorted(pairs.items())


def _may_match(first: Value, second: Value) -> bool:
    shapes = [long_sizes(value.shape) for value in (first, second) if value.shape is not None]
    is_open = len(shapes) < 2 or not all(isinstance(size, int) for shape in shapes for size in shape)
    return is_open or Counter(shapes[0]) == Counter(shapes[1])


def _is_amount(value: Value) -> bool:
    return choice_of(value) is None and (value.dtype.kind == "f" or value.quant is not None)


def find_heads(graphs: Sequence[Graph], pairs: Pairs, name: str | None, named_classes: int) -> list[Head]:
    """One for each graph, or none."""
    names = [value.name for value in graphs[0].outputs]
    if name is not None and name not in names:
        raise InputError(f"the model has no output {name!r}; it has {', '.join(map(repr, names))}")
    if name is None and len(names) != 1:
        return []
    head = head_of(graphs[0], 0 if name is None else names.index(name), named_classes)
    if head is None or len(graphs) == 1:
        return [head] if head else []
    theirs = [value.name for value in graphs[1].outputs]
    place = theirs.index(name) if name in theirs else dict(pairs).get(head.output, 0)
    other = head_of(graphs[1], place, named_classes)
    if other is None or (other.kind, other.classes) != (head.kind, head.classes):
        what = f"a {other.kind} of {other.classes}" if other else "not"
        raise InputError(f"the model is a {head.kind} of {head.classes} classes, but the other is {what}")
    return [head, other]


def no_head_reason(graph: Graph) -> str:
    if len(graph.outputs) > 1:
        names = ", ".join(repr(value.name) for value in graph.outputs)
        return f"the model has several outputs ({names}); say with --scores which holds the classes, or use --against"
    what = ", ".join(f"{value.dtype}{shape_text(value.shape)}" for value in graph.outputs)
    return f"the output, {what}, does not read as classes; use --against, or in Python a metric of your own"
