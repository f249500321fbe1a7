"""Tensor data in files beside the model."""

from __future__ import annotations

import itertools
import os
from pathlib import Path
from typing import BinaryIO

import numpy as np
from onnx import ModelProto, TensorProto

from snugnet.errors import ModelError
from snugnet.files import note_read, was_read
from snugnet.formats.onnx import protos
from snugnet.formats.onnx.payloads import Payload, Payloads
from snugnet.ir import limits

_ALIGNMENT = 64


def load_external(model: ModelProto, model_path: Path | None, payloads: Payloads) -> frozenset[Path]:
    """Move all external data into `payloads`, and return the files that it came from."""
    files = set()
    budget = limits.MAX_FILE_BYTES
    for tensor in protos.tensors(model):
        if tensor.data_location != TensorProto.EXTERNAL:
            continue
        entries = {entry.key: protos.text(entry.value) for entry in tensor.external_data}
        location = entries.get("location", "")
        subject = f"the external data {location!r} of tensor {tensor.name!r}"
        try:
            path = _locate(location, model_path, subject)
            note_read(path)
            offset, length = _extent(entries, path.stat().st_size, subject)
            budget -= length
            if budget < 0:
                raise ModelError(f"the model's external data is beyond the limit of {limits.MAX_FILE_BYTES >> 30} GiB")
            content = np.fromfile(path, np.uint8, count=length, offset=offset)
        except OSError as error:
            raise ModelError(f"{subject} cannot be read: {error.strerror}") from None
        files.add(path)
        tensor.raw_data = payloads.add(Payload(content, external=True))
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    return frozenset(files)


def _locate(location: str, model_path: Path | None, subject: str) -> Path:
    if model_path is None:
        raise ModelError(f"{subject} cannot be found from bytes alone; load the model by its path")
    if not location or "\0" in location:
        raise ModelError(f"{subject} has no valid file name")
    if os.path.isabs(location) or Path(os.path.normpath(location)).parts[:1] == ("..",):
        raise ModelError(f"{subject} lies outside the model's folder")
    path = Path(os.path.realpath(model_path.parent / location))
    # In the Hugging Face cache, the model and its data are both links into one folder of blobs.
    is_beside_model = path.parent == Path(os.path.realpath(model_path)).parent
    if not is_beside_model and not path.is_relative_to(os.path.realpath(model_path.parent)):
        raise ModelError(f"{subject} is a link to {path}, outside the model's folder; copy it in")
    if not path.is_file():
        raise ModelError(f"{subject} is missing from the model's folder")
    return path


def _extent(entries: dict[str, str], size: int, subject: str) -> tuple[int, int]:
    try:
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
    except ValueError:
        raise ModelError(f"{subject} has an offset or a length that is not a number") from None
    if min(offset, length) < 0 or offset + length > size:
        raise ModelError(f"{subject} is truncated: it has {size} bytes, and {length} are wanted from {offset}")
    return offset, length


def data_path(model_path: Path, avoided: frozenset[Path]) -> Path:
    """A place beside the model for its external data."""
    candidates = (model_path.with_name(f"{model_path.name}{f'.{n}' if n else ''}.data") for n in itertools.count())
    return next(path for path in candidates if not os.path.lexists(path) or _may_replace(path, avoided))


def _may_replace(path: Path, avoided: frozenset[Path]) -> bool:
    if path.is_symlink() or not path.is_file() or was_read(path):
        return False
    return not any(map(path.samefile, filter(Path.exists, avoided)))


def external_tensors(model: ModelProto, payloads: Payloads) -> list[tuple[TensorProto, Payload]]:
    """The tensors whose payloads belong outside the model's file."""
    held = ((tensor, payloads.get(tensor.raw_data)) for tensor in protos.tensors(model))
    return [(tensor, payload) for tensor, payload in held if payload is not None and payload.external]


def store_external(tensors: list[tuple[TensorProto, Payload]], stream: BinaryIO, location: str) -> None:
    """Write the payloads to the stream of the file `location`, and point their tensors there."""
    for tensor, payload in tensors:
        stream.write(bytes(-stream.tell() % _ALIGNMENT))
        for key, value in (("location", location), ("offset", stream.tell()), ("length", len(payload.content))):
            tensor.external_data.add(key=key, value=str(value))
        tensor.data_location = TensorProto.EXTERNAL
        tensor.ClearField("raw_data")
        stream.write(payload.content)
