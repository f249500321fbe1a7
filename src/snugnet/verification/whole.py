"""Comparing two models that need have nothing in common but their inputs and outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from snugnet.data import Sample
from snugnet.errors import SnugnetError, UnsupportedError
from snugnet.ir import Array, Graph, Shape, Value, ops
from snugnet.progress import track
from snugnet.reference import evaluate_op
from snugnet.verification.lockstep import Store, interleave, twins
from snugnet.verification.verdict import Difference, Verification, mismatch, standard
from snugnet.wording import counted

Pair = tuple[Value, Value]
Comparison = Callable[[Sequence[Array]], Iterable[tuple[Pair, Array, Array]]]
"""Runs both models on some inputs. Gives pairs of tensors, with the array of each."""


class SecondFailed(UnsupportedError):
    """The second model cannot run on inputs that the first one takes."""


def interface_difference(first: Graph, second: Graph) -> Difference | None:
    for end, olds, news in (("input", first.inputs, second.inputs), ("output", first.outputs, second.outputs)):
        if len(olds) != len(news):
            extra = max(olds, news, key=len)[min(len(olds), len(news))]
            return Difference(extra.name, f"is an {end} of only one of them")
        for old, new in zip(olds, news, strict=True):
            rescaled = old.quant is not None and new.quant is not None and old.quant != new.quant
            if old.dtype != new.dtype or rescaled or _clash(old.shape, new.shape):
                return Difference(old.name, f"is {old.type} in one and {new.type} in the other")
    return None


def _clash(first: Shape | None, second: Shape | None) -> bool:
    if first is None or second is None:
        return False
    sizes = zip(first, second, strict=False)
    return len(first) != len(second) or any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in sizes)


def inner_pairs(first: Graph, second: Graph) -> list[Pair]:
    """The computed tensors that have the same name and type in both, in the order of `first`."""
    twin = {old: new for new, old in twins(first, second).items() if new.producer and old.shape == new.shape}
    outputs = {*first.outputs, *second.outputs}
    pairs = ((old, twin[old]) for op in first for old in op.outputs if old in twin)
    return [pair for pair in pairs if outputs.isdisjoint(pair) and pair[0].dtype.kind in "biuf"]


def compare(
    first: Graph, second: Graph, run: Comparison, samples: Iterable[Sample], tolerance: float, *, made_up: bool
) -> Verification:
    """The outputs decide, and so do inner integers, which a final softmax would hide.

    Inner floats only locate a difference: other tools keep a tensor's name when they fuse more into it.
    """
    order = {value: step for step, op in enumerate(first) for value in op.outputs}
    outputs = set(zip(first.outputs, second.outputs, strict=True))
    decisive: set[Pair] = set()
    runs, failures = 0, []
    for sample in track(samples, "Verifying"):
        found: dict[Pair, str] = {}
        try:
            for pair, want, got in run(sample.arrays):
                if pair in outputs or want.dtype.kind != "f":
                    decisive.add(pair)
                if detail := mismatch(want, got, tolerance):
                    found[pair] = detail
        except SecondFailed:
            raise
        except SnugnetError as error:
            # A made-up size need not suit the model.
            if not made_up:
                raise
            failures.append(error)
            continue
        runs += 1
        if not decisive.isdisjoint(found):
            pair = min(found, key=lambda pair: order.get(pair[0], -1))
            difference = Difference(pair[0].name, found[pair], sample.origin)
            return Verification(counted(runs, "run"), difference, tolerance)
    if not runs:
        raise UnsupportedError(f"{failures[0]}; if made-up inputs do not suit the model, give your own (--input)")
    inner = f" and {counted(len(decisive - outputs), 'inner tensor')}" if decisive - outputs else ""
    inputs = "your inputs" if not made_up else "random and extreme inputs" if runs > 1 else "random inputs"
    level = standard(tolerance, any(old.dtype.kind == "f" for old, _ in decisive))
    checked = f"{counted(len(outputs), 'output')}{inner} in {counted(runs, 'run')} on {inputs}, {level}"
    verdict = Verification(checked, None, tolerance)
    return replace(verdict, unchecked=(f"{counted(len(failures), 'run')}: {failures[0]}",)) if failures else verdict


def by_reference(first: Graph, second: Graph) -> Comparison:
    pairs = list(dict.fromkeys([*inner_pairs(first, second), *zip(first.outputs, second.outputs, strict=True)]))
    steps = interleave(first.ops, second.ops, {new: old for old, new in pairs})
    place = {value: step for step, op in enumerate(steps) for value in op.outputs}
    due: dict[int, list[Pair]] = {}
    for pair in pairs:
        due.setdefault(max(place.get(value, -1) for value in pair), []).append(pair)

    state: dict[tuple[bool, str], Array] = {}

    def run(inputs: Sequence[Array]) -> Iterator[tuple[Pair, Array, Array]]:
        """Each model's variables last to the next call."""
        before = dict(state)
        store = Store(value for group in (*(op.inputs for op in steps), *pairs) for value in group)
        for graph in (first, second):
            for value, array in (*zip(graph.inputs, inputs, strict=True), *graph.defaults.items()):
                store.put(value, array)
        for step in range(-1, len(steps)):
            if step >= 0:
                op = steps[step]
                try:
                    results = evaluate_op(op, [_present(store, value) for value in op.inputs])
                except SnugnetError as error:
                    if op in first:
                        raise
                    raise SecondFailed(f"only the first model runs: {error}") from None
                if isinstance(op, ops.WriteState):
                    state[op in first, op.variable] = results[0]
                elif isinstance(op, ops.ReadState):
                    results = [before.get((op in first, op.variable), results[0])]
                for value, array in zip(op.outputs, results, strict=True):
                    store.put(value, array)
            for pair in due.get(step, ()):
                yield pair, _present(store, pair[0]), _present(store, pair[1])

    return run


def _present(store: Store, value: Value) -> Array:
    array = store.take(value)
    assert array is not None
    return array
