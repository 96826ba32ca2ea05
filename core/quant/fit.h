/* fit.h: finds the scale that rounds a group of weights with the least squared error. A weight is
 * about scale * code - minimum. Groups are a multiple of 4 long. Private. Threads: any. */
#ifndef ZN_QUANT_FIT_H
#define ZN_QUANT_FIT_H

#include <stdint.h>

typedef struct zn_fit {
    float scale, minimum;
} zn_fit;

/* For codes from -half to half - 1, and no minimum. The scale may be negative. */
float zn_fit_centred(const float *weights, int n, int half);
/* For codes from 0 to highest. Neither number is negative. */
zn_fit zn_fit_shifted(const float *weights, int n, int highest);

/* Of rounding each weight to its nearest code. */
float zn_fit_error(const float *weights, int n, zn_fit fit, int lowest, int highest);
/* Those codes, less `lowest`. */
void zn_fit_codes(const float *weights, int n, zn_fit fit, int lowest, int highest, uint8_t *codes);

#endif
