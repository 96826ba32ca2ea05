/* settle.h: makes inputs that every module must quantize alike. An element that lies on a threshold
 * of a quantized KV type may round either way, and at 4 bits that moves a result by ten
 * tolerances. */
#ifndef ZN_CONFORM_SETTLE_H
#define ZN_CONFORM_SETTLE_H

#include <stddef.h>
#include <stdint.h>

/* Moves each of n_heads heads a little, until none of its rotated elements is near a threshold.
 * That still holds after the head is scaled. Does nothing unless the type is a quantized one. */
void zn_settle_heads(uint32_t type, float *heads, size_t n_heads, size_t d);

#endif
