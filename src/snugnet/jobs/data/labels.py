"""Files that name a model's classes, one on each line."""

from __future__ import annotations

import codecs
import re

from snugnet import files
from snugnet.errors import InputError

_INDEXED = re.compile(r"\{?\s*(\d{1,9})(?:\s*[:,;)=]\s*|\.?\s+)(.+)")
_QUOTED = re.compile(r"""(["'])(.*)\1[,}]?""")
_BACKGROUND = re.compile(r"_*(background|dummy|none|unlabell?ed|\?+)_*", re.IGNORECASE)
_IMAGENET_CLASSES = 1000


def read_labels(path: files.PathLike, classes: int | None = None) -> dict[int, str]:
    """Each class's name by its index, which is its line's unless every line starts with a number of its own.

    Given the number of `classes`, a list with a background class too many or too few is shifted to fit.
    """
    lines = [line.strip() for line in _decoded(path).rstrip().splitlines()]
    filled = [line for line in lines if line]
    if not filled:
        raise InputError(f"{path} holds no labels")
    labels = _by_own_index(filled) or dict(enumerate(filled if len(filled) == classes else lines))
    labels = {index: match[2] if (match := _QUOTED.fullmatch(name)) else name for index, name in labels.items()}
    if classes is None:
        return labels

    count = max(labels) + 1
    has_background = 0 not in labels or _BACKGROUND.fullmatch(labels[0])
    if count == classes + 1 and has_background:
        return {index - 1: name for index, name in labels.items() if index}
    if (count, classes) == (_IMAGENET_CLASSES, _IMAGENET_CLASSES + 1) and not has_background:
        return {0: "background"} | {index + 1: name for index, name in labels.items()}
    if count > classes or len(labels) == count < classes:
        raise InputError(f"{path} has {count} labels, but the model has {classes} classes")
    return labels


def _by_own_index(lines: list[str]) -> dict[int, str] | None:
    labels = {int(match[1]): match[2] for line in lines if (match := _INDEXED.fullmatch(line))}
    # Names may start with numbers too, as in "30 km/h", but indices count from the start.
    return labels if len(labels) == len(lines) and min(labels) <= 1 else None


def _decoded(path: files.PathLike) -> str:
    content = files.read_bytes(path)
    utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        text = content.decode("cp1252", "replace")
    if "\0" in text:
        raise InputError(f"{path} is not a text file of labels")
    return text
