"""The reader of TorchScript files: it finds the inputs' types, and follows `forward` on them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from snugnet.errors import SnugnetError, UnsupportedError
from snugnet.formats.torch.archive import Archive
from snugnet.formats.torch.interpreter import Interpreter
from snugnet.formats.torch.pickles import TRACED_INPUTS, unpickle
from snugnet.formats.torch.recorder import Recorder
from snugnet.formats.torch.sources import Sources
from snugnet.ir import Graph, Shape, TensorType, ops

_LIKELY_SHAPES: tuple[Shape, ...] = (
    ("batch", "channels", "height", "width"),
    ("batch", "channels", "length"),
    ("batch", "channels", "depth", "height", "width"),
    ("batch", "channels"),
)


def read_script(archive: Archive, input_types: Sequence[TensorType]) -> Graph:
    if types := input_types or _traced_inputs(archive):
        return _follow(archive, types)
    # A scripted module records no shapes. Its layers tell the rank and the channels; the rest stays symbolic.
    errors = []
    for shape in _LIKELY_SHAPES:
        guess = TensorType(np.dtype(np.float32), shape)
        try:
            return _follow(archive, [_with_channels(guess, _follow(archive, [guess]))])
        except SnugnetError as error:
            errors.append(error)
    raise UnsupportedError(
        f"{errors[0]} (the file records no input shape: save it with torch.jit.trace, or pass the module and an "
        "example to snugnet.from_torch)"
    )


def _traced_inputs(archive: Archive) -> list[TensorType]:
    recorded = unpickle(archive, TRACED_INPUTS) if f"{TRACED_INPUTS}.pkl" in archive else {}
    return [TensorType(x.data.dtype, x.data.shape, x.quant) for x in recorded.get("forward", ())]


def _follow(archive: Archive, input_types: Sequence[TensorType]) -> Graph:
    recorder = Recorder()
    interpreter = Interpreter(Sources(archive), recorder, unpickle(archive, "constants"))
    return recorder.finish(interpreter.forward(unpickle(archive, "data"), input_types))


def _with_channels(guess: TensorType, graph: Graph) -> TensorType:
    """With the number of channels that the first convolution takes, if that is the input's."""
    for op in graph:
        if isinstance(op, ops.Convolution) and guess.shape and (op.input.shape or ())[1:2] == ("channels",):
            return replace(guess, shape=(guess.shape[0], op.filter_shape[-1] * op.groups, *guess.shape[2:]))
    return guess
