"""A target as data: the operators that its NPU takes, and the limits on each."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from snugnet.ir import Format, Op
from snugnet.targets.board import Board
from snugnet.targets.measures import MEASURES, Reading


@dataclass(frozen=True)
class Condition:
    """A measure is one of `allowed`, or if there are none, between `least` and `most`."""

    measure: str
    allowed: tuple[Reading, ...] = ()
    least: float | None = None
    most: float | None = None

    def breach(self, op: Op) -> str | None:
        """What is outside the condition, if anything."""
        for reading in MEASURES[self.measure].readings(op):
            if not self._admits(reading):
                return f"{self.measure} is {_spell(reading)}"
        return None

    def _admits(self, reading: Reading) -> bool:
        if self.allowed or isinstance(reading, str):
            return reading in self.allowed
        return (self.least is None or reading >= self.least) and (self.most is None or reading <= self.most)

    def __str__(self) -> str:
        if self.allowed:
            return f"{self.measure} = {'|'.join(map(_spell, self.allowed))}"
        bounds = ((">=", self.least), ("<=", self.most))
        return " and ".join(f"{self.measure} {sign} {_spell(bound)}" for sign, bound in bounds if bound is not None)


def _spell(reading: Reading) -> str:
    return f"{reading:.6g}" if isinstance(reading, float) else str(reading).lower()


@dataclass(frozen=True)
class Limit:
    """Where all of `when` holds, these operators (all, if there are none) must meet all of `require`."""

    operators: tuple[str, ...]
    require: tuple[Condition, ...]
    reason: str
    when: tuple[Condition, ...] = ()

    def refusal(self, op: Op, kind: str) -> str | None:
        if (self.operators and kind not in self.operators) or any(condition.breach(op) for condition in self.when):
            return None
        breach = next(filter(None, (condition.breach(op) for condition in self.require)), None)
        return breach and f"{self.reason} ({breach})"

    @property
    def rule(self) -> str:
        """The conditions in one line."""
        required, given = (" and ".join(map(str, conditions)) for conditions in (self.require, self.when))
        return f"{required} if {given}" if given else required


@dataclass(frozen=True, repr=False)
class Target:
    """`vela` is the accelerator's name in Arm's Vela, whose defects and cycle estimates then apply.

    `format` is the one file format that the target's compiler reads. `channel_alignment` is the multiple that it
    rounds input channels up to. With `needs_arithmetic`, a subgraph that only reshapes stays on the CPU.

    No target file sets the last two: the user's `board`, and the rewrites that are `avoided`, by name.
    """

    name: str
    description: str = ""
    note: str = ""
    operators: tuple[str, ...] = ()
    limits: tuple[Limit, ...] = ()
    format: Format | None = None
    vela: str | None = None
    channel_alignment: int = 1
    needs_arithmetic: bool = False
    board: Board | None = None
    avoided: frozenset[str] = frozenset()

    @property
    def has_npu(self) -> bool:
        return bool(self.operators)

    def to_dict(self) -> dict[str, Any]:
        limits = [{"operators": list(x.operators), "rule": x.rule, "reason": x.reason} for x in self.limits]
        described = {name: value for name, value in vars(self).items() if name not in ("board", "avoided")}
        return {**described, "operators": list(self.operators), "limits": limits}

    def __repr__(self) -> str:
        return f"<snugnet target {self.name}>"
