"""What a user requires of the scores."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from numbers import Real

from snugnet.data.heads import Head
from snugnet.errors import InputError, VerificationError
from snugnet.jobs.evaluate.scores import Scores
from snugnet.wording import counted


@dataclass(frozen=True)
class Thresholds:
    """With any of them, no sample may be unreadable unless `max_unreadable` allows it."""

    min_top1: float | None = None
    min_top5: float | None = None
    min_iou: float | None = None
    min_agreement: float | None = None
    min_snr: float | None = None
    max_drop: float | None = None
    max_unreadable: int | None = None

    def __post_init__(self) -> None:
        for name, limit in self._stated().items():
            if not isinstance(limit, Real) or not math.isfinite(limit):
                raise InputError(f"{name} must be a number, not {limit!r}")
            if name == "max_unreadable" and limit < 0:
                raise InputError(f"{name} must be 0 or more, not {limit}")
            # A drop of 1 would allow anything, and whoever writes it means one point.
            is_share = 0 <= limit < 1 or (limit == 1 and name != "max_drop")
            if name not in ("min_snr", "max_unreadable") and not is_share:
                raise InputError(f"{name} is a share, not {limit:g}; for {limit:g}% give {limit / 100:g}")

    def _stated(self) -> dict[str, float]:
        return {each.name: limit for each in fields(self) if (limit := getattr(self, each.name)) is not None}

    def check_apply(self, head: Head | None, is_scored: bool, compares: bool, has_noise: bool) -> None:
        """Before the work, refuse a threshold on a figure that there will not be."""
        kind = head.kind if head and is_scored else None
        needs = {
            "min_top1": (kind == "classifier", "a classifier and labels"),
            "min_top5": (kind == "classifier" and head and head.axis is not None, "a score for each class, and labels"),
            "min_iou": (kind == "segmenter", "a segmenter and masks"),
            "min_agreement": (compares and head, "outputs that read as classes, and a model to compare against"),
            "min_snr": (has_noise, "a model to compare against, with outputs of the same size"),
            "max_drop": (compares and kind, "labels, and a model to compare against"),
        }
        for name, (holds, need) in needs.items():
            if name in self._stated() and not holds:
                raise InputError(f"{name} needs {need}")

    def failures(self, scores: Scores) -> list[str]:
        shares = {
            "top-1": (scores.top1, self.min_top1),
            "top-5": (scores.top5, self.min_top5),
            "mean IoU": (scores.mean_iou, self.min_iou),
            "agreement": (scores.agreement, self.min_agreement),
        }
        found = [
            f"{name} is {_percent(value or 0)}, below {_percent(limit)}"
            for name, (value, limit) in shares.items()
            if limit is not None and (value or 0) < limit
        ]
        if self.max_drop is not None and (scores.drop or 0) > self.max_drop:
            found.append(f"the drop is {_percent(scores.drop or 0)}, above {_percent(self.max_drop)}")
        for name, db in scores.snr_db.items():
            if self.min_snr is not None and db < self.min_snr:
                found.append(f"output {name!r} has {db:.2f} dB, below {self.min_snr:g}")
        if self._stated() and len(scores.unreadable) > (self.max_unreadable or 0):
            count, allowed = counted(len(scores.unreadable), "sample"), self.max_unreadable or 0
            found.append(f"{count} could not be read, and --max-unreadable allows {allowed}")
        return found

    def require(self, scores: Scores) -> None:
        if failures := self.failures(scores):
            raise VerificationError("; ".join(failures))


def _percent(share: float) -> str:
    return f"{100 * share:.5g}%"
