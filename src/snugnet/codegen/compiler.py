"""From functions of the kernel language to machine code."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

from llvmlite import binding

from snugnet.codegen.isa import Machine
from snugnet.codegen.language import Function

# Vectors are as wide as the generator made them, and no loop may turn into a call to the C library.
_ATTRIBUTES = 'attributes #0 = { nounwind noinline "min-legal-vector-width"="512" "no-builtins" }'
_of_thread = threading.local()


@cache
def target_machine(machine: Machine) -> Any:
    return new_target_machine(machine)


def new_target_machine(machine: Machine) -> Any:
    if machine.triple:
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
    else:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
    triple = machine.triple or binding.get_process_triple()
    # LLVM's loader wants ELF objects on Windows too.
    target = binding.Target.from_triple(f"{triple}-elf" if "windows" in triple and not machine.triple else triple)
    reloc = "static" if "-none-" in triple else "pic"
    return target.create_target_machine(
        machine.cpu,
        machine.features,
        opt=2 if machine.optimised else 0,
        reloc=reloc,
        codemodel="small",
        jit=not machine.triple,
        abiname=machine.abi,
    )


def module_text(functions: Sequence[Function], private: Sequence[Function] = (), section: str | None = None) -> str:
    """The `private` functions are hidden from the linker."""
    linkages = dict.fromkeys(functions, "") | dict.fromkeys(private, "internal")
    declarations = {name: text for function in linkages for name, text in function.declarations.items()}
    for function in linkages:
        declarations.pop(function.name, None)
    definitions = [function.definition(linkage, section) for function, linkage in linkages.items()]
    return "\n".join([*declarations.values(), *definitions, _ATTRIBUTES])


def optimised(text: str, machine: Machine, thorough: bool = False, context: Any = None) -> Any:
    """`thorough` is for code that is compiled once and has constants to fold."""
    target = target_machine(machine)
    module = binding.parse_assembly(text, context)
    module.triple, module.data_layout = target.triple, str(target.target_data)
    module.verify()
    # The generators unroll and vectorise by themselves; for a session LLVM's full pipeline would only cost time.
    tuning = binding.create_pipeline_tuning_options(speed_level=1)
    tuning.loop_unrolling = tuning.loop_interleaving = tuning.loop_vectorization = tuning.slp_vectorization = False
    builder = binding.create_pass_builder(target, tuning)
    if thorough:
        passes = builder.getModulePassManager()
    else:
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_sccp_pass()
        passes.add_simplify_cfg_pass()
    passes.run(module, builder)
    return module


def object_code(text: str, machine: Machine) -> bytes:
    """Several threads can be in here at once, since each has a context and a target machine of its own."""
    targets = vars(_of_thread)
    if (key := repr(machine)) not in targets:
        targets[key] = new_target_machine(machine)
    with binding.create_context() as context, optimised(text, machine, context=context) as module:
        return _emit_object(targets[key], module)


def _emit_object(target: Any, module: Any) -> bytes:
    """As `target.emit_object`, but outside the one lock that llvmlite holds for the sake of shared contexts."""
    library = binding.ffi.lib
    emit = library.LLVMPY_TargetMachineEmitToMemory
    with binding.ffi.OutputString() as error:
        buffer = getattr(emit, "_cfn", emit)(target, module, 1, error)
        if not buffer:
            raise RuntimeError(str(error))
    try:
        return ctypes.string_at(library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer))
    finally:
        library.LLVMPY_DisposeMemoryBuffer(buffer)


def assembly(text: str, machine: Machine) -> str:
    return str(target_machine(machine).emit_assembly(optimised(text, machine)))
