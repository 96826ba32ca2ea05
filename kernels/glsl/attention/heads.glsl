// heads.glsl: QK-norm and RoPE (rotary position embedding) of one head, and the paged KV cache's
// layout.
// Constants: HEAD_DIM, PADDED_DIM, Q_HEADS, KV_HEADS, PAGE_LENGTH; Q_NORM, K_NORM, V_NORM; ROTATED
// elements of a head (0 for no rope) and ADJACENT, their pairing; TURNS if `frequencies` holds each
// row's cosines and sines; the floats EPSILON_BITS, MAGNITUDE_BITS and SCALE_BITS; LATENT, the
// width of values that lie in the keys' cache, or 0.
#include "kv_codes.glsl"

// An f16 cache is [page][head][position][PADDED_DIM] halves, with zeros for padding.
Address cache_row(Address cache, uint page, uint head, uint offset) {
    return row_at(cache, (page * KV_HEADS + head) * PAGE_LENGTH + offset, 2 * PADDED_DIM);
}

// Vulkan allows its own cosine and sine an error of 2^-11, and any error beyond half a turn. So the
// angle becomes a 32-bit fraction of a turn, in integers, and then goes through Taylor series.
vec2 cosine_and_sine(float angle) {
    uint bits = floatBitsToUint(angle);
    uint64_t mantissa = bits & 0x7fffff | 0x800000;
    uint64_t scaled = mantissa * 0x28be60dbul + (mantissa * 0x9391054aul >> 32); // 2^32 / (2 pi)
    int exponent = int(bits >> 23 & 255) - 150;
    uint fraction = uint(exponent < 0 ? scaled >> min(-exponent, 63) : scaled << min(exponent, 63));
    if (angle < 0) fraction = 0u - fraction;
    uint quadrant = (fraction + 0x20000000) >> 30;
    float r = float(int(fraction - (quadrant << 30))) * 1.4629180792671596e-9, r2 = r * r;
    vec2 turn = vec2(1 - r2 * (1. / 2 - r2 * (1. / 24 - r2 * (1. / 720 - r2 / 40320))),
                     r * (1 - r2 * (1. / 6 - r2 * (1. / 120 - r2 * (1. / 5040 - r2 / 362880)))));
    if (quadrant % 2 == 1) turn = vec2(-turn.y, turn.x);
    return quadrant >= 2 ? -turn : turn;
}

// A team takes a head, and a thread these many pairs of its elements.
const uint PAIRS = PADDED_DIM / 64;

vec2 head_weight[PAIRS], head_turn[PAIRS], head[PAIRS];

uvec2 elements_of(uint i) {
    uint pair = 32 * i + thread_id() % 32;
    return ADJACENT != 0 || pair >= ROTATED / 2 ? 2 * pair + uvec2(0, 1)
                                                : pair + uvec2(0, ROTATED / 2);
}

// Loads the thread's pair i of a head's f32 values.
vec2 load_elements(Address values, uint i) {
    uvec2 at = elements_of(i);
    if (at.x >= HEAD_DIM) return vec2(0);
    return vec2(Floats(values).at[at.x], Floats(values).at[at.y]);
}

// Either address may be null.
void set_transform(Address weight, Address frequencies, uint row, uint position) {
    UNROLLED(i, PAIRS) {
        uint pair = 32 * i + thread_id() % 32;
        head_weight[i] = vec2(1);
        head_turn[i] = vec2(1, 0);
        if (weight != 0) head_weight[i] = load_elements(weight, i);
        if (TURNS != 0 && frequencies != 0 && pair < ROTATED / 2)
            head_turn[i] = Floats2(row_at(frequencies, row, 4 * ROTATED)).at[pair];
        if (TURNS == 0 && frequencies != 0 && pair < ROTATED / 2)
            head_turn[i] = uintBitsToFloat(MAGNITUDE_BITS) *
                           cosine_and_sine(float(position) * Floats(frequencies).at[pair]);
    }
}

void load_head(Address values) {
    UNROLLED(i, PAIRS) head[i] = load_elements(values, i);
}

// The whole block must call this together.
void transform_head(bool normalises) {
    float scale = 1;
    if (Q_NORM != 0 || K_NORM != 0) {
        float squares = 0;
        UNROLLED(i, PAIRS) squares += dot(head[i], head[i]);
        squares = team_sum(squares);
        if (normalises) scale = inverse_rms(squares, HEAD_DIM, uintBitsToFloat(EPSILON_BITS));
    }
    UNROLLED(i, PAIRS) {
        vec2 x = head[i] * scale * head_weight[i], turn = head_turn[i];
        head[i] = vec2(x.x * turn.x - x.y * turn.y, x.x * turn.y + x.y * turn.x);
    }
}

void store_head(Address cache, uint cell, uint kv_head) {
    OutShorts row = OutShorts(cache_row(cache, cell / PAGE_LENGTH, kv_head, cell % PAGE_LENGTH));
    UNROLLED(i, PAIRS) {
        uint halves = two_halves(head[i]);
        row.at[elements_of(i).x] = uint16_t(halves);
        row.at[elements_of(i).y] = uint16_t(halves >> 16);
    }
}
