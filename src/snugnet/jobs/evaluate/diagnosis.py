"""Signs that a low score comes from the labels or the preprocessing, and not from the model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from snugnet.data.heads import Head
from snugnet.jobs.evaluate.scores import Scores
from snugnet.wording import counted

_FEWEST_SAMPLES = 20


def suspicions(scores: Scores, head: Head | None) -> Iterator[str]:
    if unanswered := sum(each.count for each in scores.confusions if each.predicted is None):
        what = counted(unanswered, "sample" if scores.top1 is not None else "pixel")
        yield f"the model gave NaN or no class for {what}, which count as wrong"
    if head is None or scores.top1 is None or scores.count < _FEWEST_SAMPLES:
        return
    wrong = [(each.true, each.predicted, each.count) for each in scores.confusions if each.predicted is not None]
    far_more = max(2 * scores.top1, 1.5 / head.classes, 0.25) * scores.count
    for step in (1, -1):
        shifted = sum(count for true, said, count in wrong if said == true + step)
        if shifted > far_more and head.classes > 3:
            yield f"{shifted / scores.count:.0%} of the answers are the label {step:+}; try --label-offset {step}"
            return
    # Each class takes its commonest answer that no other has taken. One sample of a class would prove nothing.
    taken: dict[int, int] = {}
    right = [(each.index, each.index, round(each.score * each.count)) for each in scores.classes]
    matched: Counter[int] = Counter()
    for true, said, count in sorted(wrong + right, key=lambda entry: -entry[2]):
        if count > 2 and true not in matched and said not in taken:
            taken[said], matched[true] = true, count
    if matched.total() > max(far_more, 0.5 * scores.count):
        share = matched.total() / scores.count
        yield f"with the classes in another order {share:.0%} would be right; --labels gives the model's order"
    elif scores.intervals["top1"][0] <= 1 / head.classes:
        yield "top-1 is no better than chance; check --mean and --std, and the order of the classes"
