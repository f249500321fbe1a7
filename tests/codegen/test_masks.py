"""The kernels for the ends of segmentation networks give the reference's bits."""

import numpy as np
import pytest
from support import variants
from support.guard_pages import run_guarded
from support.native import BACK_ENDS, assert_same, checked_session, model_of, noise
from support.planned import kernels_of

from snugnet.codegen.kernels.resize import Sixteenths
from snugnet.codegen.kernels.softmax import TwoClasses


@pytest.mark.parametrize(("kind", "rounding"), [("u8", "integer"), ("i8", "integer"), ("i8", "float"), ("u8", "float")])
@pytest.mark.parametrize(
    ("size", "coordinates", "channels", "is_narrow"),
    [
        (65, "align_corners", 21, True),
        (10, "half_pixel", 72, True),
        (40, "half_pixel", 3, True),
        (20, "asymmetric", 1, True),
        (15, "half_pixel", 21, False),
        (129, "align_corners", 21, False),
    ],
)
def test_resizing_takes_16_bits_only_for_weights_in_sixteenths(kind, rounding, size, coordinates, channels, is_narrow):
    model = model_of(f"""
        x = input : {kind}[2,5,5,{channels}] q(0.1, {size % 9})
        y = resize x mode=linear sizes=({size},{size}) coordinates={coordinates} rounding={rounding}
        return y
    """)
    assert isinstance(kernels_of(model)[-1], Sixteenths) == is_narrow
    if channels > 3:
        variants.bury(model.graph)
    with checked_session(model.graph) as session:
        [image] = noise(session)
        limits = np.iinfo(image.dtype)
        image[0] = np.where(image[0] % 2, limits.max, limits.min)
        checked_session(model.graph, [image])
        for outputs in run_guarded(model.graph, [image], BACK_ENDS[0], threads=3):
            assert_same(outputs, session.run([image]))


@pytest.mark.parametrize("is_buried", [False, True])
@pytest.mark.parametrize(
    ("kind", "result"),
    [
        ("i8", ": q(0.00390625, -128)"),
        ("u8", ": q(0.00390625, 0)"),
        ("i8", "rounding=float : q(0.005, -100)"),
        ("i8", ": i16 q(0.0000152587890625, -32768)"),
    ],
)
def test_softmax_of_every_pair_of_two_classes(kind, result, is_buried):
    model = model_of(f"x = input : {kind}[1,256,256,2] q(0.11, 5)\ny = softmax x axis=3 {result}\nreturn y")
    assert isinstance(kernels_of(model)[-1], TwoClasses)
    if is_buried:
        variants.bury(model.graph)
    checked_session(model.graph, [np.stack(np.mgrid[:256, :256], -1)[None].astype(model.graph.inputs[0].dtype)])
