/* rows.h: reads, permutes, checks and quantizes a planned tensor's rows, on several threads.
 * Private. */
#ifndef ZN_CONVERT_ROWS_H
#define ZN_CONVERT_ROWS_H

#include "convert/plan.h"

/* Fills `out` with rows [first, first + count). The bytes do not depend on n_threads, of which 0 is
 * one for each processor. Fails on a value that the tensor's type cannot hold. */
zn_status zn_convert_rows(const zn_planned_tensor *tensor, uint64_t first, uint64_t count,
                          uint32_t n_threads, uint8_t *out, zn_error *err);

#endif
