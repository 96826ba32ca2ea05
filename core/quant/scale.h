/* scale.h: finds the scale that rounds a group of weights with the least squared error. A weight is
 * about scale * code - minimum. Groups are a multiple of 4 long. Private. Threads: any. */
#ifndef ZN_QUANT_SCALE_H
#define ZN_QUANT_SCALE_H

#include <stdint.h>

typedef struct zn_scale {
    float scale, minimum;
} zn_scale;

/* Fits codes from -half to half - 1, with no minimum. The scale may be negative. */
float zn_scale_centred(const float *weights, int n, int half);
/* Fits codes from 0 to highest. Neither the scale nor the minimum is negative. */
zn_scale zn_scale_shifted(const float *weights, int n, int highest);

/* Returns the squared error of rounding each weight to its nearest code. */
float zn_scale_error(const float *weights, int n, zn_scale fit, int lowest, int highest);
/* Writes each weight's nearest code, less `lowest`. */
void zn_scale_codes(const float *weights, int n, zn_scale fit, int lowest, int highest,
                    uint8_t *codes);

#endif
