/* decode.c: the reference dequantization of GGUF's block types (Q4_0, the K-quants, IQ4, FP4),
 * written to be checked by eye. Scales are multiplied together before they meet a code, which fixes
 * the rounding. */
#include <math.h>
#include <string.h>

#include "codebooks.def"
#include "quant/decoders.h"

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
    for (int i = 0; i < 16; i++) {
        uint8_t both = nibbles[i];
        out[i] = scale * levels[bit_field(both, 0, 4)];
        out[i + 16] = scale * levels[bit_field(both, 4, 4)];
    }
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

/* Returns the magnitude of an E4M3 float, taking its one NaN for 480. */
static float e4m3_magnitude(uint8_t byte) {
    int exponent = bit_field(byte, 3, 4), fraction = bit_field(byte, 0, 3);
    return exponent ? ldexpf((float)(8 + fraction), exponent - 10) : ldexpf((float)fraction, -9);
}

/* Each 16 weights have an E4M3 scale, and a byte holds weights i and i + 8 of them. */
static void decode_nvfp4(const uint8_t *block, float *out) {
    static const float levels[16] = {ZN_FP4_LEVELS};
    for (int group = 0; group < 4; group++) {
        float scale = block[group] == 0x7f ? 0 : e4m3_magnitude(block[group]) / 2;
        for (int i = 0; i < 16; i++)
            out[16 * group + i] =
                scale * levels[bit_field(block[4 + 8 * group + i % 8], 4 * (i / 8), 4)];
    }
}

static void decode_f8_e4m3(const uint8_t *block, float *out) {
    float magnitude = bit_field(*block, 0, 7) == 0x7f ? NAN : e4m3_magnitude(*block);
    *out = *block >> 7 ? -magnitude : magnitude;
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

static zn_decoder *decoder_of(uint32_t type) {
    switch (type) {
    case ZN_Q4_0: return decode_q4_0;
    case ZN_Q4_1: return decode_q4_1;
    case ZN_Q5_0: return decode_q5_0;
    case ZN_Q5_1: return decode_q5_1;
    case ZN_Q8_0: return decode_q8_0;
    case ZN_Q2_K: return decode_q2_k;
    case ZN_Q3_K: return decode_q3_k;
    case ZN_Q4_K: return decode_q4_k;
    case ZN_Q5_K: return decode_q5_k;
    case ZN_Q6_K: return decode_q6_k;
    case ZN_IQ4_NL: return decode_iq4_nl;
    case ZN_IQ4_XS: return decode_iq4_xs;
    case ZN_MXFP4: return decode_mxfp4;
    case ZN_NVFP4: return decode_nvfp4;
    case ZN_F8_E4M3: return decode_f8_e4m3;
    case ZN_IQ1_S: return zn_decode_iq1_s;
    case ZN_IQ1_M: return zn_decode_iq1_m;
    case ZN_IQ2_XXS: return zn_decode_iq2_xxs;
    case ZN_IQ2_XS: return zn_decode_iq2_xs;
    case ZN_IQ2_S: return zn_decode_iq2_s;
    case ZN_IQ3_XXS: return zn_decode_iq3_xxs;
    case ZN_IQ3_S: return zn_decode_iq3_s;
    case ZN_Q1_0: return zn_decode_q1_0;
    case ZN_Q2_0: return zn_decode_q2_0;
    case ZN_PQ2_0: return zn_decode_pq2_0;
    case ZN_TQ1_0: return zn_decode_tq1_0;
    case ZN_TQ2_0: return zn_decode_tq2_0;
    case ZN_PTQ1_0: return zn_decode_ptq1_0;
    default: return NULL;
    }
}

static bool decode_blocks(uint32_t type, const uint8_t *src, float *dst, uint64_t n) {
    zn_decoder *decode = decoder_of(type);
    if (!decode) return false;
    const zn_type_info *info = zn_type_lookup(type);
    for (uint64_t i = 0; i < n; i += info->block_weights, src += info->block_bytes)
        decode(src, dst + i);
    return true;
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
    default: return decode_blocks(type, bytes, dst, n);
    }
}
