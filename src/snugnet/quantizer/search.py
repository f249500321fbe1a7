"""Trying ranges and widths on the samples that calibration held back."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, reduce

from snugnet.ir import Op
from snugnet.ir.ops import MatMul
from snugnet.ir.ops.base import known_product
from snugnet.progress import track
from snugnet.quantizer.mixed import Rise, fewest, rises
from snugnet.quantizer.noise import Fidelity
from snugnet.quantizer.parts import Part
from snugnet.quantizer.ranges import METHODS, RangeChooser
from snugnet.quantizer.selection import choose_widths, is_copy, layer_name
from snugnet.quantizer.settings import Settings
from snugnet.quantizer.summary import RaisedLayer
from snugnet.quantizer.twin import Twin, TwinMaker

_CLEAR_GAIN_DB = 0.4
_TOP_CLASS_DB = 0.5
"""What one sample's top class is worth. Near a tie it is a matter of luck, so it must not outweigh much noise."""
_NEAR_FLOAT_DB = 30
_NEAR_INT16_DB = 3
_MOST_RAISED = 0.5
"""Of the layers, unless a least ratio is asked for. Beyond it, int16 throughout is the plainer choice."""


@dataclass(frozen=True)
class Candidate:
    method: str
    kept_float: set[Op]
    wide: set[Op]
    twin: Twin
    fidelity: Fidelity


def better(plain: Candidate, other: Candidate) -> Candidate:
    """Clipping and float operators have costs that a few samples do not show, so `other` must win clearly."""
    return other if _merit(other.fidelity) > _merit(plain.fidelity) + _CLEAR_GAIN_DB else plain


def _merit(fidelity: Fidelity) -> float:
    return fidelity.fair_db + _TOP_CLASS_DB * (fidelity.same_top_class or 0)


@dataclass(frozen=True)
class Search:
    maker: TwinMaker
    parts: list[Part]
    settings: Settings

    def attempt(self, method: str, kept_float: set[Op], wide: set[Op]) -> Candidate:
        allowed = {op for op in wide if self.settings.wide_products or not isinstance(op, MatMul)}
        widths = choose_widths(self.maker.graph, kept_float, allowed)
        twin = self.maker.twin(widths, RangeChooser(method, self.settings.percentile))
        return Candidate(
            method, kept_float, wide, twin, Fidelity.of(twin.graph, self.maker.statistics.held, self.parts)
        )

    def best_ranges(self, kept_float: set[Op], wide: set[Op]) -> Candidate:
        methods = METHODS if self.settings.ranges == "auto" else (self.settings.ranges,)
        if self.settings.precision == "int16":
            # Nothing of 16 bits is clipped.
            methods, wide = methods[:1], set(self.maker.graph)
        return reduce(better, (self.attempt(method, kept_float, wide) for method in track(methods, "Choosing ranges")))

    def mixed(self, narrow: Candidate) -> tuple[Candidate, tuple[RaisedLayer, ...]]:
        graph, goal = self.maker.graph, self.settings.min_snr
        if narrow.fidelity.least_db >= (_NEAR_FLOAT_DB if goal is None else goal):
            return narrow, ()
        steps = rises(graph, narrow.twin, self.maker.statistics.held, self.parts)

        @cache
        def after(count: int) -> Candidate:
            risen = {op for step in steps[:count] for op in step.operators}
            return self.attempt(narrow.method, narrow.kept_float, narrow.wide | risen) if count else narrow

        most = len(steps)
        if goal is None:
            goal = min(_NEAR_FLOAT_DB, after(most).fidelity.least_db - _NEAR_INT16_DB)
            allowed = max(_MOST_RAISED * sum(bool(op.macs()) for op in narrow.twin.widths), 1)
            while sum(bool(op.macs()) for step in steps[:most] for op in step.operators) > allowed:
                most -= 1
        count = 0 if narrow.fidelity.least_db >= goal else fewest(most, lambda n: after(n).fidelity.least_db >= goal)
        return after(count), tuple(layer for step in steps[:count] for layer in _raised(step))


def _raised(step: Rise) -> list[RaisedLayer]:
    operators = [op for op in step.operators if not is_copy(op)]
    return [
        RaisedLayer(layer_name(op), op.kind, op.macs(), known_product(op.output.shape), step.share / len(operators))
        for op in operators
    ]
