"""Outside runtimes. Each takes a model's bytes and gives a function from a list of inputs to a list of outputs."""

import faulthandler
import os
import pickle
from functools import partial

import numpy as np
import pytest


class OracleError(Exception):
    """The runtime refused the model, or died on it."""


def _read_tflite(data):
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
    return schema.ModelT.InitFromPackedBuf(bytearray(data), 0)


def micro(data):
    """TFLite Micro. It aborts the process on some models: use `isolated` where that may happen."""
    runtime = pytest.importorskip("tflite_micro").runtime
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
    count = schema.Model.GetRootAs(data, 0).Subgraphs(0).OutputsLength()
    interpreter = runtime.Interpreter.from_bytes(bytes(data), arena_size=256 << 20)

    def run(inputs):
        for index, array in enumerate(inputs):
            interpreter.set_input(array, index)
        interpreter.invoke()
        return [interpreter.get_output(index).copy() for index in range(count)]

    return run


def litert(data, *, xnnpack=False):
    """LiteRT's reference kernels, or its default ones."""
    api = pytest.importorskip("ai_edge_litert.interpreter")
    resolver = api.OpResolverType.AUTO if xnnpack else api.OpResolverType.BUILTIN_REF
    interpreter = api.Interpreter(model_content=bytes(data), num_threads=1, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()

    def run(inputs):
        for detail, array in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(detail["index"], array)
        interpreter.invoke()
        return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]

    return run


def tflite(data):
    """TFLite Micro, or LiteRT's reference kernels for a model that it refuses."""

    def run(inputs):
        try:
            return micro(data)(inputs)
        except (RuntimeError, ValueError):
            return litert(data)(inputs)

    return run


def _onnxruntime(data, settings, optimize=True):
    ort = pytest.importorskip("onnxruntime")
    ort.disable_telemetry_events()
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    for name in settings:
        options.add_session_config_entry(f"session.{name}", "1")
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(bytes(data), options, providers=["CPUExecutionProvider"], enable_fallback=False)
    names = [entry.name for entry in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def plain_onnxruntime(data):
    """ONNX Runtime with its default settings."""
    return _onnxruntime(data, [])


def precise_onnxruntime(data):
    return _onnxruntime(data, ["x64quantprecision"])


def onnxruntime(data, *, optimize=True):
    """ONNX Runtime, kept off the kernels that saturate on AVX2. Without `optimize` it runs each node as written."""
    try:
        return _onnxruntime(data, ["x64quantprecision"], optimize)
    except Exception:
        # The precise mode turns int8 weights into uint8, for which int8 inputs have no kernel. Those never saturate.
        return _onnxruntime(data, ["qdqisint8allowed"], optimize)


def isolated(oracle, data):
    """Like `oracle(data)`, but each run is in a child process, and a refusal or a crash raises OracleError."""
    return partial(_run_in_child, oracle, data)


def _run_in_child(oracle, data, inputs):
    if not hasattr(os, "fork"):
        pytest.skip("needs fork")
    for module in {micro: ["tflite_micro"], litert: ["ai_edge_litert.interpreter"]}.get(oracle, ["onnxruntime"]):
        pytest.importorskip(module)
    source, sink = os.pipe()
    if not (child := os.fork()):
        _answer(sink, lambda: oracle(data)(inputs))
    os.close(sink)
    with open(source, "rb") as pipe:
        answer = pipe.read()
    if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        raise OracleError(f"the runtime died with status {status}")
    if isinstance(result := pickle.loads(answer), str):
        raise OracleError(result)
    return result


def _answer(sink, compute):
    status = 1
    try:
        faulthandler.disable()
        try:
            result = compute()
        except Exception as error:
            result = f"{type(error).__name__}: {error}"
        with open(sink, "wb") as pipe:
            pickle.dump(result, pipe)
        status = 0
    finally:
        os._exit(status)


def with_inner_outputs(data):
    """A TFLite file that also returns every computed tensor, and the name of each of its outputs."""
    import flatbuffers

    model = _read_tflite(data)
    graph = model.subgraphs[0]
    graph.outputs = list(dict.fromkeys(int(index) for op in graph.operators for index in op.outputs))
    model.signatureDefs = model.metadata = None
    for tensor in graph.tensors:
        # Old files give a bias the channel axis of its convolution, which LiteRT refuses.
        if tensor.quantization is not None and tensor.shape is not None and len(tensor.shape) == 1:
            tensor.quantization.quantizedDimension = 0
    builder = flatbuffers.Builder(len(data))
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output()), [(graph.tensors[index].name or b"").decode() for index in graph.outputs]


def assert_agree(actual, expected, steps=0):
    """Integers may differ by `steps`, and floats by a ten-thousandth of the largest."""
    assert [(array.dtype, array.shape) for array in actual] == [(array.dtype, array.shape) for array in expected]
    for got, wanted in zip(actual, expected, strict=True):
        if wanted.dtype.kind == "f":
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=1e-6)
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4 * largest)
        else:
            assert np.abs(got.astype(np.int64) - wanted).max(initial=0) <= steps
