/* decode.c: the reference dequantization of GGUF's block types (Q4_0, the K-quants, IQ4, MXFP4),
 * written to be checked by eye. Scales are multiplied together before they meet a code, which fixes
 * the rounding. */
#include <math.h>
#include <string.h>

#include "codebooks.def"
#include "quant/quant.h"

static uint16_t u16_at(const uint8_t *bytes) {
    return (uint16_t)(bytes[0] | bytes[1] << 8);
}

static float f16_at(const uint8_t *bytes) {
    return zn_f16_to_f32(u16_at(bytes));
}

static int bit_field(uint8_t byte, int shift, int width) {
    return byte >> shift & ((1 << width) - 1);
}

/* In a block of 32, a byte holds weights i and i + 16. */
static int nibble_of_32(const uint8_t *nibbles, int i) {
    return bit_field(nibbles[i % 16], 4 * (i / 16), 4);
}

static void decode_q4_0(const uint8_t *block, float *out) {
    float scale = f16_at(block);
    for (int i = 0; i < 32; i++) out[i] = scale * (float)(nibble_of_32(block + 2, i) - 8);
}

static void decode_q5_0(const uint8_t *block, float *out) {
    float scale = f16_at(block);
    for (int i = 0; i < 32; i++) {
        int fifth = bit_field(block[2 + i / 8], i % 8, 1);
        out[i] = scale * (float)(nibble_of_32(block + 6, i) + 16 * fifth - 16);
    }
}

static void decode_q4_1(const uint8_t *block, float *out) {
    float scale = f16_at(block), minimum = f16_at(block + 2);
    for (int i = 0; i < 32; i++) out[i] = scale * (float)nibble_of_32(block + 4, i) + minimum;
}

static void decode_q5_1(const uint8_t *block, float *out) {
    float scale = f16_at(block), minimum = f16_at(block + 2);
    for (int i = 0; i < 32; i++) {
        int fifth = bit_field(block[4 + i / 8], i % 8, 1);
        out[i] = scale * (float)(nibble_of_32(block + 8, i) + 16 * fifth) + minimum;
    }
}

/* Decodes 32 weights whose nibbles each choose one of a codebook's 16 levels. */
static void decode_levels(const uint8_t *nibbles, const float *levels, float scale, float *out) {
    for (int i = 0; i < 32; i++) out[i] = scale * levels[nibble_of_32(nibbles, i)];
}

static const float iq4_levels[16] = {ZN_IQ4_LEVELS};

static void decode_iq4_nl(const uint8_t *block, float *out) {
    decode_levels(block + 2, iq4_levels, f16_at(block), out);
}

static void decode_iq4_xs(const uint8_t *block, float *out) {
    for (int group = 0; group < 8; group++) {
        int s = bit_field(block[4 + group / 2], 4 * (group % 2), 4) +
                16 * bit_field(block[2 + group / 4], 2 * (group % 4), 2);
        decode_levels(block + 8 + 16 * group, iq4_levels, f16_at(block) * (float)(s - 32),
                      out + 32 * group);
    }
}

/* The levels are doubled and the scale halved, so that the largest scale is finite. */
static void decode_mxfp4(const uint8_t *block, float *out) {
    static const float levels[16] = {ZN_FP4_LEVELS};
    decode_levels(block + 1, levels, ldexpf(1, block[0] - 128), out);
}

static void decode_q8_0(const uint8_t *block, float *out) {
    float scale = f16_at(block);
    for (int i = 0; i < 32; i++) out[i] = scale * (float)(int8_t)block[2 + i];
}

/* Q4_K and Q5_K pack a 6-bit scale and minimum for each group of 32 into bytes 4 to 15. */
static void group_scales(const uint8_t *block, int group, float *scale, float *minimum) {
    const uint8_t *packed = block + group;
    int s = bit_field(packed[4], 0, 6);
    int m = bit_field(packed[8], 0, 6);
    if (group >= 4) {
        s = bit_field(packed[8], 0, 4) + 16 * bit_field(packed[0], 6, 2);
        m = bit_field(packed[8], 4, 4) + 16 * bit_field(packed[4], 6, 2);
    }
    *scale = f16_at(block) * (float)s;
    *minimum = f16_at(block + 2) * (float)m;
}

/* `fifths` is NULL for Q4_K. Two neighbouring groups share 32 bytes of nibbles. */
static void decode_groups(const uint8_t *block, const uint8_t *nibbles, const uint8_t *fifths,
                          float *out) {
    for (int group = 0; group < 8; group++) {
        float scale, minimum;
        group_scales(block, group, &scale, &minimum);
        for (int i = 0; i < 32; i++) {
            int code = bit_field(nibbles[32 * (group / 2) + i], 4 * (group % 2), 4);
            if (fifths) code += 16 * bit_field(fifths[i], group, 1);
            out[32 * group + i] = scale * (float)code - minimum;
        }
    }
}

static void decode_q4_k(const uint8_t *block, float *out) {
    decode_groups(block, block + 16, NULL, out);
}

static void decode_q5_k(const uint8_t *block, float *out) {
    decode_groups(block, block + 48, block + 16, out);
}

static void decode_q6_k(const uint8_t *block, float *out) {
    float block_scale = f16_at(block + 208);
    for (int first = 0; first < 256; first += 16) {
        float scale = block_scale * (float)(int8_t)block[192 + first / 16];
        const uint8_t *lows = block + 64 * (first / 128) + first % 64;
        const uint8_t *highs = block + 128 + 32 * (first / 128) + first % 32;
        for (int i = 0; i < 16; i++) {
            int low = bit_field(lows[i], 4 * (first / 64 % 2), 4);
            int high = bit_field(highs[i], 2 * (first / 32 % 4), 2);
            out[first + i] = scale * (float)(low + 16 * high - 32);
        }
    }
}

/* In a block of 256, a byte holds the two bits of weights 32 apart. */
static int two_bits_of_256(const uint8_t *codes, int i) {
    return bit_field(codes[32 * (i / 128) + i % 32], 2 * (i / 32 % 4), 2);
}

static void decode_q2_k(const uint8_t *block, float *out) {
    for (int group = 0; group < 16; group++) {
        float scale = f16_at(block + 80) * (float)bit_field(block[group], 0, 4);
        float minimum = f16_at(block + 82) * (float)bit_field(block[group], 4, 4);
        for (int i = 16 * group; i < 16 * group + 16; i++)
            out[i] = scale * (float)two_bits_of_256(block + 16, i) - minimum;
    }
}

static void decode_q3_k(const uint8_t *block, float *out) {
    for (int group = 0; group < 16; group++) {
        int s = bit_field(block[96 + group % 8], 4 * (group / 8), 4) +
                16 * bit_field(block[104 + group % 4], 2 * (group / 4), 2);
        float scale = f16_at(block + 108) * (float)(s - 32);
        for (int i = 16 * group; i < 16 * group + 16; i++) {
            int third = bit_field(block[i % 32], i / 32, 1);
            out[i] = scale * (float)(two_bits_of_256(block + 32, i) + 4 * third - 4);
        }
    }
}

static void decode_blocks(uint32_t type, void (*decode)(const uint8_t *, float *),
                          const uint8_t *src, float *dst, uint64_t n) {
    const zn_type_info *info = zn_type_lookup(type);
    for (uint64_t i = 0; i < n; i += info->block_weights, src += info->block_bytes)
        decode(src, dst + i);
}

bool zn_dequantize(uint32_t type, const void *src, float *dst, uint64_t n) {
    const uint8_t *bytes = src;
    switch (type) {
    case ZN_F32:
        if (n) memcpy(dst, src, n * sizeof *dst);
        return true;
    case ZN_F16:
        for (uint64_t i = 0; i < n; i++) dst[i] = f16_at(bytes + 2 * i);
        return true;
    case ZN_BF16:
        for (uint64_t i = 0; i < n; i++) dst[i] = zn_bf16_to_f32(u16_at(bytes + 2 * i));
        return true;
    case ZN_Q4_0: decode_blocks(type, decode_q4_0, bytes, dst, n); return true;
    case ZN_Q5_0: decode_blocks(type, decode_q5_0, bytes, dst, n); return true;
    case ZN_Q8_0: decode_blocks(type, decode_q8_0, bytes, dst, n); return true;
    case ZN_Q4_K: decode_blocks(type, decode_q4_k, bytes, dst, n); return true;
    case ZN_Q5_K: decode_blocks(type, decode_q5_k, bytes, dst, n); return true;
    case ZN_Q6_K: decode_blocks(type, decode_q6_k, bytes, dst, n); return true;
    case ZN_Q4_1: decode_blocks(type, decode_q4_1, bytes, dst, n); return true;
    case ZN_Q5_1: decode_blocks(type, decode_q5_1, bytes, dst, n); return true;
    case ZN_Q2_K: decode_blocks(type, decode_q2_k, bytes, dst, n); return true;
    case ZN_Q3_K: decode_blocks(type, decode_q3_k, bytes, dst, n); return true;
    case ZN_IQ4_NL: decode_blocks(type, decode_iq4_nl, bytes, dst, n); return true;
    case ZN_IQ4_XS: decode_blocks(type, decode_iq4_xs, bytes, dst, n); return true;
    case ZN_MXFP4: decode_blocks(type, decode_mxfp4, bytes, dst, n); return true;
    default: return false;
    }
}
