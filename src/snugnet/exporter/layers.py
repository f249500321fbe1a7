"""The layers that hooks and reports count by."""

from __future__ import annotations

from typing import NamedTuple

from snugnet.plan.image import Image


class RunningLayer(NamedTuple):
    """`span` is its place among the image's layers, which it shares with those that it runs depth-first with."""

    label: str
    tensors: tuple[str, ...]
    span: int


def running_layers(image: Image) -> list[RunningLayer]:
    """Those that call a kernel. A layer's number is its place in this list."""
    return [
        RunningLayer(label, tensors, number)
        for number, span in enumerate(image.layers)
        for label, tensors in span.parts or [(span.label, span.tensors)]
        if span.stop > span.first
    ]


def layer_numbers(image: Image) -> list[int]:
    """The layer of each call."""
    numbers, first = [], 0
    for span in image.layers:
        numbers += [first + call.part for call in image.calls[span.first : span.stop]]
        first += len(span.parts) or span.stop > span.first
    return numbers
