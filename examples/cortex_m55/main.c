/* Runs the model once, on a made-up input, and prints its greatest output and a checksum of them all. */
#include "board.h"
#include "model.h"

static _Alignas(MODEL_ARENA_ALIGNMENT) uint8_t arena[MODEL_ARENA_BYTES];
static MODEL_INPUT0_TYPE input[MODEL_INPUT0_ELEMENTS];
static MODEL_OUTPUT0_TYPE output[MODEL_OUTPUT0_ELEMENTS];

static uint32_t crc32(const uint8_t *bytes, int count) {
    uint32_t crc = ~0u;
    while (count--) {
        crc ^= *bytes++;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0);
    }
    return ~crc;
}

int main(void) {
    for (int n = 0; n < MODEL_INPUT0_ELEMENTS; n++) input[n] = (int8_t)(n * 37 / 8);

    const void *inputs[] = {input};
    void *outputs[] = {output};
    model_init(arena);
    model_run(arena, inputs, outputs);

    int best = 0;
    for (int n = 1; n < MODEL_OUTPUT0_ELEMENTS; n++)
        if (output[n] > output[best]) best = n;
    print("Cortex-M55: class ", best);
    print("Cortex-M55: CRC-32 ", crc32((const uint8_t *)output, sizeof output));
    return 0;
}
