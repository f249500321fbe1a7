"""The model behind a session. A file is parsed only when something has to be planned."""

from __future__ import annotations

import hashlib
import os
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING

from snugnet import files
from snugnet.codegen.cache import IMAGES

if TYPE_CHECKING:
    from snugnet.ir import Model

_FEWEST_CACHED_OPERATORS = 16
"""A smaller graph that is in memory already is planned about as soon as it is found."""


class Origin:
    def __init__(self, given: Model | files.PathLike | bytes) -> None:
        self._given = given
        self._content: bytes | None = None
        if isinstance(given, bytes | bytearray | memoryview):
            self._content = bytes(given) if memoryview(given).nbytes <= IMAGES.max_bytes else None
        elif isinstance(given, str | os.PathLike) and os.path.isfile(given):
            self._content = files.read_bytes(given) if os.path.getsize(given) <= IMAGES.max_bytes else None

    @cached_property
    def model(self) -> Model:
        from snugnet import formats
        from snugnet.ir import Model

        if isinstance(self._given, Model):
            # Later sizes are planned from it too, whatever the caller has done to theirs by then.
            return self._given.copy()
        if self._content is None:
            return formats.load(self._given)
        model = formats.parse(self._content, self._given if isinstance(self._given, str | os.PathLike) else None)
        if formats.data_files(model):
            self._content = None
        return model

    def __del__(self) -> None:
        if "model" in vars(self):
            self.model.dissolve()

    def file_digest(self) -> bytes | None:
        """Of the file's bytes, unless parsing has shown that they are not the whole model."""
        return None if self._content is None else hashlib.sha256(self._content).digest()

    def graph_digest(self) -> bytes | None:
        """Of all that the model computes, for one that no single file holds."""
        from snugnet.formats import running_form
        from snugnet.ir.flat import FlatPickler
        from snugnet.targets.ethos_u.streams import with_streams

        if len(self.model.graph) < _FEWEST_CACHED_OPERATORS:
            return None
        graph = running_form(with_streams(self.model)).graph.copy()
        digest = hashlib.sha256(self.model.format.encode())
        graph.forget_sources()
        FlatPickler(SimpleNamespace(write=digest.update), protocol=5).dump(graph)
        return digest.digest()

    def portable(self) -> Model | bytes:
        """A file's bytes, which every later release reads. Only a graph that no file can hold stays a graph."""
        from snugnet import formats

        model = self.model
        if self._content is not None:
            return self._content
        return model.copy() if model.source is None or model.format == "torch" else formats.to_bytes(model)
