/* clock.c: reads the monotonic clock. */
#include <time.h>

#include "zinc_log.h"

double zn_clock_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
