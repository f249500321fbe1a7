"""ONNX files for tests: from ONNX's own text form, and from its backend test suite."""

import warnings
from importlib import import_module
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper


def onnx_model(text, opset=17, ir_version=8, domains=(), **constants):
    """A model from the text of its graph and its functions. Keywords are initializers."""
    imports = ", ".join([f'"" : {opset}', *(f'"{domain}" : 1' for domain in domains)])
    model = onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{imports}]>\n{text}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(data), name) for name, data in constants.items())
    return model


def onnx_bytes(text, **options):
    return onnx_model(text, **options).SerializeToString()


def checked(data):
    """The parsed model, which must pass ONNX's full check."""
    model = onnx.load_from_string(data)
    onnx.checker.check_model(model, full_check=True)
    return model


def op_types(body):
    return [node.op_type for node in body.node]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


class BackendCase(NamedTuple):
    name: str
    model: onnx.ModelProto
    inputs: list
    outputs: list
    rtol: float
    atol: float

    def with_constants(self, keep):
        """The model's bytes and its inputs, with all inputs but the first `keep` made constants."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        for entry, array in zip(model.graph.input[keep:], self.inputs[keep:], strict=True):
            model.graph.initializer.append(numpy_helper.from_array(array, entry.name))
        del model.graph.input[keep:]
        return model.SerializeToString(), self.inputs[:keep]


def backend_cases(op_type, module=None):
    """ONNX's own cases of one operator on plain tensors. Only their module is imported: all of them take long."""
    suite = import_module("onnx.backend.test.case.node")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import_module(f"{suite.__name__}.{module or op_type.lower()}")
    return [
        BackendCase(case.name, case.model, *(list(map(_array, end)) for end in case.data_sets[0]), case.rtol, case.atol)
        for case in suite._NodeTestCases
        if op_types(case.model.graph) == [op_type]
        and "_expanded" not in case.name
        and all(entry.type.HasField("tensor_type") for entry in case.model.graph.input)
    ]


def _array(tensor):
    return numpy_helper.to_array(tensor) if isinstance(tensor, onnx.TensorProto) else np.asarray(tensor)
