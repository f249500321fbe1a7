"""The U85's resize."""

from __future__ import annotations

import numpy as np

from snugnet.errors import ModelError
from snugnet.targets.ethos_u.emulator.activation import store
from snugnet.targets.ethos_u.emulator.feature_maps import FeatureMap
from snugnet.targets.ethos_u.emulator.memory import check_size
from snugnet.targets.ethos_u.emulator.scaling import scale_sums
from snugnet.targets.ethos_u.emulator.state import State

_BILINEAR, _REPLICATE, _NEAREST = range(3)


def resize(state: State, parameter: int) -> None:
    """Positions count in parts of a pixel, and a bilinear result is not divided by them: the output's scale is."""
    if parameter > _NEAREST:
        raise ModelError(f"it has the unknown resize mode {parameter}")
    registers, (height, width, depth) = state.registers, state.output_shape
    cells = FeatureMap(state, "ifm").read((registers.size("kernel_height"), registers.size("kernel_width"), depth))
    check_size((height, cells.shape[1], depth))
    for axis, (name, count) in enumerate((("resize_y", height), ("resize_x", width))):
        parts = registers.field(f"{name}_parts", 0, 11) + 1
        step = registers.field(f"{name}_step", 32, 4) * parts + registers.field(f"{name}_step", 0, 11)
        index, share = np.divmod(np.arange(count) * step + registers.signed(f"{name}_offset", 12), parts)
        if parameter == _BILINEAR:
            share = share.reshape(-1, *(1,) * (2 - axis))
            cells = (
                cells.take(index, axis, mode="clip") * (parts - share)
                + cells.take(index + 1, axis, mode="clip") * share
            )
        else:
            cells = cells.take(index + (parameter == _NEAREST) * (2 * share >= parts), axis, mode="clip")
    store(state, scale_sums(state, cells << 16))
