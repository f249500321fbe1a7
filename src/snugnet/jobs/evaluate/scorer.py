"""Running the models on one sample. All of it pickles, so that it can be done anywhere."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from snugnet.data import Preprocessing
from snugnet.data.arrays import StrayFileError, long_sizes
from snugnet.data.feeding import feed, layout_of, turnings
from snugnet.data.heads import NO_CLASS, Head
from snugnet.data.images import Frame
from snugnet.data.truth import UNSCORED, read_mask
from snugnet.errors import InputError
from snugnet.ir import Array, Graph, Value
from snugnet.jobs.evaluate.matching import Pairs
from snugnet.jobs.evaluate.noise import energies
from snugnet.reference.quantization import dequantize
from snugnet.runtime import Session


@dataclass(frozen=True)
class Case:
    """`truth` is a class or a mask to score by. `label` is for the user's metric, and stays in the calling process."""

    name: str
    parts: tuple[Any, ...]
    truth: Any
    label: Any = None


@dataclass(frozen=True)
class Verdict:
    """One model's answer beside the truth."""

    confusions: dict[tuple[int, int], int]
    """How many samples or pixels of each true class got each answer."""
    rank: int | None = None
    """How many classes come before the true one."""
    is_tied: bool = False


@dataclass
class Outcome:
    problem: str | None = None
    warnings: list[str] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    agreed: tuple[int, int] | None = None
    """The samples or pixels on which the models agree, and all of them."""
    energies: list[tuple[float, float]] = field(default_factory=list)
    """The signal and the noise of each pair of outputs."""
    outputs: list[list[Array]] = field(default_factory=list)
    mask: Array | None = None


@dataclass(frozen=True)
class Subject:
    """A model. `inputs` are in the first model's order, and `places` say where this one has them."""

    session: Session
    inputs: list[Value]
    places: list[int]
    outputs: list[Value]
    head: Head | None

    @classmethod
    def of(cls, session: Session, graph: Graph, places: list[int], head: Head | None) -> Subject:
        inputs, outputs = ([Value(v.name, v.type) for v in values] for values in (graph.inputs, graph.outputs))
        return cls(session, [inputs[place] for place in places], places, outputs, head)

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        """The outputs' real values. No sample sees the state that another has left."""
        self.session.reset()
        results = self.session.run([arrays[self.places.index(n)] for n in range(len(arrays))])
        return [a if v.quant is None else dequantize(v, a) for v, a in zip(self.outputs, results, strict=True)]


@dataclass(frozen=True)
class Scorer:
    subjects: list[Subject]
    pairs: Pairs
    preprocessing: Preprocessing
    label_offset: int
    keeps_outputs: bool

    def score(self, case: Case) -> Outcome:
        outcome, head = Outcome(), self.subjects[0].head
        warn, truth = outcome.warnings.append, case.truth
        try:
            ends = zip(*(subject.inputs for subject in self.subjects), strict=True)
            fed = [feed(p, case.name, v, self.preprocessing, warn) for p, v in zip(case.parts, ends, strict=True)]
            if truth is not None and head and head.kind == "segmenter":
                truth = _seen(read_mask(truth, case.name, head.classes, self.label_offset, warn), fed[0][1])
                outcome.mask = truth if self.keeps_outputs else None
        except StrayFileError as error:
            return Outcome(str(error))

        outputs = [subject.run([arrays[n] for arrays, _ in fed]) for n, subject in enumerate(self.subjects)]
        heads = [
            (each.head, reals[each.head.output])
            for each, reals in zip(self.subjects, outputs, strict=True)
            if each.head
        ]
        answers = [head.answers(reals) for head, reals in heads]
        if truth is not None:
            outcome.verdicts = [_verdict(*each, answer, truth) for each, answer in zip(heads, answers, strict=True)]
        if len(answers) > 1:
            same = (answers[0] == _enlarged(answers[1], answers[0].shape)) & (answers[0] != NO_CLASS)
            outcome.agreed = int(same.sum()), same.size
        outcome.energies = [self._energies(outputs[0][a], outputs[1][b], a) for a, b in self.pairs]
        outcome.outputs = outputs if self.keeps_outputs else []
        return outcome

    def _energies(self, ours: Array, theirs: Array, output: int) -> tuple[float, float]:
        first, second = (layout_of(subject.inputs[0]) for subject in self.subjects)
        forms = [theirs, *turnings(theirs)]
        if first and second and first.channels_last != second.channels_last and theirs.ndim == 4:
            # A cube fits either way, and then the inputs tell.
            forms.insert(0, forms[1 if first.channels_last else 2])
        fitting = next((form for form in forms if long_sizes(form.shape) == long_sizes(ours.shape)), None)
        if fitting is None:
            name, shapes = self.subjects[0].outputs[output].name, f"{list(ours.shape)} and {list(theirs.shape)}"
            raise InputError(f"output {name!r} cannot be compared, as its shapes in the two models are {shapes}")
        return energies(fitting, ours)


def _verdict(head: Head, reals: Array, answer: Array, truth: Any) -> Verdict:
    if head.kind == "segmenter":
        scored = truth != UNSCORED
        base = head.classes + 1
        codes, counts = np.unique(truth[scored] * base + _enlarged(answer, truth.shape)[scored] + 1, return_counts=True)
        return Verdict({(c // base, c % base - 1): n for c, n in zip(codes.tolist(), counts.tolist(), strict=True)})
    confusions = {(truth, int(answer)): 1}
    if head.axis is None or answer == NO_CLASS:
        return Verdict(confusions)
    scores = reals.reshape(-1)
    rank = np.count_nonzero(scores > scores[truth]) + np.count_nonzero(scores[:truth] == scores[truth])
    return Verdict(confusions, int(rank), bool(np.count_nonzero(scores == scores[answer]) > 1))


def _seen(mask: Array, frame: Frame | None) -> Array:
    """The part of a mask that lies in the model's view of its image, at the mask's own resolution."""
    if frame is None:
        return mask
    left, top, right, bottom = (
        round(edge * size / scaled)
        for edge, size, scaled in zip(frame.cut, mask.shape[::-1] * 2, frame.scaled * 2, strict=True)
    )
    return mask[top:bottom, left:right]


def _enlarged(answer: Array, shape: tuple[int, ...]) -> Array:
    """Each pixel takes the answer that covers its centre."""
    if answer.shape == shape:
        return answer
    return answer[
        np.ix_(*((2 * np.arange(n) + 1) * own // (2 * n) for own, n in zip(answer.shape, shape, strict=True)))
    ]
