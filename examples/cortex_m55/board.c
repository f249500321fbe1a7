/* Start-up and a serial port for Arm's MPS3 AN547 board, as QEMU has it. */
#include "board.h"

#define CPACR (*(volatile uint32_t *)0xE000ED88)
#define UART ((volatile struct { uint32_t data, state, control, interrupts, divisor; } *)0x49303000)

extern char bss_start[], bss_end[], stack_top[];
int main(void);

static void put(char letter) {
    while (UART->state & 1) continue;
    UART->data = letter;
}

static void put_number(uint32_t number) {
    if (number > 9) put_number(number / 10);
    put('0' + number % 10);
}

void print(const char *label, uint32_t number) {
    while (*label) put(*label++);
    put_number(number);
    put('\n');
}

/* Ends QEMU, by semihosting. */
static void leave(int status) {
    const int reason[] = {0x20026, status};
    __asm__ volatile("movs r0, #0x20; mov r1, %0; bkpt 0xAB" : : "r"(reason) : "r0", "r1", "memory");
}

static void fault(void) { leave(1); }

void reset(void) {
    /* Helium and the FPU are off after a reset. */
    CPACR |= 0xF << 20;
    __asm__ volatile("dsb; isb");
    for (char *byte = bss_start; byte < bss_end; byte++) *byte = 0;
    UART->divisor = 16;
    UART->control = 1;
    leave(main());
}

__attribute__((section(".vectors"))) const void *const vectors[] = {stack_top, reset, fault, fault};
