"""From a live PyTorch module to a model. This is the only place that needs PyTorch itself."""

from __future__ import annotations

import io
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from snugnet.errors import InputError, UnsupportedError
from snugnet.formats.torch import read
from snugnet.ir import Array, Model, Quant, TensorType

if TYPE_CHECKING:
    import torch


def from_torch(
    module: torch.nn.Module | torch.export.ExportedProgram,
    example_inputs: torch.Tensor | Array | Sequence[Any] = (),
    *,
    dynamic_shapes: Any = None,
) -> Model:
    """The network that `module` computes on inputs shaped like the examples.

    `module` is in evaluation mode: float, quantised by PT2E or in eager mode, TorchScript, or already exported.
    `dynamic_shapes` is passed to `torch.export.export`.
    """
    try:
        import torch
    except ImportError:
        raise UnsupportedError("from_torch needs PyTorch: pip install 'snugnet[torch]'") from None

    listed = example_inputs if isinstance(example_inputs, list | tuple) else [example_inputs]
    examples = tuple(torch.from_numpy(x.copy()) if isinstance(x, np.ndarray) else x for x in listed)
    if not isinstance(module, torch.nn.Module | torch.export.ExportedProgram):
        raise InputError(f"from_torch takes a torch.nn.Module, not {type(module).__name__}")
    if isinstance(module, torch.nn.Module) and not examples:
        raise InputError("from_torch needs example inputs, to learn their shapes")
    is_script = isinstance(module, torch.nn.Module) and _needs_torchscript(module, examples)
    if is_script and dynamic_shapes is not None:
        raise UnsupportedError(
            "dynamic_shapes needs torch.export, which takes no TorchScript or eager-mode quantised module"
        )
    try:
        with warnings.catch_warnings(action="ignore"):
            data = _traced(module, examples) if is_script else _exported(module, examples, dynamic_shapes)
    except Exception as error:
        cause = next(iter(str(error).strip().splitlines()), "")
        raise UnsupportedError(f"PyTorch cannot capture the network: {type(error).__name__}: {cause}") from error
    return read(data, None, [_type_of(x) for x in examples] if is_script else ())


def _needs_torchscript(module: torch.nn.Module, examples: Sequence[Any]) -> bool:
    """`torch.export` takes neither TorchScript nor the layers and tensors of eager-mode quantisation."""
    import torch

    quantised = ("torch.ao.nn.quantized", "torch.ao.nn.intrinsic.quantized")
    held = [*examples, *(each for layer in module.modules() for each in vars(layer).values())]
    return any(
        isinstance(layer, torch.jit.ScriptModule) or type(layer).__module__.startswith(quantised)
        for layer in module.modules()
    ) or any(
        isinstance(each, torch.ScriptObject) or (isinstance(each, torch.Tensor) and each.is_quantized) for each in held
    )


def _traced(module: Any, examples: tuple[Any, ...]) -> bytes:
    import torch

    if not isinstance(module, torch.jit.ScriptModule):
        module = torch.jit.trace(module, examples, check_trace=False, strict=False)  # type: ignore[no-untyped-call]
    torch.jit.save(module, stream := io.BytesIO())
    return stream.getvalue()


def _exported(module: Any, examples: tuple[Any, ...], dynamic_shapes: Any) -> bytes:
    import torch

    if not isinstance(module, torch.export.ExportedProgram):
        module = torch.export.export(module, examples, dynamic_shapes=dynamic_shapes)
    if any(hasattr(tensor, "__tensor_flatten__") for tensor in module.state_dict.values()):
        # torchao keeps its quantised weights in subclasses of Tensor, which this takes apart.
        module = module.run_decompositions({})
    torch.export.save(module, stream := io.BytesIO())
    return stream.getvalue()


def _type_of(example: Any) -> TensorType:
    if not hasattr(example, "is_quantized"):
        raise InputError(f"the example inputs of this module must be tensors, not {type(example).__name__}")
    quant = Quant.of(example.q_scale(), example.q_zero_point()) if example.is_quantized else None
    stored = (example.int_repr() if quant else example).detach().cpu().numpy()
    return TensorType(stored.dtype, stored.shape, quant)
