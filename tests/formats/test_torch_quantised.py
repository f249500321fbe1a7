"""Networks that PyTorch has already quantised, in eager mode or by PT2E."""

import numpy as np
import pytest
from support.pytorch import Calling, randn, saved, scripted_file, torch, traced_file, trained

import snugnet
from snugnet.ir import ops
from snugnet.passes.qdq import collapse_qdq
from snugnet.reference import evaluate

nn, F, eager = torch.nn, torch.nn.functional, torch.ao.quantization
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def qnnpack(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(torch.backends.quantized, "engine", "qnnpack")


def quantised(body, example):
    """`body` between a quantise and a dequantise, with a scale for each channel wherever QNNPACK takes that."""
    module = trained(nn.Sequential(eager.QuantStub(), body, eager.DeQuantStub()))
    module.qconfig = eager.QConfig(eager.MinMaxObserver.with_args(), eager.default_per_channel_weight_observer)
    for layer in module.modules():
        if isinstance(layer, nn.ConvTranspose1d | nn.ConvTranspose2d):
            layer.qconfig = eager.QConfig(eager.MinMaxObserver.with_args(), eager.default_weight_observer)
    module = eager.prepare(module)
    module(example)
    return eager.convert(module)


class Arithmetic(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.steps = function, torch.ao.nn.quantized.FloatFunctional()

    def forward(self, x):
        return self.function(self.steps, x)


def shift_and_halve(x):
    return torch.ops.quantized.mul(0.5, torch.ops.quantized.add(x, 3)) if x.is_quantized else x


def fused(*layers):
    return eager.fuse_modules(trained(nn.Sequential(*layers)), [[str(n) for n in range(len(layers))]])


IMAGE = (2, 4, 9, 10)
LAYERS = {
    "padded": (IMAGE, lambda: nn.Conv2d(4, 6, 3, 2, (1, 2))),
    "fused": (IMAGE, lambda: fused(nn.Conv2d(4, 6, 3, padding=1, bias=False), nn.BatchNorm2d(6), nn.ReLU())),
    "depthwise": (IMAGE, lambda: nn.Conv2d(4, 4, 3, padding=2, dilation=2, groups=4)),
    "grouped": (IMAGE, lambda: nn.Conv2d(4, 8, 1, groups=2, bias=False)),
    "transposed": (IMAGE, lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1)),
    "transposed groups": (IMAGE, lambda: nn.ConvTranspose2d(4, 6, 4, 2, 1, groups=2)),
    "1-D": ((2, 4, 11), lambda: nn.Conv1d(4, 6, 3, 2, 1)),
    "1-D transposed": ((2, 4, 11), lambda: nn.ConvTranspose1d(4, 6, 3, 2, 1, 1)),
    "linear": ((3, 20), lambda: fused(nn.Linear(20, 7), nn.ReLU())),
    "max pool": (IMAGE, lambda: nn.MaxPool2d(3, 2, 1)),
    "average pool": (IMAGE, lambda: nn.AvgPool2d(3, 2, 1)),
    "global pool": (IMAGE, lambda: nn.AdaptiveAvgPool2d(1)),
    "bilinear": (IMAGE, lambda: nn.Upsample(scale_factor=2, mode="bilinear")),
    "batch norm": (IMAGE, lambda: nn.BatchNorm2d(4)),
    "group norm": (IMAGE, lambda: nn.GroupNorm(2, 4)),
    **{kind.__name__: (IMAGE, kind) for kind in (
        nn.ReLU6, nn.Hardswish, nn.Hardsigmoid, nn.Sigmoid, nn.Tanh, nn.LeakyReLU, nn.ELU, nn.Dropout,
    )},
    "add": (IMAGE, lambda: Arithmetic(lambda steps, x: steps.add_relu(x, x[:, :1].sigmoid()))),
    "mul": (IMAGE, lambda: Arithmetic(lambda steps, x: steps.mul(x, x.mean((2, 3), True)))),
    "cat": (IMAGE, lambda: Arithmetic(lambda steps, x: steps.cat([x, x.sigmoid()], 1))),
    "scalars": (IMAGE, lambda: Arithmetic(lambda steps, x: steps.mul_scalar(steps.add_scalar(x, 0.5), -0.25))),
    "scalars as FX writes them": (IMAGE, lambda: Calling(shift_and_halve)),
    "large scalar": (IMAGE, lambda: Arithmetic(lambda steps, x: steps.add_scalar(x, -9.0))),
}  # fmt: skip


def steps_apart(model, module, x):
    step = model.graph.outputs[0].producer.input.q.scale
    return np.abs(evaluate(model.graph, [x.numpy()])[0] - module(x).numpy()).max() / step


@pytest.mark.parametrize("zero_point_is_zero", [True, False])
@pytest.mark.parametrize("name", LAYERS)
def test_an_eager_layer_is_within_one_step_of_qnnpack_and_gains_no_pad(name, zero_point_is_zero):
    shape, make = LAYERS[name]
    x = randn(*shape).abs() if zero_point_is_zero else randn(*shape)
    module = quantised(make(), x)
    model = snugnet.from_torch(module, x)

    assert (model.graph.ops[0].output.q.zero_point == 0) == zero_point_is_zero
    assert not any(isinstance(op, ops.Pad) for op in model.graph)
    assert steps_apart(model, module, x) < 1.01


def test_an_explicit_pad_fills_with_the_stored_value():
    x = randn(*IMAGE)
    module = quantised(Calling(lambda x: F.pad(F.pad(x, (1, 2)), (0, 0, 1, 1), value=0.5)), x)

    assert steps_apart(snugnet.from_torch(module, x), module, x) == 0


def test_a_1d_convolution_that_reflects():
    module = quantised(nn.Conv1d(4, 6, 5, padding=2, padding_mode="reflect"), x := randn(2, 4, 11))

    assert steps_apart(snugnet.load(traced_file(module, x)), module, x) < 1.01


def frozen_file(module, x):
    return saved(torch.jit.save, torch.jit.freeze(torch.jit.trace(module, x)))


@pytest.mark.parametrize("make_file", [traced_file, frozen_file, lambda module, x: scripted_file(module)])
@pytest.mark.parametrize("name", ["fused", "transposed", "1-D", "1-D transposed"])
def test_torchscript_files_of_eager_modules_load(name, make_file):
    shape, make = LAYERS[name]
    module = quantised(make(), x := randn(*shape))

    assert steps_apart(snugnet.load(make_file(module, x)), module, x) < 1.01


class Decomposed(nn.Module):
    """A convolution as PT2E's `convert_pt2e` leaves it, with weights in −127..127 and a 7-bit output."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Buffer(torch.randint(-127, 128, (6, 4, 3, 3), dtype=torch.int8))
        self.scales, self.zeros = nn.Buffer(torch.rand(6) / 500 + 0.001), nn.Buffer(torch.zeros(6, dtype=torch.int64))
        self.bias = nn.Buffer(torch.randn(6))

    def forward(self, x):
        steps = torch.ops.quantized_decomposed

        def rounded(x, *parameters):
            return steps.dequantize_per_tensor(steps.quantize_per_tensor(x, *parameters), *parameters)

        weight = steps.dequantize_per_channel(self.weight, self.scales, self.zeros, 0, -127, 127, torch.int8)
        y = F.conv2d(rounded(x, 0.03, -5, -128, 127, torch.int8), weight, self.bias, padding=1)
        return rounded(y.relu(), 0.02, -64, -64, 63, torch.int8)


def test_a_pt2e_graph_imports_as_it_is_and_collapses_to_integers():
    pytest.importorskip("torch.ao.quantization.fx._decomposed")
    module, x = Decomposed(), randn(*IMAGE)
    model = snugnet.from_torch(module, x)
    assert steps_apart(model, module, x) < 1.01

    collapse_qdq(model.graph)
    assert [op.output.dtype for op in model.graph if isinstance(op, ops.Conv)] == [np.int8]
    assert steps_apart(model, module, x) < 1.01


def test_a_module_that_calls_the_quantised_operator_itself_takes_a_quantised_input():
    class Bare(nn.Module):
        def __init__(self):
            super().__init__()
            weight = torch.quantize_per_tensor(randn(5, 4, 3, 3), 0.03, 0, torch.qint8)
            self.packed = torch.ops.quantized.conv2d_prepack(weight, None, [1, 1], [1, 1], [1, 1], 1)

        def forward(self, x):
            return torch.ops.quantized.conv2d(x, self.packed, 0.2, 128)

    module, x = Bare(), torch.quantize_per_tensor(randn(*IMAGE), 0.05, 100, torch.quint8)
    graph = snugnet.from_torch(module, x).graph

    assert [op.kind for op in graph] == ["conv"] and graph.inputs[0].q.zero_point == 100
    np.testing.assert_allclose(evaluate(graph, [x.int_repr().numpy()])[0].astype(int), module(x).int_repr(), atol=1)
