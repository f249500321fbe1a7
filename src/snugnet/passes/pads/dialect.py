"""What each destination can say about padding."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from snugnet.ir import Format, Op, Pads
from snugnet.ir.ops import Conv, MaxPool, Pool, Same, Windowed
from snugnet.passes.pads.border import NO_CELLS, Obstacle
from snugnet.passes.pads.geometry import Sweep

Preference = Literal["speed", "memory"]
GROWTH_ADVICE = "; --prefer memory grows its kernel until SAME fits"


@dataclass(frozen=True)
class Spelling:
    """A `padding` attribute, and the zero taps that each axis of the kernel must gain for it."""

    padding: Pads | Same
    growth: Pads = ()


class Dialect:
    """No limits: the graph is run, not written."""

    relabels = True
    """Whether a reader may give a tensor's stored values another scale and zero point."""

    @staticmethod
    def of(format: Format, prefer: Preference = "speed") -> Dialect:
        if format == "tflite":
            return TfliteDialect(grow_kernels=prefer == "memory")
        return OnnxDialect() if format == "onnx" else Dialect()

    def spell(self, op: Windowed, course: list[Sweep], counted: bool = False) -> Spelling:
        """How to give `op` this course. `counted` says that a pool's padding must take part, as real zero."""
        return Spelling(tuple((sweep.before, sweep.after) for sweep in course))

    def refusal(self, op: Op) -> str | None:
        """Why the destination cannot hold this operator."""
        return None


class OnnxDialect(Dialect):
    def spell(self, op: Windowed, course: list[Sweep], counted: bool = False) -> Spelling:
        if not isinstance(op, Pool):
            return super().spell(op, course)
        pads = tuple(sweep.reached for sweep in course)
        if counted and isinstance(op, MaxPool) and not all(sweep.is_valid for sweep in course):
            raise Obstacle(f"its zeros can win the maximum in {op.label}, and ONNX's own padding cannot")
        if any(max(pair) >= taps for pair, taps in zip(pads, op.kernel, strict=True)):
            raise Obstacle(f"ONNX needs the pads of {op.label} to be smaller than its window")
        return Spelling(pads)


@dataclass(frozen=True)
class TfliteDialect(Dialect):
    grow_kernels: bool = False

    relabels = False

    def spell(self, op: Windowed, course: list[Sweep], counted: bool = False) -> Spelling:
        if all(sweep.is_valid for sweep in course):
            return Spelling((NO_CELLS,) * len(course))
        if counted:
            effect = "can win the maximum" if isinstance(op, MaxPool) else "count towards the average"
            raise Obstacle(f"its zeros {effect} in {op.label}, and TFLite's SAME leaves padding out")
        if all(sweep.is_same for sweep in course):
            return Spelling(Same.UPPER)
        growth = tuple(filter(None, (sweep.growth_to_same() for sweep in course))) if isinstance(op, Conv) else ()
        if len(growth) == len(course) and self.grow_kernels:
            return Spelling(Same.UPPER, growth)
        pads = ", ".join(f"{sweep.before}+{sweep.after}" for sweep in course)
        reason = f"TFLite has only SAME and VALID, and {op.label} would need pads of {pads}"
        if len(growth) == len(course):
            reason += GROWTH_ADVICE
        elif not all(isinstance(sweep.size, int) for sweep in course):
            reason += " for every input size"
        raise Obstacle(reason)

    def refusal(self, op: Op) -> str | None:
        from snugnet.formats.tflite import refusal

        return refusal(op)
