"""Seeded graphs of one operator, for sweeping the reference and the kernels.

`GENERATORS[name](rng)` gives a graph, and `make(name, seed, rounding)` gives one with inputs. A name is a family and a
type, as in "depthwise_uint8". `ORACLES[name]` is "micro" or "litert" where that runtime runs every graph of the name.
The families that start with "any_" go beyond TFLite: 1 to 3 spatial axes, both layouts, arbitrary pads.
"""

import math
from functools import partial

import numpy as np

from snugnet.ir import Graph, Quant, TensorType, Value, ops, validate
from snugnet.ir.ops import Activation, Rounding, Same, WeightLayout

GENERATORS = {}
ORACLES = {}
_TYPES = {"i8": "int8", "u8": "uint8", "i16": "int16", "f32": "float32", "i32": "int32", "bool": "bool"}


def make(name, seed, rounding=Rounding.INTEGER):
    """A graph and inputs for it. Every fourth seed uses only the ends of the inputs' range."""
    rng = np.random.default_rng([seed, *name.encode()])
    graph = GENERATORS[name](rng)
    for op in graph:
        op.rounding = rounding
    return graph, random_inputs(graph, rng, extreme=seed % 4 == 3)


def random_inputs(graph, rng, extreme=False):
    return [_noise(rng, value.sizes, value.dtype, extreme) for value in graph.inputs]


def _register(family, build, micro="", litert="", neither="", **options):
    for oracle, codes in (("micro", micro), ("litert", litert), (None, neither)):
        for dtype in (_TYPES[code] for code in codes.split()):
            GENERATORS[f"{family}_{dtype}"] = partial(_generate, partial(build, **options), np.dtype(dtype))
            ORACLES[f"{family}_{dtype}"] = oracle


def _generate(build, dtype, rng):
    draw = Draw(rng, dtype)
    build(draw)
    draw.graph.outputs = list(draw.graph.ops[-1].outputs)
    validate(draw.graph)
    return draw.graph


def _noise(rng, shape, dtype, extreme=False):
    if dtype.kind == "f":
        return np.asarray(rng.normal(0, 3, shape), dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.itemsize <= 2 else (-99, 99)
    return np.asarray(rng.choice([low, high], shape) if extreme else rng.integers(low, high + 1, shape), dtype)


class Draw:
    """Random choices for one graph, whose activations have one type."""

    def __init__(self, rng, dtype):
        self.rng, self.dtype, self.graph = rng, dtype, Graph()
        self.quantized = dtype.itemsize <= 2
        self.steps = 256**dtype.itemsize

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability=0.5):
        return bool(self.rng.random() < probability)

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def sizes(self, count, low, high):
        return tuple(self.between(low, high) for _ in range(count))

    def factor(self, low, high):
        return math.exp(self.rng.uniform(math.log(low), math.log(high)))

    def channels(self):
        """Few, about a multiple of a vector's width, or many."""
        return self.pick(self.between(1, 8), self.pick(16, 32, 64, 128) + self.between(-1, 1), self.between(9, 150))

    def batch(self):
        return self.pick(1, 1, 1, 2, 3)

    def shape(self, fewest=1):
        return (*self.sizes(self.between(fewest, 4) - 1, 1, 5), self.channels())

    def activation(self):
        return self.pick(Activation.NONE, Activation.NONE, *Activation) if self.dtype != "int32" else Activation.NONE

    def quant(self, span=None, dtype=None):
        """Parameters under which the type covers about `span`. Some scales are powers of two, which make ties."""
        dtype = np.dtype(dtype or self.dtype)
        if dtype.itemsize > 2 or dtype.kind == "b":
            return None
        scale = (span or self.factor(0.5, 40)) / 256**dtype.itemsize
        scale = 2.0 ** round(math.log2(scale)) if self.chance(0.15) else scale
        low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
        zero_point = self.pick(low, high, low + 128, *self.sizes(3, low, high))
        return Quant.of(scale, zero_point if dtype.itemsize == 1 else 0)

    def span(self, value):
        return value.q.scale * 256**value.dtype.itemsize if value.quant else 1

    def input(self, shape, quant=None):
        value = Value(self.graph.fresh_name("x"), TensorType(self.dtype, tuple(shape), quant or self.quant()))
        self.graph.inputs.append(value)
        return value

    def constant(self, shape, dtype=None, span=None):
        dtype = np.dtype(dtype or self.dtype)
        return self.graph.constant("c", _noise(self.rng, shape, dtype), self.quant(span, dtype))

    def emit(self, op, quant=None, dtype=None):
        return self.graph.emit(op, "y", dtype=dtype, quant=quant)


def _weights(draw, x, shape, axis, depth, boundary=False, per_channel=True):
    """Weights with their output channels on `axis`, a bias, and an output quantisation that the sums about fill.

    With `boundary` each channel reads one cell with a weight of 1, and its bias lies where the rounding tips over.
    """
    graph, rng, count = draw.graph, draw.rng, shape[axis]
    if not draw.quantized:
        weights = graph.constant("w", _noise(rng, shape, draw.dtype) / (3 * math.sqrt(depth)))
        return [weights, draw.constant((count,))], None
    unsigned = draw.dtype == np.uint8
    zero_point = draw.pick(0, 255, 128, *draw.sizes(4, 90, 170)) if unsigned else 0
    stored = rng.integers(0, 256, shape) if unsigned else rng.integers(-127, 128, shape)
    if draw.chance(0.15):
        stored = np.where(stored > stored.mean(), 255 if unsigned else 127, 0 if unsigned else -127)
    varied = per_channel and not unsigned and draw.chance(0.75)
    scales = draw.pick(draw.factor(1e-4, 0.05), 2**-7) * (rng.uniform(0.3, 1, count) if varied else 1)
    spread = math.sqrt(depth) * draw.steps * 100 * draw.pick(draw.factor(0.3, 3), draw.factor(0.003, 100))
    if boundary:
        spread = draw.factor(2**7, 2**29) * (1 if draw.steps == 256 else 2)
        zero_point = min(zero_point, 254)
        rows = np.full((count, math.prod(shape) // count), zero_point)
        rows[np.arange(count), rng.integers(rows.shape[1], size=count)] += 1
        stored = np.moveaxis(rows.reshape(count, *shape[:axis], *shape[axis + 1 :]), 0, axis)
    quant = Quant.of(scales, zero_point, axis)
    output = draw.quant(max(x.q.scale * max(quant.scales) * spread, 1e-3))

    sum_scales = x.q.scale * np.array(quant.scales)
    limits = np.iinfo(draw.dtype)
    aims = (rng.integers(limits.min, limits.max, count) - output.zero_point + 0.5) * output.scale / sum_scales
    mean_input = (limits.min + limits.max) / 2 - x.q.zero_point
    sums = np.moveaxis(stored - zero_point, axis, 0).reshape(count, -1).sum(axis=1) * depth * count / math.prod(shape)
    bias = np.clip(aims - mean_input * sums, -(2**30), 2**30).astype(np.int32 if draw.steps == 256 else np.int64)
    weights = graph.constant("w", stored.astype(np.uint8 if unsigned else np.int8), quant)
    return [weights, graph.constant("b", bias, Quant.of(sum_scales, 0, 0))], output


def _window(draw, free, rank=2, dilated=True, widest=5):
    """A kernel, input sizes that it fits, and the attributes of a Windowed operator."""
    rank = draw.between(1, 3) if free else rank
    widest, slack = (3, 3) if rank == 3 else (widest, 11 if rank == 2 else 40)
    kernel = draw.pick(
        (min(3, widest),) * rank, (widest,) * rank, draw.sizes(rank, 1, widest), draw.sizes(rank, 1, widest)
    )
    strides = draw.pick((1,) * rank, (2,) * rank, draw.sizes(rank, 1, 4))
    dilations = draw.sizes(rank, 1, 3) if dilated and draw.chance(0.3) else (1,) * rank
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(kernel, dilations, strict=True)]
    padding = draw.pick(Same.UPPER, Same.UPPER, ((0, 0),) * rank)
    if free:
        explicit = tuple(draw.sizes(2, 0, span - 1) for span in spans)
        padding = draw.pick(padding, Same.LOWER, explicit, explicit, explicit)
    least = (
        [1] * rank if isinstance(padding, Same) else [max(n - sum(p), 1) for n, p in zip(spans, padding, strict=True)]
    )
    attributes = {"strides": strides, "dilations": dilations, "padding": padding, "activation": draw.activation()}
    return kernel, [size + draw.between(0, slack) for size in least], attributes | _layout(draw, free)


def _layout(draw, free):
    return {"channels_last": not free or draw.chance()}


def _image(draw, sizes, channels, attributes):
    shape = (*sizes, channels) if attributes["channels_last"] else (channels, *sizes)
    return draw.input((draw.batch(), *shape))


def conv(draw, form="dense", free=False, boundary=False):
    kernel, sizes, attributes = _window(draw, free, widest=1 if form == "pointwise" else 5)
    groups, depth, each = 1, draw.channels(), draw.channels()
    if form == "first":
        depth = draw.between(1, 4)
    elif form == "grouped":
        groups, depth, each = draw.between(2, 5), draw.between(2, 20), draw.between(1, 20)
    elif form == "depthwise":
        groups, depth, each = draw.channels(), 1, draw.pick(1, 1, 1, 2, 3, 8)
    x = _image(draw, sizes, groups * depth, attributes)
    layout, shape, axis = WeightLayout.OKI, (groups * each, *kernel, depth), 0
    if not attributes["channels_last"]:
        layout, shape = WeightLayout.OIK, (groups * each, depth, *kernel)
    elif form == "depthwise":
        layout, shape, axis = WeightLayout.IKO, (1, *kernel, groups * each), len(kernel) + 1
    operands, output = _weights(draw, x, shape, axis, depth * math.prod(kernel), boundary)
    if free and draw.chance(0.2):
        operands.pop()
    draw.emit(ops.Conv([x, *operands], groups=groups, weight_layout=layout, **attributes), output)


def conv_transpose(draw, free=False):
    kernel, sizes, attributes = _window(draw, free, dilated=free)
    sizes, strides = [min(size, 7 if len(sizes) < 3 else 3) for size in sizes], attributes["strides"]
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(kernel, attributes["dilations"], strict=True)]
    if free:
        crops = tuple(draw.sizes(2, 0, (span - 1) // 2) for span in spans)
        extra = tuple(draw.between(0, stride - 1) for stride in strides)
    elif attributes["padding"] is Same.UPPER:
        crops = tuple(map(ops.same_pads, strides, spans, strides))
        extra = tuple(max(stride - span, 0) for stride, span in zip(strides, spans, strict=True))
    else:
        crops, extra = attributes["padding"], ()
    groups = draw.pick(1, 1, 2, 5, 19) if free else 1
    depth, each = (min(draw.channels(), 70) if groups == 1 else draw.pick(1, 1, 3, 6) for _ in range(2))
    x = _image(draw, sizes, groups * depth, attributes)
    layout, shape = WeightLayout.OKI, (groups * each, *kernel, depth)
    summed = depth * max(math.prod(kernel) // math.prod(strides), 1)
    operands, output = _weights(draw, x, shape, 0, summed, per_channel=groups == 1 or attributes["channels_last"])
    if not attributes["channels_last"]:
        stored, quant = operands[0].data.reshape(groups, each, *kernel, depth), operands[0].quant
        stored = np.moveaxis(stored, -1, 1).reshape(groups * depth, each, *kernel)
        quant = quant and Quant.of(quant.scales, quant.zero_points, 1)
        layout, operands[0] = WeightLayout.IOK, Value.constant("w", stored, quant)
    attributes |= {"padding": crops, "output_padding": extra, "groups": groups, "weight_layout": layout}
    draw.emit(ops.ConvTranspose([x, *operands], **attributes), output)


def fully_connected(draw, free=False, boundary=False):
    depth, units, transposed = draw.pick(draw.channels(), draw.between(1, 700)), draw.channels(), free and draw.chance()
    x = draw.input((*draw.pick((1,), (1,), draw.sizes(1, 2, 20), draw.sizes(2, 1, 5)), depth))
    if boundary:
        x.type = x.type.with_shape((300, depth := min(depth, 20)))
    shape = (depth, units) if transposed else (units, depth)
    operands, output = _weights(draw, x, shape, int(transposed), depth, boundary)
    attributes = {"keep_dims": draw.chance(), "transposed": transposed, "activation": draw.activation()}
    draw.emit(ops.FullyConnected([x, *operands], **attributes), output)


def computed_fully_connected(draw):
    depth, units = draw.channels(), draw.channels()
    x, weights = draw.input((draw.between(1, 9), depth)), draw.input((units, depth), Quant.of(0.01, 0))
    bias = draw.graph.constant("b", draw.rng.integers(-999, 999, units, np.int32), Quant.of(x.q.scale * 0.01))
    output = draw.quant(draw.span(x) * draw.span(weights) * draw.factor(depth**0.5, depth + 1))
    draw.emit(ops.FullyConnected([x, weights, bias], activation=draw.activation()), output)


def matmul(draw):
    (rows, columns), depth = draw.sizes(2, 1, 20), draw.channels()
    flips, batch = (draw.chance(), draw.chance()), draw.sizes(draw.between(0, 2), 1, 3)
    left = draw.input((*batch, *((depth, rows) if flips[0] else (rows, depth))))
    shape = (*_thinned(draw, batch), *((columns, depth) if flips[1] else (depth, columns)))
    right = draw.pick(draw.input, draw.constant)(shape)
    output = draw.quant(draw.span(left) * draw.span(right) * draw.factor(depth**0.5, depth + 1))
    draw.emit(ops.MatMul([left, right], transpose_left=flips[0], transpose_right=flips[1]), output)


def pool(draw, kind, free=False):
    window, sizes, attributes = _window(draw, free, dilated=free and kind is ops.MaxPool, widest=7)
    if free:
        attributes |= {"count_pads": draw.chance(), "ceil_mode": draw.chance(0.3)}
    elif draw.chance(0.2):
        window = tuple(sizes)
    draw.emit(kind([_image(draw, sizes, draw.channels(), attributes)], window=window, **attributes))


def resize(draw, mode, free=False):
    rank, attributes = draw.between(1, 3) if free else 2, _layout(draw, free)
    sizes = draw.sizes(rank, 1, 9 if rank < 3 else 4)
    target = {"sizes": draw.pick(tuple(2 * size for size in sizes), draw.sizes(rank, 1, 23 if rank < 3 else 7))}
    attributes["coordinates"] = draw.pick("asymmetric", "half_pixel", "align_corners", *["pytorch_half_pixel"] * free)
    if free:
        attributes["nearest"] = draw.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
        target = draw.pick(target, {"scales": tuple(draw.pick(1.0, 1.5, 2.0, 2.25, 3.0) for _ in sizes)})
    draw.emit(ops.Resize([_image(draw, sizes, draw.channels(), attributes)], mode=mode, **target, **attributes))


def _thinned(draw, shape):
    """A shape that broadcasts to this one."""
    return tuple(draw.pick(size, size, 1) for size in shape[draw.pick(0, draw.between(0, len(shape))) :])


def binary(draw, function):
    shape = draw.shape()
    first = draw.input(draw.pick(shape, shape, shape, _thinned(draw, shape) or (1,)))
    shared = first.quant if function in ("minimum", "maximum") else None
    other = draw.pick(shape, shape, shape[-1:], _thinned(draw, shape) or (1,))
    second = draw.input(other, shared) if shared or draw.chance(0.7) else draw.constant(other)
    if function in ("div", "floor_div", "floor_mod"):
        second = draw.constant(other)
        second.data[second.data == second.real_zero] = second.real_zero ^ 1
        draw.graph.inputs = [first]
    a, b = draw.span(first), draw.span(second)
    spans = {"mul": a * b, "squared_difference": (a + b) ** 2, "div": 10 * a / b}
    output = shared or draw.quant(spans.get(function, a + b) * draw.factor(0.1, 2))
    activation = draw.activation() if function in ("add", "sub", "mul") else Activation.NONE
    draw.emit(ops.Binary([first, second], function=function, activation=activation), output)


def compare(draw):
    shape = draw.shape()
    first = draw.input(shape)
    second = draw.input(_thinned(draw, shape) or (1,), draw.pick(first.quant, None))
    function = draw.pick("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
    draw.emit(ops.Binary([first, second], function=function), dtype=bool)


def power(draw):
    """The exponents are whole, since the bases have both signs."""
    x = draw.input(draw.shape())
    exponents = draw.rng.integers(1, 5, draw.pick((1,), x.shape[-1:])).astype(draw.dtype)
    draw.emit(ops.Binary([x, draw.graph.constant("exponents", exponents)], function="pow"))


def logical(draw, function):
    x = draw.input(shape := draw.shape())
    if function == "not":
        draw.emit(ops.Unary([x], function=function))
    else:
        draw.emit(ops.Binary([x, draw.input(_thinned(draw, shape) or (1,))], function=function))


def prelu(draw):
    x = draw.input((draw.batch(), *draw.sizes(2, 1, 6), draw.channels()))
    shape = draw.pick(x.shape[-1:], (1, 1, x.shape[-1]), (1,), x.shape[1:])
    slope = draw.constant(shape, np.int8 if draw.dtype == np.int16 else None, span=draw.factor(0.2, 3))
    draw.emit(ops.Binary([x, slope], function="prelu"), draw.quant(draw.span(x) * draw.factor(0.3, 2)))


def _fixed_quant(draw, low, high, dtype=None):
    """The parameters that TFLite prescribes for an output between `low` and `high`."""
    if not draw.quantized:
        return None
    limits = np.iinfo(dtype or draw.dtype)
    if draw.dtype == np.int16:
        return Quant.of(2**-15)
    scale = (high - low) / 2**limits.bits
    return Quant.of(scale, min(limits.min - low / scale, limits.max))


def unary(draw, function):
    quant = draw.quant()
    if function in ("rsqrt", "sqrt", "log") and draw.dtype.itemsize == 1:
        quant = Quant.of(quant.scale, np.iinfo(draw.dtype).min)
    x = draw.input((draw.between(2, 30), draw.channels() + 20), quant)
    output = draw.pick(x.quant, *[draw.quant(draw.span(x) * draw.factor(0.2, 3))] * 3)
    if function in ("sigmoid", "tanh"):
        output = _fixed_quant(draw, -(function == "tanh"), 1)
    settings = {
        "leaky_relu": {"alpha": float(np.float32(draw.pick(0.1, 0.2, 0.01, draw.factor(0.01, 2))))},
        "elu": {"alpha": 1.0},
        "hard_sigmoid": {"alpha": 0.25, "beta": 0.5},
        "clip": {"alpha": -0.75, "beta": 2.5},
    }
    draw.emit(ops.Unary([x], function=function, **settings.get(function, {})), output)


def softmax(draw, log=False, free=False, dtype=None):
    x = draw.input(draw.shape(), draw.quant(draw.factor(1, 100)))
    output = _fixed_quant(draw, *((-16, 0) if log else (0, 1)), dtype)
    axis = draw.between(0, len(x.shape) - 1) if free else len(x.shape) - 1
    beta = 1.0 if log or free else draw.pick(1.0, 1.0, 0.5, 1.75)
    draw.emit(ops.Softmax([x], axis=axis, beta=beta, log=log), output, dtype)


def l2_norm(draw):
    """The longest rows, of extreme inputs, reach the sums that TFLite quarters."""
    x = draw.input(draw.pick(draw.shape(), draw.shape(), draw.shape(), (2, 1), (1, 20_000)))
    draw.emit(ops.L2Norm([x], axis=len(x.shape) - 1), _fixed_quant(draw, -1, 1))


def norm(draw):
    x = draw.input((draw.batch(), *draw.sizes(2, 2, 9), draw.between(2, 40)))
    axes = draw.pick((3,), (3,), (1, 2), (2, 3), (1,))
    draw.emit(ops.Norm([x], axes=axes, epsilon=draw.pick(1e-5, 0.1), centred=draw.chance(0.7)))


def reduce(draw, function):
    x = draw.input((draw.batch(), *draw.sizes(2, 1, 2 if function == "prod" else 9), draw.channels()))
    axes = draw.pick((1, 2), (1, 2), (1,), (2,), *[(3,), (0, 2), (1, 2, 3)] * (function != "prod"))
    count = math.prod(x.shape[axis] for axis in axes)
    span = {"sum": draw.span(x) * count, "prod": draw.span(x) ** min(count, 4)}.get(function, draw.span(x))
    same = function in ("max", "min") or (function == "mean" and draw.chance(0.3))
    output = x.quant if same else draw.quant(span * draw.factor(0.2, 2))
    draw.emit(ops.Reduce([x], function=function, axes=axes, keep_dims=draw.chance()), output)


def arg_reduce(draw):
    x = draw.input(draw.shape(fewest=2))
    op = ops.ArgReduce([x], function=draw.pick("max", "min"), axis=draw.between(0, len(x.shape) - 1))
    draw.emit(op, dtype=np.int32)


def convert(draw, to):
    x = draw.input(draw.shape())
    output = draw.quant(draw.span(x) * draw.factor(0.3, 3) if draw.quantized else None, to)
    draw.emit((ops.Quantize if output else ops.Dequantize)([x]), output, to)


def concat(draw, rescaled=False):
    shape, quant = draw.shape(), draw.quant()
    axis = draw.pick(len(shape) - 1, draw.between(0, len(shape) - 1))
    lengths = [draw.channels() if axis == len(shape) - 1 else draw.between(1, 4) for _ in range(draw.between(2, 4))]
    parts = [draw.input((*shape[:axis], n, *shape[axis + 1 :]), None if rescaled else quant) for n in lengths]
    draw.emit(ops.Concat(parts, axis=axis), quant)


def pad(draw, modes):
    x, mode = draw.input(draw.shape(fewest=2)), draw.pick(*modes)
    widths = tuple(draw.sizes(2, 0, 3 if mode == "constant" else min(size - 1, 3)) for size in x.shape)
    fill = draw.pick(x.real_zero, draw.between(0, 100)) if mode == "constant" else 0
    draw.emit(ops.Pad([x], widths=widths, mode=mode, fill=fill))


def transpose(draw):
    x = draw.input(draw.shape(fewest=2))
    draw.emit(ops.Transpose([x], order=tuple(draw.rng.permutation(len(x.shape)).tolist())))


def strided_slice(draw):
    x, ranges = draw.input(draw.shape()), []
    for size in x.shape:
        first, last = sorted(draw.sizes(2, 0, size - 1))
        backwards = (last, first - 1 if first else None, -draw.between(1, 2))
        ranges.append(
            draw.pick((None, None, 1), (first, last + 1, 1), (first, last + 1, draw.between(2, 3)), backwards)
        )
    draw.emit(ops.Slice([x], ranges=tuple(ranges)))


def split(draw):
    shape, parts = draw.shape(), draw.sizes(draw.between(2, 4), 1, 20)
    axis, parts = draw.between(0, len(shape) - 1), draw.pick(parts, parts[:1] * len(parts))
    draw.emit(ops.Split([draw.input((*shape[:axis], sum(parts), *shape[axis + 1 :]))], axis=axis, parts=parts))


def stack(draw):
    shape, quant = draw.shape()[-3:], draw.quant()
    draw.emit(
        ops.Stack([draw.input(shape, quant) for _ in range(draw.between(2, 3))], axis=draw.between(0, len(shape)))
    )


def gather(draw):
    x = draw.input(draw.shape())
    axis = draw.between(0, len(x.shape) - 1)
    batch = draw.pick(0, 0, draw.between(0, axis))
    indices = draw.rng.integers(x.shape[axis], size=x.shape[:batch] + draw.sizes(draw.between(1, 2), 1, 6))
    draw.emit(ops.Gather([x, draw.graph.constant("i", indices.astype(np.int32))], axis=axis, batch_dims=batch))


def gather_nd(draw):
    x = draw.input(draw.shape(fewest=2))
    sizes = x.shape[: draw.between(1, len(x.shape))]
    indices = draw.rng.integers(sizes, size=(draw.between(1, 6), len(sizes)))
    draw.emit(ops.GatherNd([x, draw.graph.constant("i", indices.astype(np.int32))]))


def tile(draw):
    x = draw.input(draw.shape())
    draw.emit(ops.Tile([x], repeats=draw.sizes(len(x.shape), 1, 3)))


def view(draw, kind):
    shape = (draw.batch(), 1, draw.between(1, 5), draw.channels())
    attributes = {
        ops.Reshape: {"shape": draw.pick((-1,), (shape[0], -1), (shape[0], *shape[2:], 1))},
        ops.Flatten: {"axis": draw.between(1, 3)},
        ops.Squeeze: {"axes": (1,)},
        ops.Unsqueeze: {"axes": (draw.between(0, 4),)},
        ops.Identity: {},
    }
    draw.emit(kind([draw.input(shape)], **attributes[kind]))


def expand(draw):
    shape = draw.shape(2)
    draw.emit(ops.Expand([draw.input([size if draw.chance() else 1 for size in shape])], shape=shape))


def cast(draw):
    x = draw.input(draw.shape())
    x.type = TensorType(x.dtype, x.shape)
    draw.emit(ops.Cast([x]), dtype=np.int32 if draw.dtype == np.float32 else np.float32)


def select(draw):
    shape = draw.shape()
    condition = draw.graph.constant("condition", draw.rng.random(shape) < 0.5)
    draw.emit(ops.Select([condition, draw.input(shape), draw.input(shape)]), dtype=draw.dtype)


def shape_of(draw):
    draw.emit(ops.ShapeOf([draw.input(draw.shape())]), dtype=np.int32)


def fill(draw):
    draw.emit(ops.Fill([], shape=draw.shape(), value=draw.between(-9, 9)), dtype=draw.dtype)


def batch_norm(draw):
    x = draw.input(draw.shape(2))
    statistics = [draw.constant(x.shape[1:2]) for _ in range(3)]
    variance = draw.graph.constant("variance", draw.rng.uniform(0.1, 2, x.shape[1]).astype(draw.dtype))
    draw.emit(ops.BatchNorm([x, *statistics, variance]))


def detection(draw):
    boxes, classes = draw.between(5, 60), draw.between(1, 6)
    classes = draw.pick(classes, classes, draw.between(30, 90))
    anchors = draw.graph.constant("anchors", draw.rng.uniform(0.1, 0.9, (boxes, 4)).astype(np.float32))
    op = ops.DetectionPostProcess(
        [draw.input((1, boxes, 4)), draw.input((1, boxes, classes + 1)), anchors],
        max_detections=draw.between(1, 10),
        classes=classes,
        score_threshold=0.3,
        iou_threshold=draw.pick(0.3, 0.6),
        box_scales=(10, 10, 5, 5),
        regular_nms=draw.chance(),
        classes_per_detection=draw.pick(1, 1, 3),
        detections_per_class=draw.pick(100, 2),
    )
    draw.emit(op, dtype=np.float32)


def comparison(draw):
    shape, function = draw.shape(), draw.pick("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
    first = draw.input(shape)
    second = draw.input(draw.pick(shape, shape[-1:]), draw.pick(first.quant, None))
    draw.emit(ops.Binary([first, second], function=function), dtype=bool)


def top_k(draw, free=False):
    shape = draw.shape()
    axis = draw.between(0, len(shape) - 1) if free else len(shape) - 1
    settings = {"largest": draw.chance(), "index_type": "int64"} if free else {"index_type": "int32"}
    draw.emit(ops.TopK([draw.input(shape)], count=draw.between(1, shape[axis]), axis=axis, **settings))


def cumulative_sum(draw):
    x = draw.input(shape := draw.shape())
    axis = draw.between(0, len(shape) - 1)
    draw.emit(ops.CumulativeSum([x], axis=axis, exclusive=draw.chance(), reverse=draw.chance()))


def scatter_nd(draw):
    shape = draw.shape(2)
    depth = draw.between(1, len(shape))
    cells = draw.rng.permutation(math.prod(shape[:depth]))[: draw.between(1, 6)]
    places = draw.graph.constant("places", np.stack(np.unravel_index(cells, shape[:depth]), axis=-1))
    inputs = [draw.input(shape), places, draw.input((len(cells), *shape[depth:]))]
    draw.emit(ops.ScatterNd(inputs, combine=draw.pick("replace", "replace", "add", "maximum")))


def suppression(draw, padded):
    count, most, overlap = draw.between(5, 60), draw.between(1, 12), draw.pick(0.2, 0.5)
    if padded:
        inputs, sigma = [draw.input((count, 4)), draw.input((count,))], draw.pick(None, 0.0, 0.5)
        draw.emit(ops.PickBoxes(inputs, most=most, iou_threshold=overlap, score_threshold=0.5, sigma=sigma))
        return
    inputs = [draw.input((2, count, 4)), draw.input((2, draw.between(1, 3), count))]
    op = ops.NonMaxSuppression(inputs, most_per_class=most, iou_threshold=overlap, score_threshold=draw.pick(0.5, -9))
    draw.emit(op, dtype=np.int64)


def fourier(draw):
    shape, inverse = draw.sizes(draw.between(2, 3), 2, 9), draw.chance()
    x = draw.input((*shape, 2 if inverse else draw.between(1, 2)))
    axis, onesided = draw.between(1, len(shape) - 1), x.shape[-1] == 1 and draw.chance()
    draw.emit(ops.Fourier([x], axis=axis, length=draw.between(2, 12), inverse=inverse, onesided=onesided))


def spectrum(draw, part):
    x = draw.input((draw.between(1, 4), 1, draw.between(3, 40)))
    y = draw.emit(ops.RealFourier([x], lengths=(1, draw.pick(8, 32))), dtype=np.complex64)
    if part:
        draw.emit(ops.ComplexPart([y], part=draw.pick("real", "imaginary", "magnitude")), dtype=np.float32)


def dynamic_quantize(draw):
    draw.emit(ops.DynamicQuantize([draw.input(draw.shape())]))


def depth_to_space(draw, free=False):
    block, attributes = draw.between(2, 4), _layout(draw, free)
    x = _image(draw, draw.sizes(2, 1, 6), block**2 * draw.between(1, 20), attributes)
    draw.emit(ops.DepthToSpace([x], block=block, depth_first=free and draw.chance(), **attributes))


def space_to_depth(draw, free=False):
    block, attributes = draw.between(2, 4), _layout(draw, free)
    x = _image(draw, [block * size for size in draw.sizes(2, 1, 5)], draw.between(1, 20), attributes)
    draw.emit(ops.SpaceToDepth([x], block=block, **attributes))


def space_to_batch(draw):
    blocks, sizes, before = draw.sizes(2, 1, 3), draw.sizes(2, 1, 9), draw.sizes(2, 0, 3)
    padding = tuple((pad, -(size + pad) % block) for size, pad, block in zip(sizes, before, blocks, strict=True))
    draw.emit(ops.SpaceToBatch([draw.input((draw.batch(), *sizes, draw.channels()))], blocks=blocks, padding=padding))


def batch_to_space(draw):
    blocks, crops = draw.sizes(2, 1, 3), (draw.sizes(2, 0, 1), draw.sizes(2, 0, 1))
    x = draw.input((draw.batch() * math.prod(blocks), *draw.sizes(2, 3, 6), draw.channels()))
    draw.emit(ops.BatchToSpace([x], blocks=blocks, crops=crops))


_ALL, _SIGNED = "i8 u8 i16 f32", "i8 i16 f32"
for _family, _form in (("conv", "dense"), ("first_conv", "first"), ("pointwise", "pointwise"), ("depthwise",) * 2):
    _register(_family, conv, _SIGNED, "u8", form=_form)
    _register(f"any_{_family}", conv, neither=_ALL, form=_form, free=True)
_register("grouped_conv", conv, _SIGNED, "u8", form="grouped")
_register("any_grouped_conv", conv, neither=_ALL, form="grouped", free=True)
_register("boundary_conv", conv, "i8 i16", "u8", form="first", boundary=True)
_register("boundary_depthwise", conv, "i8 i16", "u8", form="depthwise", boundary=True)
_register("conv_transpose", conv_transpose, _SIGNED, "u8")
_register("any_conv_transpose", conv_transpose, neither=_ALL, free=True)
_register("fully_connected", fully_connected, _SIGNED, "u8")
_register("boundary_fully_connected", fully_connected, "i8 i16", "u8", boundary=True)
_register("any_fully_connected", fully_connected, neither=_ALL, free=True)
_register("matmul", matmul, _SIGNED, neither="u8")
for _family, _kind in (("max_pool", ops.MaxPool), ("average_pool", ops.AveragePool)):
    _register(_family, pool, _SIGNED, "u8", kind=_kind)
    _register(f"any_{_family}", pool, neither=_ALL, kind=_kind, free=True)
_register("resize_nearest", resize, _SIGNED, "u8", mode="nearest")
_register("resize_linear", resize, "i8 f32", "u8 i16", mode="linear")
for _mode in ("nearest", "linear"):
    _register(f"any_resize_{_mode}", resize, neither=_ALL, mode=_mode, free=True)

for _function in ("add", "sub", "mul", "minimum", "maximum"):
    _register(_function, binary, f"{_SIGNED} i32", "u8", function=_function)
_register("div", binary, "i8 f32 i32", "u8 i16", function="div")
_register("squared_difference", binary, f"{_SIGNED} i32", neither="u8", function="squared_difference")
for _function in ("floor_div", "floor_mod"):
    _register(_function, binary, "f32", "i32", function=_function)
_register("compare", compare, "i8 f32 i32", "u8", "i16")
_register("pow", power, litert="f32 i32")
for _function in ("and", "or", "not"):
    _register(f"logical_{_function}", logical, "bool", function=_function)
_register("prelu", prelu, _SIGNED, "u8")

for _function in ("relu", "relu6", "leaky_relu", "sigmoid", "tanh"):
    _register(_function, unary, _SIGNED, "u8", function=_function)
for _function in ("relu_n1_to_1", "relu_0_to_1"):
    _register(_function, unary, litert="i8 u8 f32", neither="i16", function=_function)
for _function in ("gelu", "gelu_tanh"):
    _register(_function, unary, litert=_ALL, function=_function)
_register("hard_swish", unary, "i8 f32", "u8", "i16", function="hard_swish")
_register("abs", unary, _SIGNED, function="abs")
_register("rsqrt", unary, "i8 f32", neither="i16", function="rsqrt")
_register("elu", unary, "i8 f32", neither="u8 i16", function="elu")
for _function in ("exp", "log"):
    _register(_function, unary, "f32", "i8 i16", function=_function)
_register("sqrt", unary, "f32", "i8", "i16", function="sqrt")
for _function in ("neg", "square", "sin", "cos", "ceil", "floor", "round"):
    _register(_function, unary, "f32", neither="i8 i16", function=_function)
for _function in ("clip", "hard_sigmoid", "silu", "softplus", "erf", "sign", "reciprocal"):
    _register(_function, unary, neither="i8 u8 f32", function=_function)
_register("softmax", softmax, _SIGNED, "u8")
_register("softmax_to_int16", softmax, "i8", dtype=np.int16)
_register("any_softmax", softmax, neither=_ALL, free=True)
_register("log_softmax", softmax, "i8 f32", "u8", log=True)
for _function in ("mean", "sum"):
    _register(f"reduce_{_function}", reduce, _SIGNED, "u8 i32", function=_function)
for _function in ("max", "min"):
    _register(f"reduce_{_function}", reduce, "i8 f32", "u8 i16 i32", function=_function)
_register("reduce_prod", reduce, litert=_SIGNED, function="prod")
_register("arg_reduce", arg_reduce, "i8 f32", "u8")
_register("to_int8", convert, _ALL, to=np.int8)
_register("to_uint8", convert, "i8", "u8 f32", to=np.uint8)
_register("to_int16", convert, _SIGNED, to=np.int16)
_register("to_float32", convert, "i8 u8 i16", to=np.float32)

_register("concat", concat, _SIGNED, "u8")
_register("rescaling_concat", concat, litert="u8", neither="i8", rescaled=True)
_register("pad", pad, _SIGNED, "u8", modes=["constant"])
_register("mirror_pad", pad, "i8 f32", "u8 i16", modes=["reflect", "symmetric"])
_register("any_pad", pad, neither=_ALL, modes=["edge", "wrap"])
for _build in (transpose, strided_slice, split, stack, gather, gather_nd):
    _register(_build.__name__, _build, "i8 f32", "u8 i16")
for _build in (tile, space_to_batch, batch_to_space):
    _register(_build.__name__, _build, litert=_ALL)
for _build in (depth_to_space, space_to_depth):
    _register(_build.__name__, _build, "i8 f32", "u8", "i16")
    _register(f"any_{_build.__name__}", _build, neither="i8 f32", free=True)
for _kind in (ops.Reshape, ops.Flatten, ops.Squeeze, ops.Unsqueeze, ops.Identity):
    _register(_kind.mnemonic(), view, "i8 f32", kind=_kind)
_register("expand", expand, "i8 f32")
_register("cast", cast, "i8 f32")
_register("select", select, "f32", "i32")
_register("shape_of", shape_of, "i8")
_register("fill", fill, "f32")
_register("batch_norm", batch_norm, neither="f32")
_register("detection", detection, neither="f32 i8 u8")
_register("comparison", comparison, "i8 i32", "u8", "i16")
_register("top_k", top_k, litert="i8 u8 f32 i32")
_register("any_top_k", top_k, neither="i8 f32", free=True)
_register("cumulative_sum", cumulative_sum, "f32", "i32")
_register("scatter_nd", scatter_nd, neither="f32")
_register("non_max_suppression", suppression, neither="f32", padded=False)
_register("pick_boxes", suppression, litert="f32", padded=True)
_register("fourier", fourier, neither="f32")
_register("real_fourier", spectrum, neither="f32", part=False)
_register("spectrum", spectrum, litert="f32", part=True)
_register("dynamic_quantize", dynamic_quantize, neither="f32")
_register("norm", norm, neither="f32")
_register("l2_norm", l2_norm, "i8 f32", "u8")
_register("computed_fully_connected", computed_fully_connected, "i8")
