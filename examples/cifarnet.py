"""CifarNet from PyTorch to an int8 .tflite, written in three ways that all give the same model.

    python examples/cifarnet.py cifarnet_weights.npz images/ -o cifarnet.tflite --target ethos-u55-128

The weights file has conv1 to conv3 and fc, each with .weight and .bias. The images calibrate the model, and are then
classified. Needs `pip install 'snugnet[torch]'`.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import snugnet

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")


class CifarNet(nn.Module):
    """Three times [pad 2, 5×5 convolution, stride-2 max pool], a linear layer and a softmax."""

    def __init__(self, channels=3, padding=0):
        super().__init__()
        self.conv1 = nn.Conv2d(channels, 32, 5, padding=padding)
        self.conv2 = nn.Conv2d(32, 32, 5, padding=padding)
        self.conv3 = nn.Conv2d(32, 64, 5, padding=padding)
        self.fc = nn.Linear(64 * 4 * 4, len(CLASSES))

    def pad(self, x):
        return F.pad(x, (2, 2, 2, 2))

    def forward(self, x):
        for conv, window in ((self.conv1, 2), (self.conv2, 2), (self.conv3, 1)):
            x = F.max_pool2d(conv(self.pad(x)), window, stride=2)
        return self.fc(x.flatten(1)).softmax(1)


class SamePadding(CifarNet):
    """The convolutions pad by themselves."""

    def __init__(self):
        super().__init__(padding="same")

    def pad(self, x):
        return x


class PaddedChannels(CifarNet):
    """The input is padded by hand from 3 to 8 channels, to suit an NPU's MAC units."""

    def __init__(self):
        super().__init__(channels=8)

    def forward(self, x):
        return super().forward(F.pad(x, (0, 0, 0, 0, 0, 5)))


VARIANTS = {"F.pad": CifarNet, 'padding="same"': SamePadding, "padded channels": PaddedChannels}


def build(variant, weights_file):
    """The variant with these weights. The first layer's are widened with zeros to its input channels."""
    network = variant()
    with np.load(weights_file) as stored:
        weights = {name: torch.from_numpy(stored[name]) for name in stored}
    spare = network.conv1.in_channels - weights["conv1.weight"].shape[1]
    weights["conv1.weight"] = F.pad(weights["conv1.weight"], (0, 0, 0, 0, 0, spare))
    network.load_state_dict(weights)
    return network.eval()


def to_int8(network, images, **options):
    model = snugnet.from_torch(network, torch.zeros(1, 3, 32, 32))
    return snugnet.convert(model, format="tflite", calibration=images, mean=127.5, std=127.5, **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("weights", type=Path, help="a .npz file")
    parser.add_argument("images", type=Path, help="a folder of images")
    parser.add_argument("-o", "--output", type=Path, default=Path("cifarnet.tflite"))
    parser.add_argument("--target", default="neutron-c", help="a name from 'snugnet targets'")
    parser.add_argument("--quantized-io", action="store_true", help="take and give int8, not float")
    args = parser.parse_args()

    for name, variant in VARIANTS.items():
        result = to_int8(build(variant, args.weights), args.images, target=args.target, quantized_io=args.quantized_io)
        print(f"{name:16}", " ".join(op.kind for op in result.model.graph))
    snugnet.save(result.model, args.output)
    print(f"\n{result.report}\nWrote {args.output}.\n")

    for outcome in snugnet.run(result.model, input=args.images, mean=127.5, std=127.5, labels=CLASSES, top=1):
        print(f"{Path(outcome.input).name}: {outcome.classes[0].label}")


if __name__ == "__main__":
    main()
