"""Sets of samples with their labels: a folder for each class, images beside masks, a list, arrays or an iterable."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from snugnet import files
from snugnet.data.arrays import fits, is_array_file, long_sizes, read_arrays
from snugnet.data.folders import files_below, is_sample_name
from snugnet.data.image_files import Encoded, is_image
from snugnet.data.lists import read_list
from snugnet.errors import InputError
from snugnet.ir import Value

_IMAGE_FOLDERS = ("images", "image", "imgs", "img", "jpegimages")
_MASK_FOLDERS = ("masks", "mask", "labels", "annotations", "segmentationclass")
_LABEL_KEYS = ("y_test", "test_labels", "labels", "label", "y", "targets", "target", "masks", "mask")
_INPUT_KEYS = {"y_test": "x_test", "test_labels": "test_images"}
_LITTER = ("thumbs.db", "desktop.ini", "__macosx")


@dataclass(frozen=True)
class Example:
    """For each input of the model an array, an image, or a file's bytes. `label` is None without one."""

    name: str
    parts: tuple[Any, ...]
    label: Any = None


@dataclass(frozen=True)
class Unreadable:
    name: str
    reason: str


@dataclass(frozen=True)
class LabelledSet:
    examples: Iterator[Example | Unreadable]
    """Each file is read when its turn comes."""
    count: int | None = None
    texts: dict[str, str] = field(default_factory=dict)
    """Every label that is a text and is known beforehand, with where it first stands."""


def read_labelled(data: Any, inputs: Sequence[Value], has_masks: bool) -> LabelledSet:
    """With `has_masks`, a label that is a text is a file's name."""
    reader = _Reader(inputs, has_masks)
    if _is_path(data):
        return reader.folder(Path(data)) if os.path.isdir(data) else reader.file(Path(data))
    if isinstance(data, tuple) and len(data) == 2 and not _is_pair(data[0], len(inputs)):
        if all(map(_is_path, data)) and os.path.isdir(data[0]):
            return reader.folder_and_labels(*map(Path, data))
        return reader.stacks(_loaded(data[0]), _loaded(data[1]), "sample ")
    if isinstance(data, Mapping):
        return reader.named(data, "sample ", "the data")
    if hasattr(data, "__array__"):
        return reader.stacks(data, None, "sample ")
    if isinstance(data, bytes) or not (isinstance(data, Iterable) or hasattr(data, "__getitem__")):
        raise InputError(f"the data must be a path, arrays or an iterable, not {type(data).__name__}")
    # Whatever else has a length may count batches.
    return LabelledSet(reader.items(data), len(data) if isinstance(data, list | tuple) else None)


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_pair(item: object, inputs: int) -> bool:
    """Whether it is an input and a label, and not the first of the two stacks of a whole set."""
    return isinstance(item, tuple) and len(item) == 2 and (inputs == 1 or isinstance(item[0], Mapping | tuple | list))


def _rows(thing: Any) -> int | None:
    is_single = isinstance(thing, str | bytes | Mapping) or getattr(thing, "ndim", None) == 0
    return len(thing) if isinstance(thing, Sized) and not is_single else None


def _loaded(part: Any) -> Any:
    if not _is_path(part):
        return part
    if not is_array_file(Path(part)) or isinstance(content := read_arrays(Path(part)), dict):
        raise InputError(f"{part} is not a .npy file, as each of a pair of inputs and labels must be")
    return content


def _own(thing: Any) -> Any:
    """A copy, since a generator may fill one buffer again, and a memory map must not travel whole."""
    if is_image(thing):
        return thing.copy()
    if hasattr(thing, "__array__"):
        return np.asarray(thing.detach() if hasattr(thing, "detach") else thing).copy()
    return thing


@dataclass(frozen=True)
class _Reader:
    inputs: Sequence[Value]
    has_masks: bool

    def folder(self, folder: Path) -> LabelledSet:
        entries = sorted(each for each in folder.iterdir() if not _is_litter(each))
        below = {each.name: each for each in entries if each.is_dir()}
        images, masks = (
            next((path for name, path in below.items() if name.casefold() in names), None)
            for names in (_IMAGE_FOLDERS, _MASK_FOLDERS)
        )
        if self.has_masks and images and masks:
            return self._files(_with_masks(images, masks))
        if not below or self.has_masks:
            return self._files([each if isinstance(each, Unreadable) else (each, None) for each in _samples(folder)])
        found: list[tuple[Path, Any] | Unreadable] = [
            Unreadable(str(each), f"{each} is in no class's folder")
            for each in entries
            if each.name not in below and is_sample_name(each.name)
        ]
        for name, path in below.items():
            found += (each if isinstance(each, Unreadable) else (each, name) for each in _samples(path))
        return self._files(found, {name: str(path) for name, path in below.items()})

    def folder_and_labels(self, folder: Path, labels: Path) -> LabelledSet:
        if self.has_masks and os.path.isdir(labels):
            return self._files(_with_masks(folder, labels))
        if os.path.isdir(labels):
            raise InputError(f"{labels} is a folder, as of masks, but the model's output is no map of classes")
        if is_array_file(labels):
            raise InputError(f"{labels} does not say which file each label is for; list the files beside their labels")
        return self._listed(labels, folder)

    def file(self, path: Path) -> LabelledSet:
        if is_array_file(path):
            content = read_arrays(path)
            if isinstance(content, dict):
                return self.named(content, f"{path}, sample ", str(path))
            return self.stacks(content, None, f"{path}, sample ")
        if is_sample_name(path.name):
            return self._files([(path, None)])
        return self._listed(path)

    def _listed(self, path: Path, folder: Path | None = None) -> LabelledSet:
        listed = read_list(path, folder)
        found: list[tuple[Path, Any] | Unreadable] = []
        texts: dict[str, str] = {}
        for entry in listed.entries:
            file, origin = listed.folder.located(entry.file), f"{path}, line {entry.line}"
            if not entry.file or entry.label == "":
                found.append(Unreadable(str(file), f"{origin}, has no {'label' if entry.file else 'file'}"))
            elif self.has_masks and entry.label:
                found.append((file, listed.folder.located(entry.label)))
            else:
                found.append((file, entry.label))
                # A line that is no sample, such as a total, must not pass for a class.
                if entry.label and entry.label not in texts and is_sample_name(entry.file) | os.path.isfile(file):
                    texts[entry.label] = origin
        return self._files(found, texts)

    def _files(self, found: list[tuple[Path, Any] | Unreadable], texts: dict[str, str] | None = None) -> LabelledSet:
        # An output among the samples is refused now, and not when its turn comes.
        for each in found:
            for path in () if isinstance(each, Unreadable) else each:
                if isinstance(path, Path):
                    files.note_read(path)

        def examples() -> Iterator[Example | Unreadable]:
            for each in found:
                yield from [each] if isinstance(each, Unreadable) else self._item(str(each[0]), *each)

        return LabelledSet(examples(), len(found), texts or {})

    def named(self, arrays: Mapping[str, Any], stem: str, origin: str) -> LabelledSet:
        names = [value.name for value in self.inputs]
        keys = {str(key).casefold(): key for key in arrays if key not in names}
        label = next((key for key in (*_LABEL_KEYS, f"arr_{len(names)}") if key in keys), None)
        rest = {key: array for key, array in arrays.items() if label is None or key != keys[label]}
        if (partner := _INPUT_KEYS.get(label or "")) in keys:
            rest = {partner: rest[keys[partner]]}
        if not (len(rest) == len(names) == 1 or self._keys_of_inputs(rest)):
            wanted = " and ".join(map(repr, names))
            raise InputError(f"{origin} has the names {list(arrays)}; call the inputs {wanted} and the labels 'labels'")
        return self.stacks(rest, None if label is None else arrays[keys[label]], stem)

    def _keys_of_inputs(self, named: Mapping[str, Any]) -> list[str]:
        choices = [value.name for value in self.inputs], [f"arr_{index}" for index in range(len(self.inputs))]
        return next((keys for keys in choices if {*keys} <= {*named}), [])

    def _parts(self, given: Any) -> list[Any]:
        if isinstance(given, Mapping):
            keys = self._keys_of_inputs(given)
            if not keys and not len(given) == len(self.inputs) == 1:
                raise InputError(f"its names are {list(given)}, but the inputs are {[v.name for v in self.inputs]}")
            return [given[key] for key in keys or given]
        if len(self.inputs) == 1:
            return [given]
        if not isinstance(given, list | tuple) or len(given) != len(self.inputs):
            raise InputError(f"the model has {len(self.inputs)} inputs; give them by name, in a dictionary or a .npz")
        return list(given)

    def stacks(self, given: Any, labels: Any, stem: str) -> LabelledSet:
        parts = self._parts(given)
        if hasattr(parts[0], "__array__") and not self._is_stack(parts[0]) and self._is_one(parts[0]):
            return LabelledSet(self._item(stem.rstrip(", "), given, labels), 1)
        columns = [*parts, *([] if labels is None else [labels])]
        lengths = [_rows(each) for each in columns]
        if len({*lengths}) > 1 or lengths[0] is None:
            counts = " and ".join("no" if length is None else f"{length:,}" for length in lengths)
            raise InputError(f"the inputs and the labels must have one row for each sample, but have {counts} rows")

        def examples() -> Iterator[Example | Unreadable]:
            for index, row in enumerate(zip(*columns, strict=True)):
                name = str(row[0]) if _is_path(row[0]) else f"{stem}{index}"
                yield from self._item(name, row[0] if len(parts) == 1 else row[: len(parts)], *row[len(parts) :])

        texts = [] if labels is None or self.has_masks else [str(each) for each in labels if isinstance(each, str)]
        return LabelledSet(examples(), lengths[0], dict.fromkeys(texts, "the labels"))

    def items(self, data: Any) -> Iterator[Example | Unreadable]:
        for index, item in enumerate(data):
            if isinstance(item, list | tuple) and len(item) not in (1, 2):
                raise InputError(f"item {index} has {len(item)} parts; it must be an input, or an input and a label")
            given, *label = item if isinstance(item, list | tuple) else (item,)
            yield from self._item(str(given) if _is_path(given) else f"item {index}", given, *label)

    def _item(self, name: str, given: Any, label: Any = None) -> Iterator[Example | Unreadable]:
        """One sample, or each of a batch."""
        is_file = _is_path(given)
        try:
            parts = [_content(part) for part in self._parts(_content(given))]
            label = _content(label) if self.has_masks else _own(label)
        except (InputError, OSError) as error:
            yield Unreadable(name, str(error) if name in str(error) else f"{name}: {error}")
            return
        if not all(isinstance(part, np.ndarray) and part.ndim for part in parts) or not self._is_stack(parts[0]):
            yield Example(name, tuple(parts), label)
            return
        count = len(parts[0])
        labels = label if _rows(label) == count else [label] * count if is_file or label is None else None
        if count == 1:
            yield Example(name, tuple(parts), label if labels is None else labels[0])
        elif labels is None and fits(parts[0].shape, self.inputs[0]):
            # With one label, an open first axis is a sequence.
            yield Example(name, tuple(parts), label)
        elif labels is None or any(len(part) != count for part in parts):
            yield Unreadable(name, f"{name} is a batch of {count}, but does not have that many of each input and label")
        else:
            for index in range(count):
                yield Example(f"{name}[{index}]", tuple(part[index, ...] for part in parts), labels[index])

    def _is_stack(self, array: Any) -> bool:
        shape, wanted = tuple(np.shape(array)), self.inputs[0].type.open_shape
        if wanted is None or not shape:
            return False
        has_batch = bool(wanted) and (wanted[0] == 1 or not isinstance(wanted[0], int))
        if len(shape) == len(wanted) + 1 or (len(shape) == len(wanted) and has_batch):
            return not self._is_one(array) or shape[0] == 1 or not isinstance(wanted[0], int)
        return long_sizes(shape[1:]) == long_sizes(wanted) and shape[0] > 1

    def _is_one(self, array: Any) -> bool:
        shape, value = tuple(np.shape(array)), self.inputs[0]
        return fits(shape, value) or fits((1, *shape), value) or long_sizes(shape) == long_sizes(value.shape or ())


def _content(part: Any) -> Any:
    if not _is_path(part):
        return _own(part)
    path = Path(part)
    if "\0" in str(path) or (os.path.exists(path) and not os.path.isfile(path)):
        raise InputError(f"{path} is not a regular file")
    return _own(read_arrays(path)) if is_array_file(path) else Encoded(str(path), files.read_bytes(path))


def _is_litter(path: Path) -> bool:
    return path.name.startswith(".") or path.name.casefold() in _LITTER


def _samples(folder: Path) -> list[Path | Unreadable]:
    found: list[Path | Unreadable] = []
    for path in files_below(folder, lambda path, problem: found.append(Unreadable(str(path), problem))):
        if not _is_litter(path):
            found.append(path)
    return found


def _with_masks(images: Path, masks: Path) -> list[tuple[Path, Any] | Unreadable]:
    """A mask has its image's name, perhaps with "_mask" and with any suffix."""

    def stem(path: Path, folder: Path) -> str:
        return str(path.relative_to(folder).with_suffix(""))

    by_stem = {stem(path, masks): path for path in _samples(masks) if isinstance(path, Path)}
    found: list[tuple[Path, Any] | Unreadable] = []
    for each in _samples(images):
        if isinstance(each, Unreadable):
            found.append(each)
        elif mask := by_stem.get(stem(each, images)) or by_stem.get(f"{stem(each, images)}_mask"):
            found.append((each, mask))
        else:
            found.append(Unreadable(str(each), f"{each} has no mask in {masks}"))
    return found
