"""Seeded networks on tall, narrow images, whose inner tensors are so large that running depth-first pays."""

import numpy as np

from snugnet.ir.text import parse


class _Tower:
    """Scales keep the values spread out, so that a wrong row shows at the output."""

    def __init__(self, rng, dtype, weight_bits):
        self.rng, self.dtype, self.most = rng, dtype, (1 << weight_bits - 1) - 1
        self.lines, self.outputs = [], []
        shape = (self.between(9, 26), self.pick(1, 3, 5, 6, 9, 11), self.pick(1, 2, 3, 4))
        self.x = self.emit("input", shape)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def emit(self, text, shape, quant=None):
        if quant is None:
            zero = {"i8": self.pick(-128, -9, 0, 20), "u8": self.pick(0, 120), "i16": 0}.get(self.dtype)
            quant = "" if zero is None else f"q({self.pick(0.03, 0.04) / (200 if self.dtype == 'i16' else 1)}, {zero})"
        name = f"t{len(self.lines)}"
        self.lines.append(f"{name} = {text} : {self.dtype}[1,{','.join(map(str, shape))}] {quant}")
        return name, shape, quant

    def weights(self, shape):
        name, sizes, scale = f"w{len(self.lines)}", ",".join(map(str, shape)), 1.6 / np.prod(shape[1:]) ** 0.5
        zero = 128 + self.pick(0, 0, -1, 1) * (self.most // 8 + 1) if self.dtype == "u8" else 0
        middle = 128 * bool(zero)
        cells = f"random(seed={len(self.lines)}, low={middle - self.most}, high={middle + self.most})"
        if self.dtype == "f32":
            self.lines.append(f"{name} = const random(seed=1, low={-scale}, high={scale}) : f32[{sizes}]")
        elif zero or self.pick(True, False):
            self.lines.append(
                f"{name} = const {cells} : {'u8' if zero else 'i8'}[{sizes}] q({scale / self.most}, {zero})"
            )
        else:
            scales = (scale / self.most * self.rng.uniform(0.6, 1.3, shape[0])).tolist()
            self.lines.append(f"{name} = const {cells} : i8[{sizes}] q({scales}, 0, axis=0)")
        return name

    def window(self, shape, keeps_size, dilates=True):
        """Its taps, its attributes, and the output's height and width."""
        axes = []
        for size in shape[:2]:
            taps, gap = self.pick(1, 2, 3, 3, 3, 5), self.pick(1, 1, 1, 2) if dilates else 1
            span, stride = (taps - 1) * gap + 1, 1 if keeps_size or size < 6 else self.pick(1, 1, 2, 3)
            before = self.between(0, span - 1)
            after = span - 1 - before if keeps_size or size < span + 3 else self.between(0, span - 1)
            axes.append((taps, stride, gap, (before, after), (size + before + after - span) // stride + 1))
        taps, strides, gaps, pads, sizes = zip(*axes, strict=True)
        return taps, f"strides={strides} dilations={gaps} padding={pads}", sizes

    def conv(self, x, filters, keeps_size=False, pointwise=False):
        taps, attributes, sizes = ((1, 1), "", x[1][:2]) if pointwise else self.window(x[1], keeps_size)
        weights, activation = self.weights((filters, *taps, x[1][2])), self.pick("none", "none", "relu", "relu6")
        return self.emit(f"conv {x[0]} {weights} {attributes} activation={activation}", (*sizes, filters))

    def depthwise(self, x, keeps_size=False):
        taps, attributes, sizes = self.window(x[1], keeps_size)
        channels = x[1][2]
        return self.emit(
            f"conv {x[0]} {self.weights((channels, *taps, 1))} groups={channels} {attributes}", (*sizes, channels)
        )

    def width(self):
        return self.pick(7, 12, 16, 21, 24, 40)

    def dense(self, x):
        return self.conv(x, self.width())

    def separable(self, x):
        return self.conv(self.depthwise(x), self.width(), pointwise=True)

    def inverted_block(self, x):
        wide = self.depthwise(self.conv(x, self.width(), pointwise=True), keeps_size=True)
        return self.emit(f"add {self.conv(wide, x[1][2], pointwise=True)[0]} {x[0]}", x[1])

    def two_branches(self, x):
        filters = self.width()
        left, right = (self.conv(x, filters, keeps_size=True) for _ in range(2))
        return self.emit(f"{self.pick('add', 'sub', 'mul')} {left[0]} {right[0]}", left[1])

    def pool(self, x):
        taps, attributes, sizes = self.window(x[1], keeps_size=False, dilates=False)
        kind = self.pick("max_pool {}", "average_pool {}", "average_pool {} count_pads=true").format(x[0])
        return self.emit(f"{kind} window={taps} {attributes}", (*sizes, x[1][2]), x[2])

    def function(self, x):
        return self.emit(f"leaky_relu {x[0]} alpha=0.5", x[1])

    def joined(self, x):
        name, shape, quant = self.conv(x, 8, keeps_size=True)
        other = self.emit(f"conv {x[0]} {self.weights((4, 1, 1, x[1][2]))}", (*shape[:2], 4), quant)
        return self.emit(f"concat {name} {other[0]} axis=3", (*shape[:2], 12), quant)

    def side_output(self, x):
        self.outputs.append(self.conv(x, self.pick(1, 2, 3))[0])
        return x


def tower(seed, dtype="i8", weight_bits=8):
    draw = _Tower(np.random.default_rng(seed), dtype, weight_bits)
    blocks = [draw.dense, draw.separable, draw.inverted_block] * 2
    blocks += [draw.two_branches, draw.pool, draw.function, draw.joined, draw.side_output]
    x = draw.dense(draw.x)
    for _ in range(draw.between(2, 3)):
        x = draw.pick(*blocks)(x)
    outputs = [*draw.outputs, draw.conv(x, draw.pick(1, 2, 5), pointwise=True)[0]]
    return parse("\n".join([*draw.lines, f"return {', '.join(outputs)}"]))
