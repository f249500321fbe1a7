/* The model has only code and constants: no data to copy at start-up. */
MEMORY {
    ITCM (rx) : ORIGIN = 0x00000000, LENGTH = 512K
    DTCM (rw) : ORIGIN = 0x20000000, LENGTH = 512K
    SRAM (rw) : ORIGIN = 0x21000000, LENGTH = 4M
    FLASH (r) : ORIGIN = 0x28000000, LENGTH = 8M
}
ENTRY(reset)
SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) } > ITCM
    .ARM.exidx : { *(.ARM.exidx*) } > ITCM
    .rodata : { *(.rodata*) } > FLASH
    .bss (NOLOAD) : { bss_start = .; *(.bss*) bss_end = .; } > SRAM
    stack_top = ORIGIN(DTCM) + LENGTH(DTCM);
}
