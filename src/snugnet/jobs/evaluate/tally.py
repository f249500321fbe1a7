"""Adding up the samples' outcomes."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from snugnet.data.heads import NO_CLASS, Head
from snugnet.data.labelled import Unreadable
from snugnet.errors import InputError
from snugnet.ir import Array
from snugnet.jobs.evaluate import intervals
from snugnet.jobs.evaluate.intervals import GroupedSums, Interval
from snugnet.jobs.evaluate.noise import decibels
from snugnet.jobs.evaluate.scorer import Case, Outcome, Verdict
from snugnet.jobs.evaluate.scores import ClassScore, Confusion, Scores
from snugnet.wording import counted

Metric = Callable[[list[Array], Any], Any]
_Estimates = dict[str, tuple[float, Interval | None]]

_MOST_WARNINGS = 10


class Tally:
    def __init__(
        self, head: Head | None, is_scored: bool, models: int, metrics: Mapping[str, Metric], outputs: Sequence[str]
    ) -> None:
        """`outputs` name those that the two models have in common."""
        self._head, self._outputs = head, outputs
        self._count = self._lost = self._gained = 0
        self._unreadable: list[Unreadable] = []
        self._warnings: dict[str, None] = {}
        self._records = [_Record(metrics) for _ in range(models)]
        is_masked = head is not None and head.kind == "segmenter" and is_scored
        self._pixels = GroupedSums((models, 3, head.classes)) if head and is_masked else None
        """For each model and class: the pixels that are rightly it, that truly are, and that are said to be."""
        self._agreed = GroupedSums((2,))
        self._energies = np.zeros((len(outputs), 2))
        self._sample_db: Counter[int] = Counter()

    def add(self, case: Case | Unreadable, outcome: Outcome | None) -> None:
        if isinstance(case, Unreadable) or outcome is None or outcome.problem:
            problem = case if isinstance(case, Unreadable) else Unreadable(case.name, str(outcome and outcome.problem))
            self._unreadable.append(problem)
            return
        self._count += 1
        self._warnings.update(dict.fromkeys(outcome.warnings if len(self._warnings) < _MOST_WARNINGS else ()))
        for record, verdict in zip(self._records, outcome.verdicts, strict=False):
            record.add_verdict(verdict, case.name)
        for record, outputs in zip(self._records, outcome.outputs, strict=False):
            record.add_metrics(outputs, case.label if outcome.mask is None else outcome.mask, case.name)
        if self._pixels and self._head:
            self._pixels.add(np.array([_by_class(each.confusions, self._head.classes) for each in outcome.verdicts]))
        elif len(outcome.verdicts) > 1:
            ours, theirs = (any(true == said for true, said in each.confusions) for each in outcome.verdicts)
            self._lost += theirs and not ours
            self._gained += ours and not theirs
        if outcome.agreed:
            self._agreed.add(list(outcome.agreed))
        if outcome.energies:
            self._energies += outcome.energies
            self._sample_db[math.floor(min(decibels(*each) for each in outcome.energies))] += 1

    def scores(self, names: Mapping[int, str]) -> Scores:
        unreadable, lines = tuple(self._unreadable), list(self._warnings)
        if not self._count:
            return Scores(0, unreadable)
        if unreadable:
            lines.append(f"{counted(len(unreadable), 'sample')} could not be read; the first: {unreadable[0].reason}")
        result, *others = (self._of_model(index, names) for index in range(len(self._records)))
        result = replace(result, unreadable=unreadable, warnings=tuple(lines))
        return self._compared(result, others[0]) if others else result

    def _of_model(self, index: int, names: Mapping[int, str]) -> Scores:
        record, head, found = self._records[index], self._head, _Estimates()
        result = Scores(self._count, ties=record.ties)
        if head and record.confusions:
            right, true, said = _by_class(record.confusions, head.classes)
            whole = true + said - right if self._pixels else true
            rows = [
                ClassScore(n, names.get(n), int(true[n]), float(right[n] / whole[n]))
                for n in np.flatnonzero(whole).tolist()
            ]
            wrong = [
                Confusion(a, names.get(a), None if b == NO_CLASS else b, names.get(b), n, record.examples[a, b])
                for (a, b), n in record.confusions.most_common()
                if a != b
            ]
            worst_first = sorted(rows, key=lambda row: (row.score, -row.count))
            result = replace(result, classes=tuple(worst_first), confusions=tuple(wrong))
            if self._pixels:
                found["mean_iou"] = _as_share(self._pixels.estimate(lambda sums: _mean_iou(sums[index])))
                found["pixel_accuracy"] = _as_share(
                    self._pixels.estimate(lambda s: s[index, 0].sum() / s[index, 1].sum())
                )
            else:
                found["top1"] = _share(int(right.sum()), self._count)
                if head.axis is not None:
                    found["top5"] = _share(record.in_top5, self._count)
        own = {name: sums.estimate(_ratio) for name, sums in record.means.items()}
        return _with(
            replace(
                result,
                metrics={name: value for name, (value, _) in own.items()},
                intervals={name: interval for name, (_, interval) in own.items() if interval},
            ),
            found,
        )

    def _compared(self, result: Scores, other: Scores) -> Scores:
        found = _Estimates()
        if self._head and self._agreed.count:
            if self._head.kind == "segmenter":
                found["agreement"] = _as_share(self._agreed.estimate(_ratio))
            else:
                found["agreement"] = _share(round(self._agreed.estimate(lambda sums: sums[0])[0]), self._count)
        if self._pixels and result.mean_iou is not None:
            found["drop"] = self._pixels.estimate(lambda sums: _mean_iou(sums[1]) - _mean_iou(sums[0]))
        elif result.top1 is not None:
            interval = intervals.of_paired_drop(self._lost, self._gained, self._count)
            found["drop"] = (self._lost - self._gained) / self._count, interval
            result = replace(result, lost=self._lost, gained=self._gained)
        snr_db: dict[str, float] = {}
        for index, (name, energies) in enumerate(zip(self._outputs, self._energies, strict=True)):
            snr_db[f"{name}:{index}" if name in snr_db else name] = decibels(*energies)
        histogram = dict(sorted(self._sample_db.items()))
        return _with(replace(result, against=other, snr_db=snr_db, samples_by_snr_db=histogram), found)


class _Record:
    """Of one model."""

    def __init__(self, metrics: Mapping[str, Metric]) -> None:
        self._metrics = metrics
        self.confusions: Counter[tuple[int, int]] = Counter()
        self.examples: dict[tuple[int, int], str] = {}
        self.in_top5 = self.ties = 0
        self.means: dict[str, GroupedSums] = defaultdict(lambda: GroupedSums((2,)))

    def add_verdict(self, verdict: Verdict, name: str) -> None:
        self.confusions.update(verdict.confusions)
        for pair in verdict.confusions:
            self.examples.setdefault(pair, name)
        self.in_top5 += verdict.rank is not None and verdict.rank < 5
        self.ties += verdict.is_tied

    def add_metrics(self, outputs: list[Array], label: Any, sample: str) -> None:
        for own_name, metric in self._metrics.items():
            result = metric(outputs, label)
            for name, number in result.items() if isinstance(result, Mapping) else [(own_name, result)]:
                try:
                    if number is not None:
                        self.means[str(name)].add([float(np.asarray(number).item()), 1])
                except (TypeError, ValueError):
                    raise InputError(f"the metric {name!r} gave {number!r} for {sample}, not one number") from None


def _with(scores: Scores, estimates: _Estimates) -> Scores:
    values: dict[str, Any] = {name: value for name, (value, _) in estimates.items()}
    known = {name: interval for name, (_, interval) in estimates.items() if interval}
    return replace(scores, **values, intervals=scores.intervals | known)


def _by_class(confusions: Mapping[tuple[int, int], int], classes: int) -> Array:
    sums = np.zeros((3, classes))
    for (true, said), count in confusions.items():
        sums[0, true] += count * (true == said)
        sums[1, true] += count
        if said != NO_CLASS:
            sums[2, said] += count
    return sums


def _mean_iou(sums: Array) -> float:
    """Over the classes that are in a mask or in an answer."""
    right, true, said = sums
    union = true + said - right
    return float(np.sum(right[union > 0] / union[union > 0]) / np.sum(union > 0))


def _ratio(sums: Array) -> float:
    return float(sums[0] / sums[1])


def _share(hits: int, count: int) -> tuple[float, Interval]:
    return hits / count, intervals.of_share(hits, count)


def _as_share(estimate: tuple[float, Interval | None]) -> tuple[float, Interval | None]:
    value, interval = estimate
    return value, interval and (max(interval[0], 0.0), min(interval[1], 1.0))
