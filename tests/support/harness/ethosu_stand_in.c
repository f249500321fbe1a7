/* The three functions of Arm's core driver that an export calls, with the checks that the real one makes. The NPU is a
   function that the test supplies. */
#include <stddef.h>
#include <stdint.h>

struct ethosu_driver {
    int reserved;
};

static struct ethosu_driver only;
int (*npu)(const void *payload, int size, uint64_t *bases, const size_t *sizes, int count);

struct ethosu_driver *ethosu_reserve_driver(void) { return only.reserved++ ? NULL : &only; }

void ethosu_release_driver(struct ethosu_driver *drv) { drv->reserved = 0; }

int ethosu_invoke_v3(struct ethosu_driver *drv, const void *payload, const int size, uint64_t *const bases,
                     const size_t *sizes, const int count, void *user_arg) {
    if (drv != &only || !drv->reserved || user_arg || (uintptr_t)payload % 16 || size % 4) return -1;
    /* The driver asks for 16. Whole cache lines keep its invalidation off other data. */
    for (int n = 0; n < count; n++)
        if (bases[n] % 32 || sizes[n] % 32) return -1;
    return npu ? npu(payload, size, bases, sizes, count) : -1;
}
