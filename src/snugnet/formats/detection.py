"""Which format a file has, by its content; or what the file is instead."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Iterable

from snugnet.errors import ModelError
from snugnet.ir import Format

_ARCHIVES = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bzip2",
    b"\xfd7zXZ": "xz",
    b"\x28\xb5\x2f\xfd": "Zstandard",
    b"7z\xbc\xaf": "7z",
    b"Rar!": "RAR",
}
_KERAS_ADVICE = "make a .tflite with tf.lite.TFLiteConverter.from_keras_model(keras.saving.load_model(path)).convert()"
_SAVED_MODEL = "a TensorFlow SavedModel; make a .tflite with tf.lite.TFLiteConverter.from_saved_model(folder).convert()"
_MODELS_BY_MEMBER = {
    "model.weights.h5": f"a Keras model; {_KERAS_ADVICE}",
    "model.weights.npz": f"a Keras model; {_KERAS_ADVICE}",
    "saved_model.pb": _SAVED_MODEL,
    "saved_model.pbtxt": _SAVED_MODEL,
}
# Version 1, and then a long first graph. In ONNX that field is the producer's name.
_SAVED_MODEL_START = re.compile(rb"\x08\x01\x12[\x80-\xff]+[\x00-\x7f]\x0a")
_OTHERS = {
    b"version https://git-lfs": "a Git LFS pointer, not the model itself; fetch it with 'git lfs pull'",
    b"/annex/objects/": "a git-annex pointer, not the model itself; fetch it with 'git annex get'",
    b"\x89HDF": f"an HDF5 file, such as Keras writes; {_KERAS_ADVICE}",
    b"\x93NUMPY": "a NumPy array, not a model",
    b"\x89PNG": "an image, not a model",
    b"\xff\xd8\xff": "an image, not a model",
    b"GGUF": "a GGUF file, which snugnet does not read",
    **{
        bytes([0x80, protocol]): "a Python pickle, which could run code; export the model with torch.export"
        for protocol in (2, 3, 4, 5)
    },
    **{mark: f"a {kind} archive; unpack it and give the model inside" for mark, kind in _ARCHIVES.items()},
}
_TORCH_MEMBERS = ("archive_format", "data.pkl", "serialized_exported_program.json")
# The tags of ModelProto's fields, any of which may come first.
_ONNX_TAGS = b"\x08\x12\x1a\x22\x28\x32\x3a\x42\x72"
_HEAD_BYTES = 512


def detect(data: bytes) -> Format:
    """Raises ModelError for what is no model."""
    if not data:
        raise ModelError("the file is empty")
    if data[4:8] == b"TFL3":
        return "tflite"
    if data.startswith(b"PK"):
        return _detect_zip(data)
    head = data[:_HEAD_BYTES]
    if description := _describe(head):
        raise ModelError(f"this is {description}")
    if head[0] in _ONNX_TAGS:
        return "onnx"
    raise ModelError("this is not a TFLite, ONNX or PyTorch model, or its start is damaged")


def _detect_zip(data: bytes) -> Format:
    import zipfile

    try:
        names = zipfile.ZipFile(io.BytesIO(data)).namelist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise ModelError("this is a truncated or damaged zip archive") from None
    if any(name.rpartition("/")[2] in _TORCH_MEMBERS for name in names):
        return "torch"
    models = [name for name in names if name.lower().endswith((".tflite", ".onnx", ".pt2"))]
    if not models and (description := describe_members(names)):
        raise ModelError(f"this is {description}")
    advice = f"unpack it and give {models[0]!r}" if models else "it holds no model that snugnet reads"
    raise ModelError(f"this is a zip archive; {advice}")


def describe_members(names: Iterable[str]) -> str | None:
    """What an archive or a folder with these files is, if it is a model of another framework."""
    return next(filter(None, (_MODELS_BY_MEMBER.get(name.rpartition("/")[2]) for name in names)), None)


def _describe(head: bytes) -> str | None:
    if _SAVED_MODEL_START.match(head):
        return f"the graph of {_SAVED_MODEL}"
    for mark, description in _OTHERS.items():
        if head.startswith(mark):
            return description
    if head[257:262] == b"ustar":
        return "a tar archive; unpack it and give the model inside"
    if head[4:8] == b"ORTM":
        return "an ONNX Runtime .ort file; give the .onnx file that it was made from"
    if head[4:6] == b"ET" and head[6:8].isdigit():
        return "an ExecuTorch program; give the .pt2 file that it was made from"
    text = head.removeprefix(codecs.BOM_UTF8).lstrip()
    if text.startswith(b"<"):
        return "a web page, not a model; download the raw file" if _is_text(text) else None
    return "a text file, not a model" if _is_text(text) else None


def _is_text(head: bytes) -> bool:
    return all(byte >= 32 or byte in b"\t\n\r" for byte in head)
