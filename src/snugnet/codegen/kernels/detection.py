"""TFLite's detection post-processing. Boxes are decoded only as their turn comes, best score first."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from snugnet.codegen.kernel import Frame, Kernel
from snugnet.codegen.kernels.ranking import KEY_BYTES, Heap, float_of, index_of, key_of, order_of, ordered
from snugnet.codegen.language import F32, F64, I32, I64, Expr, Index, Type

OPERANDS = ("encodings", "scores", "anchors")
_BOX_BYTES = 16
_ROUNDER = 1.5 * 2**52
_LOG_2 = (0.6931471803691238, 1.9082149292705877e-10)

Box = list[Expr]
"""Top, left, bottom and right."""


@dataclass(frozen=True)
class Detect(Kernel):
    """Pointers: the `OPERANDS`, and the outputs `boxes`, `classes`, `found` and `count`. There is one work item.

    Numbers: each integer operand's `_scale` and `_zero_point`, `anchor_count`, the two thresholds, and `divisor0` to 3.
    """

    types: tuple[Type, ...]
    encoding_size: int
    columns: int
    """Scores for each box. The classes are the last of them."""
    classes: int
    most: int
    classes_per_box: int
    most_per_class: int | None
    """Where each class is suppressed by itself."""

    def scratch_bytes(self, anchors: int) -> int:
        return (anchors + self.most) * KEY_BYTES + self.most * _BOX_BYTES

    def emit(self, k: Frame) -> None:
        with k.loop(0, self.most * self.classes_per_box) as slot:
            zero = k.constant(F32, 0)
            self._write(k, slot, [zero] * 4, zero, zero)
        count = self._by_best_class(k) if self.most_per_class is None else self._by_class(k, self.most_per_class)
        k.pointer("count").store(count.to(F32))

    def _write(self, k: Frame, slot: Expr, box: Box, label: Expr, score: Expr) -> None:
        for side, value in enumerate(box):
            (k.pointer("boxes") + (slot * 4 + side) * 4).store(value)
        (k.pointer("classes") + slot * 4).store(label.to(F32))
        (k.pointer("found") + slot * 4).store(score)

    def _stored(self, k: Frame, name: str, element: Expr, lanes: int = 1) -> Expr:
        kind = self.types[OPERANDS.index(name)]
        return (k.pointer(name) + element * kind.size).load(kind.times(lanes))

    @staticmethod
    def _real(k: Frame, name: str, stored: Expr) -> Expr:
        if stored.type == F32:
            return stored
        return (stored.to(I32) - k.integer(f"{name}_zero_point")).to(F32) * k.real(f"{name}_scale")

    def _scores(self, k: Frame, row: Expr, label: Index, lanes: int = 1) -> Expr:
        return self._stored(k, "scores", row * self.columns + (self.columns - self.classes) + label, lanes)

    def _best_score(self, k: Frame, row: Expr) -> Expr:
        is_float = self.types[1] == F32
        best = k.variable(ordered(self._scores(k, row, 0)) if is_float else self._scores(k, row, 0))

        def visit(first: Expr, lanes: int) -> None:
            stored = self._scores(k, row, first, lanes)
            best.set(best.get().max((ordered(stored) if is_float else stored).reduce("smax umax -")))

        k.cover(self.classes, k.vector_lanes(self.types[1]), visit)
        return float_of(best.get()) if is_float else self._real(k, "scores", best.get())

    def _by_best_class(self, k: Frame) -> Expr:
        labels = min(self.classes_per_box, self.classes)

        def keep(number: Expr, row: Expr, box: Box, _: Expr) -> None:
            bound = k.variable(k.constant(I64, I64.limits[1]))
            with k.loop(0, labels) as rank:
                best = k.variable(k.constant(I64, I64.limits[0]))
                with k.loop(0, self.classes) as label:
                    key = key_of(ordered(self._real(k, "scores", self._scores(k, row, label))), label)
                    best.set((key < bound.get()).select(key.max(best.get()), best.get()))
                bound.set(best.get())
                self._write(k, number * labels + rank, box, index_of(best.get()), float_of(order_of(best.get())))

        return self._suppress(k, self.most, lambda row: self._best_score(k, row), keep)

    def _by_class(self, k: Frame, most_per_class: int) -> Expr:
        anchors, best, total = k.size("anchor_count"), Heap(k, k.scratch, self.most), k.variable(0)
        best.clear()
        with k.loop(0, self.classes) as label:
            kept = self._suppress(
                k,
                min(most_per_class, self.most),
                lambda row: self._real(k, "scores", self._scores(k, row, label)),
                lambda _, row, __, order: best.offer(key_of(order, label * anchors + row)),
            )
            total.set((total.get() + kept).min(self.most))
        with k.loop(0, self.most) as done:
            key, slot = best.pop(), self.most - 1 - done
            with k.when(slot < total.get()):
                label, row = divmod(index_of(key), anchors)
                self._write(k, slot, self._decode(k, row), label, float_of(order_of(key)))
        return total.get()

    def _suppress(
        self, k: Frame, limit: int, score_of: Callable[[Expr], Expr], keep: Callable[[Expr, Expr, Box, Expr], None]
    ) -> Expr:
        """`keep` gets the number, the row, the corners and the ordered score of each box that stays."""
        boxes = k.scratch + self.most * KEY_BYTES
        keys, candidates, kept = boxes + self.most * _BOX_BYTES, k.variable(0), k.variable(0)
        with k.loop(0, k.size("anchor_count")) as row:
            score = score_of(row)
            with k.when(score >= k.real("score_threshold")):
                (keys + candidates.get() * KEY_BYTES).store(~key_of(ordered(score), row))
                candidates.set(candidates.get() + 1)
        heap = Heap(k, keys, candidates.get())
        heap.arrange()
        with k.repeat() as stop_if:
            stop_if(candidates.get().equals(0) | kept.get().equals(limit))
            candidates.set(candidates.get() - 1)
            key, is_hidden = ~heap.pop(), k.variable(k.constant(I32, 0))
            box = self._decode(k, index_of(key))
            with k.loop(0, kept.get()) as number:
                other = [(boxes + number * _BOX_BYTES + side * 4).load(F32) for side in range(4)]
                is_hidden.set(is_hidden.get() | (_overlap(other, box) > k.real("iou_threshold")).to(I32))
            with k.when(is_hidden.get().equals(0)):
                for side, value in enumerate(box):
                    (boxes + kept.get() * _BOX_BYTES + side * 4).store(value)
                keep(kept.get(), index_of(key), box, order_of(key))
                kept.set(kept.get() + 1)
        return kept.get()

    def _decode(self, k: Frame, row: Expr) -> Box:
        """In double precision, as TFLite does."""

        def read(name: str, size: int) -> list[Expr]:
            return [self._real(k, name, self._stored(k, name, row * size + side)).to(F64) for side in range(4)]

        anchor, encoding = read("anchors", 4), read("encodings", self.encoding_size)
        relative = [value / k.real(f"divisor{side}").to(F64) for side, value in enumerate(encoding)]
        centres = [(relative[axis] * anchor[2 + axis] + anchor[axis]).to(F32) for axis in (0, 1)]
        halves = [(_exp(k, relative[axis]) * 0.5 * anchor[axis]).to(F32) for axis in (2, 3)]
        return [centres[0] - halves[0], centres[1] - halves[1], centres[0] + halves[0], centres[1] + halves[1]]


def _exp(k: Frame, x: Expr) -> Expr:
    """Of a double. Beyond ±700 it stays finite, but is far outside float32's range."""
    held = (x < -700).select(x.like(-700), (x > 700).select(x.like(700), x))
    shifted = held * (1 / math.log(2)) + _ROUNDER
    whole = shifted - _ROUNDER
    rest, series = held - whole * _LOG_2[0] - whole * _LOG_2[1], k.variable(x.like(1))
    with k.loop(0, 14) as done:
        series.set(series.get() * rest / (14 - done).to(I32).to(F64) + 1)
    return series.get() * (shifted.view(I64) + 1023 << 52).view(F64)


def _overlap(first: Box, second: Box) -> Expr:
    areas = [(box[2] - box[0]) * (box[3] - box[1]) for box in (first, second)]
    height, width = ((first[2 + n].min(second[2 + n]) - first[n].max(second[n])).max(0) for n in (0, 1))
    common = height * width
    return ((areas[0] > 0) & (areas[1] > 0)).select(common / (areas[0] + areas[1] - common), 0)
