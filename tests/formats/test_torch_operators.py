"""Each imported operator against PyTorch itself, through an exported archive and through a trace."""

import numpy as np
import pytest
from support.pytorch import Calling, exported_file, randn, scripted_file, torch, traced_file, trained

import snugnet
from snugnet.reference import evaluate

nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore")
torch.manual_seed(0)


class Each(nn.Module):
    """Several layers side by side, so that one export serves them all."""

    def __init__(self, layers):
        super().__init__()
        self.layers = nn.ModuleList(each if isinstance(each, nn.Module) else Calling(each) for each in layers)

    def forward(self, x):
        return [layer(x.clone()) for layer in self.layers]


def shuffle(x):
    batch, channels, height, width = x.size()
    return x.view(batch, 2, channels // 2, height, width).transpose(1, 2).contiguous().view(batch, -1, height, width)


def write_through_views(x):
    y = x + 1
    left = y[:, :2]
    y[:, 1:3, 2] = y[:, 2:4, 0] * 2
    y[..., -2:].sigmoid_()
    y[0, 0] = 3
    return y * left.sum(1, keepdim=True)


def write_to_a_chunk(x):
    first, second = x.chunk(2, 1)
    first.relu_()
    return torch.cat([second, first, x], 1)


def alias_outlives_a_write(x):
    kept, copy = x.detach(), x.clone()
    x += 2
    return kept * copy


IMAGE = (2, 4, 9, 10)
FAMILIES = {
    "convolutions": (IMAGE, [
        nn.Conv2d(4, 6, 3, 2, 1), nn.Conv2d(4, 6, (2, 4), padding="same"),
        nn.Conv2d(4, 4, 2, padding="same", dilation=3),
        nn.Conv2d(4, 8, 3, groups=4, bias=False, padding="valid"), nn.Conv2d(4, 6, 3, (1, 2), (2, 0), 2, groups=2),
        nn.Conv2d(4, 2, 3, padding=1, padding_mode="reflect"), nn.Conv2d(4, 2, 3, padding=2, padding_mode="circular"),
        nn.ConvTranspose2d(4, 6, 3, 2, 1, 1), nn.ConvTranspose2d(4, 6, (2, 3), (2, 3), groups=2, dilation=2),
    ]),
    "pools": (IMAGE, [
        nn.MaxPool2d(3, 2, 1), nn.MaxPool2d(2, ceil_mode=True), nn.MaxPool2d(2, 1, dilation=2), nn.MaxPool2d(1, 2),
        nn.AvgPool2d(3, 2, 1), nn.AvgPool2d(3, 2, 1, ceil_mode=True), nn.AvgPool2d(3, 1, 1, count_include_pad=False),
        nn.AdaptiveAvgPool2d(1), nn.AdaptiveAvgPool2d((3, 5)), nn.AdaptiveAvgPool2d((7, 4)), nn.AdaptiveAvgPool2d(13),
        nn.AdaptiveAvgPool2d((None, 1)), nn.AdaptiveMaxPool2d(1), nn.AdaptiveMaxPool2d((4, 2)),
    ]),
    "resizes": (IMAGE, [
        nn.Upsample(scale_factor=2.0), nn.Upsample(size=(14, 23)), nn.Upsample(scale_factor=1.7),
        nn.Upsample(scale_factor=0.5), nn.Upsample(size=(4, 17), mode="nearest-exact"),
        nn.Upsample(scale_factor=2.0, mode="bilinear"), nn.Upsample(size=(1, 7), mode="bilinear"),
        nn.Upsample(scale_factor=1.5, mode="bilinear"), nn.UpsamplingBilinear2d(scale_factor=1.5),
        nn.Upsample(scale_factor=1.5, mode="bilinear", recompute_scale_factor=True),
    ]),
    "pads": (IMAGE, [
        nn.ZeroPad2d((1, 2, 0, 3)), nn.ConstantPad2d((2, -1, -2, 1), 1.5), nn.ReflectionPad2d((1, 2, 3, 0)),
        nn.ReplicationPad2d(2), nn.CircularPad2d((1, 0, 2, 2)), nn.ConstantPad3d((0, 0, 0, 0, 1, 2), 0.0),
    ]),
    "activations": (IMAGE, [
        nn.ReLU(True), nn.ReLU6(True), nn.LeakyReLU(0.2, True), nn.PReLU(4, 0.3), nn.PReLU(), nn.ELU(0.7), nn.SELU(),
        nn.CELU(2.0), nn.GELU(), nn.GELU("tanh"), nn.SiLU(True), nn.Mish(), nn.Hardswish(True), nn.Hardsigmoid(),
        nn.Hardtanh(), nn.Hardtanh(-0.5, 2.0), nn.Sigmoid(), nn.Tanh(), nn.Softplus(), nn.Softplus(2.0, 1.0),
        nn.Softsign(), nn.LogSigmoid(), nn.Threshold(0.1, 2.0), nn.GLU(1), nn.Softmax(1), nn.LogSoftmax(-1), nn.RReLU(),
        nn.Dropout(), nn.Dropout2d(inplace=True), nn.Identity(),
    ]),
    "normalisations": (IMAGE, [
        nn.BatchNorm2d(4), nn.BatchNorm2d(4, affine=False), nn.GroupNorm(2, 4), nn.LayerNorm([9, 10]),
        nn.InstanceNorm2d(4, affine=True), nn.InstanceNorm2d(4, track_running_stats=True),
    ]),
    "rearrangements": ((2, 8, 4, 6), [
        nn.PixelShuffle(2), nn.PixelUnshuffle(2), nn.ChannelShuffle(2), nn.Flatten(), nn.Flatten(2),
        nn.Unflatten(1, (2, 4)), nn.Linear(6, 3), nn.Sequential(nn.Flatten(), nn.Linear(192, 5, bias=False)),
    ]),
    "1-D": ((2, 4, 11), [
        nn.Conv1d(4, 6, 4, padding="same"), nn.ConvTranspose1d(4, 2, 4, 2, 1), nn.MaxPool1d(3, 2, 1), nn.AvgPool1d(2),
        nn.AdaptiveAvgPool1d(1), nn.BatchNorm1d(4), nn.Upsample(scale_factor=2.0, mode="linear"), nn.ReflectionPad1d(2),
    ]),
    "3-D": ((1, 2, 4, 5, 6), [
        nn.Conv3d(2, 3, 3, (1, 2, 2), 1), nn.ConvTranspose3d(2, 3, 2, 2), nn.MaxPool3d(2), nn.AvgPool3d(2, 1, 1),
        nn.AdaptiveAvgPool3d(1), nn.BatchNorm3d(2), nn.Upsample(scale_factor=2.0, mode="trilinear"),
    ]),
}  # fmt: skip
FUNCTIONS = {
    "arithmetic": (IMAGE, [
        lambda x: 1 - x / 127.5, lambda x: torch.add(x, x[:1], alpha=2) ** 2, lambda x: 2 / (x.abs() + 1).sqrt(),
        lambda x: x.clamp(min=0).exp().log(), lambda x: x.clamp(-1, 0.5), lambda x: torch.max(x, -x) // 0.7,
        lambda x: torch.where(x > 0, x, 0.5), lambda x: (x > 0).float() * 2 + x.argmax(1, keepdim=True),
        lambda x: x.mean((2, 3)), lambda x: x.mean(-1, True) + x.sum() + x.amax(1, True), lambda x: x.max(1)[0],
        lambda x: x.var((2, 3), unbiased=False), lambda x: x.std(1, keepdim=True), lambda x: F.normalize(x),
        lambda x: x @ x.transpose(2, 3), lambda x: x @ torch.ones(10, 3), lambda x: x * torch.tensor([0.5]),
        lambda x: F.scaled_dot_product_attention(x, x, x), lambda x: x + torch.arange(10) * x.size(1) ** -0.5,
    ]),
    "movement": (IMAGE, [
        shuffle, lambda x: torch.cat(x.chunk(3, 2)[::-1], 2), lambda x: x.split([1, 3], 1)[1],
        lambda x: x.split(4, -1)[2],
        lambda x: torch.stack(x.unbind(1), -1), lambda x: x[..., ::2, 1::2], lambda x: x[:, -1, None, 2:-3],
        lambda x: x.permute(0, 2, 3, 1).reshape(x.shape[0], -1), lambda x: x[:, [2, 0]], lambda x: x.flip(1, 3),
        lambda x: x.roll((1, -2), (2, 3)), lambda x: x[:, :1].expand_as(x), lambda x: x.repeat(1, 2, 1, 1),
        lambda x: x[:1].squeeze().movedim(0, -1), lambda x: torch.cat([x, torch.zeros_like(x)], 1),
        lambda x: x.narrow(2, -3, 3), lambda x: x.repeat_interleave(2, 3), lambda x: x.tensor_split(3, 3)[1],
        lambda x: F.interpolate(x[..., :4, :5], size=x.shape[2:]), lambda x: F.pad(x, (0, x.size(3) % 4)),
    ]),
    "formulas": (IMAGE, [
        lambda x: (x.abs() * 1e-6).log1p() * 1e6, lambda x: x.abs().log2() + x.abs().log10(), lambda x: x.exp2(),
        lambda x: (x * 1e-6).expm1() * 1e6, lambda x: x.expm1(), lambda x: x.tanh().tan(),
        lambda x: x.trunc() * x.frac(),
        lambda x: (x.relu().log() * x.floor()).nan_to_num(2.0, neginf=-5.0), lambda x: x.log().isnan(),
        lambda x: x.relu().log().isinf(), lambda x: x.log().isfinite(), lambda x: x.logit(0.1), F.softshrink,
        F.hardshrink, lambda x: x.lerp(x[:1], 0.3), lambda x: x.addcdiv(x, x * x + 1, value=2), lambda x: x.diff(2, 2),
        lambda x: x.diff(prepend=x[..., :1] - 1), lambda x: (x > 0).diff(), lambda x: (x * 50).logsumexp((1, 3)),
        lambda x: torch.stack(torch.var_mean(x, 1)), lambda x: torch.stack(torch.std_mean(x, (2, 3), keepdim=True)),
        lambda x: torch.stack(tuple(x.aminmax(dim=2))), lambda x: torch.linalg.norm(x, 1, -1) + torch.linalg.norm(x),
        lambda x: F.cosine_similarity(x, x[:1] + 1), lambda x: F.pairwise_distance(x, x[:1]),
        lambda x: torch.cdist(x, x[:, :, :3] + 1), lambda x: x[0, 0, 0].outer(x[1, 1].mv(x[1, 0, 0])),
        lambda x: torch.tensordot(x, x[0], ([3, 1], [2, 0])),
        lambda x: F.bilinear(x, x[..., :4], x.ravel()[:120].view(3, 10, 4)),
        lambda x: torch.hstack([x, x]) + torch.vstack([x[0], x[1]]), lambda x: x + torch.linspace(-1, 2, 10),
        lambda x: x * torch.eye(9, 10), lambda x: torch.broadcast_tensors(x[:, :1], x[0])[0],
    ]),
    "formulas at their edges": (IMAGE, [
        lambda x: x.relu().reciprocal().log1p(), lambda x: (x * 3).long().trunc(), lambda x: (x * 3).long().logit(),
        lambda x: (x * 3).long().logsumexp(1), lambda x: (x > 0).isinf(), lambda x: (x > 0).isfinite(),
        lambda x: torch.linalg.norm(x, dim=1, dtype=torch.float64),
        lambda x: x[0, 0, 0, 0] + torch.linspace(0, 15, 12, dtype=torch.long),
        lambda x: x[0, 0, 0, 0] + torch.linspace(0, 61, 8, dtype=torch.long),
    ]),
    "patches": (IMAGE, [
        lambda x: x.unfold(2, 4, 2), lambda x: x.unfold(1, 2, 2), lambda x: F.unfold(x, (3, 2), stride=(3, 2)),
        lambda x: F.unfold(x[0], 3, (1, 2), (1, 2), 2), lambda x: F.fold(x.flatten(2), (18, 20), 2, stride=2),
        lambda x: F.fold(F.unfold(x, 3, (2, 1), 1, (1, 2)), (9, 10), 3, (2, 1), 1, (1, 2)),
    ]),
    "writes in place": (IMAGE, [write_through_views, write_to_a_chunk, alias_outlives_a_write]),
}  # fmt: skip


def assert_like_torch(model, module, x):
    results = evaluate(model.graph, [x.numpy()])
    with torch.no_grad():
        for layer, result, expected in zip(module.layers, results, module(x), strict=True):
            name = getattr(layer, "function", layer)
            np.testing.assert_allclose(result, expected.numpy(), rtol=1e-4, atol=2e-5, err_msg=repr(name), strict=True)


@pytest.mark.parametrize("make_file", [exported_file, traced_file])
@pytest.mark.parametrize("family", [*FAMILIES, *FUNCTIONS])
def test_operators_give_what_pytorch_gives(family, make_file):
    shape, layers = {**FAMILIES, **FUNCTIONS}[family]
    module = trained(Each(layers))
    assert_like_torch(snugnet.load(make_file(module, randn(*shape))), module, randn(*shape, seed=1) * 2)


@pytest.mark.parametrize("family", FAMILIES)
def test_scripted_layers_give_what_pytorch_gives(family):
    shape, layers = FAMILIES[family]
    scriptable = [layer for layer in layers if None not in np.ravel(getattr(layer, "output_size", 1))]
    module = trained(Each(scriptable))
    assert_like_torch(snugnet.from_torch(torch.jit.script(module), randn(*shape)), module, randn(*shape, seed=1))


class Block(nn.Module):
    """A stem, a squeeze-and-excitation block, a shuffle and a classifier, as torchvision writes them."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1, bias=False), nn.BatchNorm2d(8), nn.Hardswish(True))
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.Hardsigmoid())
        self.head = nn.Sequential(nn.Dropout(), nn.Linear(8, 5))

    def forward(self, x):
        x = self.stem(x)
        y = x * self.gate(x)
        y += x
        y = F.adaptive_avg_pool2d(F.max_pool2d(torch.cat(y.chunk(2, 1)[::-1], 1), 2), 1)
        return self.head(y.view(y.size(0), -1))


def assert_takes(model, module, *shapes):
    for shape in shapes:
        x = randn(*shape)
        np.testing.assert_allclose(evaluate(model.graph, [x.numpy()])[0], module(x).detach(), atol=1e-5)


def test_a_dynamic_batch_stays_symbolic():
    module = trained(Block())
    model = snugnet.from_torch(module, randn(2, 3, 8, 8), dynamic_shapes=({0: torch.export.Dim("n")},))

    assert [value.shape for value in (*model.graph.inputs, *model.graph.outputs)] == [("batch", 3, 8, 8), ("batch", 5)]
    assert_takes(model, module, (1, 3, 8, 8), (3, 3, 8, 8))


def test_a_scripted_file_has_no_shapes_and_takes_any_size():
    module = trained(Block())
    model = snugnet.load(scripted_file(module))

    assert model.graph.inputs[0].shape == ("batch", 3, "height", "width")
    assert_takes(model, module, (1, 3, 8, 8), (2, 3, 12, 20))


def test_a_trace_makes_a_grid_from_its_input_size():
    module, x = Calling(lambda x: x + torch.arange(x.shape[3])), randn(1, 3, 4, 5)

    assert_takes(snugnet.load(traced_file(module, x)), module, x.shape)


def test_a_group_norm_imports_decomposed_and_converts_without_transposes():
    module, x = trained(nn.Sequential(nn.Conv2d(3, 6, 1), nn.GroupNorm(2, 6), nn.Conv2d(6, 2, 1))), randn(1, 3, 4, 5)
    model = snugnet.from_torch(torch.export.export(module, (x,)).run_decompositions())

    assert_takes(model, module, x.shape)
    assert "transpose" not in snugnet.convert(model).report.operators


def test_a_decomposed_program_and_a_frozen_module_import():
    module, x = trained(Block()), randn(1, 3, 8, 8)

    assert_takes(snugnet.from_torch(torch.export.export(module, (x,)).run_decompositions()), module, x.shape)
    assert_takes(snugnet.from_torch(torch.jit.freeze(torch.jit.trace(module, x)), x), module, x.shape)
