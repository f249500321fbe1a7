"""Tensor data in files beside the model."""

from __future__ import annotations

import itertools
import os
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto

from snugnet.errors import ModelError
from snugnet.files import atomic_writer
from snugnet.formats.onnx import protos
from snugnet.formats.onnx.payloads import Payload, Payloads
from snugnet.ir import limits

_ALIGNMENT = 64


def load_external(model: ModelProto, folder: Path | None, payloads: Payloads) -> frozenset[Path]:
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
            path = _locate(location, folder, subject)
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


def _locate(location: str, folder: Path | None, subject: str) -> Path:
    if folder is None:
        raise ModelError(f"{subject} cannot be found from bytes alone; load the model by its path")
    if not location or "\0" in location:
        raise ModelError(f"{subject} has no valid file name")
    path = Path(os.path.realpath(folder / location))
    if os.path.isabs(location) or not path.is_relative_to(os.path.realpath(folder)):
        raise ModelError(f"{subject} lies outside the model's folder")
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
    return next(
        path
        for path in candidates
        if not path.is_symlink() and not (path.exists() and any(map(path.samefile, filter(Path.exists, avoided))))
    )


def store_external(model: ModelProto, payloads: Payloads, path: Path) -> None:
    """Write the payloads that belong outside the model to `path`, and point their tensors there."""
    held = ((tensor, payloads.get(tensor.raw_data)) for tensor in protos.tensors(model))
    outside = [(tensor, payload.content) for tensor, payload in held if payload is not None and payload.external]
    if not outside:
        return
    with atomic_writer(path) as stream:
        for tensor, content in outside:
            stream.write(bytes(-stream.tell() % _ALIGNMENT))
            for key, value in (("location", path.name), ("offset", stream.tell()), ("length", len(content))):
                tensor.external_data.add(key=key, value=str(value))
            tensor.data_location = TensorProto.EXTERNAL
            tensor.ClearField("raw_data")
            stream.write(content)
