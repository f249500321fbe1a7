"""Batch norm, its kin that measure their own statistics, and dropout."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from snugnet.errors import UnsupportedError
from snugnet.formats.torch.converters import Size, TorchBuilder, Unavailable, converts, fixed, shape_of
from snugnet.formats.torch.operators.arithmetic import norm
from snugnet.ir import Value, ops
from snugnet.ir.composites import affine, channel_affine, standardised

_STATISTICS = [Unavailable("the statistics of a normalisation")] * 2


@converts("batch_norm")
def batch_norm(
    b: TorchBuilder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = False,
) -> Value:
    if running_mean is None or running_var is None:
        return channel_affine(b, standardised(b, x, [0, *range(2, len(shape_of(x)))], eps), weight, bias)
    if training:
        raise UnsupportedError("the layer is in training mode: call .eval() first")
    weight = weight or b.constant(np.ones(running_mean.sizes), running_mean.dtype)
    bias = bias or b.constant(np.zeros(running_mean.sizes), running_mean.dtype)
    return b.emit(ops.BatchNorm([x, weight, bias, running_mean, running_var], epsilon=eps))


@converts("_native_batch_norm_legit_no_training")
def frozen_batch_norm(
    b: TorchBuilder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    var: Value,
    momentum: float,
    eps: float,
) -> list[Value | Unavailable]:
    return [batch_norm(b, x, weight, bias, mean, var, False, momentum, eps), *_STATISTICS]


@converts("instance_norm")
def instance_norm(
    b: TorchBuilder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = False,
) -> Value:
    if not use_input_stats:
        return batch_norm(b, x, weight, bias, running_mean, running_var, False, momentum, eps)
    return channel_affine(b, standardised(b, x, range(2, len(shape_of(x))), eps), weight, bias)


@converts("layer_norm")
def layer_norm(
    b: TorchBuilder,
    x: Value,
    normalized_shape: Sequence[Size],
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = False,
) -> Value:
    rank = len(shape_of(x))
    return affine(b, standardised(b, x, range(rank - len(normalized_shape), rank), eps), weight, bias)


@converts("native_layer_norm")
def native_layer_norm(
    b: TorchBuilder, x: Value, normalized_shape: Sequence[Size], weight: Value | None, bias: Value | None, eps: float
) -> list[Value | Unavailable]:
    return [layer_norm(b, x, normalized_shape, weight, bias, eps), *_STATISTICS]


@converts("group_norm")
def group_norm(
    b: TorchBuilder,
    x: Value,
    num_groups: int,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = False,
) -> Value:
    batch, channels, *_ = shape_of(x)
    # With the channels on axes of their own, the tensor can turn channels-last.
    grouped = standardised(b, b.reshape(x, (batch, num_groups, fixed(channels) // num_groups, -1)), [2, 3], eps)
    return channel_affine(b, b.reshape(grouped, (batch, *map(fixed, shape_of(x)[1:]))), weight, bias)


@converts("native_group_norm")
def native_group_norm(
    b: TorchBuilder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    N: Size,
    C: Size,
    HxW: Size,
    group: int,
    eps: float,
) -> list[Value | Unavailable]:
    return [group_norm(b, x, group, weight, bias, eps), *_STATISTICS]


@converts("_weight_norm")
def weight_norm(b: TorchBuilder, v: Value, g: Value, dim: int = 0) -> Value:
    others = [axis for axis in range(len(shape_of(v))) if axis != dim]
    return b.binary("mul", v, b.binary("div", g, norm(b, v, 2, others, True)))


@converts("dropout feature_dropout alpha_dropout feature_alpha_dropout", view=True)
def dropout(b: TorchBuilder, x: Value, p: float, train: bool) -> Value:
    if train and p:
        raise UnsupportedError("the layer is in training mode: call .eval() first")
    return x
