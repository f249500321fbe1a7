"""PyTorch networks for tests. Importing this skips the test module where PyTorch is not installed."""

import io
import os

import pytest

try:
    import torch
except ImportError:
    if os.environ.get("CI"):
        raise
    pytest.skip("needs PyTorch", allow_module_level=True)


class Calling(torch.nn.Module):
    """A module that applies a function to its inputs."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def randn(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def trained(module):
    """The module in evaluation mode, with batch norms that do something."""
    for layer in module.modules():
        if getattr(layer, "running_mean", None) is not None:
            layer.running_mean.normal_(0, 0.2)
            layer.running_var.uniform_(0.5, 1.5)
        if "Norm" in type(layer).__name__ and getattr(layer, "weight", None) is not None:
            layer.weight.data.uniform_(0.5, 1.5)
            layer.bias.data.normal_(0, 0.2)
    return module.eval()


def saved(save, program):
    save(program, stream := io.BytesIO())
    return stream.getvalue()


def exported_file(module, *examples, **options):
    return saved(torch.export.save, torch.export.export(module, examples, **options))


def traced_file(module, *examples):
    return saved(torch.jit.save, torch.jit.trace(module, examples, check_trace=False, strict=False))


def scripted_file(module):
    return saved(torch.jit.save, torch.jit.script(module))
