"""Compare the output signal-to-noise ratio of snugnet's quantiser with that of ONNX Runtime's, on the same images.

Every second image calibrates, and the others measure. ONNX Runtime runs the ONNX files and LiteRT the .tflite.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from ai_edge_litert.interpreter import Interpreter
from onnxruntime import quantization

import snugnet
from snugnet.data import Preprocessing, read_samples
from snugnet.formats import to_bytes


def run_onnx(content, name, images):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    # Keeps int8 graphs off the kernels that saturate.
    options.add_session_config_entry("session.qdqisint8allowed", "1")
    session = onnxruntime.InferenceSession(content, options)
    return [session.run(None, {name: image}) for image in images]


def run_tflite(content, images):
    interpreter = Interpreter(model_content=content, num_threads=1)
    interpreter.allocate_tensors()
    for image in images:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image)
        interpreter.invoke()
        yield [interpreter.get_tensor(output["index"]) for output in interpreter.get_output_details()]


def ratios(wanted, got):
    """In dB, for each output."""
    pairs = zip(map(np.array, zip(*wanted, strict=True)), map(np.array, zip(*got, strict=True)), strict=True)
    return " / ".join(f"{10 * np.log10(np.square(a).sum() / np.square(a - b).sum()):.1f}" for a, b in pairs)


class Reader(quantization.CalibrationDataReader):
    def __init__(self, name, images):
        self.feeds = ({name: image} for image in images)

    def get_next(self):
        return next(self.feeds, None)


def by_onnx_runtime(path, name, images, opset=13, **settings):
    """With batch norms folded first and a scale for each channel, which needs opset 13."""
    model = onnx.load(path)
    constants = {tensor.name for tensor in model.graph.initializer}
    for value in [value for value in model.graph.input if value.name in constants]:
        model.graph.input.remove(value)
    model.ir_version = max(model.ir_version, 7)
    if model.opset_import[0].version < opset:
        model = onnx.version_converter.convert_version(model, opset)
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath, options.log_severity_level = str(source), 3
        onnxruntime.InferenceSession(model.SerializeToString(), options)
        quantization.quantize_static(source, result, Reader(name, images), per_channel=True, **settings)
        return result.read_bytes()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="a folder of images")
    parser.add_argument("models", type=Path, nargs="+", help="float ONNX models with one image input")
    parser.add_argument("--mean", type=float)
    parser.add_argument("--std", type=float)
    parser.add_argument("--ranges", default="auto")
    parser.add_argument("--same", action="store_true", help="calibrate and measure on all the images")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    print("| model | ONNX Runtime's quantiser | snugnet, .onnx | snugnet, .tflite |\n| --- | --- | --- | --- |")
    for path in args.models:
        model = snugnet.load(path)
        name = model.graph.inputs[0].name
        samples = read_samples(args.images, model.graph.inputs, Preprocessing(args.mean, args.std))
        images = [sample.arrays[0] for sample in samples]
        seen, unseen = (images, images) if args.same else (images[::2], images[1::2])
        qdq, flat = (
            to_bytes(snugnet.quantize(model, seen, format=format, ranges=args.ranges, keep_io_layout=True).model)
            for format in ("onnx", "tflite")
        )
        wanted = run_onnx(path.read_bytes(), name, unseen)
        peer = run_onnx(by_onnx_runtime(path, name, seen), name, unseen)
        results = (peer, run_onnx(qdq, name, unseen), list(run_tflite(flat, unseen)))
        print(f"| {path.stem} | {' | '.join(ratios(wanted, each) for each in results)} |", flush=True)


if __name__ == "__main__":
    main()
