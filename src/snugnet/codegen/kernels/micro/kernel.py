"""What the planner may ask of a microcontroller's kernel, beyond what it asks of any."""

from __future__ import annotations

from dataclasses import dataclass

from snugnet.codegen.kernel import Kernel, Numbers


@dataclass(frozen=True)
class MicroKernel(Kernel):
    def instructions(self, numbers: Numbers, items: int) -> float:
        """Roughly, for a choice among plans."""
        raise NotImplementedError

    def aliases(self) -> tuple[str, ...]:
        """The pointers whose tensor the output may replace exactly, whatever `leads` says of other overlaps."""
        raise NotImplementedError
