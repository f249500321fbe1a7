#include <stdint.h>

/* One line on the first serial port. */
void print(const char *label, uint32_t number);
