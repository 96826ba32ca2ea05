// kv_codes.glsl: the quantized KV cache of ops.md: a Hadamard rotation, then 8-bit codes or a
// Lloyd-Max codebook. VALUE_BITS is that of V's codes, and K's have 8; or it is 0, and both caches
// are f16.
#include "common.glsl"
#include "codebooks.def"

const bool QUANTIZED = VALUE_BITS != 0;

// ---- The rotation ----

const uint MIXED = MIN(HEAD_DIM & (0u - HEAD_DIM), 128);

// x is elements `at` to at + 3 of a head.
vec4 flip(vec4 x, uint at) {
    uvec4 elements = at + uvec4(0, 1, 2, 3);
    uvec4 signs = elements * elements * 0x9e3779b9u & 0x80000000u;
    return uintBitsToFloat(floatBitsToUint(x * inversesqrt(float(MIXED))) ^ signs);
}

vec4 mix_four(vec4 x) {
    x = x.xxzz + x.yyww * vec4(1, -1, 1, -1);
    return MIXED > 2 ? x.xyxy + x.zwzw * vec4(1, 1, -1, -1) : x;
}

vec4 butterfly(vec4 own, vec4 other, uint mask) {
    return other + own * ((thread_id() & mask) != 0 ? -1 : 1);
}

shared vec4 exchanged[4 * SUBGROUP < (QUANTIZED ? MIXED : 0) ? THREADS : 1];

// Neighbouring threads have neighbouring fours of a head. The whole block must call this together.
vec4 mix_head(vec4 x) {
    x = mix_four(x);
    [[unroll]] for (uint mask = 1; 4 * mask < MIXED; mask *= 2) {
        if (mask < SUBGROUP) {
            x = butterfly(x, subgroupShuffleXor(x, mask), mask);
        } else {
            barrier();
            exchanged[thread_id()] = x;
            barrier();
            x = butterfly(x, exchanged[thread_id() ^ mask], mask);
        }
    }
    return x;
}

// ---- Codes ----
// A head's part of a page is a row of codes for each position, and then their scales. Four codes of
// 8 bits lie in the order 0, 2, 1, 3, and those of 4 bits in order. Of the others, code 4n + e of
// 16 has its low two bits at 4e + 2(n % 2) + 16(n / 2) of a word. A third bit is at 4e + n of a
// short, and a row's shorts follow its words. "Packed" codes are the word and the short that hold a
// four.

struct QuantizedRow {
    Address codes, scale;
};

QuantizedRow quantized_row(Address cache, uint bits, uint page, uint head, uint offset) {
    uint row_bytes = PADDED_DIM / 8 * bits;
    Address first = row_at(cache, page * KV_HEADS + head, PAGE_LENGTH * (row_bytes + 4));
    return QuantizedRow(first + offset * row_bytes, first + (PAGE_LENGTH * row_bytes + 4 * offset));
}

uint fours_in_a_word(uint bits) {
    return bits == 8 ? 1 : bits == 4 ? 2 : 4;
}

// Loads packed codes of the row that is `position` after `first`.
uvec2 load_packed(Address first, uint bits, uint position, uint four) {
    uint row = position * (PADDED_DIM / 32 * bits);
    uvec2 codes = uvec2(Words(first).at[row + four / fours_in_a_word(bits)], 0);
    if (bits == 3) codes.y = uint(Shorts(first).at[2 * row + PADDED_DIM / 8 + four / 4]);
    return codes;
}

uint low_shift(uint bits, uint four) {
    return bits == 8 ? 0 : bits == 4 ? four % 2 * 16 : four % 2 * 2 + four % 4 / 2 * 16;
}

// raised_pair gives two bytes of a word of 8-bit codes, as the halves RAISED + level.
const float RAISED = 1152;

uint raised_pair(uint word, uint pair) {
    return word >> 8 * pair & 0x00ff00ff | 0x64006400;
}

// These are the upper halves of the codebooks. That of b bits starts at 2^(b - 1) - 2.
const float LEVELS[14] = {ZN_KV2_LEVELS, ZN_KV3_LEVELS, ZN_KV4_LEVELS};
const float THRESHOLDS[14] = {0, ZN_KV2_THRESHOLDS, 0, ZN_KV3_THRESHOLDS, 0, ZN_KV4_THRESHOLDS};

const bool LOOKS_UP = VALUE_BITS % 8 != 0;
const uint HALF_BOOK = LOOKS_UP ? (1u << VALUE_BITS) / 2 : 2;

float level_at(uint step) {
    return LEVELS[HALF_BOOK - 2 + step];
}

shared float value_levels[LOOKS_UP ? 16 : 1];

// A barrier must follow.
void list_value_levels() {
    if (!LOOKS_UP || thread_id() != 0) return;
    UNROLLED(i, HALF_BOOK) {
        value_levels[HALF_BOOK + i] = level_at(i);
        value_levels[HALF_BOOK - 1 - i] = -level_at(i);
    }
}

// Returns four codes of fewer than 8 bits, in the low half of the result.
uint four_nibbles(uvec2 codes, uint four) {
    uint nibbles = codes.x >> low_shift(VALUE_BITS, four);
    if (VALUE_BITS < 4) nibbles &= 0x3333;
    if (VALUE_BITS == 3) nibbles |= codes.y << 2 >> four % 4 & 0x4444;
    return nibbles;
}

// Returns the levels of four such codes.
vec4 look_up(uvec2 codes, uint four) {
    uint nibbles = four_nibbles(codes, four);
    vec4 levels;
    UNROLLED(e, 4) levels[e] = value_levels[nibbles >> 4 * e & 15];
    return levels;
}

// ---- Quantizing. A team takes a head, and a thread four of every 128 elements. ----

const uint CHUNKS = CEIL_DIV(PADDED_DIM, 128);

vec4 head_fours[CHUNKS];
uvec2 head_codes[CHUNKS]; // packed
float head_scale;

uint chunk_four(uint chunk) {
    return 32 * chunk + thread_id() % 32;
}

bool has_chunk(uint chunk) {
    return chunk_four(chunk) < PADDED_DIM / 4;
}

// The whole block must call this together.
void rotate_head() {
    UNROLLED(c, CHUNKS) head_fours[c] = mix_head(flip(head_fours[c], 4 * chunk_four(c)));
}

// u is in the units of ops.md. `sizes` are those of the levels.
uvec2 pack_codes(uint bits, vec4 u, out vec4 sizes) {
    if (bits == 8) {
        sizes = roundEven(u);
        uvec4 bytes = uvec4(ivec4(sizes) + 128) & 255;
        return uvec2(bytes.x | bytes.z << 8 | bytes.y << 16 | bytes.w << 24, 0);
    }
    uvec4 steps = uvec4(0);
    sizes = vec4(level_at(0));
    UNROLLED(i, HALF_BOOK - 1) {
        bvec4 above = greaterThan(abs(u), vec4(THRESHOLDS[HALF_BOOK - 1 + i]));
        steps += uvec4(above);
        sizes = mix(sizes, vec4(level_at(i + 1)), above);
    }
    uvec4 codes = mix(HALF_BOOK + steps, HALF_BOOK - 1 - steps, lessThan(u, vec4(0)));
    uint nibbles = codes.x | codes.y << 4 | codes.z << 8 | codes.w << 12, n = thread_id() % 4;
    uvec2 both = uvec2((bits == 4 ? nibbles : nibbles & 0x3333) << low_shift(bits, n),
                       (nibbles >> 2 & 0x1111) << n);
    both |= subgroupShuffleXor(both, 1);
    if (bits < 4) both |= subgroupShuffleXor(both, 2);
    return both;
}

// The whole block must call this together.
void encode_head(bool is_value) {
    float squares = 0, top = 0, level_squares = 0;
    UNROLLED(c, CHUNKS) {
        squares += dot(head_fours[c], head_fours[c]);
        top = max(top, largest_of(abs(head_fours[c])));
    }
    squares = team_sum(squares);
    top = team_max(top);
    bool looks_up = LOOKS_UP && is_value;
    float gain = !(squares > 0) ? 0 : looks_up ? inversesqrt(squares / float(HEAD_DIM)) : 127 / top;
    UNROLLED(c, CHUNKS) {
        vec4 sizes;
        head_codes[c] = pack_codes(looks_up ? VALUE_BITS : 8, head_fours[c] * gain, sizes);
        bvec4 exists = lessThan(4 * chunk_four(c) + uvec4(0, 1, 2, 3), uvec4(HEAD_DIM));
        level_squares += dot(sizes, mix(vec4(0), sizes, exists));
    }
    head_scale = sqrt(squares) * inversesqrt(max(team_sum(level_squares), 1));
}

void store_codes(Address cache, uint bits, uint cell, uint kv_head) {
    QuantizedRow row = quantized_row(cache, bits, cell / PAGE_LENGTH, kv_head, cell % PAGE_LENGTH);
    UNROLLED(c, CHUNKS) {
        uint four = chunk_four(c);
        if (has_chunk(c) && four % fours_in_a_word(bits) == 0) {
            OutWords(row.codes).at[four / fours_in_a_word(bits)] = head_codes[c].x;
            if (bits == 3)
                OutShorts(row.codes).at[PADDED_DIM / 8 + four / 4] = uint16_t(head_codes[c].y);
        }
    }
    if (thread_id() % 32 == 0) OutFloats(row.scale).at[0] = head_scale;
}
