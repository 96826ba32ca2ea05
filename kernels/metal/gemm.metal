// gemm.metal: the GEMM for prefill, on SIMD-group matrices, with the arguments and constants of
// kernels/glsl/matmul/gemm.comp and projection.glsl. It follows the translation of gemm.comp in
// this folder. A block of four SIMD-groups, two by two, takes 64 rows for BLOCK_TOKENS tokens. Each
// thread decodes one strip of one row to f16 in threadgroup memory. The tokens need no staging,
// since pack.comp leaves each 8 of them by 32 columns together. There is no split-K.

#define OF_PART(name) \
    (part == 0 ? a.name##_0 : part == 1 ? a.name##_1 : part == 2 ? a.name##_2 : a.name##_3)

constant uint ROWS = 64, OWN_ROWS = 32, ROW_TILES = OWN_ROWS / 8;
constant uint OWN_TOKENS = BLOCK_TOKENS / 2, TOKEN_TILES = OWN_TOKENS / 8;
constant uint STRIDE = 72; // two strips, and padding that spreads the rows over the banks

// Columns are in the order of pack.comp: 0, 2, 1, 3.
INLINE void decode_strip(constant Arguments &a, uint format, ulong row, uint strip,
                         threadgroup half4 *out) {
    Codes codes = row_codes(format, row, strip);
    Affine affine = affine_of(format, pair_scales(format, row, row, strip), 0u);
    UNROLL for (uint j = 0; j < 8; j++) {
        float4 weights = four_weights(format, codes, affine, j, a);
        out[j] = half4(weights.xzyw);
    }
}

INLINE float float_at(ulong values, uint i) {
    return reinterpret_cast<const device float *>(values)[i];
}

INLINE uint word_of(ulong values, uint i) {
    return reinterpret_cast<const device uint *>(values)[i];
}

// `results` has this row's result, then the next one's.
INLINE void finish(constant Arguments &a, uint part, uint rows, uint expert, uint token, uint row,
                   const threadgroup float *results) {
    float factor = float_at(a.factors, token), x = results[0] * factor;
    uint pairing = GLU != 0 ? 2 : 1, width = (WHOLE_ROWS != 0 ? WHOLE_ROWS : rows) / pairing;
    uint column = row / pairing, bias_at = expert * width + column;
    if (SCALED != 0 && OF_PART(scale) != 0) x *= float_at(OF_PART(scale), expert);
    if (CHOICES != 0) token = word_of(a.order, token);
    if (BIAS != 0 && OF_PART(bias) != 0) x += float_at(OF_PART(bias), bias_at);
    if (RESIDUAL != 0) x += float_at(a.residual + 4 * ulong(token) * width, column);
    if (FUNCTION != 0) x = glu(7, x, x);
    if (GLU != 0) {
        float up = results[1] * factor;
        if (SCALED != 0 && a.up_scale != 0) up *= float_at(a.up_scale, expert);
        if (BIAS != 0 && a.up_bias != 0) up += float_at(a.up_bias, bias_at);
        x = glu(GLU - 1, x, up);
    }
    reinterpret_cast<device float *>(OF_PART(result))[ulong(token) * width + column] = x;
}

kernel void main0(constant Arguments &a [[buffer(0)]], uint3 place [[threadgroup_position_in_grid]],
                  uint3 grid [[threadgroups_per_grid]],
                  uint group [[simdgroup_index_in_threadgroup]],
                  uint lane [[thread_index_in_simdgroup]]) {
    threadgroup half4 decoded[ROWS * STRIDE / 4];
    threadgroup float results[4 * 8 * OWN_ROWS];

    // Blocks that run together share their weights, or with experts their tokens.
    uint job = place.y * grid.x + place.x;
    uint across = CHOICES != 0 ? job / BLOCKS_0 : place.x,
         down = CHOICES != 0 ? job % BLOCKS_0 : place.y;
    uint part = down < BLOCKS_0                         ? 0
                : down < BLOCKS_0 + BLOCKS_1            ? 1
                : down < BLOCKS_0 + BLOCKS_1 + BLOCKS_2 ? 2
                                                        : 3;
    uint rows = part == 0   ? uint(ROWS_0)
                : part == 1 ? uint(ROWS_1)
                : part == 2 ? uint(ROWS_2)
                            : uint(ROWS_3);
    uint first_row = ROWS * (down - (part > 0 ? uint(BLOCKS_0) : 0) -
                             (part > 1 ? uint(BLOCKS_1) : 0) - (part > 2 ? uint(BLOCKS_2) : 0));
    uint first_token = across * BLOCK_TOKENS, tokens = 0, expert = 0, expert_in_slab = 0;
    if (CHOICES != 0) {
        expert = word_of(a.expert_table, 2 * across);
        expert_in_slab = expert - a.first_expert;
        if (expert_in_slab < a.n_experts) tokens = word_of(a.expert_table, 2 * across + 1);
    } else {
        tokens = max(word_of(a.n_rows, 0), first_token) - first_token;
    }
    if (tokens == 0) return;

    ulong description = OF_PART(weights);
    uint own_row = group * 16 + lane / 2;
    ulong source = row_in_place(expert_at(0u, open_weights(description), expert_in_slab, rows),
                                first_row + own_row);
    threadgroup half4 *out = decoded + (own_row * STRIDE + lane % 2 * 32) / 4;
    const threadgroup half *own_weights =
        reinterpret_cast<const threadgroup half *>(&decoded[group / 2 * OWN_ROWS * STRIDE / 4]);
    uint own_token = group % 2 * OWN_TOKENS;
    const device half *inputs = reinterpret_cast<const device half *>(a.packed_x) +
                                ulong(first_token + own_token) * (32 * STRIPS);

    simdgroup_float8x8 acc[TOKEN_TILES * ROW_TILES];
    UNROLL for (uint i = 0; i < TOKEN_TILES * ROW_TILES; i++) {
        acc[i] = make_filled_simdgroup_matrix<float, 8, 8>(0.0f);
    }
    for (uint strip = 0; strip < STRIPS; strip += 2) {
        if (part == 1 && TYPE_1 != TYPE_0)
            decode_strip(a, FORMAT_1, source, strip + lane % 2, out);
        else if (part == 2 && TYPE_2 != TYPE_0)
            decode_strip(a, FORMAT_2, source, strip + lane % 2, out);
        else if (part == 3 && TYPE_3 != TYPE_0)
            decode_strip(a, FORMAT_3, source, strip + lane % 2, out);
        else
            decode_strip(a, FORMAT_0, source, strip + lane % 2, out);
        threadgroup_barrier(mem_flags::mem_threadgroup);
        for (uint k = 0; k < 8 && own_token < tokens; k++) {
            simdgroup_half8x8 weights[ROW_TILES];
            UNROLL for (uint n = 0; n < ROW_TILES; n++) {
                simdgroup_load(weights[n], own_weights + 8 * n * STRIDE + 8 * k, STRIDE,
                               ulong2(0, 0), true);
            }
            UNROLL for (uint m = 0; m < TOKEN_TILES; m++) {
                simdgroup_half8x8 x;
                simdgroup_load(x, inputs + (m * STRIPS + strip + k / 4) * 256 + k % 4 * 8, 32);
                UNROLL for (uint n = 0; n < ROW_TILES; n++) {
                    uint i = m * ROW_TILES + n;
                    simdgroup_multiply_accumulate(acc[i], x, weights[n], acc[i]);
                }
            }
        }
        threadgroup_barrier(mem_flags::mem_threadgroup);
    }

    // Which lane holds which element is not specified, so the accumulators pass through threadgroup
    // memory.
    threadgroup float *own_results = &results[group * 8 * OWN_ROWS];
    uint row = first_row + group / 2 * OWN_ROWS + lane;
    bool finishes = row < rows && (GLU == 0 || lane % 2 == 0);
    UNROLL for (uint m = 0; m < TOKEN_TILES; m++) {
        UNROLL for (uint n = 0; n < ROW_TILES; n++) {
            simdgroup_store(acc[m * ROW_TILES + n], own_results + 8 * n, OWN_ROWS);
        }
        simdgroup_barrier(mem_flags::mem_threadgroup);
        for (uint i = 0, token = own_token + 8 * m; finishes && i < 8 && token < tokens;
             i++, token++)
            finish(a, part, rows, expert, first_token + token, row,
                   own_results + i * OWN_ROWS + lane);
        simdgroup_barrier(mem_flags::mem_threadgroup);
    }
}
