"""Dense float layers: pointwise and fully connected ones in place, and convolutions over a staged strip."""

from __future__ import annotations

from dataclasses import dataclass

from snugnet.codegen.isa import Isa
from snugnet.codegen.kernel import Frame, Kernel, Launch, Numbers, ceil_div, even_share, round_up
from snugnet.codegen.kernels.floats.epilogue import Offset
from snugnet.codegen.kernels.floats.product import Pixels, Product
from snugnet.codegen.kernels.floats.vectors import SIZE
from snugnet.codegen.kernels.staging import AXES, Extent, RowSweep, Stager, Window, is_planar
from snugnet.codegen.kernels.strips import Area, Pitches, Strips
from snugnet.codegen.language import I32, U32, Expr, Index


@dataclass(frozen=True)
class FloatPointwise(Kernel):
    """Pointer: `input`, whose pixels are `pitch` elements apart."""

    product: Product
    pitch: int

    @property
    def name(self) -> str:
        return "float_pointwise"

    def launch(self, isa: Isa, pixels: int, threads: int) -> Launch:
        product, pixel_bytes = self.product, self.product.groups * self.product.run * SIZE
        parts = product.parts(threads, pixels * pixel_bytes)
        most = pixels if product.is_light(isa) else product.strip_pixels(isa, pixel_bytes)
        strip = even_share(pixels, most, threads // parts, product.tiling.rows)
        strips = ceil_div(pixels, strip)
        numbers = {
            "pixels": pixels,
            "strip": strip,
            "together": product.tiling.rows if product.is_light(isa) else strip,
        }
        return Launch(numbers | product.numbers(strips, parts), strips * parts)

    def leads(self, numbers: Numbers, items: int) -> dict[str, int]:
        epilogue, order = self.product.epilogue, (numbers["pixels"], numbers["together"])
        return {"input": epilogue.lead(self.pitch, *order), **epilogue.leads(*order)}

    def emit(self, k: Frame) -> None:
        def strip(index: Expr) -> Pixels:
            first, spacing = index * k.size("strip"), self.pitch * SIZE
            count = (k.size("pixels") - first).min(k.size("strip"))
            return Pixels.spaced(count, k.pointer("input") + first * spacing, spacing, first)

        self.product.emit(k, strip)


@dataclass(frozen=True)
class FloatConvolution(Kernel):
    """Pointer: `input`. Scratch holds each pixel's offset in the stage, its index in the output, and the stage."""

    product: Product
    stager: Stager
    window: Window

    @property
    def name(self) -> str:
        return "float_convolution"

    def _staged(self, axis: int, outputs: Index) -> Index:
        return (outputs - 1) * self.window.advance(axis) + self.window.span(axis)

    def launch(self, isa: Isa, extent: Extent, pitches: Pitches, threads: int) -> Launch:
        """`pitches` count pixels."""
        product, window, pixel_bytes = self.product, self.window, self.stager.pixel_bytes
        depth, height, width = extent.output
        planes = extent.batch * depth
        per_output = window.kernel[0] * window.advance(1) * window.advance(2) * pixel_bytes
        most = product.strip_pixels(isa, per_output + 8)
        parts = product.parts(threads, planes * height * width * per_output)
        sharers = 1 if planes % threads == 0 else threads // parts
        # A strip stages the rows of its halo again, so it should have at least as many of its own.
        fewest = 1 if isa.scarce_memory else min(height, max(2 * (window.span(1) - 1) // window.advance(1), 1))
        columns = even_share(width, max(most // fewest, 8 * product.tiling.rows), sharers if height == 1 else 1)
        rows = even_share(height, max(most // columns, fewest), sharers)
        strips = Strips(extent, rows, columns)

        vector = 4 * isa.lanes
        row_pitch = round_up(((columns - 1) * window.advance(2) + window.span(2)) * pixel_bytes, vector)
        plane_pitch = ((rows - 1) * window.advance(1) + window.span(1)) * row_pitch
        table = round_up(4 * rows * columns + vector, vector)
        numbers = {
            **strips.numbers(pitches),
            **product.numbers(strips.total, parts),
            "stage_row": row_pitch,
            "stage_plane": plane_pitch,
            "table_bytes": table,
            "padding": 0,
        }
        return Launch(numbers, strips.total * parts, 2 * table + window.kernel[0] * plane_pitch + vector)

    def leads(self, numbers: Numbers, items: int) -> dict[str, int]:
        width, rows, epilogue = numbers["output_width"], numbers["rows"], self.product.epilogue
        if not is_planar(numbers) or numbers["batch_pitch"] != numbers["output_height"] * width:
            return {}
        batch = numbers["strips"] // (numbers["row_strips"] * numbers["column_strips"])
        sweep = RowSweep(batch, rows, self.window.strides[1], 0, self.stager.pitch * SIZE, epilogue.pitch * SIZE)
        return {"input": sweep.lead(numbers), **epilogue.leads(batch * numbers["batch_pitch"], rows * width)}

    def emit(self, k: Frame) -> None:
        self.product.emit(k, lambda index: self._strip(k, index))

    def _strip(self, k: Frame, index: Expr) -> Pixels:
        image, corner, rows, columns = Area.of(k, index)
        windows, outputs, stage = (k.scratch + k.size("table_bytes") * number for number in range(3))
        self._stage(k, stage, image, corner, rows, columns)

        origin, pixel_bytes = image * k.size("batch_pitch"), self.stager.pixel_bytes
        for place, axis in zip(corner, AXES, strict=True):
            origin = origin + place * k.size(f"{axis}_pitch")
        ramp = k.vector(I32, range(k.isa.lanes))
        # Whole vectors are written, and the next row overwrites the excess.
        with k.loop(0, rows) as row, k.loop(0, columns, k.isa.lanes) as column:
            at, places = (row * columns + column) * 4, ramp + column.to(I32)
            start = (row * k.size("stage_row") * self.window.advance(1)).to(I32)
            (windows + at).store(places * (pixel_bytes * self.window.advance(2)) + start)
            (outputs + at).store(places * k.integer("width_pitch") + (origin + row * k.size("height_pitch")).to(I32))

        def entry(table: Expr, pixel: Offset) -> Expr:
            return k.index((table + pixel[0] * 4 + pixel[1] * 4).load(U32, aligned=True))

        gaps = self.window.dilations
        return Pixels(
            rows * columns,
            lambda pixel: (stage + entry(windows, pixel)).opaque(),
            lambda pixel: entry(outputs, pixel),
            [k.size("stage_plane"), k.size("stage_row") * gaps[1], pixel_bytes * gaps[2]],
        )

    def _stage(self, k: Frame, stage: Expr, image: Expr, corner: tuple[Expr, ...], rows: Expr, columns: Expr) -> None:
        window, count = self.window, k.index(self._staged(2, columns))
        front, top, left = (
            place * stride - k.size(f"before_{axis}")
            for place, stride, axis in zip(corner, window.strides, AXES, strict=True)
        )
        row_bytes = k.size("width") * (self.stager.pitch * SIZE)
        with k.loop(0, window.kernel[0]) as tap, k.loop(0, self._staged(1, rows)) as row:
            z, y = front + tap * window.dilations[0], top + row * window.skip(1)
            inside = (z >= 0) & (z < k.size("depth")) & (y >= 0) & (y < k.size("height"))
            source = k.pointer("input") + ((image * k.size("depth") + z) * k.size("height") + y) * row_bytes
            target = stage + tap * k.size("stage_plane") + row * k.size("stage_row")
            self.stager.row(k, target, source, inside, left, count, self.window.skip(2))
