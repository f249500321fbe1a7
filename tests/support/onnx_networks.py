"""Small ONNX models from ONNX's own text form, in float and as ONNX Runtime's quantiser writes them."""

import logging
import re

import numpy as np
import onnx
import pytest


def network(shape, body, opset=17):
    """A model from input `x` to output `y`. In `body`, <4,3,3,3> is random weights and [0,1.5] a constant list."""
    rng, constants = np.random.default_rng(0), []

    def constant(array):
        constants.append(onnx.numpy_helper.from_array(array, f"c{len(constants)}"))
        return constants[-1].name

    def weights(match):
        sizes = tuple(map(int, match[1].split(",")))
        return constant(rng.normal(0, np.prod(sizes[1:] or 4) ** -0.5, sizes).astype(np.float32))

    def numbers(match):
        text = match[1].strip("[]")
        array = np.array(text.split(","), np.float32 if "." in text else np.int64)
        return constant(array if "[" in match[1] else array[0])

    body = re.sub(r"<([\d,]+)>", weights, body).replace(";", "\n")
    body = re.sub(r"(?<=, )(\[[-\d.,]+\]|-?[\d.]+)(?=[,)])", numbers, body)
    sizes = ",".join(map(str, shape))
    header = f'<ir_version: 9, opset_import: ["" : {opset}]>'
    model = onnx.parser.parse_model(f"{header} net (float[{sizes}] x) => () {{ {body} }}")
    model.graph.initializer.extend(constants)
    inferred = onnx.shape_inference.infer_shapes(model, strict_mode=True)
    model.graph.output.extend(value for value in inferred.graph.value_info if value.name == "y")
    return model


def samples(shape, count=1, seed=0):
    sizes = [size if isinstance(size, int) else 2 for size in shape]
    return list(np.random.default_rng(seed).uniform(-2, 2, (count, *sizes)).astype(np.float32))


def quantised(model, shape, folder, *, signed=False, bits=8, operators=False, **options):
    """The model's bytes in the QDQ form, or with `operators` in the QOperator form."""
    tools = pytest.importorskip("onnxruntime.quantization")
    batches = ({"x": array} for array in samples(shape, 4))

    class Reader(tools.CalibrationDataReader):
        def get_next(self):
            return next(batches, None)

    onnx.save(model, folder / "float.onnx")
    logging.disable(logging.WARNING)
    try:
        tools.quantize_static(
            folder / "float.onnx",
            folder / "int8.onnx",
            Reader(),
            quant_format=tools.QuantFormat.QOperator if operators else tools.QuantFormat.QDQ,
            activation_type=tools.QuantType[f"QInt{bits}" if signed else f"QUInt{bits}"],
            **options,
        )
    finally:
        logging.disable(logging.NOTSET)
    return (folder / "int8.onnx").read_bytes()
