/* settle.c: moves test inputs away from the rounding thresholds of a quantized KV cache. */
#include "conform/settle.h"

#include <stdbool.h>

#include "zinc_kv.h"

/* Returns whether anything moved, which changes the gain and so calls for another look. */
static bool move_away(uint32_t bits, float *z, size_t d) {
    float gain = zn_kv_gain(bits, z, d), margin = bits == 8 ? 1e-2F : 2e-4F;
    bool moved = false;
    for (size_t i = 0; gain > 0 && i < d; i++) {
        float u = z[i] * gain;
        if (zn_kv_code(bits, u - margin) == zn_kv_code(bits, u + margin)) continue;
        z[i] += 4 * margin / gain;
        moved = true;
    }
    return moved;
}

void zn_settle_heads(uint32_t type, float *heads, size_t n_heads, size_t d) {
    uint32_t bits = zn_kv_bits(type);
    for (float *head = heads; bits && head < heads + n_heads * d; head += d) {
        zn_kv_rotate(head, d);
        while (move_away(bits, head, d)) {
        }
        zn_kv_rotate_back(head, d);
    }
}
