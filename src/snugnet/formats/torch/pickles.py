"""TorchScript's pickles, read as plain data: no name in them is imported, and nothing of theirs is called."""

from __future__ import annotations

import io
import pickle
import pickletools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from snugnet.errors import ModelError, UnsupportedError
from snugnet.formats.torch.archive import Archive, dtype_of
from snugnet.ir import Array, Quant

TRACED_INPUTS = "traced_inputs"
"""The member that has the types of a trace's inputs, without their content."""
_STORAGES = {
    "Byte": 0, "Char": 1, "Short": 2, "Int": 3, "Long": 4, "Half": 5, "Float": 6, "Double": 7, "Bool": 11, "QInt8": 12,
    "QUInt8": 13, "QInt32": 14, "BFloat16": 15,
}  # fmt: skip


@dataclass(eq=False)
class StoredTensor:
    data: Array
    quant: Quant | None = None


class StoredObject:
    """An instance of a TorchScript class, with its attributes or with what its `__getstate__` returned."""

    class_name: str
    state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


def unpickle(archive: Archive, stem: str, suffix: str = ".pkl") -> Any:
    """The content of a pickled member. Its tensors lie in the folder `stem`."""
    data = archive.read(stem + suffix)
    # The unpickler sizes its memo by the greatest index that it meets.
    if any("PUT" in code.name and int(index or 0) > len(data) for code, index, _ in pickletools.genops(data)):
        raise ModelError(f"the pickle in {stem + suffix!r} is damaged")
    return _Unpickler(archive, stem, data).load()


class _Unpickler(pickle.Unpickler):
    def __init__(self, archive: Archive, folder: str, data: bytes) -> None:
        super().__init__(io.BytesIO(data))
        self._archive, self._folder = archive, folder

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "__torch__":
            return type("Stored", (StoredObject,), {"class_name": f"{module}.{name}"})
        if module == "torch" and name.removesuffix("Storage") in _STORAGES:
            return _STORAGES[name.removesuffix("Storage")]
        if module == "torch" and name.startswith(("per_tensor", "per_channel")):
            return name
        makers: dict[str, Callable[..., object]] = {
            "collections.OrderedDict": dict,
            "torch.device": lambda *_: None,
            "torch._utils._rebuild_tensor_v2": lambda *args: StoredTensor(self._array(*args[:4])),
            "torch._utils._rebuild_qtensor": lambda *args: StoredTensor(self._array(*args[:4]), _quant(*args[4])),
        }
        if module == "torch.jit._pickle":
            return lambda container, *_type_tag: container
        if f"{module}.{name}" not in makers:
            raise UnsupportedError(f"the TorchScript file holds a pickled {module}.{name}, which snugnet does not load")
        return makers[f"{module}.{name}"]

    def persistent_load(self, pid: Any) -> Any:
        return pid

    def _array(self, storage: Sequence[Any], offset: int, sizes: Sequence[int], strides: Sequence[int]) -> Array:
        _, scalar_type, key, *_ = storage
        if self._folder == TRACED_INPUTS:
            return np.broadcast_to(np.zeros((), dtype_of(scalar_type)), sizes)
        return self._archive.tensor(f"{self._folder}/{key}", dtype_of(scalar_type), offset, sizes, strides)


def _quant(scheme: str, scale: Any, zero_point: Any, axis: int | None = None) -> Quant:
    if scheme.startswith("per_tensor"):
        return Quant.of(scale, zero_point)
    return Quant.of(scale.data, zero_point.data, axis)
