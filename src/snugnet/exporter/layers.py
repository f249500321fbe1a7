"""The layers that hooks and reports count by."""

from __future__ import annotations

from snugnet.plan.image import Image, Span


def running_layers(image: Image) -> list[Span]:
    """Those that call a kernel. A layer's number is its place in this list."""
    return [layer for layer in image.layers if layer.stop > layer.first]


def layer_numbers(image: Image) -> list[int]:
    """The layer of each call."""
    return [number for number, layer in enumerate(running_layers(image)) for _ in range(layer.first, layer.stop)]
