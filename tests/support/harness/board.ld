/* QEMU's MPS2 and MPS3 boards all start from address 0, and have 4 MiB of RAM at 0x21000000. */
ENTRY(reset)
SECTIONS {
    .vectors 0 : { KEEP(*(.vectors)) }
    .text 0x21000000 : { *(.text*) *(.rodata*) }
    .ARM.exidx : { *(.ARM.exidx*) }
    .data : { *(.data*) }
    .bss : { *(.bss*) }
    stack_top = 0x21400000;
    ASSERT(. < stack_top - 0x10000, "the program does not fit")
}
