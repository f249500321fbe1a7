"""What an evaluation found."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, field
from typing import Any

from snugnet.data.labelled import Unreadable
from snugnet.jobs.evaluate.intervals import Interval


@dataclass(frozen=True)
class ClassScore:
    """`count` is its samples or pixels. `score` is the share of the samples that are right, or the pixels' IoU."""

    index: int
    label: str | None
    count: int
    score: float


@dataclass(frozen=True)
class Confusion:
    """`count` samples or pixels of the class `true` were taken for `predicted`, which is None if scores were NaN."""

    true: int
    true_label: str | None
    predicted: int | None
    predicted_label: str | None
    count: int
    example: str


@dataclass(frozen=True, repr=False)
class Scores:
    """Shares run from 0 to 1, over the `count` samples that could be read. What does not apply is None or empty."""

    count: int
    unreadable: tuple[Unreadable, ...] = ()
    top1: float | None = None
    top5: float | None = None
    mean_iou: float | None = None
    pixel_accuracy: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    """The means of the user's own."""
    agreement: float | None = None
    """The samples or pixels that get the same class from both models."""
    drop: float | None = None
    """The other model's top-1 or mean IoU, less this one's."""
    lost: int | None = None
    gained: int | None = None
    """The samples that only this model gets right. `lost` are those that only the other does."""
    snr_db: dict[str, float] = field(default_factory=dict)
    samples_by_snr_db: dict[int, int] = field(default_factory=dict)
    """How many samples have their noisiest output in each whole decibel."""
    intervals: dict[str, Interval] = field(default_factory=dict)
    """95% confidence, by the figures' names."""
    ties: int = 0
    """The samples whose top score several classes have."""
    classes: tuple[ClassScore, ...] = ()
    """Worst first."""
    confusions: tuple[Confusion, ...] = ()
    """Commonest first."""
    against: Scores | None = None
    """The other model's own scores."""
    warnings: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return dict(_plain(asdict(self)))

    def __repr__(self) -> str:
        names = ("count", "top1", "top5", "mean_iou", "agreement", "snr_db", "metrics")
        shown = (f"{name}={value!r}" for name in names if (value := getattr(self, name)) not in (None, {}))
        return f"<snugnet scores: {', '.join(shown)}>"


def _plain(thing: Any) -> Any:
    """As it will come back from JSON, which has no NaN."""
    if isinstance(thing, dict):
        return {str(key): _plain(value) for key, value in thing.items()}
    if isinstance(thing, list | tuple):
        return [_plain(each) for each in thing]
    return None if isinstance(thing, float) and not math.isfinite(thing) else thing
