"""The operators of a file that Vela has compiled, in a form that runs."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from snugnet.codegen.kernels.ethos_u import CACHE_LINE
from snugnet.consumers.vela.patterns import COMPILED
from snugnet.errors import ModelError, SnugnetError, UnsupportedError
from snugnet.formats.tflite.memory_plan import planned_offsets
from snugnet.ir import Array, Graph, Model, Op, Shape, TensorType, Value, ops
from snugnet.ir.types import shape_text
from snugnet.reference.semantics import computes
from snugnet.targets.ethos_u.emulator.memory import noise
from snugnet.targets.ethos_u.emulator.program import DriverPayload

_BLOCKS = 4
"""The payload, the constants, the scratch and the fast scratch come before an operator's real inputs."""
_ALIGNMENT_ROOM = 3 * CACHE_LINE
"""For a block to start on a cache line, and for both its parts to end on one."""


@dataclass(eq=False, repr=False, kw_only=True)
class CommandStream(Op):
    """Its inputs are the payload, the constants, and tensors that lie in the scratch, as its outputs do.

    The last `bystanders` of them are not for the NPU: they are needed later, and it must leave them as they are.
    After those that have an offset may come the NPU's whole memory: as it finds it, and as it leaves it.
    """

    scratch_bytes: int
    fast_scratch_bytes: int
    input_offsets: tuple[int, ...]
    output_offsets: tuple[int, ...]
    input_shapes: tuple[tuple[int, ...], ...]
    output_shapes: tuple[tuple[int, ...], ...]
    bystanders: int = 0
    calls_driver: bool = False
    """Whether it is for a real NPU."""

    arity: ClassVar[tuple[int, int | None]] = (2, None)
    has_effects: ClassVar[bool] = True

    @property
    def kind(self) -> str:
        return COMPILED

    @property
    def tensors(self) -> list[Value]:
        """The inputs that lie in the scratch."""
        return self.inputs[2 : 2 + len(self.input_offsets)]

    @property
    def results(self) -> list[Value]:
        return self.outputs[: len(self.output_offsets)]

    @property
    def memory(self) -> Value:
        """What the stream before it left, or for the first its own output."""
        return self.inputs[-1] if len(self.inputs) > 2 + len(self.input_offsets) else self.outputs[-1]

    @cached_property
    def program(self) -> DriverPayload:
        try:
            return DriverPayload(self.inputs[0].array)
        except SnugnetError as error:
            raise type(error)(f"{self.label}: {error}") from None

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        for value, shape, compiled in zip(self.tensors, shapes[2:], self.input_shapes, strict=False):
            if len(shape) != len(compiled) or any(
                isinstance(size, int) and size != own for size, own in zip(shape, compiled, strict=True)
            ):
                self.fail(f"it was compiled for {value.name!r} in the shape {shape_text(compiled)}")
        return list(self.output_shapes)

    def _check_operands(self) -> None:
        """They were checked against the memory plan."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "program"}


@computes(CommandStream)
def emulate(op: CommandStream, payload: Array, constants: Array, *inputs: Array) -> list[Array]:
    inputs, earlier = inputs[: len(op.tensors)], inputs[len(op.tensors) :]
    program, memory = op.program, earlier[0].copy() if earlier else noise(op.scratch_bytes + op.fast_scratch_bytes)
    scratch, fast_scratch = memory[: op.scratch_bytes], memory[op.scratch_bytes :]

    placed = [np.ndarray(x.shape, x.dtype, scratch, at) for x, at in zip(inputs, op.input_offsets, strict=True)]
    for place, array in zip(placed, inputs, strict=True):
        place[...] = array
    try:
        program.run(constants.reshape(-1).view(np.uint8), scratch, fast_scratch)
    except SnugnetError as error:
        raise type(error)(f"{op.label}: {error}") from None
    for number in range(len(inputs) - op.bystanders, len(inputs)):
        if placed[number].tobytes() != inputs[number].tobytes():
            op.fail(f"it overwrites {op.tensors[number].name!r}, which is needed later")
    outputs = zip(op.outputs, op.output_shapes, op.output_offsets, strict=False)
    results = [np.ndarray(shape, value.dtype, scratch, offset).copy() for value, shape, offset in outputs]
    return [*results, memory][: len(op.outputs)]


def is_compiled(model: Model) -> bool:
    return model.format == "tflite" and any(op.kind == COMPILED for graph in model.graphs() for op in graph)


def with_streams(model: Model, calls_driver: bool = False) -> Model:
    """The model, or a copy in which the NPU's operators run. An export has its own plan, and so no bystanders."""
    if not is_compiled(model) or any(isinstance(op, CommandStream) for graph in model.graphs() for op in graph):
        return model
    model = model.copy()
    plans = {graph: planned_offsets(model, graph) for graph in (model.graph, *model.others)}
    starts: dict[CommandStream, int] = {}
    for graph, offsets in plans.items():
        for value in graph.values():
            value.type = value.type.with_shape(value.shape)
        for op, needed in _compiled_operators(graph):
            stream = _stream(op, offsets, [] if calls_driver else needed)
            stream.calls_driver, starts[stream] = calls_driver, offsets.get(op.inputs[2], 0)
            graph.add(stream, before=op)
            graph.remove(op)
    _keep_variables(model, starts)
    for graph in plans:
        _share_memory(graph, [op for op in graph if isinstance(op, CommandStream)])
        graph.defaults = {value: data for value, data in graph.defaults.items() if value.uses}
    return model


def _share_memory(graph: Graph, streams: list[CommandStream]) -> None:
    """A file does not list the tensors that pass from one stream to a later one, so the whole memory is passed on.

    A real NPU works in place, in the block that the first stream gives, and the others give a byte in its stead.
    """
    if not streams:
        return
    scratch = max(op.scratch_bytes for op in streams)
    fast = max(op.fast_scratch_bytes * op.program.uses_fast_scratch for op in streams)
    memory, digest = None, zlib.crc32(streams[0].inputs[1].array.tobytes())
    for op in streams:
        op.scratch_bytes, op.fast_scratch_bytes, size = scratch, fast, scratch + fast
        if memory is not None:
            graph.set_inputs(op, [*op.inputs, memory])
        if op.calls_driver:
            size = size + _ALIGNMENT_ROOM if memory is None else 1
        # Two models' tensors of one name are compared, and two compilations leave different things here.
        digest = zlib.crc32(op.input.array.tobytes(), digest)
        left = Value(graph.fresh_name(f"scratch/{digest:08x}"), TensorType(np.dtype(np.uint8), (size,)))
        left.producer, op.outputs, op.output_shapes = op, [*op.outputs, left], (*op.output_shapes, (size,))
        memory = left if memory is None or not op.calls_driver else memory


def _keep_variables(model: Model, starts: dict[CommandStream, int]) -> None:
    """A variable that the NPU keeps is a place in the arena that nothing else uses. Each stream now passes it on.

    `starts` has the place of each stream's scratch.
    """
    graph, variables = model.graph, dict[int, Value]()
    for stream, start in starts.items():
        for value, offset in zip(stream.tensors, stream.input_offsets, strict=True):
            if value.producer is None and getattr(value.source, "is_state", False):
                if stream not in graph or not starts.keys() >= set(value.uses):
                    raise UnsupportedError(
                        f"{stream.label} cannot run: it shares {value.name!r} with a branch or the CPU"
                    )
                variables.setdefault(start + offset, value)
    # Vela compiles the subgraph that sets the first values too.
    first = {
        starts[stream] + offset: array
        for stream in starts
        if variables and stream not in graph and not stream.tensors
        for offset, array in zip(stream.output_offsets, emulate(stream, *(v.array for v in stream.inputs)), strict=True)
    }
    for place, value in variables.items():
        data = np.array(first.get(place, graph.defaults[value])).view(value.dtype).reshape(value.sizes)
        name, initial = f"{value.name}@{place}", graph.constant(f"{value.name}/initial", data, value.quant)
        state = graph.emit(ops.ReadState([initial], variable=name), value.name, before=graph.ops[0])
        for op in graph:
            if isinstance(op, CommandStream):
                state = _pass_on(graph, op, state, place - starts[op])
        graph.emit(ops.WriteState([state], variable=name), f"{value.name}/next")


def _pass_on(graph: Graph, stream: CommandStream, state: Value, offset: int) -> Value:
    """Put the variable in the stream's scratch, and give what is there afterwards."""
    if not 0 <= offset <= stream.scratch_bytes - _size(state):
        return state
    tensors = zip(stream.tensors, stream.input_offsets, strict=True)
    others = [(value, at) for value, at in tensors if at != offset or not getattr(value.source, "is_state", False)]
    graph.set_inputs(stream, [*stream.inputs[:2], state, *(value for value, _ in others)])
    stream.input_offsets = offset, *(at for _, at in others)
    stream.input_shapes = tuple(value.sizes for value in stream.tensors)
    after = Value(graph.fresh_name(state.name), state.type)
    after.producer = stream
    # The file names each value that a variable takes on the way, and nothing reads those.
    outputs = zip(stream.outputs, stream.output_offsets, strict=True)
    kept = [(value, at) for value, at in outputs if at != offset or value.uses or value in graph.outputs]
    stream.outputs = [*(value for value, _ in kept), after]
    stream.output_offsets = *(at for _, at in kept), offset
    stream.output_shapes = tuple(value.sizes for value in stream.outputs)
    return after


def _compiled_operators(graph: Graph) -> list[tuple[Op, list[Value]]]:
    """Each with the tensors that exist before it and are needed after it."""
    needed, found = dict.fromkeys(graph.outputs), []
    for op in reversed(graph.ops):
        for value in op.outputs:
            needed.pop(value, None)
        if op.kind == COMPILED:
            found.append((op, [value for value in needed if value.producer is not None or value in graph.inputs]))
        needed |= dict.fromkeys(op.inputs)
    return found


def _size(value: Value) -> int:
    return value.type.nbytes or 0


def _stream(op: Op, offsets: dict[Value, int], needed: list[Value]) -> CommandStream:
    if len(op.inputs) < _BLOCKS or op.inputs[0].data is None or op.inputs[1].data is None:
        op.fail("it lacks a command stream, constants or scratch")
    payload, constants, scratch, fast_scratch, *inputs = op.inputs
    if open_size := next((value for value in (*op.inputs, *op.outputs) if not value.type.is_static), None):
        op.fail(f"{open_size.name!r} has no fixed size")

    def offset_of(value: Value) -> int | None:
        if value not in offsets or scratch not in offsets or not value.type.is_static:
            return None
        offset = offsets[value] - offsets[scratch]
        return offset if 0 <= offset <= _size(scratch) - _size(value) else None

    def placed(value: Value) -> int:
        if (offset := offset_of(value)) is None:
            raise ModelError(f"{op.label}: the file's memory plan does not put {value.name!r} in the NPU's scratch")
        return offset

    bystanders = [value for value in needed if offset_of(value) is not None]
    stream = CommandStream(
        [payload, constants, *inputs, *bystanders],
        outputs=op.outputs,
        name=op.name,
        scratch_bytes=_size(scratch),
        fast_scratch_bytes=_size(fast_scratch),
        input_offsets=tuple(map(placed, (*inputs, *bystanders))),
        output_offsets=tuple(map(placed, op.outputs)),
        input_shapes=tuple(value.sizes for value in (*inputs, *bystanders)),
        output_shapes=tuple(value.sizes for value in op.outputs),
        bystanders=len(bystanders),
    )
    # A damaged stream is refused when the file is opened.
    _ = stream.program
    return stream
