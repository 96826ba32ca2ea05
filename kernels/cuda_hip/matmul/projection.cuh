// projection.cuh: what the matvec and the GEMM share, such as their fused epilogue (bias, GLU,
// residual add). One launch multiplies the same input by up to four matrices, its parts, each with
// its own type and range of blocks.
// Constants: TYPE_i, ROWS_i and BLOCKS_i for each part (0 blocks if absent); BIAS if any part has
// one, and SCALED likewise for a scale of its products; RESIDUAL, to add a value to the only part's
// result; FUNCTION, to take its squared ReLU; GLU, 1 plus an activation, if that part's rows
// alternate between a gate and an up matrix; WHOLE_ROWS, if it is a slab of a matrix with that
// many; CHOICES, if it is experts, of which a token takes that many; CHOICE_INPUTS, if each of
// those has an input of its own; CACHED, if a table gives each expert's slot in a cache, or -1.
#pragma once
#include "activations.cuh"

#define PART(i, block)                                                                       \
    Part {                                                                                   \
        weights_##i, bias_##i, up_bias, scale_##i, up_scale, residual, result_##i, TYPE_##i, \
            ROWS_##i, BLOCKS_##i, block                                                      \
    }

// This gives the part that a block works on.
#define PART_OF(block)                                                           \
    (BLOCKS_1 == 0 || (block) < BLOCKS_0        ? PART(0, (block))               \
     : BLOCKS_2 == 0 || (block) < FIRST_BLOCK_2 ? PART(1, (block)-BLOCKS_0)      \
     : BLOCKS_3 == 0 || (block) < FIRST_BLOCK_3 ? PART(2, (block)-FIRST_BLOCK_2) \
                                                : PART(3, (block)-FIRST_BLOCK_3))

constexpr int FIRST_BLOCK_2 = BLOCKS_0 + BLOCKS_1, FIRST_BLOCK_3 = FIRST_BLOCK_2 + BLOCKS_2;

// These tell whether a part's type is one that no part before it has.
constexpr bool NEW_1 = TYPE_1 != TYPE_0, NEW_2 = TYPE_2 != TYPE_0 && TYPE_2 != TYPE_1,
               NEW_3 = TYPE_3 != TYPE_0 && TYPE_3 != TYPE_1 && TYPE_3 != TYPE_2;

constexpr int ALL_BLOCKS = FIRST_BLOCK_3 + BLOCKS_3;

// Calls function<Format>(part, ...), with one copy of its code for each distinct type.
#define WITH_FORMAT(function, part, ...)                          \
    if (!(NEW_1 || NEW_2 || NEW_3) || part.type == TYPE_0)        \
        function<Format<TYPE_0>>(part, __VA_ARGS__);              \
    else if (NEW_1 && (!(NEW_2 || NEW_3) || part.type == TYPE_1)) \
        function<Format<TYPE_1>>(part, __VA_ARGS__);              \
    else if (NEW_2 && (!NEW_3 || part.type == TYPE_2))            \
        function<Format<TYPE_2>>(part, __VA_ARGS__);              \
    else                                                          \
        function<Format<TYPE_3>>(part, __VA_ARGS__)

struct Part {
    static constexpr bool EVEN = (ROWS_0 | ROWS_1 | ROWS_2 | ROWS_3 | WHOLE_ROWS) % 2 == 0;
    const u8 *weights;
    const float *bias, *up_bias, *scale, *up_scale, *residual;
    float *result;
    int type, rows, blocks, block;
    float2 scales; // of an even row and the next

    DEVICE int tiles() const {
        return ceil_div(rows, 16);
    }

    // Points the part at an expert's weights. Returns false if this launch lacks that expert.
    DEVICE bool select(u32 expert, const int *slots, u32 first_expert, u32 n_experts) {
        u32 slot = CACHED ? load_fresh(slots + expert) : expert;
        weights += (u64)(slot - first_expert) * tiles() * Layout<Format<TYPE_0>>::tile_bytes(UNITS);
        select_terms(expert);
        return slot - first_expert < n_experts;
    }

    // Points it only at the expert's biases and scales.
    DEVICE void select_terms(u32 expert) {
        if (BIAS && bias) bias += expert * (GLU ? rows / 2 : rows);
        if (BIAS && up_bias) up_bias += expert * (rows / 2);
        if (SCALED && scale) scale += expert;
        if (SCALED && up_scale) up_scale += expert;
    }

    // A kernel calls this once, before it stores.
    DEVICE void load_scales() {
        if (!SCALED) return;
        scales.x = scale ? *scale : 1;
        scales.y = !GLU ? scales.x : up_scale ? *up_scale : 1;
    }

    DEVICE int all_rows() const {
        return WHOLE_ROWS ? WHOLE_ROWS : rows;
    }

    DEVICE u64 index(int token, int row) const {
        return (u64)token * all_rows() + row;
    }

    DEVICE float2 load_pair(const float *p, int row) const {
        if (EVEN) return load_fresh((const float2 *)p);
        return make_float2(load_fresh(p), row + 1 < rows ? load_fresh(p + 1) : 0);
    }

    // Returns what is added to the results of an even row and the next.
    DEVICE float2 addend(int token, int row) const {
        float2 v = make_float2(0, 0);
        if (RESIDUAL) v = load_pair(residual + index(token, row), row);
        if (BIAS && GLU) v = make_float2(bias ? bias[row / 2] : 0, up_bias ? up_bias[row / 2] : 0);
        if (BIAS && !GLU && bias) {
            v.x += bias[row];
            if (EVEN || row + 1 < rows) v.y += bias[row + 1];
        }
        return v;
    }

    DEVICE float2 affine(float2 product, float factor, float2 add) const {
        if (SCALED) product = make_float2(product.x * scales.x, product.y * scales.y);
        return make_float2(product.x * factor + add.x, product.y * factor + add.y);
    }

    DEVICE void store(int token, int row, float2 product, float factor, float2 add) const {
        float2 v = affine(product, factor, add);
        u64 at = index(token, row);
        if (FUNCTION) v = make_float2(glu<7>(v.x, v.x), glu<7>(v.y, v.y));
        if (GLU) {
            result[(u64)token * (all_rows() / 2) + row / 2] = glu<GLU - 1>(v.x, v.y);
        } else if (EVEN) {
            *(float2 *)(result + at) = v;
        } else {
            result[at] = v.x;
            if (row + 1 < rows) result[at + 1] = v.y;
        }
    }
};
