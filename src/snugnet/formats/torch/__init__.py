"""PyTorch's files: `torch.export` archives and TorchScript modules.

Both are read as data. Reading needs no PyTorch, and runs none of the file's code.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from snugnet.errors import ModelError
from snugnet.formats.torch.archive import Archive, damage_as_error
from snugnet.formats.torch.exported import read_exported
from snugnet.formats.torch.script import read_script
from snugnet.ir import Model, TensorType, validate


def read(data: bytes, path: Path | None = None, input_types: Sequence[TensorType] = ()) -> Model:
    """`input_types` stands in for those that a TorchScript file records, or lacks."""
    with damage_as_error():
        archive = Archive(data)
        if "archive_format" in archive:
            graph = read_exported(archive)
        elif "constants.pkl" in archive:
            graph = read_script(archive, input_types)
        elif "data.pkl" in archive:
            raise ModelError(
                "this PyTorch file is a state dict or a pickled module, which holds no graph: load it into its "
                "network, then call snugnet.from_torch, or save a .pt2 with torch.export.save"
            )
        elif "serialized_exported_program.json" in archive:
            raise ModelError("this .pt2 file has the pickled layout of PyTorch before 2.9: export it again")
        else:
            raise ModelError("this is a zip archive, not a model: unpack it first")
    validate(graph)
    return Model(graph, "torch")
