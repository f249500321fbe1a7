"""Grid sampling, folding patches, and every Resize that the IR's own does not model."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from snugnet.formats.onnx.decoders.formulas import defines
from snugnet.formats.onnx.decoders.node import Node, NotModelled
from snugnet.ir import Array, Value, limits
from snugnet.ir.builder import Builder
from snugnet.ir.composed import sampling
from snugnet.ir.composed.indexing import select
from snugnet.ir.composed.patches import summed_patches, window_places

_LONGEST_FOLDED = 4096
_CROP = "tf_crop_and_resize"
_COORDINATES = (
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn",
    _CROP,
)  # fmt: skip


@defines("GridSample")
def _grid_sample(make: Builder, node: Node) -> Value:
    mode = node.choice("mode", "linear", "bilinear", "nearest", "cubic", "bicubic").removeprefix("bi")
    padding = node.choice("padding_mode", "zeros", "border", "reflection")
    return sampling.grid_sample(make, node.input(0), node.input(1), mode, padding, node.flag("align_corners"))


@defines("AffineGrid")
def _affine_grid(make: Builder, node: Node) -> Value:
    node.shape()
    return sampling.affine_grid(make, node.input(), node.index_list(1)[2:], node.flag("align_corners"))


@defines("Col2Im")
def _from_patches(make: Builder, node: Node) -> Value:
    node.shape()
    lengths, kernel, pads = node.index_list(1), node.index_list(2), node.integers("pads", (0,) * 4)
    strides, dilations = (node.integers(name, (1, 1)) for name in ("strides", "dilations"))
    if {len(each) for each in (lengths, kernel, strides, dilations, pads[2:])} != {2}:
        raise NotModelled("its images do not have two axes")
    if min(*lengths, *kernel, *strides, *dilations) < 1 or min(pads) < 0:
        node.fail("its sizes must be positive")
    if max(*lengths, *kernel, *pads, *dilations) > _LONGEST_FOLDED:
        raise NotModelled(f"a size is beyond the limit of {_LONGEST_FOLDED:,}")
    rows, columns = (
        window_places(lengths[n] + pads[n] + pads[n + 2], kernel[n], strides[n], dilations[n]) - pads[n] for n in (0, 1)
    )
    return summed_patches(make, node.input(), lengths, rows, columns)


class _Axis(NamedTuple):
    size: int
    result: int
    scale: float
    region: list[float]

    def places(self, coordinates: str) -> Array:
        """Where in the input each cell of the output lies."""
        cells, exact, last = np.arange(self.result, dtype=np.float64), self.size * self.scale, self.size - 1
        start, stop = self.region if coordinates == _CROP else (0, 1)
        if coordinates in (_CROP, "align_corners"):
            alone = np.full(1, (start + stop) / 2 * last if coordinates == _CROP else 0)
            return alone if self.result == 1 else start * last + cells * (stop - start) * last / (self.result - 1)
        if coordinates == "asymmetric" or (coordinates == "pytorch_half_pixel" and self.result == 1):
            return cells / self.scale
        shift = self.size / 2 * (1 - self.result / exact) if coordinates == "half_pixel_symmetric" else 0
        return (cells + 0.5) / self.scale + shift - (0 if coordinates == "tf_half_pixel_for_nn" else 0.5)


def _axes(node: Node, crops: bool) -> dict[int, _Axis]:
    axes = [node.from_front(axis) for axis in node.integers("axes", ()) or range(node.rank())]
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    by_sizes = node.has(3) and node.constant(3).size > 0
    target = node.constant(3 if by_sizes else 2).astype(np.float64).reshape(-1)
    region = node.constant(1).astype(np.float64) if crops else np.repeat([0.0, 1.0], len(axes))
    if not len(set(axes) & set(range(node.rank()))) == len(axes) == len(target) == region.size / 2:
        node.fail(f"its axes {axes} do not suit its input, its region, and its sizes or scales")
    sizes = np.array([node.input().sizes[axis] for axis in axes])
    if not (sizes.all() and np.all(target > 0) and np.isfinite([*target, *region.flat]).all()):
        node.fail("its input is empty, or its sizes or scales are not positive numbers")
    scales = target / sizes if by_sizes else target
    if by_sizes and policy != "stretch":
        scales = np.full(len(axes), scales.min() if policy == "not_larger" else scales.max())
    results = np.floor(sizes * scales + 0.5) if by_sizes else np.floor(sizes.astype("f4") * scales.astype("f4"))
    if not 1 <= results.min() <= results.max() <= limits.MAX_RESIZED_AXIS:
        node.fail(f"it makes an axis that is empty, or beyond the limit of {limits.MAX_RESIZED_AXIS:,} cells")
    columns = sizes.tolist(), results.astype(int).tolist(), scales.tolist(), region.reshape(2, -1).T.tolist()
    return dict(zip(axes, map(_Axis, *columns), strict=True))


@defines("Resize")
def _resize(make: Builder, node: Node) -> Value:
    x, mode = node.input(), node.choice("mode", "nearest", "linear", "cubic")
    if node.opset < 11 or (mode != "nearest" and x.dtype.kind != "f"):
        raise NotModelled("ONNX does not say what it computes")
    coordinates = node.choice("coordinate_transformation_mode", *_COORDINATES)
    nearest = node.choice("nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    slope, beyond = node.real("cubic_coeff_a", sampling.CUBIC_SLOPE), node.real("extrapolation_value", 0)
    antialias, exclude_outside, masks = node.flag("antialias"), node.flag("exclude_outside"), []
    for axis, each in _axes(node, coordinates == _CROP).items():
        places = each.places(coordinates)
        if np.array_equal(places, np.arange(each.size)):
            continue
        if coordinates == _CROP and not (inside := (places >= 0) & (places <= each.size - 1)).all():
            masks.append(inside.reshape(-1, *(1,) * (node.rank() - axis - 1)))
        places = np.clip(places, -1, each.size)
        if mode == "nearest":
            nudge = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(nearest, 0)
            cells = (np.floor if nearest in ("floor", "round_prefer_ceil") else np.ceil)(places.round(9) + nudge)
            x = make.take(x, np.clip(cells, 0, each.size - 1), axis)
        else:
            shrink = min(each.scale, 1) if antialias else 1
            taps = sampling.filter_taps(places, each.size, slope if mode == "cubic" else None, shrink, exclude_outside)
            x = sampling.filtered(make, x, axis, *taps)
    if masks and x.dtype.kind != "f" and not math.isfinite(beyond):
        node.fail(f"{x.dtype} cannot hold {beyond}")
    for mask in masks:
        x = select(make, make.constant(mask), x, make.constant(np.array(beyond).astype(x.dtype)))
    return x
