/* table.h: builds every kernel on the vector layer that the including file has chosen. */
#ifndef ZN_CPU_VECTOR_TABLE_H
#define ZN_CPU_VECTOR_TABLE_H

#include "half.h"
#include "kernels.h"
#include "layout.h"

#include "vector/block_matmul.h"
#include "vector/delta.h"
#include "vector/encoder.h"
#include "vector/float_matmul.h"
#include "vector/interleave.h"
#include "vector/kv_quant.h"
#include "vector/rows.h"
#include "vector/scan.h"

#define KERNEL_TABLE                                                                            \
    {                                                                                           \
        .lanes = LANES, .block_kernel = block_kernel, .multiply_floats = multiply_floats,       \
        .quantize = quantize, .add = add, .scale = scale, .add_scaled = add_scaled,             \
        .multiply_add = multiply_add, .glu = glu, .softcap = softcap,                           \
        .sum_of_squares = sum_of_squares, .delta_step = delta_step, .norm = norm,               \
        .rotate = rotate, .to_half = to_half, .largest = largest, .exponentials = exponentials, \
        .rotate_head = rotate_head, .expand_codes = expand_codes, .layer_norm = layer_norm,     \
        .activate = activate, .scan_step = scan_step, .interleave = interleave,                 \
    }

#endif
