"""The registers, by the commands that set them. Sizes are stored less one."""

from __future__ import annotations

WIDE = 0x4000
"""In a command's code: a 32-bit word follows. The register then has the parameter above that word."""


def _run(first: int, prefix: str, names: str) -> dict[int, str]:
    """Consecutive codes. A dash skips one."""
    return {code: prefix + name for code, name in enumerate(names.split(), first) if name != "-"}


_ADDRESSING = "base0 base1 base2 base3 stride_x stride_y stride_c"
_SHARED = {
    **_run(0x100, "pad_", "top left right bottom"),
    **_run(0x104, "ifm_", "depth precision - upscale - zero_point width0 height0 height1 - - region"),
    **_run(0x111, "ofm_", "width height depth precision block_width block_height block_depth zero_point"),
    **_run(0x11A, "ofm_", "width0 height0 height1 - - region"),
    **_run(0x120, "kernel_", "width height stride"),
    **_run(0x124, "", "acc_format activation activation_min activation_max weight_region scale_region"),
    0x12F: "block_dependency",
    **_run(0x130, "dma_", "source_region target_region size0 size1"),
    **_run(0x180, "ifm2_", "broadcast - - - - precision - - - zero_point width0 height0 height1 - - region"),
    **_run(WIDE, "ifm_", _ADDRESSING),
    **_run(WIDE | 0x10, "ofm_", _ADDRESSING),
    **_run(WIDE | 0x20, "", "weight0_base weight0_length scale0_base scale0_length ofm_scale ifm_scale ifm2_scale"),
    **_run(WIDE | 0x30, "dma_", "source target length"),
    **_run(WIDE | 0x80, "ifm2_", _ADDRESSING),
    **_run(WIDE | 0x90, "weight1_", "base length"),
}
U55_REGISTERS = {
    **_SHARED,
    0x10D: "ifm_buffer_end",
    0x123: "parallel_mode",
    0x12D: "accumulator_start",
    0x181: "scalar",
    0x18D: "ifm2_buffer_start",
    **_run(WIDE | 0x33, "dma_", "skip0 skip1"),
    **_run(WIDE | 0x92, "scale1_", "base length"),
}
"""The U65 has the same."""
U85_REGISTERS = {
    **_SHARED,
    0x108: "ifm_broadcast",
    **_run(0x12A, "resize_", "x_parts y_parts x_offset y_offset"),
    0x12E: "weight_format",
    0x134: "dma_index_region",
    WIDE | 0x27: "scalar",
    **_run(WIDE | 0x33, "dma_", "source_stride0 source_stride1 target_stride0 target_stride1"),
    **_run(WIDE | 0x37, "dma_", "index index_max index_skip1"),
    **_run(WIDE | 0x92, "", "weight2_base weight2_length weight3_base weight3_length resize_x_step resize_y_step"),
}


class Registers(dict[str, int]):
    """One that has not been set is 0."""

    def __missing__(self, name: str) -> int:
        return 0

    def field(self, name: str, first: int, bits: int = 1) -> int:
        return self[name] >> first & (1 << bits) - 1

    def signed(self, name: str, bits: int) -> int:
        return self.field(name, 0, bits) - (self.field(name, bits - 1) << bits)

    def size(self, name: str) -> int:
        return self[name] + 1

    def address(self, name: str) -> int:
        return self.field(name, 0, 40)

    def stride(self, name: str) -> int:
        return self.signed(name, 32)
