"""Outside runtimes behind one call. They run only when the user asks to compare with them."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

from snugnet import formats
from snugnet.errors import InputError, UnsupportedError
from snugnet.files.temporary import temporary_folder
from snugnet.ir import Array, Model
from snugnet.ir.memory import activation_bytes

Runner = Callable[[Sequence[Array]], list[Array]]
"""The inputs in the model's order, to its outputs."""


@dataclass(frozen=True)
class Peer:
    title: str
    module: str
    package: str
    formats: tuple[str, ...]
    start: Callable[[Model, int, bool], Runner]
    tuned: bool = True
    """Whether it is built for speed on a desktop CPU."""

    @property
    def installed(self) -> bool:
        return find_spec(self.module) is not None


def open_peer(name: str, model: Model, *, threads: int = 1, exact: bool = True) -> Runner:
    """The model in one of `PEERS`. Whatever goes wrong in it, now or in a run, is an UnsupportedError.

    With `exact` it uses its reference or non-saturating kernels and rewrites as little as it can. Otherwise it has
    its fastest settings and the least Python around it, for timing; the next run may then reuse the output arrays.
    """
    if name not in PEERS:
        raise InputError(f"there is no runtime {name!r}; choose from {', '.join(PEERS)}")
    peer = PEERS[name]
    if model.format not in peer.formats:
        raise InputError(f"{peer.title} runs {' and '.join(peer.formats)} models, not {model.format}")
    if not peer.installed:
        raise InputError(f"{peer.title} is not installed: pip install {peer.package}")

    def refusal(error: Exception) -> UnsupportedError:
        cause = str(error).strip().splitlines() or [type(error).__name__]
        return UnsupportedError(f"{peer.title} cannot run the model: {cause[-1].strip()[:200]}")

    try:
        with _silenced():
            run = peer.start(model, threads, exact)
    except Exception as error:
        raise refusal(error) from error

    def guarded(inputs: Sequence[Array]) -> list[Array]:
        try:
            return run(inputs)
        except Exception as error:
            raise refusal(error) from error

    return guarded


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """The runtimes log from native code, straight to the descriptor."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as sink:
            os.dup2(sink.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def _litert(model: Model, threads: int, exact: bool) -> Runner:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(
        model_content=formats.to_bytes(model),
        num_threads=threads,
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF if exact else OpResolverType.AUTO,
    )
    interpreter.allocate_tensors()
    sources = [detail["index"] for detail in interpreter.get_input_details()]
    results = [detail["index"] for detail in interpreter.get_output_details()]

    def run_any_shape(inputs: Sequence[Array]) -> list[Array]:
        for detail, array in zip(interpreter.get_input_details(), inputs, strict=True):
            if tuple(detail["shape"]) != array.shape:
                interpreter.resize_tensor_input(detail["index"], array.shape)
        interpreter.allocate_tensors()
        interpreter.reset_all_variables()
        return run(inputs)

    def run(inputs: Sequence[Array]) -> list[Array]:
        # The binding itself, since the checks of the Python class around it take as long as a small model.
        binding = interpreter._interpreter
        for index, array in zip(sources, inputs, strict=False):
            binding.SetTensor(index, array, 0)
        binding.Invoke(0)
        return [binding.GetTensor(index, 0) for index in results]

    return run_any_shape if exact else run


def _micro(model: Model, threads: int, exact: bool) -> Runner:
    from tflite_micro import runtime

    tensors = [value for graph in model.graphs() for value in graph.values() if value.data is None]
    arena = (16 << 20) + 2 * sum(map(activation_bytes, tensors))
    interpreter = runtime.Interpreter.from_bytes(formats.to_bytes(model), arena_size=arena)

    def run(inputs: Sequence[Array]) -> list[Array]:
        interpreter.reset()
        for index, array in enumerate(inputs):
            interpreter.set_input(np.asarray(array, order="C"), index)
        interpreter.invoke()
        return [np.array(interpreter.get_output(index)) for index in range(len(model.graph.outputs))]

    return run


def _onnxruntime(model: Model, threads: int, exact: bool) -> Runner:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    if exact:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(formats.to_bytes(model), options, providers=["CPUExecutionProvider"])
    names = [value.name for value in model.graph.inputs]
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=False)))


def _openvino(model: Model, threads: int, exact: bool) -> Runner:
    settings = {"INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    core = _import_openvino().Core()
    # It knows a format only by a file's name.
    with temporary_folder() as folder:
        path = folder / f"model.{model.format}"
        path.write_bytes(formats.to_bytes(model))
        request = core.compile_model(str(path), "CPU", settings).create_infer_request()
    return lambda inputs: list(request.infer(list(inputs), share_inputs=True, share_outputs=not exact).values())


def _import_openvino() -> Any:
    """Without its optional converter, which reports each import to Intel over the network."""
    converter = "openvino.tools.ovc"
    modules: dict[str, Any] = sys.modules
    modules.setdefault(converter, None)
    try:
        import openvino
    finally:
        if modules[converter] is None:
            del modules[converter]
    return openvino


PEERS = {
    "litert": Peer("LiteRT", "ai_edge_litert", "ai-edge-litert", ("tflite",), _litert),
    "micro": Peer("TFLite Micro", "tflite_micro", "tflite-micro", ("tflite",), _micro, tuned=False),
    "onnxruntime": Peer("ONNX Runtime", "onnxruntime", "onnxruntime", ("onnx",), _onnxruntime),
    "openvino": Peer("OpenVINO", "openvino", "openvino", ("tflite", "onnx"), _openvino),
}
