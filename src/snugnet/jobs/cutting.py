"""The keyword `outputs`, which several jobs take."""

from __future__ import annotations

from collections.abc import Iterable

from snugnet.errors import InputError
from snugnet.formats.tflite.ends import restate_ends, variable_of
from snugnet.ir import Model
from snugnet.passes.cutting import cut, tensors_named

Outputs = str | Iterable[str] | None


def with_outputs(model: Model, outputs: Outputs) -> Model:
    """A copy that ends at the tensors of these names, or the model itself for None."""
    if outputs is None:
        return model
    names = list(outputs) if isinstance(outputs, Iterable) and not isinstance(outputs, str) else [outputs]
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"outputs must be the names of one or more tensors, not {outputs!r}")
    result = model.copy()
    cut(result.graph, tensors_named(result.graph, names), variable_of)
    restate_ends(result)
    return result
