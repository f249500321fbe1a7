"""Files that name a model's classes, one on each line, and fitting such names to a model."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from snugnet import files
from snugnet.errors import InputError

_INDEXED = re.compile(r"\{?\s*(\d{1,9})(?:\s*[:,;)=]\s*|\.?\s+)(.+)")
_QUOTED = re.compile(r"""(["'])(.*)\1[,}]?""")
_BACKGROUND = re.compile(r"[_<(]*(back_?ground|bg|dummy|none|unlabell?ed|\?+)[_>)]*", re.IGNORECASE)
IMAGENET_CLASSES = 1000


@dataclass(frozen=True)
class Classes:
    """What a model tells apart. `omits_background` says that it scores a background, but does not number it."""

    kind: Literal["classifier", "detector", "segmenter"]
    count: int
    omits_background: bool = False


def read_labels(source: files.PathLike | Sequence[str], classes: Classes | None = None) -> dict[int, str]:
    """Each class's name by its index, which is its line's unless every line starts with an index of its own.

    A list with a background class too many or too few is shifted to fit `classes`.
    """
    if isinstance(source, Sequence) and not isinstance(source, str):
        origin, labels, strict = "the list", dict(enumerate(source)), False
    else:
        origin, labels, strict = str(source), _parsed(source, classes.count if classes else None), True
    if classes is None or not labels:
        return labels

    labels = _shifted(labels, classes)
    count = max(labels, default=-1) + 1
    # A segmenter's list often ends in names for pixels that are not scored, such as "void".
    if len(labels) == count < classes.count or (count > classes.count and classes.kind != "segmenter"):
        problem = f"{origin} has {count} labels, but the model has {classes.count} classes"
        # A detector or a segmenter that is tuned to a few classes often keeps the outputs of the rest.
        if strict and classes.kind == "classifier":
            raise InputError(problem)
        warnings.warn(f"{problem}; the names may be wrong", stacklevel=2)
    return labels


def _parsed(path: files.PathLike, classes: int | None) -> dict[int, str]:
    lines = [line.strip() for line in files.read_text(path).rstrip().splitlines()]
    filled = [line for line in lines if line]
    if not filled:
        raise InputError(f"{path} holds no labels")
    # Blank lines stand for classes without a name, unless the names alone are enough.
    is_complete = classes is not None and len(filled) in (classes, classes + 1)
    labels = _by_own_index(filled, classes) or dict(enumerate(filled if is_complete else lines))
    return {index: match[2] if (match := _QUOTED.fullmatch(name)) else name for index, name in labels.items()}


def _by_own_index(lines: list[str], classes: int | None) -> dict[int, str] | None:
    """None where the numbers are part of the names, as in "30 km/h", "1 cent" or "2 stars"."""
    labels = {int(match[1]): match[2] for line in lines if (match := _INDEXED.fullmatch(line))}
    if len(labels) != len(lines) or min(labels) > 1:
        return None
    has_gaps = max(labels) - min(labels) >= len(labels)
    is_one_unit = len(labels) > 1 and len({name.removesuffix("s") for name in labels.values()}) == 1
    return None if is_one_unit or (has_gaps and len(lines) == classes) else labels


def _shifted(labels: dict[int, str], classes: Classes) -> dict[int, str]:
    count = max(labels) + 1
    names_background = bool(_BACKGROUND.fullmatch(str(labels.get(0, ""))))
    has_background = names_background or 0 not in labels
    is_spare = count == classes.count + 1 and classes.kind != "segmenter"
    if (has_background and is_spare) or (names_background and classes.omits_background):
        return {index - 1: name for index, name in labels.items() if index}
    if (count, classes.count) == (IMAGENET_CLASSES, IMAGENET_CLASSES + 1) and not has_background:
        return {0: "background"} | {index + 1: name for index, name in labels.items()}
    return labels
