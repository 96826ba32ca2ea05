/* random.h: seeded test data. A generator is one word, which its owner may copy. */
#ifndef ZN_CONFORM_RANDOM_H
#define ZN_CONFORM_RANDOM_H

#include <stddef.h>
#include <stdint.h>

typedef struct zn_random {
    uint64_t state;
} zn_random;

zn_random zn_random_from(uint64_t seed, const char *name);
/* Returns a number from low to high, both included. */
uint32_t zn_random_int(zn_random *random, uint32_t low, uint32_t high);
/* Returns a number in [0, 1). */
float zn_random_uniform(zn_random *random);
/* The values are bell-shaped with a mean of 0, and never beyond 3.5 deviations. */
void zn_random_fill(zn_random *random, float *values, size_t n, float deviation);
void zn_random_shuffle(zn_random *random, int32_t *values, uint32_t n);

/* These are the weight types that the suite covers. */
extern const uint32_t zn_conform_types[];
extern const size_t zn_conform_n_types;

/* Makes n weights of one of the suite's types, of about this deviation. Every bit pattern of a
 * block's codes and integer scales can occur. */
void zn_random_weights(zn_random *random, uint32_t type, void *weights, size_t n, float deviation);

#endif
