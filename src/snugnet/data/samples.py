"""A stream of inputs for a model, from files, folders or arrays."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from snugnet.data.arrays import StrayFileError, as_input, fits, is_array_file, read_arrays
from snugnet.data.folders import files_below
from snugnet.data.images import Preprocessing, read_image
from snugnet.data.sounds import is_sound_file, read_sound
from snugnet.errors import InputError
from snugnet.files import PathLike, note_read
from snugnet.ir import Array, Value

Source: TypeAlias = PathLike | Array | Mapping[str, Any] | Iterable[Any]
"""An image, a .wav, .npy or .npz file, a folder, an array, arrays or files by input name, or an iterable of these."""


@dataclass(frozen=True)
class Sample:
    """The arrays for one run, in the order of the model's inputs."""

    origin: str
    arrays: list[Array]


def read_samples(
    source: Source, inputs: Sequence[Value], preprocessing: Preprocessing | None = None, *, keep_batches: bool = False
) -> Iterator[Sample]:
    """Yield at least one sample, reading each only when it is asked for.

    Arrays stacked on the batch axis are cut into samples; with `keep_batches`, only if the model cannot take them
    whole. For a model with several inputs, a list with one file or array for each of them is one sample.
    """
    samples = _Reader(inputs, preprocessing or Preprocessing(), keep_batches).read(source)
    first = next(samples, None)
    if first is None:
        raise InputError(f"{source if _is_path(source) else 'the data'} holds no images or arrays")
    yield first
    yield from samples


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


@dataclass(frozen=True)
class _Reader:
    inputs: Sequence[Value]
    preprocessing: Preprocessing
    keep_batches: bool

    def read(self, source: Any, origin: str = "the array") -> Iterator[Sample]:
        if _is_path(source):
            yield from self._folder(Path(source)) if os.path.isdir(source) else self._file(Path(source))
        elif isinstance(source, Mapping):
            yield from self._cut(self._in_order(source, origin), origin)
        elif hasattr(source, "__array__"):
            yield from self._cut([source], origin)
        elif isinstance(source, list | tuple) and len(self.inputs) > 1 and all(map(_is_one_tensor, source)):
            yield from self._cut(source, ", ".join(str(part) for part in source if _is_path(part)) or origin)
        elif isinstance(source, Iterable) and not isinstance(source, bytes):
            for index, item in enumerate(source):
                yield from self.read(item, f"item {index}")
        else:
            raise InputError(f"an input must be a path or an array, not {type(source).__name__}")

    def _folder(self, folder: Path) -> Iterator[Sample]:
        paths = list(files_below(folder))
        # An output among the samples is refused now, and not when its turn comes.
        for path in paths:
            if path.suffix.lower() in (".npy", ".npz"):
                note_read(path)
        for path in paths:
            try:
                yield from self._file(path)
            except StrayFileError as error:
                warnings.warn(f"skipped a file: {error}", stacklevel=2)

    def _file(self, path: Path) -> Iterator[Sample]:
        return self.read(read_arrays(path), str(path)) if is_array_file(path) else self._cut([path], str(path))

    def _in_order(self, named: Mapping[str, Any], origin: str) -> list[Any]:
        names = [value.name for value in self.inputs]
        for keys in (names, [f"arr_{index}" for index in range(len(names))]):
            if set(keys) == set(named):
                return [named[key] for key in keys]
        # A set of samples goes by any name. An input that is to be run as it is must have the right one.
        if len(named) == len(names) == 1 and not self.keep_batches:
            return list(named.values())
        raise InputError(f"{origin} has the names {list(named)}, but the model's inputs are {names}")

    def _cut(self, parts: Sequence[Any], origin: str) -> Iterator[Sample]:
        if len(parts) != len(self.inputs):
            names = [value.name for value in self.inputs]
            raise InputError(f"the model has {len(names)} inputs, {names}, but was given {len(parts)}")
        pairs = [(self._array(part, value), value) for part, value in zip(parts, self.inputs, strict=True)]
        counts = {_samples_in(array, value) for array, value in pairs}
        # An image's rows are no batch, though the input's first axis be open.
        stays_whole = self.keep_batches or any(_is_path(part) and not is_array_file(Path(part)) for part in parts)
        if len(counts) != 1 or counts == {1} or (stays_whole and all(fits(a.shape, v) for a, v in pairs)):
            yield Sample(origin, [as_input(array, value, origin) for array, value in pairs])
            return
        for index in range(counts.pop()):
            yield Sample(f"{origin}[{index}]", [as_input(_sample(a, v, index), v, origin) for a, v in pairs])

    def _array(self, part: Any, value: Value) -> Array:
        if _is_path(part) and not is_array_file(Path(part)):
            if is_sound_file(Path(part)):
                return read_sound(Path(part), value, self.preprocessing.sample_rate)
            return read_image(Path(part), value, self.preprocessing)
        if self.preprocessing.is_stated:
            warnings.warn("mean, std, resize and crop apply to images only; arrays are taken as they are", stacklevel=1)
        content = read_arrays(Path(part)) if _is_path(part) else part
        if isinstance(content, dict):
            raise InputError(f"{part} holds named arrays, and must stand alone")
        return np.asarray(content.detach() if hasattr(content, "detach") else content)


def _is_one_tensor(part: object) -> bool:
    if isinstance(part, str | os.PathLike):
        return not os.path.isdir(part) and Path(part).suffix.lower() != ".npz"
    return hasattr(part, "__array__")


def _batch(value: Value) -> int:
    size = value.shape[0] if value.shape else None
    return size if isinstance(size, int) and size > 0 else 1


def _samples_in(array: Array, value: Value) -> int:
    """How many inputs are stacked in the array, on the batch axis or on a new one. 1 if it is no such stack."""
    if array.ndim == 0 or value.shape is None:
        return 1
    if fits(array.shape[1:], value):
        return len(array)
    count, rest = divmod(len(array), _batch(value))
    return count if not rest and fits((_batch(value), *array.shape[1:]), value) else 1


def _sample(stack: Array, value: Value, index: int) -> Array:
    batch = _batch(value)
    return stack[index, ...] if fits(stack.shape[1:], value) else stack[index * batch : (index + 1) * batch]
