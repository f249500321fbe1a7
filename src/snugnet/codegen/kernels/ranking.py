"""The best cells of each line, through a heap of keys that hold both a value and its index."""

from __future__ import annotations

from dataclasses import dataclass

from snugnet.codegen.kernel import Frame, Kernel
from snugnet.codegen.kernels.staging import restored
from snugnet.codegen.language import F32, I32, I64, U32, Expr, Index, Type

KEY_BYTES = 8
_LEAST, _GREATEST = I64.limits


def ordered(value: Expr) -> Expr:
    """Signed 32-bit integers in the order of the values. Both zeros are equal, and NaN is the greatest."""
    if value.type.kind != "f":
        return value.to(I32) ^ I32.limits[0] if value.type.element == U32 else value.to(I32)
    bits = value.view(I32)
    size = bits & I32.limits[1]
    return (size > 0x7F800000).select(bits.like(I32.limits[1]), (bits < 0).select(-size, size))


def float_of(order: Expr) -> Expr:
    """The reverse of `ordered`."""
    return (order < 0).select(-order | I32.limits[0], order).view(F32)


def key_of(order: Expr, index: Expr) -> Expr:
    """Greater for a greater order, and then for a lesser index."""
    return order.to(I64) << 32 | (~index.to(I32)).to(U32).to(I64)


def index_of(key: Expr) -> Expr:
    return key.function.index(~key.to(I32))


def order_of(key: Expr) -> Expr:
    return (key >> 32).to(I32)


class Heap:
    """`count` keys at `start`, with the least on top."""

    def __init__(self, k: Frame, start: Expr, count: Index) -> None:
        self._k, self._start, self._count = k, start, count

    def at(self, slot: Index) -> Expr:
        return self._start + slot * KEY_BYTES

    @property
    def top(self) -> Expr:
        return self._start.load(I64)

    def clear(self) -> None:
        """Fill it with keys that any other displaces."""
        with self._k.loop(0, self._count) as slot:
            self.at(slot).store(self._k.constant(I64, _LEAST))

    def arrange(self) -> None:
        half = self._k.index(self._count) // 2
        with self._k.loop(0, half) as done:
            self._sink(self.at(half - 1 - done).load(I64), half - 1 - done)

    def offer(self, key: Expr) -> None:
        """Keep the greatest keys."""
        with self._k.when(key > self.top):
            self._sink(key, 0)

    def pop(self) -> Expr:
        key = self.top
        self._sink(key.like(_GREATEST), 0)
        return key

    def _sink(self, key: Expr, start: Index) -> None:
        k, slot = self._k, self._k.variable(start)
        with k.repeat() as stop_if:
            left = slot.get() * 2 + 1
            stop_if(left >= self._count)
            right = (left + 1).min(k.index(self._count) - 1)
            first, second = self.at(left).load(I64), self.at(right).load(I64)
            stop_if(first.min(second) >= key)
            self.at(slot.get()).store(first.min(second))
            slot.set((second < first).select(right, left))
        self.at(slot.get()).store(key)


@dataclass(frozen=True)
class TopK(Kernel):
    """Pointers: `input`, `output`, `indices`. Numbers: `count` cells in a line, `wanted` of them, `inner`.

    A work item is a line, and scratch holds a key for each wanted cell.
    """

    source: Type
    target: Type
    index: Type
    largest: bool

    def emit(self, k: Frame) -> None:
        count, wanted, inner = k.size("count"), k.size("wanted"), k.size("inner")
        heap = Heap(k, k.scratch, wanted)
        with k.loop(k.first, k.last) as line:
            outer, offset = divmod(line, inner)

            def cell(position: Expr) -> Expr:
                element = (outer * count + position) * inner + offset
                return (k.pointer("input") + element * self.source.size).load(self.source)

            heap.clear()
            with k.loop(0, count) as position:
                order = ordered(cell(position))
                heap.offer(key_of(order if self.largest else ~order, position))
            with k.loop(0, wanted) as done:
                position, place = index_of(heap.pop()), (outer * wanted + wanted - 1 - done) * inner + offset
                (k.pointer("output") + place * self.target.size).store(restored(cell(position), self.target))
                (k.pointer("indices") + place * self.index.size).store(position.to(self.index))


@dataclass(frozen=True)
class CumulativeSum(Kernel):
    """Pointers: `input`, `output`. Numbers: `count` and `inner`, of [outer, count, inner]. A work item is a line."""

    type: Type
    exclusive: bool
    reverse: bool

    def emit(self, k: Frame) -> None:
        count, inner = k.size("count"), k.size("inner")
        with k.loop(k.first, k.last) as line:
            outer, offset = divmod(line, inner)
            total = k.variable(k.constant(self.type, 0))
            with k.loop(0, count) as step:
                place = (
                    (outer * count + (count - 1 - step if self.reverse else step)) * inner + offset
                ) * self.type.size
                before = total.get()
                total.set(before + (k.pointer("input") + place).load(self.type))
                (k.pointer("output") + place).store(before if self.exclusive else total.get())
