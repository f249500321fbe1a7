"""Arithmetic on orders of axes. Transposing by an order puts input axis `order[i]` at i."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TypeVar

from snugnet.ir.types import Shape
from snugnet.ir.value import Value

T = TypeVar("T")
Order = tuple[int, ...]
Sizes = tuple[int, ...]

OPEN_SIZE = 2**61 - 1
"""A prime that stands in for a size that is not known. No real size divides by it."""


def inverse(order: Sequence[int]) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def composed(first: Sequence[int], second: Sequence[int]) -> Order:
    """The one transposition that does `first`, then `second`."""
    return tuple(first[axis] for axis in second)


def is_identity(order: Sequence[int]) -> bool:
    return all(axis == place for place, axis in enumerate(order))


def by_axis(entries: Sequence[T], order: Order) -> tuple[T, ...]:
    """What is listed for each axis of a transposed tensor, listed for each axis of the tensor itself."""
    return tuple(entries[axis] for axis in inverse(order))


def source_axes(axes: Sequence[int], order: Order) -> tuple[int, ...]:
    return tuple(sorted(order[axis] for axis in axes))


def keeps_cells(order: Sequence[int], shape: Shape | None) -> bool:
    """Whether transposing a tensor of this shape moves only axes of size 1, and so no cell."""
    wide = [axis for axis in order if shape is None or shape[axis] != 1]
    return wide == sorted(wide)


def without(order: Order, dropped: Iterable[int]) -> Order:
    """What is left of a transposition when these axes of its result are gone."""
    gone = set(dropped)
    return inverse(inverse([axis for place, axis in enumerate(order) if place not in gone]))


def with_new_axes(order: Order, added: Sequence[int]) -> Order:
    """A transposition whose result has new axes at these places, as its input then has."""
    rank = len(order) + len(added)
    places = [axis for axis in range(rank) if axis not in added]
    old = iter(order)
    return tuple(axis if axis in added else places[next(old)] for axis in range(rank))


def view_sizes(source: Value, result: Value) -> tuple[Sizes, Sizes] | None:
    """The shapes of two tensors with the same cells, in numbers. One size of each may be a multiple of OPEN_SIZE."""
    before, after = source.type.open_shape, result.type.open_shape
    if before is None or after is None or 0 in before or 0 in after:
        return None
    open_before, open_after = (sum(not isinstance(size, int) for size in shape) for shape in (before, after))
    if open_before != open_after or open_before > 1:
        # Either tensor may fix what the other leaves open.
        is_fixed = not (open_before and open_after) and source.type.is_static and result.type.is_static
        return (source.sizes, result.sizes) if is_fixed else None
    known_before, known_after = (math.prod(n for n in shape if isinstance(n, int)) for shape in (before, after))
    total = math.lcm(known_before, known_after) * OPEN_SIZE
    return (
        tuple(size if isinstance(size, int) else total // known_before for size in before),
        tuple(size if isinstance(size, int) else total // known_after for size in after),
    )


def reshape_target(sizes: Sizes) -> Sizes:
    return tuple(-1 if size % OPEN_SIZE == 0 else size for size in sizes)


def through_reshape(order: Order, before: Sizes, after: Sizes) -> Order | None:
    """The transposition that can follow a reshape from `before` to `after`, in place of `order` ahead of it.

    There is none if the reshape merges axes that are not neighbours, in the same order, in the untransposed tensor.
    """
    sources = [(order[axis], size) for axis, size in enumerate(before) if size != 1]
    neighbours = sorted(axis for axis, _ in sources)
    keys: list[tuple[int, int]] = []
    taken, have, want, head = 0, 1, 1, -1
    for place, size in enumerate(after):
        if size != 1 and have == want:
            head = sources[taken][0]
        want *= size
        while have < want or have % want:
            axis, length = sources[taken]
            if axis != head and neighbours.index(axis) != neighbours.index(sources[taken - 1][0]) + 1:
                return None
            have, taken = have * length, taken + 1
        keys.append((head, place))
    return inverse(sorted(range(len(after)), key=keys.__getitem__))


def simplest_transposition(sizes: Sequence[int], order: Sequence[int]) -> tuple[list[int], list[int]]:
    """The same movement of cells, without axes of size 1, and with the axes that stay together merged."""
    wide = [axis for axis in range(len(sizes)) if sizes[axis] > 1]
    runs: list[list[int]] = []
    for place in (wide.index(axis) for axis in order if axis in wide):
        if runs and runs[-1][-1] == place - 1:
            runs[-1].append(place)
        else:
            runs.append([place])
    given = sorted(runs)
    return [math.prod(sizes[wide[place]] for place in run) for run in given], [given.index(run) for run in runs]
