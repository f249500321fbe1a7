"""Take timm's pretrained ResNets from PyTorch to int8 .tflite files, and check them in LiteRT and in Vela.

It downloads the weights, and needs `pip install huggingface_hub safetensors`. It exits with 1 if an image's top class
differs from the float model's, or if Vela leaves an operator on the CPU.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch
from ai_edge_litert.interpreter import Interpreter
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

import snugnet
from snugnet.data import Preprocessing, read_samples
from snugnet.formats import to_bytes
from snugnet.targets.ethos_u.vela import compile_in_vela

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
MODELS = {"timm/resnet18.a1_in1k": ((2, 2, 2, 2), (3, 3)), "timm/resnet50.a1_in1k": ((3, 4, 6, 3), (1, 3, 1))}


class Block(nn.Module):
    def __init__(self, given, width, stride, kernels):
        super().__init__()
        self.depth, self.channels = len(kernels), width * (4 if len(kernels) == 3 else 1)
        sizes = [given, *[width] * (self.depth - 1), self.channels]
        for n, kernel in enumerate(kernels):
            step = stride if n == kernels.index(3) else 1
            self.add_module(f"conv{n + 1}", nn.Conv2d(sizes[n], sizes[n + 1], kernel, step, kernel // 2, bias=False))
            self.add_module(f"bn{n + 1}", nn.BatchNorm2d(sizes[n + 1]))
        shortcut = nn.Conv2d(given, self.channels, 1, stride, bias=False), nn.BatchNorm2d(self.channels)
        self.downsample = nn.Sequential(*shortcut) if given != self.channels else nn.Identity()

    def forward(self, x):
        y = x
        for n in range(1, self.depth + 1):
            y = getattr(self, f"bn{n}")(getattr(self, f"conv{n}")(y.relu_() if n > 1 else y))
        y += self.downsample(x)
        return y.relu_()


def resnet(depths, kernels):
    network, channels = nn.Sequential(), 64
    network.conv1, network.bn1 = nn.Conv2d(3, channels, 7, 2, 3, bias=False), nn.BatchNorm2d(channels)
    network.act1, network.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    for stage, depth in enumerate(depths):
        network.add_module(f"layer{stage + 1}", blocks := nn.Sequential())
        for n in range(depth):
            blocks.append(Block(channels, 64 << stage, 2 if stage and not n else 1, kernels))
            channels = blocks[-1].channels
    network.pool, network.flatten, network.fc = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000)
    return network.eval()


def check(name, calibration, images, target):
    network = resnet(*MODELS[name])
    network.load_state_dict(load_file(hf_hub_download(name, "model.safetensors")))
    model = snugnet.from_torch(network, torch.zeros(1, 3, 224, 224))
    result = snugnet.quantize(model, calibration, **IMAGENET, target=target, quantized_io=True)
    content = to_bytes(result.model)
    print(f"{name}: {result.report.quantization.ranges} ranges, {result.report.operators}")

    interpreter = Interpreter(model_content=content, num_threads=1)
    interpreter.allocate_tensors()
    (given,), (made,) = interpreter.get_input_details(), interpreter.get_output_details()
    agreed = []
    streams = (read_samples(images, each.graph.inputs, Preprocessing(**IMAGENET)) for each in (model, result.model))
    for real, stored in zip(*streams, strict=True):
        wanted = network(torch.from_numpy(real.arrays[0])).detach().numpy()
        interpreter.set_tensor(given["index"], stored.arrays[0])
        interpreter.invoke()
        scale, zero_point = made["quantization"]
        got = (interpreter.get_tensor(made["index"]).astype(np.float32) - zero_point) * scale
        snr = 10 * np.log10(np.square(wanted).sum() / np.square(wanted - got).sum())
        print(f"  {Path(real.origin).name}: class {wanted.argmax()} in float, {got.argmax()} in int8; {snr:.1f} dB")
        agreed.append(wanted.argmax() == got.argmax())
    compiled = compile_in_vela(content, target)
    print(f"  {compiled}", flush=True)
    return all(agreed) and compiled is not None and not compiled.cpu_operators


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calibration", type=Path, help="a folder of images")
    parser.add_argument("images", type=Path, nargs="+", help="the images to classify")
    parser.add_argument("--target", default="ethos-u55-128")
    args = parser.parse_args()
    passed = [check(name, args.calibration, args.images, args.target) for name in MODELS]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
