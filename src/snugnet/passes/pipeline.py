"""Rewrites in named stages. Each stage must leave a valid graph, which the tests check after every one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from snugnet.ir import Graph
from snugnet.passes.engine import Rule, Trace, apply_rules


class Stage(NamedTuple):
    name: str
    apply: Callable[[Graph, Trace], object]


def rules(name: str, chosen: Sequence[Rule[Any]]) -> Stage:
    return Stage(name, lambda graph, trace: apply_rules(graph, chosen, trace))


def edits(function: Callable[[Graph], object]) -> Stage:
    """A function that changes or checks the whole graph, and has nothing to add to the trace."""
    return Stage(function.__name__.strip("_").replace("_", " "), lambda graph, _: function(graph))


@dataclass(frozen=True)
class Pipeline:
    name: str
    stages: tuple[Stage, ...]

    def run(self, graph: Graph, trace: Trace | None = None) -> Trace:
        """Rewrite `graph` in place."""
        trace = Trace() if trace is None else trace
        for stage in self.stages:
            self.run_stage(stage, graph, trace)
        return trace

    def run_stage(self, stage: Stage, graph: Graph, trace: Trace) -> None:
        stage.apply(graph, trace)
