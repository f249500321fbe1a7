"""What an export that drives an Ethos-U tells the firmware around it."""

from __future__ import annotations

from snugnet.ir import Graph
from snugnet.targets.ethos_u.streams import CommandStream

NPU_NOTE = """\
/* This model calls Arm's Ethos-U core driver, and was compiled for an ${npu}. Before the first run, call
   ethosu_init and route the NPU's interrupt to ethosu_irq_handler. The NPU must be able to read the object's constants,
   and to read and write the arena. With a data cache, define ethosu_flush_dcache and ethosu_invalidate_dcache: a run
   copies tensors into and out of the arena around each call. ${NAME}_STACK_BYTES leaves out the driver's own stack.
   ${name}_failed is also true if the driver gave an error; the outputs are then of no use. */
#define ${NAME}_NPU "${npu}\""""


def npu_of(graph: Graph) -> str | None:
    """The NPU that the graph's command streams are for."""
    return next((op.program.npu.name for op in graph if isinstance(op, CommandStream)), None)
