"""Random separable blocks in the text form: a depthwise layer, with or without a pointwise layer on either side."""

import numpy as np

from snugnet.ir.ops import Rounding
from snugnet.ir.text import parse


def random_block(seed):
    """The graph, with fixed sizes."""
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    kind = pick("i8", "i8", "u8")
    least = -128 * (kind == "i8")
    lines, scales = [], {}

    def quant(name, scale, floored=False):
        scales[name] = scale
        return f"q({scale}, {least if floored and pick(0, 1, 1) else least + rng.integers(40, 200)})"

    def layer(source, name, shape, attributes=""):
        zero, activation = rng.integers(100, 156) * (kind == "u8"), pick("none", "relu", "relu", "relu6")
        lines.append(f"{name}_w = const random(seed={seed}) : {kind}{shape} q(0.01, {zero})")
        lines.append(f"{name}_b = const {rng.integers(-999, 999)} : i32[{shape[0]}] q({scales[source] * 0.01}, 0)")
        scale = scales[source] * np.sqrt(np.prod(shape[1:])) * rng.uniform(0.5, 2)
        scale = min(scale, 0.05) if activation == "relu6" else scale
        result = quant(name, scale, activation != "none")
        lines.append(f"{name} = conv {source} {name}_w {name}_b {attributes} activation={activation} : {result}")
        if pick(0, 0, 0, 1):
            lines.append(f"{name}_t = leaky_relu {name} alpha=0.25 : {quant(f'{name}_t', scale * 0.7)}")
            return f"{name}_t"
        return name

    channels, depth = pick(8, 14, 16, 24, 32, 40, 48, 56, 61, 80), pick(0, 3, 8, 12, 24, 70)
    kernel = pick((3, 3), (3, 3), (5, 5), (1, 3), (4, 2), (7, 1), (2, 7))
    strides, gaps = pick((1, 1), (1, 1), (2, 2), (1, 3), (4, 1)), pick((1, 1), (1, 1), (1, 1), (2, 2), (1, 5))
    axes = zip(kernel, gaps, strides, strict=True)
    sizes = [(taps - 1) * gap + 4 * stride + rng.integers(0, 14) for taps, gap, stride in axes]
    padding = pick("same_upper", "same_lower", tuple(map(tuple, rng.integers(0, 6, (2, 2)).tolist())))
    lines.append(f"x = input : {kind}[{pick(1, 1, 2)},{sizes[0]},{sizes[1]},{depth or channels}] {quant('x', 0.002)}")

    value = layer("x", "wide", [channels, 1, 1, depth]) if depth else "x"
    window = f"groups={channels} strides={strides} dilations={gaps} padding={padding}"
    value = layer(value, "filtered", [channels, *kernel, 1], window)
    keeps_size = strides == (1, 1) and isinstance(padding, str)
    if filters := pick(0, 4, 20, 40, *[depth or channels] * 4 * keeps_size):
        value = layer(value, "narrow", [filters, 1, 1, channels])
        if keeps_size and filters == (depth or channels):
            lines.append(f"sum = add {value} x : {quant('sum', scales[value] * 1.3)}")
            value = "sum"
    graph = parse("\n".join([*lines, f"return {value}"]))
    usual = pick(*Rounding)
    for op in graph:
        op.rounding = pick(usual, usual, usual, usual, usual, usual, usual, *Rounding)
    return graph
