"""A model as its file will have it."""

from __future__ import annotations

from pathlib import Path

from snugnet import formats
from snugnet.errors import ModelError, UnsupportedError, VerificationError
from snugnet.files.temporary import temporary_folder
from snugnet.ir import Model


def read_back(model: Model) -> Model:
    """Raises UnsupportedError if the model cannot be written, and VerificationError if its file does not load."""
    if not getattr(model.source, "data_files", None):
        return _loaded(formats.to_bytes(model))
    # With external data, the model may be too large for one file.
    with temporary_folder() as folder:
        formats.save(model, path := folder / "model.onnx")
        return _loaded(path)


def _loaded(source: bytes | Path) -> Model:
    try:
        return formats.load(source)
    except (ModelError, UnsupportedError) as error:
        raise VerificationError(f"the file would not load again, so nothing is written: {error}") from None
