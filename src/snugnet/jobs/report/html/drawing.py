"""A layered drawing of a graph. Networks are long and thin, so the layers wrap into columns, as text does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

BOX_WIDTH, BOX_HEIGHT = 136, 32
_ROW_PITCH = 46
_BOX_GAP, _LANE_GAP, _GUTTER = 14, 8, 14
_FEWEST_ROWS, _MOST_ROWS = 10, 13
# Each layer that a link passes costs a slot, which is quadratic in a graph of long links. The longest are left out.
_MOST_LANE_SLOTS = 60_000

Point = tuple[float, float]


@dataclass(frozen=True)
class Drawing:
    width: float
    height: float
    boxes: list[Point]
    """The centre of each node."""
    lines: list[tuple[int, str]]
    """SVG path data, with the node whose output it carries."""
    cut_short: list[int]
    """The nodes whose links are too long to draw."""


@dataclass(eq=False)
class _Slot:
    """A place in a layer: a node's box, or a lane in which that node's output passes by."""

    node: int
    is_box: bool
    x: float = 0.0
    y: float = 0.0
    above: list[_Slot] = field(default_factory=list)
    below: list[_Slot] = field(default_factory=list)

    @property
    def reach(self) -> float:
        return (BOX_WIDTH + _BOX_GAP if self.is_box else _LANE_GAP) / 2


def draw(sources: Sequence[Sequence[int]]) -> Drawing:
    """Lay out nodes, given the earlier nodes that each one reads."""
    readers: list[list[int]] = [[] for _ in sources]
    for node, read in enumerate(sources):
        for source in dict.fromkeys(read):
            readers[source].append(node)
    depths = _depths(sources, readers)
    boxes = [_Slot(node, is_box=True) for node in range(len(sources))]
    layers: list[list[_Slot]] = [[] for _ in range(max(depths, default=0) + 1)]
    for box, depth in zip(boxes, depths, strict=True):
        layers[depth].append(box)
    cut_short = _link(layers, boxes, depths, readers)
    for _ in range(2):
        _sweep(layers, lambda slot: slot.above)
        _sweep(layers[::-1], lambda slot: slot.below)
    _sweep(layers, lambda slot: slot.above)
    width, height, lines = _wrap(_columns(layers))
    return Drawing(width, height, [(round(box.x), round(box.y)) for box in boxes], lines, cut_short)


def _depths(sources: Sequence[Sequence[int]], readers: list[list[int]]) -> list[int]:
    """Each node goes just below what it reads, unless moving it down to its readers shortens the links."""
    depths: list[int] = []
    free: list[bool] = []
    for read in sources:
        depths.append(1 + max((depths[source] for source in read), default=-1))
        free.append(all(free[source] and len(readers[source]) == 1 for source in read))
    for node in reversed(range(len(depths))):
        if free[node] and readers[node]:
            depths[node] = min(depths[reader] for reader in readers[node]) - 1
    return depths


def _link(layers: list[list[_Slot]], boxes: list[_Slot], depths: list[int], readers: list[list[int]]) -> list[int]:
    """Join slots of neighbouring layers, with one lane for all the readers of a node."""
    spans = [max((depths[r] - depths[node] for r in read), default=1) - 1 for node, read in enumerate(readers)]
    budget, cut_short = _MOST_LANE_SLOTS, []
    for node in sorted(range(len(boxes)), key=spans.__getitem__):
        budget -= spans[node]
        route = [boxes[node]]
        if budget < 0:
            cut_short.append(node)
        else:
            route += [_Slot(node, is_box=False) for _ in range(spans[node])]
        for step, lane in enumerate(route[1:], 1):
            layers[depths[node] + step].append(lane)
        steps = ((depths[reader] - depths[node] - 1, reader) for reader in readers[node])
        for upper, lower in (*pairwise(route), *((route[step], boxes[r]) for step, r in steps if step < len(route))):
            upper.below.append(lower)
            lower.above.append(upper)
    return cut_short


def _sweep(layers: list[list[_Slot]], neighbours: Callable[[_Slot], list[_Slot]]) -> None:
    """Move each slot towards its neighbours in the layer before. Boxes follow boxes, so the trunk stays straight."""
    for layer in layers:
        weights = {}
        for slot in layer:
            linked = neighbours(slot)
            guides = [other for other in linked if other.is_box == slot.is_box]
            weights[slot] = 1000.0 if guides else 1.0
            if linked:
                slot.x = sum(other.x for other in guides or linked) / len(guides or linked)
        layer.sort(key=lambda slot: round(slot.x))
        _spread(layer, weights)


def _spread(layer: list[_Slot], weights: dict[_Slot, float]) -> None:
    """Part overlapping slots by the least weighted movement: isotonic regression, by pooling adjacent violators."""
    offsets = [0.0]
    for left, right in pairwise(layer):
        offsets.append(offsets[-1] + left.reach + right.reach)
    pools: list[tuple[float, float, int]] = []
    for slot, offset in zip(layer, offsets, strict=False):
        origin, weight, count = slot.x - offset, weights[slot], 1
        while pools and pools[-1][0] > origin:
            other, other_weight, other_count = pools.pop()
            origin = (origin * weight + other * other_weight) / (weight + other_weight)
            weight, count = weight + other_weight, count + other_count
        pools.append((origin, weight, count))
    origins = (origin for origin, _, count in pools for _ in range(count))
    for slot, origin, offset in zip(layer, origins, offsets, strict=False):
        slot.x = origin + offset


def _columns(layers: list[list[_Slot]]) -> list[list[list[_Slot]]]:
    """Each column ends where the fewest tensors have to cross to the next."""
    columns, start = [], 0
    while len(layers) - start > _MOST_ROWS:
        ends = range(start + _MOST_ROWS, start + _FEWEST_ROWS - 1, -1)
        end = min(ends, key=lambda end: sum(bool(slot.below) for slot in layers[end - 1]))
        columns.append(layers[start:end])
        start = end
    return [*columns, layers[start:]]


def _wrap(columns: list[list[list[_Slot]]]) -> tuple[float, float, list[tuple[int, str]]]:
    """Set the columns side by side, and draw the links. Gives the width, the height and the lines."""
    leaving = [[slot for slot in column[-1] if slot.below] for column in columns]
    margin = 2 * _GUTTER + _LANE_GAP * min(max(map(len, leaving)), 6)
    left, gutters = float(_GUTTER), []
    for column, crossing in zip(columns, leaving, strict=True):
        for row, layer in enumerate(column):
            for slot in layer:
                slot.y = margin + BOX_HEIGHT / 2 + row * _ROW_PITCH
        gutters.append(_close_up([slot for layer in column for slot in layer], left) + _GUTTER)
        left = gutters[-1] + _LANE_GAP * (len(crossing) - 1) + _GUTTER

    paths: dict[int, list[str]] = defaultdict(list)
    for column, crossing, gutter in zip(columns, leaving, gutters, strict=True):
        for slot in (slot for layer in column for slot in layer if not slot.is_box):
            paths[slot.node].append(f"M{slot.x:.0f} {slot.y - BOX_HEIGHT / 2:.0f}v{BOX_HEIGHT}")
        for slot in (slot for layer in column[:-1] for slot in layer):
            paths[slot.node] += [_step(slot, lower) for lower in slot.below]
        for lane, slot in enumerate(reversed(crossing)):
            clearance = (margin - _GUTTER) / (len(crossing) + 1)
            turns = clearance * (lane + 1.5), gutter + _LANE_GAP * lane, clearance * (len(crossing) - lane + 0.5)
            paths[slot.node] += [_detour(slot, lower, *turns) for lower in slot.below]
    height = 2 * margin + BOX_HEIGHT + _ROW_PITCH * (max(map(len, columns)) - 1)
    return round(left), height, [(node, "".join(parts)) for node, parts in paths.items() if parts]


def _close_up(slots: list[_Slot], left: float) -> float:
    """Move a column's slots to start at `left`, with no empty strip between them, and give their right edge."""
    shift, right = float("inf"), left
    for slot in sorted(slots, key=lambda slot: slot.x - slot.reach):
        shift = min(shift, right - (slot.x - slot.reach))
        slot.x += shift
        right = max(right, slot.x + slot.reach)
    return right


def _ends(upper: _Slot, lower: _Slot) -> tuple[Point, Point]:
    """A link between a box and something beside it meets the box off centre, on that side."""
    lean = max(-1.0, min(1.0, (lower.x - upper.x) / (BOX_WIDTH / 2))) * BOX_WIDTH / 4
    start = upper.x + lean * (upper.is_box and len(upper.below) > 1), upper.y + BOX_HEIGHT / 2
    return start, (lower.x - lean * (lower.is_box and len(lower.above) > 1), lower.y - BOX_HEIGHT / 2)


def _step(upper: _Slot, lower: _Slot) -> str:
    (x, y), (to_x, to_y) = _ends(upper, lower)
    return f"M{x:.0f} {y:.0f}C{x:.0f} {to_y - 2:.0f} {to_x:.0f} {y + 2:.0f} {to_x:.0f} {to_y:.0f}"


def _detour(upper: _Slot, lower: _Slot, below: float, gutter: float, above: float) -> str:
    """From the foot of one column, up the gutter, to the head of the next."""
    foot, head = upper.y + BOX_HEIGHT / 2, lower.y - BOX_HEIGHT / 2
    down_and_across = f"M{upper.x:.0f} {foot:.0f}v{below - 5:.0f}q0 5 5 5H{gutter - 5:.0f}q5 0 5-5"
    return f"{down_and_across}V{head - above + 5:.0f}q0-5 5-5H{lower.x - 5:.0f}q5 0 5 5V{head:.0f}"
