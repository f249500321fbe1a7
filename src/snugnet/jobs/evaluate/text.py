"""Scores as text."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from snugnet.errors import printable
from snugnet.jobs.evaluate.intervals import Interval
from snugnet.jobs.evaluate.scores import Scores
from snugnet.wording import columns, counted, some_of

_TITLES = {"top1": "top-1", "top5": "top-5", "mean_iou": "mean IoU", "pixel_accuracy": "pixel accuracy"}
_WORST = 5


class Figure(NamedTuple):
    title: str
    value: float
    interval: Interval | None
    is_share: bool = True

    def number(self, value: float | None = None) -> str:
        value = self.value if value is None else value
        return f"{value:.2%}" if self.is_share else f"{value:.5g}"

    @property
    def range(self) -> str:
        return " to ".join(map(self.number, self.interval or ()))


def figures(scores: Scores) -> dict[str, Figure]:
    """One model's own."""
    shares = {name: value for name in _TITLES if (value := getattr(scores, name)) is not None}
    found = [Figure(_TITLES[name], value, scores.intervals.get(name)) for name, value in shares.items()]
    found += [Figure(printable(name), mean, scores.intervals.get(name), False) for name, mean in scores.metrics.items()]
    return {figure.title: figure for figure in found}


def comparisons(scores: Scores) -> list[Figure]:
    drop = f"drop in {'top-1' if scores.top1 is not None else 'mean IoU'}"
    named = (("agreement", "agreement", scores.agreement), ("drop", drop, scores.drop))
    return [Figure(title, value, scores.intervals.get(name)) for name, title, value in named if value is not None]


def class_name(index: int | None, label: str | None) -> str:
    return "no class" if index is None else printable(f"{index} {label}" if label else str(index))


def unit(scores: Scores) -> str:
    return "sample" if scores.mean_iou is None else "pixel"


def remarks(scores: Scores) -> Iterator[str]:
    if scores.lost is not None:
        lost = counted(scores.lost, "sample")
        yield f"Only the other model is right on {lost}, and only this one on {scores.gained:,}."
    if scores.ties:
        yield f"On {counted(scores.ties, 'sample')} several classes share the top score, and the first of them counts."


def as_text(scores: Scores) -> str:
    unread = f", and {len(scores.unreadable):,} that could not be read" if scores.unreadable else ""
    noise = [f"Signal to noise in output {name!r}: {db:.1f} dB." for name, db in scores.snr_db.items()]
    reasons = some_of([printable(each.reason) for each in scores.unreadable])
    parts = [
        [f"{counted(scores.count, 'sample')}{unread}."],
        _table(scores),
        [*noise, *remarks(scores)],
        _worst_classes(scores),
        _confusions(scores),
        ["Not read:", *(f"  {line}" for line in reasons)] if reasons else [],
    ]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _table(scores: Scores) -> list[str]:
    theirs = figures(scores.against) if scores.against else {}
    rows = [("", "model", "95% interval", *(("other", "95% interval") if theirs else ("", "")))]
    for figure in (*figures(scores).values(), *comparisons(scores)):
        other = theirs.get(figure.title)
        rows.append(
            (figure.title, figure.number(), figure.range, *((other.number(), other.range) if other else ("", "")))
        )
    return columns(rows, "<><><") if len(rows) > 1 else []


def _worst_classes(scores: Scores) -> list[str]:
    theirs = {each.index: f"{each.score:.1%}" for each in scores.against.classes} if scores.against else {}
    header = (
        "right" if scores.mean_iou is None else "IoU",
        "other" * bool(theirs),
        f"{unit(scores)}s",
        "worst classes",
    )
    rows = [
        (f"{each.score:.1%}", theirs.get(each.index, ""), f"{each.count:,}", class_name(each.index, each.label))
        for each in scores.classes[:_WORST]
        if each.score < 1
    ]
    return columns([header, *rows], ">>><") if rows else []


def _confusions(scores: Scores) -> list[str]:
    rows = [
        (
            f"{each.count:,}",
            class_name(each.true, each.true_label),
            class_name(each.predicted, each.predicted_label),
            printable(each.example),
        )
        for each in scores.confusions[:_WORST]
    ]
    return columns([(f"{unit(scores)}s", "of class", "taken for", "such as"), *rows], "><<<") if rows else []
