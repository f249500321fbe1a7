"""Measuring a model's accuracy on labelled data, and how far it agrees with another model."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from itertools import chain, zip_longest
from typing import Any

from snugnet.data import Classes, PerChannel, Preprocessing, read_labels
from snugnet.data.heads import Head
from snugnet.data.labelled import Example, LabelledSet, Unreadable, read_labelled
from snugnet.data.truth import ClassIndex
from snugnet.errors import InputError
from snugnet.files import PathLike
from snugnet.ir import Model
from snugnet.jobs.arguments import require_model
from snugnet.jobs.evaluate.diagnosis import suspicions
from snugnet.jobs.evaluate.matching import find_heads, matched_inputs, matched_outputs, no_head_reason
from snugnet.jobs.evaluate.page import as_html
from snugnet.jobs.evaluate.scorer import Case, Scorer, Subject
from snugnet.jobs.evaluate.scores import Scores
from snugnet.jobs.evaluate.tally import Metric, Tally
from snugnet.jobs.evaluate.text import as_text
from snugnet.jobs.evaluate.thresholds import Thresholds
from snugnet.jobs.evaluate.workers import outcomes
from snugnet.progress import track
from snugnet.runtime import Session

__all__ = ["Evaluation", "Thresholds", "evaluate"]


_MOST_JOBS = 1024


class Evaluation(Scores):
    """Scores that print as the command's text."""

    def to_html(self, title: str = "model", other: str = "the other model") -> str:
        """One page with charts, which works offline."""
        return as_html(self, title, other)

    def __str__(self) -> str:
        return as_text(self)


def evaluate(
    model: Model,
    data: Any,
    *,
    against: Model | None = None,
    metric: Metric | Mapping[str, Metric] | None = None,
    labels: PathLike | Sequence[str] | None = None,
    label_offset: int = 0,
    scores: str | None = None,
    mean: PerChannel = None,
    std: PerChannel = None,
    resize: int | None = None,
    crop: int | None = None,
    interpolation: str = "bilinear",
    sample_rate: int | None = None,
    jobs: int = 1,
    executor: Executor | None = None,
    threads: int = 1,
    arithmetic: str | None = None,
    min_top1: float | None = None,
    min_top5: float | None = None,
    min_iou: float | None = None,
    min_agreement: float | None = None,
    min_snr: float | None = None,
    max_drop: float | None = None,
    max_unreadable: int | None = None,
) -> Evaluation:
    """Run the model on each sample of `data`, and score its answers by the labels and by the model `against`.

    `data` is a folder with a folder for each class, a folder with `images` and `masks`, a list of files and labels, a
    .npz file, a tuple of all inputs and all labels, or any iterable of (input, label) pairs or of batches of them. The
    tuple may also hold a folder, and a list or a folder of masks.
    `labels` names the model's classes, `label_offset` is added to each class number, and `scores` names the output
    that holds the classes if there are several. `mean` to `interpolation` prepare images, as in `run`.

    `metric(outputs, label)` gets one sample's dequantised outputs, and gives a number or numbers by name, whose means
    are reported. It is called in this process, in the data's order. `jobs` processes run the model, or else the workers
    of `executor`, and then `jobs` says about how many it has.

    Raises VerificationError if one of the thresholds from `min_top1` on does not hold.
    """
    thresholds = Thresholds(min_top1, min_top5, min_iou, min_agreement, min_snr, max_drop, max_unreadable)
    result = measure(
        [model] if against is None else [model, against],
        data,
        Preprocessing(mean, std, resize, crop, interpolation, sample_rate),
        thresholds,
        metric=metric,
        labels=labels,
        label_offset=label_offset,
        scores=scores,
        jobs=jobs,
        executor=executor,
        threads=threads,
        arithmetic=arithmetic,
    )
    for line in result.warnings:
        warnings.warn(line, stacklevel=2)
    thresholds.require(result)
    return result


def measure(
    models: Sequence[Model],
    data: Any,
    preprocessing: Preprocessing,
    thresholds: Thresholds,
    *,
    labels: PathLike | Sequence[str] | None,
    label_offset: int,
    scores: str | None,
    jobs: int,
    threads: int,
    arithmetic: str | None,
    metric: Metric | Mapping[str, Metric] | None = None,
    executor: Executor | None = None,
) -> Evaluation:
    """As `evaluate`, but the thresholds are only checked to apply, so that a caller can show the result first."""
    for model in models:
        require_model(model, "evaluate")
    metrics = _checked(metric, jobs, executor, label_offset)
    graphs = [model.graph for model in models]
    inputs, pairs = matched_inputs(graphs), matched_outputs(graphs)
    heads = find_heads(graphs, pairs, scores, 0 if labels is None else len(read_labels(labels)))
    head = heads[0] if heads else None
    names = {} if labels is None else read_labels(labels, Classes(head.kind, head.classes) if head else None)

    found = read_labelled(data, graphs[0].inputs, has_masks=head is not None and head.kind == "segmenter")
    leading, first = _up_to_first(found, data)
    index, is_scored = _labelling(first, found, head, names, label_offset, bool(metrics), compares=len(models) > 1)
    if not (is_scored or metrics or len(models) > 1):
        if first.label is not None:
            raise InputError(no_head_reason(graphs[0]))
        raise InputError("the data has no labels, and there is no model to compare with; see 'snugnet evaluate --help'")
    if head and head.is_guess and not is_scored:
        head, heads = None, []
    if len(models) > 1 and not (pairs or heads or metrics):
        raise InputError("the two models have no outputs of the same size, so they cannot be compared")
    thresholds.check_apply(head, is_scored, len(models) > 1, bool(pairs))

    cases = (_case(each, index, is_scored) for each in chain(leading, found.examples))
    tally = Tally(head, is_scored, len(models), metrics, [graphs[0].outputs[ours].name for ours, _ in pairs])
    with contextlib.ExitStack() as stack:
        sessions = [stack.enter_context(Session(model, threads, arithmetic)) for model in models]
        subjects = [Subject.of(*each) for each in zip_longest(sessions, graphs, inputs, heads)]
        scorer = Scorer(subjects, pairs, preprocessing, label_offset, keeps_outputs=bool(metrics))
        stream = stack.enter_context(contextlib.closing(outcomes(scorer, cases, jobs, executor)))
        for case, outcome in track(stream, "Evaluating", found.count):
            tally.add(case, outcome)
    result = tally.scores(index.names if index else names)
    if not result.count:
        raise _nothing_read(result.unreadable, data)
    other = result.against and Evaluation(**vars(result.against))
    return Evaluation(**vars(replace(result, against=other, warnings=(*result.warnings, *suspicions(result, head)))))


def _checked(metric: Any, jobs: object, executor: object, label_offset: object) -> dict[str, Metric]:
    if not isinstance(jobs, int) or not 1 <= jobs <= _MOST_JOBS:
        raise InputError(f"jobs must be a whole number from 1 to {_MOST_JOBS}, not {jobs!r}")
    if executor is not None and not hasattr(executor, "submit"):
        raise InputError(f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}")
    if not isinstance(label_offset, int):
        raise InputError(f"label_offset must be a whole number, not {label_offset!r}")
    name = getattr(metric, "__name__", "")
    metrics = metric if isinstance(metric, Mapping) else {name if name.isidentifier() else "metric": metric}
    if metric is not None and not all(map(callable, metrics.values())):
        raise InputError("metric must be a function of the outputs and the label, or such functions by name")
    return {} if metric is None else dict(metrics)


def _up_to_first(found: LabelledSet, data: object) -> tuple[list[Example | Unreadable], Example]:
    """The first sample that can be read tells whether there are labels."""
    unreadable: list[Unreadable] = []
    for each in found.examples:
        if isinstance(each, Example):
            return [*unreadable, each], each
        unreadable.append(each)
    raise _nothing_read(unreadable, data)


def _nothing_read(unreadable: Sequence[Unreadable], data: object) -> InputError:
    if unreadable:
        return InputError(f"none of the {len(unreadable):,} samples can be read; the first: {unreadable[0].reason}")
    return InputError(f"{data if hasattr(data, '__fspath__') or isinstance(data, str) else 'the data'} has no samples")


def _labelling(
    first: Example,
    found: LabelledSet,
    head: Head | None,
    names: Mapping[int, str],
    offset: int,
    has_metric: bool,
    compares: bool,
) -> tuple[ClassIndex | None, bool]:
    """What turns labels into classes, and whether they are scored. Other labels may suit a user's metric."""
    if head is None or first.label is None or (has_metric and head.is_guess):
        if head is None and first.label is not None and compares and not has_metric:
            warnings.warn("the model's outputs do not read as classes, so the labels are not used", stacklevel=4)
        return None, False
    if head.kind == "segmenter":
        return None, True
    try:
        index = ClassIndex(head.classes, names, found.texts, offset)
        index.of(first.label, first.name)
    except InputError as error:
        if not has_metric:
            raise
        if isinstance(first.label, str):
            warnings.warn(f"only your metric gets the labels: {error}", stacklevel=4)
        return None, False
    return index, True


def _case(example: Example | Unreadable, index: ClassIndex | None, is_scored: bool) -> Case | Unreadable:
    if isinstance(example, Unreadable):
        return example
    if is_scored and example.label is None:
        return Unreadable(example.name, f"{example.name} has no label")
    label = index.of(example.label, example.name) if index else example.label
    return Case(example.name, example.parts, label if is_scored else None, label)
