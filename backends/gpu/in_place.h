/* in_place.h: zero-copy weights, which are matrices that kernels read where the host has them, for
 * a driver that can borrow. Such a slab's place in the heap holds only a description of where its
 * rows are. */
#ifndef ZN_GPU_IN_PLACE_H
#define ZN_GPU_IN_PLACE_H

#include "program.h"

/* kernels/metal/in_place.glsl reads this description. Row r of the slab's expert e is row
 * (first + e * rows + r) >> shift of sources[r % 2], as zn_weight_row finds it. */
typedef struct zn_gpu_rows_in_place {
    struct {
        zn_gpu_address data;
        uint64_t row_bytes, band_bytes, band_rows;
    } sources[2];
    uint32_t first, rows, shift, unused;
} zn_gpu_rows_in_place;

/* Joins the slabs' bytes into few ranges, since each may cost time in every submission. */
zn_status zn_gpu_plan_loans(zn_program *program, zn_error *err);
uint64_t zn_gpu_loan_bytes(const zn_gpu_weights *weights);
/* Borrows those ranges, and queues the descriptions. The heap must be allocated. */
zn_status zn_gpu_borrow_weights(zn_program *program, zn_error *err);
void zn_gpu_return_loans(zn_gpu_weights *weights, zn_device *device);

#endif
