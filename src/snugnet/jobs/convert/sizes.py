"""Fixing the sizes that a model leaves open."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Integral

from snugnet.errors import InputError
from snugnet.ir import Graph, Shape, Value, validate
from snugnet.ir.types import shape_text

InputShapes = Sequence[int] | Mapping[str, Sequence[int]]
"""The shape of a model's only input, or shapes by the inputs' names."""


def fix_sizes(graph: Graph, shapes: InputShapes | None, *, required: bool) -> None:
    """Give the inputs these shapes. Where all sizes are `required`, an open batch is 1 and any other is an error."""
    given = _by_input(graph, shapes)
    symbols: dict[str, int] = {}
    for value, sizes in given.items():
        _check_shape(value, sizes, symbols)
    resized = any(value.type.resizable and value.shape != sizes for value, sizes in given.items())
    for value in graph.values():
        if value.type.resizable:
            stale = resized and value.producer is not None
            value.type = value.type.with_shape(value.type.open_shape if stale else value.shape)
    for value in graph.inputs:
        shape: Shape | None = given.get(value, value.shape)
        if shape is not None:
            shape = tuple(symbols.get(size, size) if isinstance(size, str) else size for size in shape)
            if required and shape and not isinstance(shape[0], int):
                shape = (1, *shape[1:])
        value.type = value.type.with_shape(shape)
        if required and not value.type.is_static:
            example = ",".join(str(size if isinstance(size, int) else 224) for size in shape or (1, 3, None, None))
            example = example if len(graph.inputs) == 1 else f"{value.name}={example}"
            problem = f"input {value.name!r} has open sizes, {shape_text(value.shape)}"
            raise InputError(f"{problem}; fix them, as in --input-shape {example}")
    validate(graph)


def _by_input(graph: Graph, shapes: InputShapes | None) -> dict[Value, tuple[int, ...]]:
    if shapes is None:
        return {}
    inputs = {value.name: value for value in graph.inputs}
    names = ", ".join(map(repr, inputs))
    if not isinstance(shapes, Mapping):
        if len(inputs) != 1:
            raise InputError(f"the model has {len(inputs)} inputs, so each shape needs a name: {names}")
        shapes = dict.fromkeys(inputs, shapes)
    for name, sizes in shapes.items():
        if name not in inputs:
            raise InputError(f"the model has no input {name!r}; it has {names}")
        if not isinstance(sizes, Sequence) or not all(isinstance(size, Integral) and size > 0 for size in sizes):
            raise InputError(f"the shape of input {name!r} must be a list of positive whole numbers, not {sizes!r}")
    return {inputs[name]: tuple(map(int, sizes)) for name, sizes in shapes.items()}


def _check_shape(value: Value, sizes: tuple[int, ...], symbols: dict[str, int]) -> None:
    """Also notes in `symbols` what each named size now stands for."""
    declared = value.type.open_shape
    if declared is None:
        return
    wanted = [
        symbols.setdefault(own, size) if isinstance(own, str) else own or size
        for own, size in zip(declared, sizes, strict=False)
    ]
    if len(declared) != len(sizes) or wanted != list(sizes):
        raise InputError(f"input {value.name!r} is {shape_text(declared)}, so it cannot be {shape_text(sizes)}")
