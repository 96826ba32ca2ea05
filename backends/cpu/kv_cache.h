/* kv_cache.h: the fast path's layout of the paged KV cache.
 *
 * A page is [block of 32 positions][head][data]. Keys are [column][position], and values are
 * [32 columns][position][column], so that both the scores and the weighted sum are plain matmuls
 * that read memory in order. Either is thus a series of tiles of 32 by 32. The data of a quantized
 * type ends with the 32 positions' scales. */
#ifndef ZN_CPU_KV_CACHE_H
#define ZN_CPU_KV_CACHE_H

#include "op.h"
#include "zinc_kv.h"

enum { ZN_CPU_KV_BLOCK = ZN_CODE_TILE }; /* positions stored together; divides every page length */

/* This kernel's scratch holds a head as floats and as bytes. */
zn_cpu_kernel zn_cpu_kv_write;

/* Returns the stored width of any state's rows. */
static inline size_t zn_cpu_state_columns(size_t columns) {
    return zn_round_up(columns, ZN_CPU_KV_BLOCK);
}

/* Returns where, in a block, the tile for the columns from `column` on starts. */
static inline size_t zn_cpu_kv_tile(const zn_cpu_matrix *state, size_t column) {
    size_t bits = state->type == ZN_F16 ? 16 : state->type == ZN_F32 ? 32 : zn_kv_bits(state->type);
    return column * ZN_CPU_KV_BLOCK / 8 * bits;
}

/* Returns where a block's scales start. */
static inline size_t zn_cpu_kv_scales(const zn_cpu_matrix *state) {
    return zn_cpu_kv_tile(state, zn_cpu_state_columns(state->columns));
}

/* `position` counts from the start of the page. */
static inline uint8_t *zn_cpu_kv_block(const zn_cpu_matrix *state, size_t page, size_t position,
                                       size_t head) {
    size_t bytes =
        ZN_CPU_KV_BLOCK * zn_state_row_bytes(state->type, zn_cpu_state_columns(state->columns));
    return (uint8_t *)zn_row(state, page) +
           (position / ZN_CPU_KV_BLOCK * state->rows + head) * bytes;
}

#endif
