/* What the harness needs of Linux and of the C library, for RISC-V and 32-bit Arm. */
enum { MEMORY = 64 << 20, THIS_FOLDER = -100, CREATE = 01101 };

#ifdef __riscv
enum { OPEN_AT = 56, READ_CALL = 63, WRITE_CALL = 64, EXIT = 93 };
#define ARGUMENT(n) __asm__("a" #n)
#define TRAP "ecall"
#else
enum { OPEN_AT = 322, READ_CALL = 3, WRITE_CALL = 4, EXIT = 1 };
#define ARGUMENT(n) __asm__("r" #n)
#define TRAP "svc 0"
#endif

static long system_call(long number, long first, long second, long third, long fourth) {
    register long r0 ARGUMENT(0) = first, r1 ARGUMENT(1) = second, r2 ARGUMENT(2) = third, r3 ARGUMENT(3) = fourth;
    register long r7 ARGUMENT(7) = number;
    __asm__ volatile(TRAP : "+r"(r0) : "r"(r1), "r"(r2), "r"(r3), "r"(r7) : "memory");
    return r0;
}
#define OPEN(name, writing) system_call(OPEN_AT, THIS_FOLDER, (long)name, writing ? CREATE : 0, 0600)
#define WRITE(file, data, count) (system_call(WRITE_CALL, file, (long)(data), count, 0) == (count))
#define READ(file, data, count) (system_call(READ_CALL, file, (long)(data), count, 0) == (count))

void *memset(void *start, int byte, __SIZE_TYPE__ count) {
    for (volatile char *at = start; count--;) *at++ = byte;
    return start;
}

/* Arm's helpers call this on a division by zero. */
int raise(int signal) { return system_call(EXIT, 128 + signal, 0, 0, 0); }

int main(void);
void _start(void) { system_call(EXIT, main(), 0, 0, 0); }
