"""From a sample's label, which may be a name, a number or a mask, to the model's classes."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from snugnet.data.arrays import StrayFileError
from snugnet.data.image_files import Encoded, Warn, decoded, is_image
from snugnet.data.labels import IMAGENET_CLASSES
from snugnet.errors import InputError
from snugnet.ir import Array
from snugnet.ir.types import shape_text

UNSCORED = -1

_NUMBER = re.compile(r"([+-]?\d{1,9})(?:[.,](?!000$)0*)?")
"""Three zeros could be thousands."""
_DECIMAL = re.compile(r"[+-]?\d{1,9}[.,]\d+(?:e[+-]?\d\d?)?", re.IGNORECASE)
_SYNSET = re.compile(r"(n\d{8})\b\W*(.*)")
_VOID = 255


class ClassIndex:
    """`texts` are all the labels of a folder or a list, each with where it first stands. They are checked at once."""

    def __init__(self, count: int, names: Mapping[int, str], texts: Mapping[str, str], offset: int = 0) -> None:
        self._count, self._offset = count, offset
        self.names = dict(names)
        self._by_name = _spellings(names)
        keys = {_key(text): text for text in reversed(list(texts))}
        named = sum(key in self._by_name for key in keys)
        self._numbers_are_names = bool(keys) and named == len(keys)
        self._decimals = _whole_decimals(texts)
        if not named and not self._decimals and not all(map(_NUMBER.fullmatch, texts)):
            self._number_in_order(sorted(keys.values()))
        for text, origin in texts.items():
            self.of(text, origin)

    def _number_in_order(self, texts: list[str]) -> None:
        """As torchvision and Keras number folders."""
        offset = self._offset or int((len(texts), self._count) == (IMAGENET_CLASSES, IMAGENET_CLASSES + 1))
        if len(texts) + offset != self._count:
            shown = ", ".join(map(repr, texts[:12])) + ", ..." * (len(texts) > 12)
            remedy = "none of them is in the label file" if self.names else "--labels can name the model's in order"
            raise InputError(f"the data has {len(texts)} classes ({shown}) and the model has {self._count}; {remedy}")
        self._by_name = {_key(text): [index] for index, text in enumerate(texts, offset)}
        self.names = self.names or dict(enumerate(texts, offset))
        self._numbers_are_names = True

    def of(self, label: Any, origin: str) -> int:
        if isinstance(label, bytes):
            label = label.decode(errors="replace")
        if isinstance(label, str):
            return self._of_text(label, origin)
        array = np.asarray(label).reshape(-1)
        if array.dtype.kind in "US" and array.size == 1:
            return self.of(array[0], origin)
        if array.dtype.kind in "biuf":
            if array.size == 1 and float(array[0]).is_integer():
                return self._of_number(int(array[0]), origin)
            if array.size > 1 and array.sum() == np.count_nonzero(array) == 1:
                if array.size + self._offset != self._count:
                    raise InputError(f"{origin} is one-hot over {array.size} classes, but the model has {self._count}")
                return self._of_number(int(array.argmax()), origin)
        what = repr(array.tolist()[0]) if array.size == 1 else f"an array of shape {shape_text(np.shape(label))}"
        raise InputError(f"the label of {origin} is {what}, and not a class's number, its name or a one-hot vector")

    def _of_text(self, text: str, origin: str) -> int:
        number = _NUMBER.fullmatch(self._decimals.get(text, text).strip())
        if number and not self._numbers_are_names:
            return self._of_number(int(number[1]), origin)
        found = self._by_name.get(_key(text), [])
        if len(found) > 1:
            raise InputError(f"{origin}: {text!r} names the classes {found[0]} and {found[1]}; give its number")
        if not found:
            remedy = "" if self.names else "; --labels names them"
            raise InputError(f"{origin}: {text!r} is none of the model's classes{remedy}")
        return found[0]

    def _of_number(self, number: int, origin: str) -> int:
        if not 0 <= (index := number + self._offset) < self._count:
            hint = "; if the labels count from 1, give --label-offset -1" if index == self._count else ""
            raise InputError(f"{origin} has class {index}, but the model's are 0 to {self._count - 1}{hint}")
        return index


def _whole_decimals(texts: Iterable[str]) -> dict[str, str]:
    """Plain spellings, if all are whole numbers in a format such as %.3f or %e. As names, 10 would come before 2."""
    numbers = {text: float(text.replace(",", ".")) if _DECIMAL.fullmatch(text) else 0.5 for text in texts}
    return {text: f"{x:.0f}" for text, x in numbers.items()} if all(x.is_integer() for x in numbers.values()) else {}


def _key(name: str) -> str:
    return " ".join(re.sub("[_-]", " ", unicodedata.normalize("NFKC", name)).casefold().split())


def _spellings(names: Mapping[int, str]) -> dict[str, list[int]]:
    """The classes that each name may mean. ImageNet's lists have a WordNet id, and synonyms with commas between."""
    whole, parts = defaultdict(list), defaultdict(list)
    for index, name in names.items():
        whole[key := _key(str(name))].append(index)
        synset = _SYNSET.fullmatch(key)
        for part in {*synset.groups(), *synset[2].split(",")} if synset else {*key.split(",")}:
            parts[part.strip()].append(index)
    return {**parts, **whole}


def read_mask(label: Any, name: str, classes: int, offset: int, warn: Warn) -> Array:
    """Each pixel's class, or UNSCORED. `label` is an image's bytes, an image or an array."""
    image = decoded(label, warn)[0] if isinstance(label, Encoded) else label
    mask = np.asarray(image)
    if is_image(image) and mask.ndim == 3:
        colours = mask[..., : 3 if mask.shape[2] > 2 else 1]
        if (colours != colours[..., :1]).any():
            raise StrayFileError(f"the mask of {name} is in colour; save the classes' numbers, as grey or by a palette")
        mask = mask[..., 0]
    if mask.ndim > 2:
        mask = mask.squeeze()
    if mask.ndim != 2 or not mask.size or mask.dtype.kind not in "biuf":
        raise StrayFileError(f"the mask of {name} has shape {shape_text(mask.shape)}, and not a height and a width")
    if mask.dtype.kind == "f" and not (np.abs(mask) < 1 << 31).all():
        raise StrayFileError(f"the mask of {name} holds numbers that are not classes")
    if mask.dtype.kind == "f" and (mask % 1).any():
        if classes != 2 or mask.min() < 0 or mask.max() > 1:
            raise StrayFileError(f"the mask of {name} holds fractions, and not classes")
        mask = mask > 0.5
    mask = mask.astype(np.int64)
    if classes == 2 and not offset and _is_black_and_white(mask):
        return (mask > _VOID // 2).astype(np.int64)
    mask = np.where((mask < 0) | (mask == _VOID if classes <= _VOID else False), UNSCORED, mask + offset)
    if mask.max() >= classes:
        raise StrayFileError(f"the mask of {name} has class {mask.max()}, but the model's are 0 to {classes - 1}")
    return np.asarray(np.maximum(mask, UNSCORED))


def _is_black_and_white(mask: Array) -> bool:
    """Perhaps with soft edges. A mask of 0, 1 and 255 alone has two classes and unscored pixels."""
    levels = {*np.unique(mask).tolist()}
    return min(levels) >= 0 and _VOID // 2 < max(levels) <= _VOID and not (1 in levels and levels <= {0, 1, _VOID})
