"""Seeded random graphs in which a pad may or may not be foldable, for checking rewrites against outside runtimes."""

import random

from snugnet.errors import ModelError
from snugnet.ir import Model
from snugnet.ir.text import parse


class _Draft:
    """A graph's text, in TFLite's or in ONNX's manner. `now` is the tensor that the next operator reads."""

    def __init__(self, rng, format):
        self.rng, self.lines, self.onnx = rng, [], format == "onnx"
        self.dtype = rng.choice(["f32", "f32", "u8"] if self.onnx else ["i8", "i8", "f32"])
        self.channels = rng.randint(1, 3)
        self.rank = rng.choice([1, 2, 2, 3]) if self.onnx else 2
        self.zero = self.new_zero()
        self.sizes = [rng.randint(2, 9) for _ in range(self.rank)]
        self.taps = [rng.choice([1, 2, 3, 3, 4, 5]) for _ in range(self.rank)]
        shape = self.by_axis(rng.choice([1, 1, 2]), self.sizes, self.channels)
        self.now = self.add(f"input : {self.dtype}{list(shape)} {self.quant(self.zero)}")

    def add(self, text):
        self.lines.append(f"t{len(self.lines)} = {text}")
        return f"t{len(self.lines) - 1}"

    def op(self, text, type=""):
        return self.add(text + " rounding=float" * self.onnx + (f" : {type}" if type.strip() else ""))

    def by_axis(self, batch, spatial, channels):
        return (batch, channels, *spatial) if self.onnx else (batch, *spatial, channels)

    def new_zero(self):
        return {"i8": self.rng.choice([-128, 0, 7, -30]), "u8": self.rng.choice([0, 90]), "f32": 0}[self.dtype]

    def quant(self, zero, scale=0.05):
        return "" if self.dtype == "f32" else f"q({scale}, {zero})"

    def pad(self):
        rng = self.rng
        like_same = [((taps - 1) // 2, taps // 2) for taps in self.taps]
        choices = [
            like_same,
            like_same,
            [(0, 1)] * self.rank,
            [(rng.randint(0, 3), rng.randint(0, 3)) for _ in self.taps],
        ]
        spatial = list(rng.choice(choices))
        if self.onnx and rng.random() < 0.05:
            spatial[0] = (-1, 2)
        channels = (rng.randint(0, 1), rng.randint(0, 2)) if rng.random() < 0.15 else (0, 0)
        self.channels += sum(channels)
        others = {"i8": [-128, 5], "u8": [0, 5], "f32": ["-inf", "-inf", "-0.0", 0.5, -1.0]}[self.dtype]
        fill = self.zero if rng.random() < 0.75 else rng.choice(others)
        widths = self.by_axis((0, int(rng.random() < 0.03)), spatial, channels)
        self.now = self.op(f"pad {self.now} widths={widths} fill={fill}")

    def pointwise(self):
        """An operator that a pad may or may not pass through."""
        kind = self.rng.choice(["relu", "relu", "sigmoid", "scale", "shift", "requantise", "transposes"])
        is_float = self.dtype == "f32"
        if kind == "transposes":
            order = self.rng.sample(range(self.rank + 2), self.rank + 2)
            turned = self.op(f"transpose {self.now} order={tuple(order)}")
            self.now = self.op(f"transpose {turned} order={tuple(order.index(axis) for axis in sorted(order))}")
        elif kind == "relu" and self.dtype != "u8":
            self.now = self.op(f"relu {self.now}")
        elif kind == "sigmoid" and is_float:
            self.now = self.op(f"sigmoid {self.now}")
        elif kind in ("scale", "shift") and self.dtype != "u8":
            shape = list(self.by_axis(1, [1] * self.rank, self.rng.choice([1, self.channels])))
            factor = self.add(f"const random(seed={len(self.lines)}) : {self.dtype}{shape} {self.quant(0, 0.01)}")
            self.now = self.op(f"{'mul' if kind == 'scale' else 'add'} {self.now} {factor}")
        elif kind == "requantise" and self.dtype == "i8":
            self.zero = self.new_zero()
            self.now = self.op(f"quantize {self.now}", self.quant(self.zero, 0.07))
        elif kind == "requantise" and self.onnx and is_float:
            stored = self.op(f"quantize {self.now}", f"i8 q(0.03125, {self.rng.choice([-128, 0, 9])})")
            self.now = self.op(f"dequantize {stored}", "f32")

    def window(self, dilated):
        rng = self.rng
        strides = tuple(rng.choice([1, 1, 1, 2, 2, 3]) for _ in self.taps) if rng.random() < 0.6 else (1,) * self.rank
        dilations = tuple(rng.choice([1, 2]) if dilated and rng.random() < 0.3 else 1 for _ in self.taps)
        none = ((0, 0),) * self.rank
        explicit = tuple((rng.randrange(taps), rng.randrange(taps)) for taps in self.taps)
        same = "same_upper" if max(dilations) == 1 or not self.onnx else none
        padding = rng.choice([none, none, none, explicit if self.onnx else none, same])
        layout = " channels_last=false" * self.onnx
        activation = "" if self.onnx else rng.choice(["", " activation=relu", " activation=relu6"])
        return f"strides={strides} dilations={dilations} padding={padding}{layout}{activation}"

    def conv(self):
        depthwise = self.rng.random() < 0.4 and self.channels > 1
        filters, depth = (self.channels, 1) if depthwise else (2, self.channels)
        layout = "OIK" if self.onnx else "IKO" if depthwise else "OKI"
        shape = {
            "OIK": [filters, depth, *self.taps],
            "IKO": [1, *self.taps, filters],
            "OKI": [filters, *self.taps, depth],
        }
        seed, is_float = len(self.lines), self.dtype == "f32"
        weights = self.add(
            f"const random(seed={seed}) : {self.dtype}{shape[layout]} {self.quant(120 * self.onnx, 0.01)}"
        )
        bias = f"random(seed={seed}) : f32[{filters}]" if is_float else f"{seed} : i32[{filters}] q(0.0005, 0)"
        attributes = f"groups={self.channels // depth} weight_layout={layout} {self.window(dilated=True)}"
        return self.op(f"conv {self.now} {weights} {self.add(f'const {bias}')} {attributes}", self.quant(100, 0.2))

    def transposed(self):
        if self.dtype == "u8":
            return self.conv()
        rng, strides = self.rng, tuple(self.rng.randint(1, min(taps, 2)) for taps in self.taps)
        shape = [self.channels, 2, *self.taps] if self.onnx else [2, *self.taps, self.channels]
        weights = self.add(f"const random(seed=1) : {self.dtype}{shape} {self.quant(0, 0.01)}")
        excess = [taps - stride for taps, stride in zip(self.taps, strides, strict=True)]
        crops = tuple((rng.randint(1, 4), rng.randint(1, 4)) if self.onnx else (n // 2, n - n // 2) for n in excess)
        attributes = f"strides={strides} padding={crops}" + " channels_last=false weight_layout=IOK" * self.onnx
        return self.op(f"conv_transpose {self.now} {weights} {attributes}", self.quant(100, 0.2))

    def pool(self):
        kind = self.rng.choice(["max_pool", "max_pool", "average_pool"] if self.dtype != "u8" else ["max_pool"])
        attributes = self.window(dilated=self.onnx and kind == "max_pool")
        if self.onnx and "same" not in attributes:
            attributes += " ceil_mode=true" * (self.rng.random() < 0.3)
            attributes += " count_pads=true" * (kind == "average_pool" and self.rng.random() < 0.5)
        return self.op(f"{kind} {self.now} window={tuple(self.taps)} {attributes}")


def _text(rng, format):
    draft = _Draft(rng, format)
    for step, chance in ((draft.pointwise, 0.4), (draft.pad, 1), (draft.pointwise, 0.3), (draft.pad, 0.15)):
        if rng.random() < chance:
            step()
    outputs = [
        rng.choice([*[draft.conv] * 4, *[draft.pool] * 2, draft.transposed])() for _ in range(rng.choice([1, 1, 1, 2]))
    ]
    outputs += [draft.now] * (rng.random() < 0.05)
    return "\n".join([*draft.lines, "return " + ", ".join(outputs)])


def padded_model(seed, format):
    rng = random.Random(seed)
    while True:
        try:
            return Model(parse(_text(rng, format)), format)
        except ModelError as error:
            if "does not fit an axis" not in str(error) and "leave no output" not in str(error):
                raise
