"""Which kernels a model gets, for the tests of kernels that only some layers take."""

from snugnet.codegen import host
from snugnet.plan.planner import Planner
from support.native import BACK_ENDS, name_of

WIDE = {name_of(isa).removesuffix("-emulated"): isa for isa in reversed(BACK_ENDS) if isa.lanes >= 8}
"""Each x86 back end once: the real one, if this CPU has it."""


def kernels_of(model, isa=None):
    shapes = tuple(value.sizes for value in model.graph.inputs)
    image = Planner.of(model, None, isa or host.best_isa()).image(shapes, 1, model.copy)
    return [routine.kernel for routine in image.routines]
