// projection.glsl: what the matvec and the GEMM share, such as their fused epilogue (bias, GLU,
// residual add). One launch multiplies the same input by up to four matrices, its parts, each with
// its own type and range of blocks.
// Constants: TYPE_i, ROWS_i and BLOCKS_i for each part (0 blocks if absent); BIAS if any part has
// one, and SCALED likewise for a scale of its products; RESIDUAL, to add a value to the only part's
// result; FUNCTION, to take its squared ReLU; GLU, 1 plus an activation, if that part's rows
// alternate between a gate and an up matrix; WHOLE_ROWS, if it is a slab of a matrix with that
// many; CHOICES, if it is experts, of which a token takes that many; CHOICE_INPUTS, if each of
// those has an input of its own; CACHED, if a table gives each expert's slot in a cache, or -1.
#define LISTS_CODEBOOK
#define GRIDS EXTRA(grids)
#include "activations.glsl"

// The low bits of this tell how every output row is aligned.
const uint ALL_ROWS = ROWS_0 | ROWS_1 | ROWS_2 | ROWS_3 | WHOLE_ROWS;

// This block works on this part.
struct Part {
    Weights weights;
    Address result;
    uint index, type, rows, blocks, block, expert;
} part;

// These are the part's biases for all experts, or 0 for one that it lacks.
Address biases, up_biases;
vec2 row_scales; // of an even row and the next

void find_part(uint block) {
    if (BLOCKS_1 == 0 || block < BLOCKS_0)
        part = Part(open_weights(weights_0), result_0, 0, TYPE_0, ROWS_0, BLOCKS_0, block, 0);
    else if (BLOCKS_2 == 0 || block < BLOCKS_0 + BLOCKS_1)
        part = Part(open_weights(weights_1), result_1, 1, TYPE_1, ROWS_1, BLOCKS_1,
                    block - BLOCKS_0, 0);
    else if (BLOCKS_3 == 0 || block < BLOCKS_0 + BLOCKS_1 + BLOCKS_2)
        part = Part(open_weights(weights_2), result_2, 2, TYPE_2, ROWS_2, BLOCKS_2,
                    block - BLOCKS_0 - BLOCKS_1, 0);
    else
        part = Part(open_weights(EXTRA(weights_3)), EXTRA(result_3), 3, TYPE_3, ROWS_3, BLOCKS_3,
                    block - BLOCKS_0 - BLOCKS_1 - BLOCKS_2, 0);
}

#define OF_PART(name)                    \
    (part.index == 0   ? EXTRA(name##_0) \
     : part.index == 1 ? EXTRA(name##_1) \
     : part.index == 2 ? EXTRA(name##_2) \
                       : EXTRA(name##_3))

// lavapipe may load ahead of a test for null, so a part with no scale reads its weights' first
// word.
float own_scale(Address scales) {
    float scale = Floats(scales != 0 ? scales + 4 * part.expert : weights_0).at[0];
    return scales != 0 ? scale : 1;
}

// The addresses are extras, which take a load and then registers. So a kernel calls this as late as
// it can: called first, it costs the GEMM 4% on an H200.
void find_biases_and_scales() {
    if (SCALED != 0) {
        row_scales = vec2(own_scale(OF_PART(scale)));
        if (GLU != 0) row_scales.y = own_scale(EXTRA(up_scale));
    }
    if (BIAS == 0) return;
    biases = OF_PART(bias);
    up_biases = GLU != 0 ? EXTRA(up_bias) : 0ul;
}

Address own_bias(Address all) {
    return row_at(all, part.expert, ROWS_0 * (GLU != 0 ? 2 : 4));
}

// Points the part at an expert's weights. Returns false if another launch has that expert.
bool select_expert(uint expert) {
    uint slot = expert;
    if (CACHED != 0) slot = Words(EXTRA(expert_slots)).at[expert];
    part.weights = expert_at(FORMAT_0, part.weights, slot - first_expert, ROWS_0);
    part.expert = expert;
    return slot - first_expert < n_experts;
}

// These tell whether a part's type is one that no part before it has.
const bool NEW_1 = TYPE_1 != TYPE_0, NEW_2 = TYPE_2 != TYPE_0 && TYPE_2 != TYPE_1,
           NEW_3 = TYPE_3 != TYPE_0 && TYPE_3 != TYPE_1 && TYPE_3 != TYPE_2;

// Calls function(format) with the part's format as a constant, keeping one copy for each distinct
// type.
#define WITH_FORMAT(function)                                     \
    if (!(NEW_1 || NEW_2 || NEW_3) || part.type == TYPE_0)        \
        function(FORMAT_0);                                       \
    else if (NEW_1 && (!(NEW_2 || NEW_3) || part.type == TYPE_1)) \
        function(FORMAT_1);                                       \
    else if (NEW_2 && (!NEW_3 || part.type == TYPE_2))            \
        function(FORMAT_2);                                       \
    else                                                          \
        function(FORMAT_3)

Address output_row(Address first, uint token) {
    return row_at(first, token, (WHOLE_ROWS != 0 ? WHOLE_ROWS : part.rows) * (GLU != 0 ? 2 : 4));
}

vec2 load_pair(Address values, uint row) {
    if (ALL_ROWS % 2 == 0) return Floats2(values).at[row / 2];
    vec2 v = vec2(Floats(values).at[row], 0);
    if (row + 1 < part.rows) v.y = Floats(values).at[row + 1];
    return v;
}

vec2 scaled(vec2 products) {
    return SCALED != 0 ? products * row_scales : products;
}

// Returns what is added to the results of an even row and the next.
vec2 addend(uint token, uint row) {
    vec2 v = vec2(0);
    if (RESIDUAL != 0) v = load_pair(output_row(residual, token), row);
    if (BIAS != 0 && GLU == 0 && biases != 0) v += load_pair(own_bias(biases), row);
    if (BIAS != 0 && GLU != 0 && biases != 0) v.x = Floats(own_bias(biases)).at[row / 2];
    if (BIAS != 0 && GLU != 0 && up_biases != 0) v.y = Floats(own_bias(up_biases)).at[row / 2];
    return v;
}

void store_pair(uint token, uint row, vec2 v) {
    Address result = output_row(part.result, token);
    if (FUNCTION != 0) v *= max(v, vec2(0));
    if (GLU != 0) {
        OutFloats(result).at[row / 2] = glu(GLU - 1, v.x, v.y);
    } else if (ALL_ROWS % 2 == 0) {
        OutFloats2(result).at[row / 2] = v;
    } else {
        OutFloats(result).at[row] = v.x;
        if (row + 1 < part.rows) OutFloats(result).at[row + 1] = v.y;
    }
}

// This is for four rows from a multiple of 4 on, as is the next function.
vec4 four_addends(uint token, uint row) {
    if (ALL_ROWS % 4 != 0 || GLU != 0)
        return vec4(addend(token, row), row + 2 < part.rows ? addend(token, row + 2) : vec2(0));
    vec4 v = vec4(0);
    if (RESIDUAL != 0) v = Floats4(output_row(residual, token)).at[row / 4];
    if (BIAS != 0 && biases != 0) v += Floats4(own_bias(biases)).at[row / 4];
    return v;
}

void store_four_rows(uint token, uint row, vec4 v) {
    if (ALL_ROWS % 4 != 0) {
        store_pair(token, row, v.xy);
        if (row + 2 < part.rows) store_pair(token, row + 2, v.zw);
    } else if (GLU != 0) {
        OutFloats2(output_row(part.result, token)).at[row / 4] =
            vec2(glu(GLU - 1, v.x, v.y), glu(GLU - 1, v.z, v.w));
    } else {
        OutFloats4(output_row(part.result, token)).at[row / 4] =
            FUNCTION != 0 ? v * max(v, vec4(0)) : v;
    }
}
