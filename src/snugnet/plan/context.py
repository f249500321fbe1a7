"""What a layer's lowering may ask about tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from snugnet.codegen.isa import Isa
from snugnet.codegen.kernel import Numbers
from snugnet.codegen.kernels.epilogue import Output
from snugnet.codegen.kernels.staging import restored_number
from snugnet.codegen.language import Type
from snugnet.ir import Array, Op, Value
from snugnet.plan.calls import Blob, NeedsFixedShapes, Place
from snugnet.plan.fusion import Chain
from snugnet.plan.storage import Storage
from snugnet.plan.tables import Table
from snugnet.reference.quantization import output_bounds


class Context:
    """Unless `specialize` is set, only a tensor's last size may shape a kernel, so that kernels serve all sizes.

    With `in_bands`, the layers may have to compute a few rows at a time.
    """

    def __init__(self, isa: Isa, storage: Storage, chains: Sequence[Chain], specialize: bool, in_bands: bool) -> None:
        self.isa = isa
        self.in_bands = in_bands
        self.stored = storage.stored
        self.blobs: list[Blob] = []
        self.spares: dict[Op, list[Value]] = {}
        self._storage = storage
        self._chains = {chain.head: chain for chain in chains}
        self._specialize = specialize
        self._constants: dict[Value, Place] = {}

    def chain(self, op: Op) -> Chain:
        """The operator with those that run in its epilogue."""
        return self._chains[op]

    @cached_property
    def products(self) -> int:
        """The multiplications of all layers whose sizes are known."""
        return sum(op.macs() for op in self._chains if all(v.type.is_static for v in (*op.inputs, *op.outputs)))

    def ends(self, op: Op) -> dict[str, Place]:
        return {"input": self.place(op.input), "output": self.place(op.output)}

    def constant(self, data: Array) -> Place:
        self.blobs.append(Blob(data))
        return Place(self.blobs[-1])

    def spare(self, op: Op, value: Value) -> Place:
        """Room in the arena, while the operator's layer runs, for a tensor of fixed size that is in no graph."""
        self.spares.setdefault(op, []).append(value)
        return Place(value)

    def place(self, value: Value) -> Place:
        root, offset, _ = self._storage.home(value)
        if root.data is not None and root not in self._constants:
            self._constants[root] = self.constant(root.data)
        return self._constants.get(root, Place(root)).plus(offset * value.dtype.itemsize)

    def pitch(self, value: Value, channels: int) -> int:
        """The elements from one pixel to the next."""
        return self._storage.home(value).pitch or channels

    def alignment(self, value: Value, channels: int) -> int:
        """Of every pixel's address, up to 4. The caller's arrays are aligned only for their type."""
        root, offset, _ = self._storage.home(value)
        is_callers = root.producer is None or root in self._storage.output_roots
        return math.gcd(4, value.dtype.itemsize * math.gcd(is_callers, offset, self.pitch(value, channels)))

    def only_passes(self, value: Value, reader: Op) -> bool:
        """Whether the tensor need not be kept, since nothing but `reader` sees its bytes."""
        is_own = self._storage.home(value).root is value and value not in self._storage.output_roots
        return is_own and value.readers == [reader] and reader.input is value

    def known(self, value: Value) -> list[int | None]:
        """The sizes that a kernel may be specialised on."""
        shape = value.shape or ()
        return [
            size if isinstance(size, int) and (self._specialize or axis == len(shape) - 1) else None
            for axis, size in enumerate(shape)
        ]

    def channels(self, value: Value) -> int:
        count = self.known(value)[-1]
        if count is None:
            raise NeedsFixedShapes
        return count

    def number(self, value: Value, number: float) -> int:
        """One of the tensor's values as it is stored."""
        return restored_number(int(number), Type.of(value.dtype), self.stored(value))

    def zero_point(self, value: Value) -> int:
        return self.number(value, value.real_zero)

    def output(self, op: Op, centred: bool = True, stored: Type | None = None) -> tuple[Output, Numbers]:
        """How an operator's steps are stored: they count from the zero point, or unless `centred` from 0."""
        value = op.output
        stored = stored or self.stored(value)
        zero, low, high = (
            restored_number(int(number), Type.of(value.dtype), stored)
            for number in (value.real_zero * centred, *output_bounds(op))
        )
        numbers = {"zero_point": zero, "low": low, "high": high}
        if stored.bits > 16:
            numbers = {}
        return Output(stored, zero != 0, (low, high) != stored.limits), numbers

    def entries(self, op: Table, index: Type) -> Array:
        """As they are stored, for an input that is stored as `index`."""
        entries = op.entries
        if Type.of(op.input.dtype) != index:
            entries = np.roll(entries, len(entries) // 2)
        if Type.of(op.output.dtype) != self.stored(op.output):
            entries = entries.view(np.uint8) ^ 0x80
        return entries

    def table(self, op: Table, index: Type) -> Place:
        entries = self.entries(op, index)
        return self.constant(
            np.frombuffer(self.isa.table(entries.tobytes()), np.uint8) if entries.nbytes == 256 else entries
        )
