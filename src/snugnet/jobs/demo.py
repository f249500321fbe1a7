"""The whole job on a small built-in network, so that there is something to try without a download."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from snugnet import files, formats
from snugnet.data.arrays import write_arrays
from snugnet.errors import InputError, VerificationError
from snugnet.ir import Array, Graph, Model, Quant, TensorType, Value, ops
from snugnet.jobs.bench import Benchmark, bench
from snugnet.jobs.optimize import Rewritten, optimize
from snugnet.jobs.run import Inference, run
from snugnet.reference import evaluate

_SIZE, _CLASSES = 96, 10
_AFTER_RELU6 = Quant.of(6 / 255, -128)
_LINEAR = Quant.of(0.06, 3)


@dataclass(frozen=True)
class Demo:
    model: Model
    optimized: Rewritten
    inference: Inference
    benchmark: Benchmark
    saved: list[Path]


def demo(*, save: files.PathLike | None = None) -> Demo:
    """Build a network, optimise it for memory, run it and time it. `save` is a folder for its files."""
    model = formats.load(formats.to_bytes(demo_network()))
    optimized = optimize(model, prefer="memory")
    image = _pattern()
    [inference] = run(optimized.model, input=image, top=3)
    if not np.array_equal(list(inference.outputs.values()), evaluate(model.graph, [image])):
        raise VerificationError("the generated kernels and the reference disagree on the demo network")
    saved = [] if save is None else _save(Path(save), model, optimized.model, image)
    return Demo(model, optimized, inference, bench(optimized.model, seconds=0.25), saved)


def demo_network() -> Model:
    """A small int8 MobileNetV2 with random weights, padded as a converter from PyTorch leaves it."""
    net = _Builder()
    x = net.conv("stem", net.graph.inputs[0], 16, kernel=3, stride=2)
    for number, (channels, stride) in enumerate([(24, 2), (24, 1), (32, 2), (32, 1), (32, 1)], 1):
        x = net.inverted_residual(f"block{number}", x, channels, stride)
    x = net.graph.emit(ops.Reduce([net.conv("head", x, 128)], function="mean", axes=(1, 2)), "pooled")
    operands = net.parameters("classifier", x, (_CLASSES, x.sizes[-1]), axis=0)
    x = net.graph.emit(ops.FullyConnected([x, *operands]), "logits", quant=_LINEAR)
    net.graph.outputs = [net.graph.emit(ops.Softmax([x], axis=1), "scores", quant=Quant.of(1 / 256, -128))]
    return Model(net.graph, "tflite")


class _Builder:
    def __init__(self) -> None:
        self.graph = Graph("demo")
        self.graph.inputs = [Value("image", TensorType(np.dtype(np.int8), (1, _SIZE, _SIZE, 3), Quant.of(0.0186, -14)))]
        self._rng = np.random.default_rng(0)

    def inverted_residual(self, name: str, x: Value, channels: int, stride: int) -> Value:
        wide = self.conv(f"{name}.expand", x, 3 * x.sizes[-1])
        wide = self.conv(f"{name}.depthwise", wide, None, kernel=3, stride=stride)
        y = self.conv(f"{name}.project", wide, channels, linear=True)
        return self.graph.emit(ops.Binary([x, y], function="add"), name, quant=_LINEAR) if x.shape == y.shape else y

    def conv(
        self, name: str, x: Value, channels: int | None, kernel: int = 1, stride: int = 1, linear: bool = False
    ) -> Value:
        """Without `channels` it is depthwise."""
        depth, edges = x.sizes[-1], (kernel // 2, kernel // 2)
        if kernel > 1:
            x = self.graph.emit(ops.Pad([x], widths=((0, 0), edges, edges, (0, 0)), fill=x.real_zero), f"{name}.pad")
        conv = ops.Conv(
            [x, *self.parameters(name, x, (channels or 1, kernel, kernel, depth), axis=0 if channels else 3)],
            strides=(stride, stride),
            groups=1 if channels else depth,
            weight_layout=ops.WeightLayout.OKI if channels else ops.WeightLayout.IKO,
            activation=ops.Activation.NONE if linear else ops.Activation.RELU6,
        )
        return self.graph.emit(conv, name, quant=_LINEAR if linear else _AFTER_RELU6)

    def parameters(self, name: str, x: Value, shape: tuple[int, ...], axis: int) -> list[Value]:
        """Weights and a bias for the output channels on `axis`, scaled so that activations keep their spread."""
        weights = self._rng.integers(-127, 128, shape, np.int8)
        count = shape[axis]
        spread = math.sqrt(1.5 * count / weights.size) / weights.std()
        scales = (spread * self._rng.uniform(0.8, 1.2, count)).astype(np.float32)
        bias = self._rng.integers(-200, 200, count, np.int32)
        return [
            self.graph.constant(f"{name}.weight", weights, Quant.of(scales, 0, axis)),
            self.graph.constant(f"{name}.bias", bias, Quant.of(scales * x.q.scale, 0, 0)),
        ]


def _pattern() -> Array:
    rows, columns, channels = np.indices((_SIZE, _SIZE, 3))
    rings = np.sin(np.hypot(rows - _SIZE / 2, columns - _SIZE / 2) / 4 + 2 * channels)
    return np.asarray(120 * rings[np.newaxis], np.int8)


def _save(folder: Path, model: Model, optimized: Model, image: Array) -> list[Path]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from None
    paths = [folder / name for name in ("demo.tflite", "demo_optimized.tflite", "demo_input.npy")]
    formats.save(model, paths[0])
    formats.save(optimized, paths[1])
    write_arrays(paths[2], {"image": image})
    return paths
