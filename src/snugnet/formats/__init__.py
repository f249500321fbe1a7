"""Model files: readers that import a model as it is, and writers that rewrite nothing."""

from __future__ import annotations

import hashlib
import os
import stat
from importlib import import_module
from pathlib import Path

from snugnet.errors import InputError, ModelError, UnsupportedError
from snugnet.files import PathLike, read_bytes, write_bytes
from snugnet.formats.detection import describe_members, detect
from snugnet.ir import Format, Model, Op, limits, ops

SUFFIXES: dict[str, Format] = {
    ".tflite": "tflite",
    ".lite": "tflite",
    ".tfl": "tflite",
    ".onnx": "onnx",
    ".pt2": "torch",
    ".pt": "torch",
    ".pth": "torch",
}
_TITLES: dict[Format, str] = {"tflite": "TFLite", "onnx": "ONNX", "torch": "PyTorch"}


def load(source: PathLike | bytes | bytearray | memoryview) -> Model:
    """Read a TFLite, ONNX or PyTorch model from a path or from bytes. The content decides the format."""
    if isinstance(source, bytes | bytearray | memoryview):
        _check_size(memoryview(source).nbytes)
        return parse(bytes(source), None)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a model is loaded from a path or from bytes, not from {type(source).__name__}")
    return parse(_read_file(source), source)


def parse(content: bytes, path: PathLike | None) -> Model:
    """The model in these bytes, which were read from `path`."""
    try:
        model: Model = import_module(f"{__name__}.{detect(content)}").read(
            content, None if path is None else Path(path)
        )
    except (ModelError, UnsupportedError) as error:
        raise error if path is None else type(error)(f"{os.fspath(path)}: {error}") from None
    if not data_files(model):
        model.file_hash = hashlib.sha256(content).hexdigest()
    return model


def to_bytes(model: Model) -> bytes:
    """The content of the model's file, in the model's own format."""
    _check_writable(model)
    content: bytes = import_module(f"{__name__}.{model.format}").write(model)
    return content


def save(model: Model, path: PathLike) -> None:
    """Write the model in its own format. The file and its external data appear whole, or not at all."""
    _check_writable(model)
    check_name(model, path)
    if model.format == "onnx":
        # Its external data goes beside it.
        import_module(f"{__name__}.onnx").save(model, path)
    else:
        write_bytes(path, to_bytes(model))


def check_name(model: Model, path: PathLike) -> None:
    """Raise if the extension of `path` names another format than the model's."""
    named = SUFFIXES.get(Path(path).suffix.lower(), model.format)
    if named != model.format and model.format != "torch":
        raise InputError(
            f"cannot save this {_TITLES[model.format]} model as {os.fspath(path)}, which names the {_TITLES[named]} "
            "format; change the extension, or use convert"
        )


def data_files(model: Model) -> frozenset[Path]:
    """The files of external data that the model was read from."""
    return getattr(model.source, "data_files", frozenset())


def type_name(op: Op, format: Format) -> str:
    """What a file of this format calls the operator, such as CONV_2D or QLinearConv."""
    if format == "tflite":
        from snugnet.formats.tflite.operator_writer import name_of

        return name_of(op)
    # An ONNX operator's source is the record of its node.
    return str(getattr(getattr(op.source, "proto", None), "op_type", op.kind))


def settings_of(op: Op, format: Format) -> object:
    """What a file says about an operator besides its tensors, for comparison. None for one that no file had."""
    return None if format == "torch" else import_module(f"{__name__}.{format}.records").settings_of(op)


def without_calls(model: Model) -> Model:
    """The model, or a new one in which its own functions are inlined."""
    if model.format != "onnx" or not model.others:
        return model
    from snugnet.formats.onnx.inlining import inline_functions

    return inline_functions(model)


def running_form(model: Model) -> Model:
    """The model as one graph, in which variables, recurrent layers, branches and loops are the IR's own operators.

    It is the model itself if that has none of them. Otherwise no file holds it as it is.
    """
    if model.format == "torch" or not (model.others or any(isinstance(op, ops.Opaque) for op in model.graph)):
        return model
    form: Model = import_module(f"{__name__}.{model.format}.running").running_form(model)
    return form


def has_state(model: Model) -> bool:
    """Whether a run may depend on the runs before it."""
    return model.format == "tflite" and import_module(f"{__name__}.tflite.running").has_state(model)


def _read_file(path: PathLike) -> bytes:
    try:
        status = os.stat(path)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {os.fspath(path)}: {getattr(error, 'strerror', error)}") from None
    # A device or a pipe has no size to check, and may never end.
    if not stat.S_ISREG(status.st_mode):
        kind = _describe_folder(path) if stat.S_ISDIR(status.st_mode) else "not a regular file"
        raise InputError(f"cannot read {os.fspath(path)}: it is {kind}")
    _check_size(status.st_size, f"{os.fspath(path)}: ")
    return read_bytes(path)


def _describe_folder(path: PathLike) -> str:
    return describe_members(os.listdir(path) if os.access(path, os.R_OK) else ()) or "a folder"


def _check_size(size: int, prefix: str = "") -> None:
    if size > limits.MAX_FILE_BYTES:
        raise ModelError(f"{prefix}the file has {size:,} bytes; the limit is {limits.MAX_FILE_BYTES >> 30} GiB")


def _check_writable(model: Model) -> None:
    if not isinstance(model, Model):
        raise InputError(f"only a snugnet.Model can be saved, not {type(model).__name__}")
    if model.format == "torch":
        raise UnsupportedError("snugnet does not write PyTorch files; use convert to make a .tflite or an .onnx file")
