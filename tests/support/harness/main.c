/* Runs each model of cases.h on its part of inputs.bin, and writes its outputs and its stack depth to outputs.bin. */
#include <stdint.h>
#ifndef SYSTEM_CALLS
#include <string.h>
#endif

typedef void Init(void *arena);
typedef void Run(void *arena, const void *const *inputs, void *const *outputs);
enum { MOST_TENSORS = 16, GUARD = 64, PAINT = 0xA5, PAINTED_STACK = 32 << 10 };
struct Case {
    Init *init;
    Run *run;
    int arena, inputs, outputs, sizes[MOST_TENSORS];
    int in_arena, offsets[MOST_TENSORS];
};
#include "cases.h"

#if defined(SYSTEM_CALLS)
#include "system_calls.h"
#elif defined(__thumb__)
enum { MEMORY = 1536 << 10 };

static int semihost(int operation, const void *block) {
    register int r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = block;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}
#define BLOCK(...) ((const int[]){__VA_ARGS__})
#define OPEN(name, writing) semihost(1, BLOCK((int)name, writing ? 5 : 1, sizeof name - 1))
#define WRITE(file, data, count) (semihost(5, BLOCK(file, (int)(data), count)) == 0)
#define READ(file, data, count) (semihost(6, BLOCK(file, (int)(data), count)) == 0)

int main(void);
extern char stack_top[];
static void leave(int status) { semihost(0x20, BLOCK(0x20026, status)); }
static void fault(void) { leave(9); }
void reset(void) {
#ifndef __SOFTFP__
    *(volatile uint32_t *)0xE000ED88 |= 0xF << 20;
#endif
#ifdef TRAP_UNALIGNED
    *(volatile uint32_t *)0xE000ED14 |= 1 << 3;
#endif
    __asm__ volatile("dsb; isb");
    leave(main());
}
__attribute__((section(".vectors"))) const void *const vectors[] = {stack_top, reset, fault, fault};
#else
#include <fcntl.h>
#include <unistd.h>
enum { MEMORY = 64 << 20 };
#define OPEN(name, writing) open(name, writing ? O_WRONLY | O_CREAT | O_TRUNC : O_RDONLY, 0600)
#define WRITE(file, data, count) (write(file, data, count) == (count))
#define READ(file, data, count) (read(file, data, count) == (count))
#endif

static _Alignas(64) uint8_t memory[MEMORY];

/* The bytes of stack that the run changes. */
__attribute__((noinline)) static int measure(const struct Case *c, void *arena, void **tensors) {
    volatile uint8_t *top;
#ifdef __x86_64__
    __asm__ volatile("mov %%rsp, %0" : "=r"(top));
#elif defined(__riscv)
    __asm__ volatile("mv %0, sp" : "=r"(top));
#else
    __asm__ volatile("mov %0, sp" : "=r"(top));
#endif
    for (int depth = 1; depth <= PAINTED_STACK; depth++) top[-depth] = PAINT;
    c->run(arena, (const void *const *)tensors, tensors + c->inputs);
    int depth = PAINTED_STACK;
    while (depth && top[-depth] == PAINT) depth--;
    return depth;
}

int main(void) {
    int source = OPEN("inputs.bin", 0), sink = OPEN("outputs.bin", 1);
    for (const struct Case *c = cases; c < cases + sizeof cases / sizeof *cases; c++) {
        void *tensors[MOST_TENSORS];
        uint8_t *guards[MOST_TENSORS + 2] = {memory}, *arena = memory + GUARD;
        int count = c->inputs + c->outputs;
        guards[1] = arena + c->arena;
        for (int n = 0; n < count; n++) {
            /* Tensors get no more alignment than a type of their size may need. */
            int alignment = (c->sizes[n] | 8) & -(c->sizes[n] | 8);
            uintptr_t start = ((uintptr_t)guards[n + 1] + 2 * GUARD & -GUARD) + alignment;
            tensors[n] = c->in_arena ? arena + c->offsets[n] : (void *)start;
            guards[n + 2] = (uint8_t *)start + c->sizes[n];
        }
        if (guards[count + 1] + GUARD > memory + MEMORY) return 3;
        memset(memory, PAINT, guards[count + 1] + GUARD - memory);
        for (int n = 0; n < c->inputs; n++)
            if (!READ(source, tensors[n], c->sizes[n])) return 4;
        c->init(arena);
        int32_t stack = measure(c, arena, tensors);
        for (int n = 0; n < count + 2; n++)
            for (int byte = 0; byte < GUARD; byte++)
                if (guards[n][byte] != PAINT) return 5;
        for (int n = c->inputs; n < count; n++)
            if (!WRITE(sink, tensors[n], c->sizes[n])) return 6;
        if (!WRITE(sink, &stack, 4)) return 6;
    }
    return 0;
}
