"""Turns a sequence of calls to PyTorch's operators, which may write in place, into a graph, which never does."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import signature
from typing import Any

from snugnet.errors import ModelError, SnugnetError, UnsupportedError
from snugnet.formats.torch import operators as operators  # Importing them fills CONVERTERS.
from snugnet.formats.torch.converters import CONVERTERS, Complex, Region, TorchBuilder, Unavailable, fixed, shape_of
from snugnet.ir import Array, Graph, Quant, TensorType, Value, limits, ops

_PLACEMENT = frozenset({"device", "layout", "memory_format", "non_blocking", "pin_memory", "requires_grad"})


@dataclass
class _Memory:
    writes: int = 0
    is_state: bool = False


@dataclass(eq=False)
class Tensor:
    """A PyTorch tensor. `value` is its content after `writes` writes to the memory that it shares with its views."""

    value: Value
    memory: _Memory = field(default_factory=_Memory)
    writes: int = 0
    part_of: tuple[Tensor, Region] | None = None


def source_line(frames: Iterable[tuple[str, int, str]]) -> str:
    """Of (file, line, code) frames, innermost first, the first that is the user's and not PyTorch's own."""
    frames = list(frames)
    own = [frame for frame in frames if not re.search(r"[/\\]torch(ao)?[/\\]|^<", frame[0])]
    if not frames:
        return ""
    file, line, code = (own or frames)[0]
    return f" at {file}:{line}" + (f" ({code.strip()})" if code.strip() else "")


class Recorder:
    def __init__(self) -> None:
        self._builder = TorchBuilder()
        self.graph = self._builder.graph

    def input(self, name: str, type: TensorType) -> Tensor:
        self.graph.inputs.append(value := Value(self.graph.fresh_name(name), type))
        return Tensor(value)

    def parameter(self, name: str, data: Array, quant: Quant | None = None) -> Tensor:
        return Tensor(self.graph.constant(name, data, quant), _Memory(is_state=True))

    def call(
        self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], stem: str, where: Callable[[], str]
    ) -> Any:
        """Record `namespace.operator`. Its outputs are named after `stem`; `where` gives its source line."""
        self._builder.stem = stem
        try:
            return self._call(name, args, kwargs)
        except SnugnetError as error:
            raise type(error)(f"cannot import {name}{where()}: {error}") from None

    def _call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        in_place = name not in CONVERTERS and name.endswith("_")
        converter = CONVERTERS.get(name[:-1] if in_place else name)
        if converter is None:
            raise UnsupportedError("snugnet has no such operator")
        if len(self.graph) > limits.MAX_OPERATORS:
            raise ModelError(f"the model has more than the limit of {limits.MAX_OPERATORS:,} operators")
        is_complex = converter.takes_complex and isinstance(args[0], Complex)
        values = [self._builder, *(args if is_complex else map(self.read, args))]
        keywords = {key: self.read(value) for key, value in kwargs.items() if key not in _PLACEMENT}
        try:
            bound = signature(converter.function).bind(*values, **keywords)
        except TypeError as error:
            raise UnsupportedError(f"snugnet lacks this form of the operator ({error})") from None
        result = converter.function(*values, **keywords)
        if in_place or bound.arguments.get("inplace"):
            self._write(args[0], self._builder.cast(result, args[0].value.dtype))
            return args[0]
        if converter.view and result is values[1] and not converter.may_copy:
            return args[0]
        return self._wrap(result, args[0] if converter.view else None)

    def read(self, argument: Any) -> Any:
        """The argument with each tensor's present content in its place."""
        if isinstance(argument, list | tuple):
            return [self.read(item) for item in argument]
        if isinstance(argument, Unavailable):
            raise UnsupportedError(f"snugnet cannot compute {argument.what}")
        if not isinstance(argument, Tensor):
            return argument
        if argument.writes != argument.memory.writes:
            if argument.part_of is None:
                raise UnsupportedError(
                    f"tensor {argument.value.name!r} was changed in place through a view; use an out-of-place operator"
                )
            whole, region = argument.part_of
            argument.value, argument.writes = self._builder.part(self.read(whole), region), argument.memory.writes
        return argument.value

    def _wrap(self, result: Any, base: Tensor | None) -> Any:
        if isinstance(result, list):
            return [self._wrap(item, base) for item in result]
        if not isinstance(result, Value):
            return result
        if base is None:
            return Tensor(result)
        region = None if result is base.value else self._builder.regions.get(result)
        return Tensor(result, base.memory, base.writes, None if region is None else (base, region))

    def _write(self, tensor: Tensor, value: Value) -> None:
        if tensor.memory.is_state:
            raise UnsupportedError("it changes the network's own state, as layers do in training: call .eval() first")
        updates = [(tensor, value)]
        while tensor.part_of is not None:
            tensor, region = tensor.part_of
            value = self._splice(self.read(tensor), region, value)
            updates.append((tensor, value))
        tensor.memory.writes += 1
        for changed, content in updates:
            changed.value, changed.writes = content, tensor.memory.writes

    def _splice(self, whole: Value, region: Region, part: Value) -> Value:
        """`whole` with `part` in the place of its `region`."""
        build, axis = self._builder, region.axis
        size = fixed(shape_of(whole)[axis])
        start, stop, _ = slice(region.start, region.stop).indices(size)
        before = [build.part(whole, Region(axis, 0, start))] if start > 0 else []
        after = [build.part(whole, Region(axis, max(start, stop), size))] if max(start, stop) < size else []
        middle = build.emit(ops.Unsqueeze([part], axes=(axis,))) if region.squeeze else part
        return build.concat([*before, middle, *after], axis)

    def finish(self, results: Any) -> Graph:
        """The graph that gives `results`: a tensor, or any nest of lists, tuples and dicts of them."""
        graph, named = self.graph, _named_tensors(results, "output")
        if not named:
            raise UnsupportedError("the network returns no tensor")
        for name, tensor in named:
            value = self.read(tensor)
            if value.producer is None or value in graph.outputs:
                value = graph.emit(ops.Identity([value]), name)
            elif value.name != name:
                value.name = graph.fresh_name(name)
            graph.outputs.append(value)
        for op in reversed(graph.ops):
            if not any(value.uses or value in graph.outputs for value in op.outputs):
                graph.remove(op)
        return graph


def _named_tensors(results: Any, name: str) -> list[tuple[str, Tensor | Unavailable]]:
    if isinstance(results, dict):
        return [entry for key, item in results.items() for entry in _named_tensors(item, str(key))]
    if isinstance(results, list | tuple):
        return [entry for number, item in enumerate(results) for entry in _named_tensors(item, f"{name}_{number}")]
    return [(name, results)] if isinstance(results, Tensor | Unavailable) else []
