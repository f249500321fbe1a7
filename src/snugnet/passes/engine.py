"""The rewrite driver. A rule checks everything first, edits last, and says why when it declines."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from numpy.typing import ArrayLike, DTypeLike

from snugnet.ir import Graph, Op, Quant, Value
from snugnet.ir.builder import Builder
from snugnet.ir.inference import refine_outputs
from snugnet.ir.ops import Identity

O = TypeVar("O", bound=Op)  # noqa: E741
_EDITS_PER_OPERATOR = 1000


@dataclass(frozen=True)
class Applied:
    note: str = ""


@dataclass(frozen=True)
class Declined:
    """`about` is the operator that stays because of this, where that is not the one the rule was tried on."""

    reason: str
    about: Op | None = None


Outcome = Applied | Declined | None
"""None means that there was nothing for the rule to consider."""


@dataclass(frozen=True)
class Rule(Generic[O]):
    name: str
    kinds: tuple[type[Op], ...]
    apply: Callable[[O, Editor], Outcome]


def rule(*kinds: type[Op]) -> Callable[[Callable[[O, Editor], Outcome]], Rule[O]]:
    """Make a rule of a function, to be tried on operators of these classes."""
    return lambda function: Rule(function.__name__, kinds, function)


@dataclass(frozen=True)
class Event:
    rule: str
    operator: str
    text: str


@dataclass
class Trace:
    """The rules that fired, in order, and the last word of those that declined on operators that are still there."""

    applied: list[Event] = field(default_factory=list)
    declined: dict[Op, dict[tuple[str, Op], str]] = field(default_factory=dict)

    def reasons(self, of: Rule[Any] | Op | None = None) -> list[str]:
        """The distinct reasons that a rule gave, or that were given about an operator, or all."""
        found = (
            reason
            for entries in self.declined.values()
            for (name, about), reason in entries.items()
            if of is None or about is of or (isinstance(of, Rule) and name == of.name)
        )
        return list(dict.fromkeys(found))


class Editor:
    """The one way in which rules change a graph. New operators go just before the one that is being rewritten.

    A tensor that keeps its name must keep its values: give anything else a new output through `emit`.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.cursor: Op | None = None
        self._outputs = set(graph.outputs)
        self._pending: deque[Op] = deque(graph)
        self._queued = set(self._pending)
        self._released: list[Value] = [value for op in graph for value in op.outputs]

    def is_output(self, value: Value) -> bool:
        return value in self._outputs

    def only_reader(self, value: Value) -> Op | None:
        """The operator that reads `value`, if nothing else does, the graph's caller included."""
        return next(iter(value.uses)) if len(value.uses) == 1 and not self.is_output(value) else None

    def builder(self, op: Op) -> Replacement:
        """Writes the operators that take the place of `op`."""
        return Replacement(op, self)

    @property
    def make(self) -> Replacement:
        """The builder for the operator that is being rewritten."""
        assert self.cursor is not None
        return self.builder(self.cursor)

    def finish(self, op: Op, result: Value, note: str = "") -> Applied:
        """Let `result`, which equals the output of `op`, be that output."""
        maker = result.producer
        if maker is None or result.uses:
            return self.forward(op.output, result, note)
        return self.replace(op, maker.clone(maker.inputs), note)

    def constant(self, stem: str, data: ArrayLike, quant: Quant | None = None) -> Value:
        return self.graph.constant(stem, data, quant)

    def emit(
        self,
        op: Op,
        stem: str = "",
        *,
        dtype: DTypeLike | None = None,
        quant: Quant | None = None,
        before: Op | None = None,
    ) -> Value:
        """Add an operator with new outputs; see `Graph.emit`."""
        value = self.graph.emit(op, stem, dtype=dtype, quant=quant, before=self.cursor if before is None else before)
        self._released.extend(op.outputs)
        self._touch(op)
        return value

    def insert(self, op: Op) -> None:
        """Add an operator that has its outputs already."""
        self.graph.add(op, before=self.cursor)
        self._released.extend(op.outputs)
        self._touch(op)

    def hoist(self, op: Op) -> None:
        """Let an operator with one input run straight after that is made."""
        maker = op.input.producer
        place = self.graph.ops[0] if maker is None else self.graph.following(maker)
        if place is not op:
            self._remove(op)
            self.graph.add(op, before=place)
            self.revisit([op])

    def update(self, op: Op, *, input: Value | None = None, note: str = "", **changes: Any) -> Applied:
        """Change an operator's first `input`, all its `inputs`, or its attributes. Its outputs keep their values."""
        inputs = list(changes.pop("inputs", op.inputs))
        if input is not None:
            inputs[0] = input
        for name, value in changes.items():
            if not hasattr(op, name):
                raise AttributeError(f"{type(op).__name__} has no attribute {name!r}")
            setattr(op, name, value)
        self._released.extend(op.inputs)
        self.graph.set_inputs(op, inputs)
        refine_outputs(op)
        self._touch(op)
        return Applied(note)

    def replace(self, old: Op, new: Op, note: str = "", *, keep_name: bool = True) -> Applied:
        """Put `new`, which has no outputs yet, in the place of `old`, computing the same tensors."""
        new.outputs, new.name = list(old.outputs), new.name or old.name * keep_name
        self.graph.add(new, before=old)
        if self.cursor is old:
            self.cursor = new
        self._remove(old)
        refine_outputs(new)
        self._touch(new)
        return Applied(note)

    def replace_each(self, old: Op, new: Sequence[Op], note: str = "") -> Applied:
        """Put one new operator in the place of `old` for each of its outputs."""
        for op, value in zip(new, old.outputs, strict=True):
            op.outputs = [value]
            self.graph.add(op, before=old)
            refine_outputs(op)
            self._touch(op)
        self._released.extend(old.outputs)
        self._remove(old)
        return Applied(note)

    def forward(self, old: Value, new: Value, note: str = "") -> Applied:
        """Let all that reads `old` read the equal tensor `new`, which must exist before `old`'s producer runs.

        The names of outputs, and of tensors that a nested graph reads, are part of an interface. Those stay: `new`'s
        producer takes `old` over, or where it cannot, an Identity makes it.
        """
        if not self.is_pinned(old):
            self._redirect(old, new)
            return Applied(note)
        before, maker = old.producer, new.producer
        assert before is not None
        if len(before.outputs) > 1:
            spare = Value(self.graph.fresh_name(old.name), old.type)
            before.outputs[before.outputs.index(old)], spare.producer = spare, before
            self._released.append(spare)
        if self.can_take_over(old, new):
            assert maker is not None
            maker.outputs[maker.outputs.index(new)], old.producer, new.producer = old, maker, None
            self._redirect(new, old)
            self._touch(maker)
        else:
            copy = Identity([new], outputs=[old])
            self.graph.add(copy, before=before)
            self._touch(copy)
        if len(before.outputs) == 1:
            self._remove(before)
        return Applied(note)

    def is_pinned(self, value: Value) -> bool:
        """Whether the tensor's name is part of an interface."""
        return self.is_output(value) or any(op.subgraphs for op in value.uses)

    def can_take_over(self, old: Value, new: Value) -> bool:
        """Whether forwarding a pinned `old` to `new` needs no Identity."""
        return new.producer is not None and not self.is_pinned(new) and old.quant == new.quant

    def make_constants(self, op: Op, arrays: Sequence[Any], note: str = "") -> Applied:
        """Drop an operator whose outputs are now known."""
        for value, data in zip(op.outputs, arrays, strict=True):
            value.data, value.type = data, replace(value.type.with_shape(data.shape), dtype=data.dtype)
        self._remove(op)
        for value in op.outputs:
            self.revisit(value.uses)
        return Applied(note)

    def revisit(self, ops: Iterable[Op]) -> None:
        """Try the rules on these operators again."""
        for op in ops:
            if op not in self._queued:
                self._queued.add(op)
                self._pending.append(op)

    def _redirect(self, old: Value, new: Value) -> None:
        for reader in old.readers:
            self.graph.set_inputs(reader, [new if value is old else value for value in reader.inputs])
            self._touch(reader)
        self._released.append(old)

    def _touch(self, op: Op) -> None:
        self.revisit([op])
        self.revisit(value.producer for value in op.inputs if value.producer is not None)
        for value in op.outputs:
            self.revisit(value.uses)

    def _remove(self, op: Op) -> None:
        if self.cursor is op:
            self.cursor = self.graph.following(op)
        self.graph.remove(op)
        self._released.extend(op.inputs)

    def _sweep(self) -> None:
        """Remove the operators that nothing reads any more. Those with effects stay."""
        while self._released:
            value = self._released.pop()
            op = value.producer
            if op is None or op not in self.graph:
                continue
            if not op.has_effects and not any(out.uses or self.is_output(out) for out in op.outputs):
                self._remove(op)
            elif len(value.uses) == 1:
                self.revisit([op, *value.uses])

    def _next_op(self) -> Op | None:
        self._sweep()
        while self._pending:
            op = self._pending.popleft()
            self._queued.discard(op)
            if op in self.graph:
                return op
        return None


class Replacement(Builder):
    """Its operators round as `op` does, and are named after its output."""

    def __init__(self, op: Op, edit: Editor) -> None:
        super().__init__(edit.graph, op.output.name, op.rounding)
        self._op, self._edit = op, edit

    def _place(self, op: Op, dtype: DTypeLike | None, quant: Quant | None) -> None:
        self._edit.emit(op, f"{self.stem}_{op.kind}", dtype=dtype, quant=quant)

    def finish(self, result: Value, note: str = "") -> Applied:
        return self._edit.finish(self._op, result, note)


def apply_rules(graph: Graph, rules: Sequence[Rule[Any]], trace: Trace | None = None) -> Trace:
    """Rewrite `graph` in place until no rule applies. Earlier rules are tried first, and dead operators go."""
    trace = Trace() if trace is None else trace
    by_class: dict[type[Op], list[Rule[Any]]] = {}
    budget = _EDITS_PER_OPERATOR * (len(graph) + 10)
    edit = Editor(graph)
    while True:
        settled = len(trace.applied)
        while (op := edit._next_op()) is not None:
            if type(op) not in by_class:
                by_class[type(op)] = [each for each in rules if isinstance(op, each.kinds)]
            edit.cursor = op
            if fired := _try_rules(op, by_class[type(op)], edit, trace):
                budget -= 1
                if budget < 0:
                    raise AssertionError(f"rule {fired.name} does not settle on {op.label}")
        if len(trace.applied) == settled:
            break
        # A rule may look further than an operator's neighbours, so only a quiet pass over all shows the end.
        edit.revisit(graph)
    trace.declined = {op: entries for op, entries in trace.declined.items() if _is_alive(op)}
    return trace


def _is_alive(op: Op) -> bool:
    return any(value.producer is op for value in op.outputs)


def _try_rules(op: Op, rules: Sequence[Rule[Any]], edit: Editor, trace: Trace) -> Rule[Any] | None:
    for each in rules:
        if entries := trace.declined.get(op):
            trace.declined[op] = {key: reason for key, reason in entries.items() if key[0] != each.name}
        outcome = each.apply(op, edit)
        if isinstance(outcome, Applied):
            trace.applied.append(Event(each.name, op.label, outcome.note))
            return each
        if outcome is not None:
            about = op if outcome.about is None else outcome.about
            trace.declined.setdefault(op, {})[each.name, about] = outcome.reason
    return None


def rewrite(graph: Graph, rules: Sequence[Rule[Any]]) -> tuple[Graph, Trace]:
    """A rewritten copy of `graph`."""
    result = graph.copy()
    return result, apply_rules(result, rules)
