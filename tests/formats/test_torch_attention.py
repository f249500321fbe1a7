"""Attention and its masks against PyTorch itself."""

import numpy as np
import pytest
from support.pytorch import Calling, randn, torch

import snugnet
from snugnet.reference import evaluate

F = torch.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore")


def forms(x):
    attend, keep = F.scaled_dot_product_attention, x[..., :5] > 0.6
    return [
        attend(x, x * 2, x + 1, is_causal=True),
        attend(x[:, :, :3], x, x, is_causal=True),
        attend(x, x, x, attn_mask=keep),
        attend(x, x, x, attn_mask=~keep & (x[..., 1:] < 1) | keep.all(-1, keepdim=True), scale=0.2),
        attend(x, x[:, :2], x[:, 2:], enable_gqa=True),
        torch.ops.aten._safe_softmax(x[..., :5].masked_fill(~keep, -torch.inf), -1),
        torch.baddbmm(x[0, :, :, :5], x[0], x[0].transpose(1, 2), beta=0.5, alpha=2),
        F.rms_norm(x, (5, 6), torch.arange(30.0).view(5, 6)),
        (keep.any(1) ^ keep[:, 0]).float(),
    ]


def without_autocast(x):
    with torch.autocast("cpu", enabled=False):
        return [x @ x.transpose(-1, -2)]


@pytest.mark.parametrize("function", [forms, without_autocast])
def test_attention_imports_as_pytorch_computes_it(function):
    torch.manual_seed(0)
    x = randn(1, 4, 5, 6)
    model = snugnet.from_torch(Calling(function), x)

    for got, wanted in zip(evaluate(model.graph, [x.numpy()]), function(x), strict=True):
        np.testing.assert_allclose(got, wanted.numpy(), rtol=1e-4, atol=1e-5)
