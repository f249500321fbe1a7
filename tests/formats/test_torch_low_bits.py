"""Networks that PT2E or torchao have quantised to 16 or 4 bits."""

import numpy as np
import pytest
from support import oracles
from support.pytorch import randn, torch

import snugnet
from snugnet.formats import to_bytes
from snugnet.reference import evaluate

nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore")


class Decomposed(nn.Module):
    """A residual convolution as `convert_pt2e` leaves it."""

    def __init__(self, dtype, reach, limit):
        super().__init__()
        self.dtype, self.reach, self.limit = dtype, reach, limit
        self.weight = nn.Buffer(torch.randint(-limit, limit + 1, (4, 4, 3, 3), dtype=torch.int8))
        self.scales, self.zeros = nn.Buffer((torch.rand(4) + 1) / 6 / limit), nn.Buffer(torch.zeros(4).long())
        self.bias = nn.Buffer(torch.randn(4))

    def forward(self, x):
        steps = torch.ops.quantized_decomposed

        def rounded(x, width):
            parameters = (width / self.reach, 0, -self.reach, self.reach - 1, self.dtype)
            return steps.dequantize_per_tensor(steps.quantize_per_tensor(x, *parameters), *parameters)

        weight = steps.dequantize_per_channel(
            self.weight, self.scales, self.zeros, 0, -self.limit, self.limit, torch.int8
        )
        x = rounded(x, 4)
        return rounded(x + rounded(F.conv2d(x, weight, self.bias, padding=1).relu(), 6), 8)


@pytest.mark.parametrize(("dtype", "reach", "limit"), [("int16", 2**15, 127), ("int32", 2**15, 7), ("int8", 128, 7)])
def test_pt2e_keeps_its_widths_in_tflite(dtype, reach, limit):
    pytest.importorskip("torch.ao.quantization.fx._decomposed")
    torch.manual_seed(0)
    module, x = Decomposed(getattr(torch, dtype), reach, limit), randn(1, 4, 6, 6)
    content = to_bytes(snugnet.convert(snugnet.from_torch(module, x), keep_io_layout=True).model)
    layers = [op for op in snugnet.load(content).graph if op.kind in ("conv", "add")]

    assert [op.input.dtype.itemsize for op in layers] == [1 + (reach > 128)] * 2
    assert (layers[0].weights.source.packing is not None) == (dtype == "int8")
    np.testing.assert_allclose(oracles.micro(content)([x.numpy()])[0], module(x), atol=2.01 * 8 / reach)


@pytest.mark.parametrize("kind", ["for each channel", "in groups", "dynamic"])
def test_torchao_weights_of_4_bits(kind):
    ao = pytest.importorskip("torchao.quantization")
    torch.manual_seed(0)
    module, x = nn.Sequential(nn.Linear(64, 8)).eval(), randn(3, 64)
    if kind == "dynamic":
        config = ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32))
    else:
        config = ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32) if kind == "in groups" else ao.PerAxis(0))
    ao.quantize_(module, config)
    model, wanted = snugnet.from_torch(module, x), module(x).detach()

    np.testing.assert_allclose(evaluate(model.graph, [x.numpy()])[0], wanted, atol=1e-5)
    assert any(value.quant and value.quant.bits == 4 for value in model.graph.values()) == (kind == "for each channel")
