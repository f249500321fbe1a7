"""The form in which each consumer's flaws are kept."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from snugnet.ir import Format, Op

Kind = TypeVar("Kind", bound=Op)


@dataclass(frozen=True)
class Flaw(Generic[Kind]):
    """Something that a consumer lacks or gets wrong. `check` says what, for an operator of `kinds` that meets it."""

    kinds: tuple[type[Kind], ...]
    check: Callable[[Kind], str | None]

    def __call__(self, op: Op) -> str | None:
        return self.check(op) if isinstance(op, self.kinds) else None


def flaw(*kinds: type[Kind]) -> Callable[[Callable[[Kind], str | None]], Flaw[Kind]]:
    return lambda check: Flaw(kinds, check)


@dataclass(frozen=True)
class Finding:
    """`problem` names the consumer, and what it does with the operator."""

    op: Op
    problem: str

    def __str__(self) -> str:
        return f"{self.op.label}: {self.problem}"


@dataclass(frozen=True)
class Consumer:
    """A program that reads files of `format`."""

    name: str
    format: Format
    flaws: tuple[Flaw[Any], ...]

    def problems(self, op: Op) -> Iterator[str]:
        return filter(None, (each(op) for each in self.flaws))

    def findings(self, operators: Iterable[Op]) -> list[Finding]:
        return [Finding(op, problem) for op in operators for problem in self.problems(op)]
