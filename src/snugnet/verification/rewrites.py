"""Checking a rewritten model against the one that it came from.

A tensor that keeps its name keeps its values. So the original runs once, and each rewritten region is fed from that
run and compared where it ends. Errors of rounding then cannot pile up, and an operator that cannot run, or need not,
is replaced by made-up outputs without hiding what comes after it.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from snugnet.data.arrays import fits
from snugnet.errors import SnugnetError, UnsupportedError, VerificationError
from snugnet.formats import has_state
from snugnet.formats.read_back import read_back
from snugnet.ir import Array, Graph, Model, Op, Value, validate
from snugnet.ir.ops import Deferred, Identity, Opaque
from snugnet.ir.ops.base import known_product
from snugnet.ir.types import element_count
from snugnet.passes.pads.bounds import least_value
from snugnet.passes.sizes import holds_sizes
from snugnet.progress import track
from snugnet.reference import evaluate_op, refusal
from snugnet.verification.lockstep import Store, interleave, twins
from snugnet.verification.pieces import Piece
from snugnet.verification.streams import compare_streams
from snugnet.verification.trials import Trial
from snugnet.verification.verdict import TOLERANCE, Difference, Verification, mismatch, standard
from snugnet.verification.whole import interface_difference
from snugnet.wording import counted

NOTHING_REWRITTEN = Verification("nothing that computes a value was rewritten")
_TOO_LARGE = "it is too large"
_MOST_MACS = 20 * 10**9
"""For a whole run, and for one operator."""
_MOST_TENSOR_CELLS = 32 << 20
_MOST_WEIGHTS = 8 << 20
"""In a layer that was not rewritten. The reference widens them, to many times the size that they have in the file."""
_RUNS, _RUNS_WITH_OPEN_SIZES = 2, 3
_UNCOMPARED = dict.fromkeys(("bodies", "bind", "define", "reason"))
"""Nested graphs are checked by themselves, and the others follow from a record that is written back untouched."""


def verify_rewrite(original: Model, rewritten: Model) -> Verification:
    """What was checked. Raises VerificationError if `rewritten`, an edited copy of `original`, differs from it, or
    if its file reads back as anything else."""
    for graph in rewritten.graphs():
        # Folding can bring to light what was wrong all along, such as an index beyond its axis.
        validate(graph)
    checks = _run_checks(original, rewritten)
    unwritten = tuple(f"how the file spells {value.name!r}" for value in _check_file(rewritten))
    if not checks:
        return replace(NOTHING_REWRITTEN, unchecked=unwritten)

    passed, missed = [value for check in checks for value in check.passed], _missed(checks)
    level = standard(TOLERANCE, any(value.dtype.kind == "f" for value in passed))
    obstacle = next((check.obstacle for check in checks if check.obstacle), "")
    if not obstacle and any(check.old is not original.graph for check in checks):
        obstacle = "it has nested graphs"
    inputs = f"on random and extreme inputs, {level}"
    # Over many runs, the rounding of rewritten floats would pile up.
    is_exact = not any(value.dtype.kind == "f" for value in (*passed, *missed))
    if (stream := compare_streams(original, rewritten) if is_exact else None) is not None:
        if stream.difference:
            raise _failure(stream.difference)
        checked = f"the whole model as one stream: {stream.checked}"
        return Verification(checked, unchecked=(*stream.unchecked, *unwritten))
    if obstacle and has_state(original):
        obstacle = "it has state"
    checked = f"the whole model {inputs}"
    if obstacle or missed:
        regions = f"{len(passed):,} of {counted(len(passed) + len(missed), 'rewritten region')}"
        if shrunk := sum(len(check.shrunk) for check in checks):
            regions += f", {shrunk:,} at a smaller size,"
        checked = f"{regions} {inputs}" + (f"; the whole model was not run: {obstacle}" if obstacle else "")
    unchecked = (*(f"the region that ends in {value.name!r}" for value in missed), *unwritten)
    return Verification(checked, unchecked=unchecked, is_empty=not passed)


def _run_checks(original: Model, rewritten: Model, steps: int = 0) -> list[_Check]:
    if difference := interface_difference(original.graph, rewritten.graph):
        raise _failure(difference)
    checks = [_Check(old, new, steps) for old, new in zip(original.graphs(), rewritten.graphs(), strict=True)]
    checks = [check for check in checks if check.ends]
    runs = [(check, number) for check in checks for number in range(check.runs)]
    for check, number in track(runs, "Verifying"):
        check.run(Trial(0, number))
    for check in checks:
        # Small open sizes may not have suited the model.
        if check.runs == _RUNS_WITH_OPEN_SIZES and len(check.passed) < len(check.ends):
            check.run(Trial(0, check.runs))
        check.run_pieces()
    return checks


def _check_file(model: Model) -> list[Value]:
    """The ends of the regions that could not be checked. Only what reads back as other operators is run."""
    try:
        written = read_back(model)
    except UnsupportedError:
        return []  # It may still be run or converted, and saving it gives the reason.
    try:
        # ONNX spells a quantised operator in floats, whose sums may round the other way.
        return _missed(_run_checks(model, written, steps=int(model.format == "onnx")))
    except VerificationError as error:
        raise VerificationError(f"as it reads back from its file, {error}") from None
    finally:
        written.dissolve()


def _missed(checks: list[_Check]) -> list[Value]:
    return [value for check in checks for value in check.ends if value not in check.passed]


def _failure(difference: Difference) -> VerificationError:
    return VerificationError(f"the rewritten model differs from the original: {difference}")


@dataclass
class _Check:
    """One graph, before and after. A region's end is a tensor that kept its name but is computed in another way."""

    old: Graph
    new: Graph
    steps_allowed: int = 0
    """By which a quantised tensor may differ."""
    passed: set[Value] = field(default_factory=set)
    shrunk: set[Value] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.twin = {new: old for new, old in twins(self.old, self.new).items() if old.data is None}
        self.twin.update(zip(self.new.inputs, self.old.inputs, strict=True))
        self.twin.update(zip(self.new.outputs, self.old.outputs, strict=True))
        self.shared = {old: new for new, old in self.twin.items()}
        changed = [op for op in self.new if not self._is_unchanged(op)]
        self.folded = {old: new for new, old in self.twin.items() if new.data is not None and old.data is None}
        made = (self.twin[value] for op in changed for value in op.outputs if value in self.twin)
        self.ends = dict.fromkeys([*made, *self.folded])
        self.obstacle = _obstacle(self.old) if self.ends else ""
        self.computed = self._near(changed) if self.obstacle else set(self.old)
        self.steps = interleave(self.old.ops, changed, self.twin)
        is_open = any(element_count(value.type.open_shape) is None for value in self.old.inputs)
        self.runs = _RUNS_WITH_OPEN_SIZES if is_open else _RUNS

    def _is_unchanged(self, op: Op) -> bool:
        if not op.outputs or not all(value in self.twin for value in op.outputs):
            return False
        old = self.twin[op.output]
        before = (old if isinstance(op, Identity) else _origin(old)).producer
        if before is None or type(before) is not type(op) or len(before.inputs) != len(op.inputs):
            return False
        same_outputs = [_origin(self.twin[value]) for value in op.outputs] == list(map(_origin, before.outputs))
        same_attributes = op.attributes() | _UNCOMPARED == before.attributes() | _UNCOMPARED
        return same_outputs and same_attributes and all(map(self._is_same_tensor, op.inputs, before.inputs))

    def _is_same_tensor(self, new: Value, old: Value) -> bool:
        if new in self.twin:
            return _origin(self.twin[new]) is _origin(old)
        old = _origin(old)
        return new.quant == old.quant and _is_same_data(_origin(new).data, old.data)

    def _near(self, changed: list[Op]) -> set[Op]:
        """The original's operators in the regions, and the cheap ones that lead to them."""
        wanted = {*self.ends, *(self.twin[value] for op in changed for value in op.inputs if value in self.twin)}
        near = set()
        for op in reversed(self.old.ops):
            replaceable = _macs(op) and all(self._can_make_up(value) and value not in self.ends for value in op.outputs)
            if not wanted.isdisjoint(op.outputs) and ((not replaceable and _can_run(op)) or self._only_sizes(op)):
                near.add(op)
                wanted.update(op.inputs)
        return near

    def _only_sizes(self, op: Op) -> bool:
        """Whether the outputs are made up, in open sizes that must follow from the inputs'."""
        if op in self.new or isinstance(op, Opaque | Deferred) or not refusal(op) or _is_too_large(op):
            return False
        free = all(self._can_make_up(value) and value not in self.ends for value in op.outputs)
        return free and element_count(op.output.type.open_shape) is None

    def _can_make_up(self, value: Value) -> bool:
        sized = value.shape is not None and known_product(value.shape) <= _MOST_TENSOR_CELLS
        return sized and value in self.shared and value.dtype.kind in "biuf"

    def run(self, trial: Trial) -> None:
        reads = [self.twin.get(value, value) for op in self.steps if self._runs(op) for value in op.inputs]
        store = Store([*reads, *self.ends])
        wanted, genuine = set(reads), set[Value]()
        for value in self.old.inputs:
            if value in wanted and self._can_make_up(value):
                store.put(value, trial.tensor(value))
        for value, array in self.old.defaults.items():
            store.put(value, array)
        for op in self.steps:
            results = self._evaluate(op, store, trial) if self._runs(op) else None
            if op in self.new:
                self._settle(op, results, store, genuine, trial)
            elif isinstance(results, list) and all(map(fits, (array.shape for array in results), op.outputs)):
                genuine.update(op.outputs)
                for value, array in zip(op.outputs, results, strict=True):
                    store.put(value, array)
                    if value in self.folded:
                        self._compare(value, store.take(value), self.folded[value].array, trial)
            else:
                for value in op.outputs:
                    # Where the run itself failed, the sizes of this trial may not suit the model.
                    fixed = op not in self.computed or element_count(value.type.open_shape) is not None
                    # A rewrite may know what a computed size holds, and more of a shape than the original does.
                    is_free = not holds_sizes(value) or refusal(op) is not None
                    if value in wanted and fixed and is_free and self._can_make_up(value):
                        like = self.shared[value] if self.shared[value].shape is not None else value
                        store.put(value, trial.tensor(like, least_value(value)))

    def run_pieces(self) -> None:
        """Check by itself, at a smaller size, each region that the runs did not reach."""
        places = {op: place for graph in (self.old, self.new) for place, op in enumerate(graph)}
        for end in _missed([self]):
            piece = Piece.ending_in(self.shared[end], self.twin, places)
            if not any(map(_is_too_large, piece.operators)) and self.obstacle != _TOO_LARGE:
                continue
            for trial in (Trial(0, number) for number in range(_RUNS)):
                for want, got in piece.results(trial):
                    if piece.suits_any_size or not self._mismatch(end, want, got):
                        self._compare(end, want, got, trial)
                        self.shrunk.add(end)
                        break

    def _runs(self, op: Op) -> bool:
        return op in self.computed or op in self.new

    def _evaluate(self, op: Op, store: Store, trial: Trial) -> list[Array] | SnugnetError | None:
        """None if an input is missing, or the operator is beyond the reference."""
        taken = [store.take(value if value.data is not None else self.twin.get(value, value)) for value in op.inputs]
        arrays = [array for array in taken if array is not None]
        if len(arrays) < len(taken) or not (_can_run(op) or self._only_sizes(op)):
            return None
        try:
            if _can_run(op):
                return evaluate_op(op, arrays)
            sized = zip(op.outputs, op.infer([array.shape for array in arrays]), strict=True)
            return [trial.tensor(Value("", value.type.with_shape(shape)), least_value(value)) for value, shape in sized]
        except SnugnetError as error:
            return error

    def _settle(
        self, op: Op, results: list[Array] | SnugnetError | None, store: Store, genuine: set[Value], trial: Trial
    ) -> None:
        """Keep the outputs of a rewritten operator, or compare them if they end a region."""
        for index, value in enumerate(op.outputs):
            if value not in self.twin:
                if isinstance(results, list):
                    store.put(value, results[index])
                continue
            end = self.twin[value]
            want = store.take(end)
            if end in genuine and isinstance(results, SnugnetError):
                raise _failure(Difference(end.name, f"can no longer be computed ({results})", trial.title))
            if end in genuine and isinstance(results, list):
                self._compare(end, want, results[index], trial)

    def _compare(self, end: Value, want: Array | None, got: Array, trial: Trial) -> None:
        if want is None:
            return
        if detail := self._mismatch(end, want, got):
            raise _failure(Difference(end.name, detail, trial.title))
        self.passed.add(end)

    def _mismatch(self, end: Value, want: Array, got: Array) -> str | None:
        detail = mismatch(want, got, TOLERANCE)
        if detail and self.steps_allowed and end.quant is not None and want.shape == got.shape:
            return None if np.abs(want.astype(np.int64) - got).max() <= self.steps_allowed else detail
        return detail


def _is_same_data(first: Array | None, second: Array | None) -> bool:
    if first is None or second is None or (first.dtype, first.shape) != (second.dtype, second.shape):
        return False
    return first is second or np.array_equal(first, second) or first.tobytes() == second.tobytes()


def _origin(value: Value) -> Value:
    """The tensor of which this is a plain copy, or else itself."""
    while isinstance(op := value.producer, Identity) and op.input.quant == value.quant:
        value = op.input
    return value


def _can_run(op: Op) -> bool:
    return not _is_too_large(op) and refusal(op) is None


def _is_too_large(op: Op) -> bool:
    computed = (value for value in (*op.inputs, *op.outputs) if value.data is None)
    return _macs(op) > _MOST_MACS or any(known_product(value.shape) > _MOST_TENSOR_CELLS for value in computed)


def _macs(op: Op) -> int:
    return op.macs() if all(value.type.is_static for value in op.inputs[1:2]) else 0


def _obstacle(graph: Graph) -> str:
    """Why the whole graph is not run, or nothing."""
    for op in graph:
        if refusal(op):
            return f"snugnet cannot run {op.label}"
    weights = max((known_product(op.inputs[1].shape) for op in graph if _macs(op)), default=0)
    if sum(map(_macs, graph)) > _MOST_MACS or weights > _MOST_WEIGHTS or any(map(_is_too_large, graph)):
        return _TOO_LARGE
    return next((f"the rank of input {value.name!r} is not known" for value in graph.inputs if value.shape is None), "")
