"""The rewrites that change numbers, and by how much they did."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from snugnet.data import Preprocessing, Source, read_samples
from snugnet.data.feeding import feed
from snugnet.data.heads import head_of
from snugnet.errors import UnsupportedError
from snugnet.ir import Array, Model, Value
from snugnet.jobs.evaluate.noise import decibels, energies
from snugnet.passes.affine import fold_batch_norm
from snugnet.passes.approximate.batch_norms import approximate_batch_norm
from snugnet.passes.approximate.resizes import resize_by_bands, resize_by_planes
from snugnet.passes.approximate.tails import quantise_tail, requantise_directly
from snugnet.passes.constants import FILE_CONSTANT_RULES
from snugnet.passes.engine import Rule, Trace, apply_rules
from snugnet.progress import track
from snugnet.reference.quantization import dequantize
from snugnet.runtime import Session
from snugnet.targets.choice import Chooser
from snugnet.targets.fitting import Fitting
from snugnet.targets.rewrites import Rewrite
from snugnet.verification.trials import Trial
from snugnet.wording import counted

_RESIZES = [Rewrite(resize_by_bands), Rewrite(resize_by_planes)]
_INEXACT = {
    each.name
    for each in (approximate_batch_norm, quantise_tail, requantise_directly, resize_by_bands, resize_by_planes)
}
_NOISE_RUNS = 4


@dataclass(frozen=True)
class Change:
    """Of one output. `snr_db` and `largest` are None for one that holds classes, and `same_class` for most others."""

    name: str
    equal: float
    """The share of its values that are as they were."""
    largest: float | None
    snr_db: float | None
    same_class: float | None

    def __str__(self) -> str:
        parts = [] if self.same_class is None else [f"{self.same_class:.2%} of the classes stay"]
        if self.snr_db is not None:
            parts += [f"{self.snr_db:.1f} dB", f"off by at most {self.largest:.4g}"]
        if self.snr_db is not None or not parts:
            parts.append(f"{self.equal:.2%} of the values stay")
        return f"output {self.name!r}: {', '.join(parts)}"


@dataclass(frozen=True)
class Approximation:
    operators: tuple[str, ...]
    """Those whose numbers changed."""
    samples: int = 0
    is_made_up: bool = False
    outputs: tuple[Change, ...] = ()
    unmeasured: str | None = None
    """Why there is no measurement."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        if not self.operators:
            return "Nothing was approximated."
        more = f" and {len(self.operators) - 3:,} more" if len(self.operators) > 3 else ""
        what = f"Approximated {', '.join(self.operators[:3])}{more}."
        if self.unmeasured:
            return f"{what}\nThe difference could not be measured: {self.unmeasured}."
        data = counted(self.samples, "sample") + " of noise (real ones, by --input, say more)" * self.is_made_up
        return "\n".join([what, f"Against the original, on {data}:", *(f"  {each}" for each in self.outputs)])


def approximated(model: Model, fitting: Fitting) -> tuple[Model, Trace]:
    """A copy with the approximations, or the model itself if there are none. Exact rewrites then start from it."""
    result, trace = model.copy(), Trace()
    # In ONNX a quantised operator is spelt as a float one, and a runtime has floats.
    tails: list[Rule[Any]] = [quantise_tail, requantise_directly] if model.format == "tflite" else []
    for graph in result.graphs():
        apply_rules(graph, [*FILE_CONSTANT_RULES, fold_batch_norm, approximate_batch_norm, *tails], trace)
        if fitting.target.has_npu:
            Chooser(fitting.target, model.format, fitting.saves_memory).rewrite(graph, _RESIZES, trace)
    return (result, trace) if _operators(trace) else (model, Trace())


def _operators(trace: Trace) -> tuple[str, ...]:
    return tuple(dict.fromkeys(event.operator for event in trace.applied if event.rule in _INEXACT))


def measured(given: Model, result: Model, trace: Trace, input: Source | None, images: Preprocessing) -> Approximation:
    if not (operators := _operators(trace)):
        return Approximation(())
    meters = [_Meter(given, place, value) for place, value in enumerate(result.graph.outputs)]
    count = 0
    try:
        with Session(given) as before, Session(result) as after:
            for arrays in track(_samples(given, input, images), "Measuring"):
                # `quantized_io` may have changed the inputs' types.
                ends = zip(arrays, given.graph.inputs, result.graph.inputs, strict=True)
                fed = [feed(array, "a sample", values, Preprocessing(), warnings.warn)[0][1] for array, *values in ends]
                for meter, want, got in zip(meters, before.run(arrays), after.run(fed), strict=True):
                    meter.add(want, got)
                count += 1
    except UnsupportedError as error:
        return Approximation(operators, unmeasured=str(error))
    return Approximation(operators, count, input is None, tuple(meter.change() for meter in meters))


def _samples(model: Model, input: Source | None, images: Preprocessing) -> Iterator[list[Array]]:
    inputs = model.graph.inputs
    if input is None:
        return (list(map(Trial(seed, 0).tensor, inputs)) for seed in range(_NOISE_RUNS))
    return (sample.arrays for sample in read_samples(input, inputs, images))


class _Meter:
    def __init__(self, given: Model, place: int, new: Value) -> None:
        self._old, self._new = given.graph.outputs[place], new
        head = head_of(given.graph, place) if given.graph.inputs and (new.shape or (1,))[0] == 1 else None
        self._head = head if head and not head.is_guess and len(given.graph.outputs) == 1 else None
        self._energies, self._cells, self._classes = np.zeros((3, 2))
        self._largest = 0.0

    def add(self, want: Array, got: Array) -> None:
        want, got = dequantize(self._old, want), dequantize(self._new, got)
        self._cells += int(np.count_nonzero(want == got)), want.size
        self._energies += energies(want, got)
        with np.errstate(invalid="ignore"):
            self._largest = max(self._largest, float(np.nan_to_num(np.abs(want - got)).max(initial=0)))
        if self._head:
            same = self._head.answers(want) == self._head.answers(got)
            self._classes += np.count_nonzero(same), same.size

    def change(self) -> Change:
        is_amount = self._old.dtype.kind == "f" or self._old.quant is not None
        equal, same = (float(part / whole) if whole else None for part, whole in (self._cells, self._classes))
        largest, db = (self._largest, decibels(*self._energies)) if is_amount else (None, None)
        return Change(self._old.name, 1.0 if equal is None else equal, largest, db, same)
