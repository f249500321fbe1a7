"""Models whose answers a test can choose, and sets of images for them."""

import numpy as np
from PIL import Image

import snugnet
from snugnet.ir.text import parse

COLOURS = ("red", "green", "blue")


def model(text):
    return snugnet.Model(parse(text), "tflite")


def echo(shape, kind="f32", quant=""):
    """Its scores are its input."""
    return model(f"x = input : {kind}[{shape}] {quant}\ny = identity x\nreturn y")


def colour_classifier():
    return model("x = input : f32[1,4,4,3]\ny = mean x axes=(1,2)\nreturn y")


def paint(path, colour):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.full((6, 8, 3), 40, np.uint8)
    pixels[..., colour] = 200
    Image.fromarray(pixels).save(path)
    return path
