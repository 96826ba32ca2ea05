// attention.glsl: what the two attention kernels share. Scores are kept in units of log2.
#include "heads.glsl"

#define ATTENTION_ARGUMENTS spans, pages, result, partials, counters

const uint GROUP = Q_HEADS / KV_HEADS, FOURS = PADDED_DIM / 4;

// The running maximum starts far above a masked score, so masked positions weigh nothing even in a
// range that has no others.
const float NO_SCORE = -1e30, MASKED = -1e38;

struct Span {
    uint first_row, rows, first_page;
};

Span span_at(Address spans, uint index) {
    return Span(Words(spans).at[3 * index], Words(spans).at[3 * index + 1], Words(spans).at[3 * index + 2]);
}

float score_scale() {
    return uintBitsToFloat(SCALE_BITS) * LOG2_E;
}

// Elements 4 * four and up of an output head.
void store_result(Address result_head, uint four, vec4 v) {
    if (HEAD_DIM % 4 == 0) {
        if (4 * four < HEAD_DIM) OutFloats4(result_head).at[four] = v;
        return;
    }
    if (4 * four < HEAD_DIM) OutFloats2(result_head).at[2 * four] = v.xy;
    if (4 * four + 2 < HEAD_DIM) OutFloats2(result_head).at[2 * four + 1] = v.zw;
}

// What a block knows of one query when others have the rest of its positions: FOURS sums of weighted
// values, then the score that they are relative to and the sum of the weights.
const uint PARTIAL_BYTES = 16 * (FOURS + 1);

void store_partial(Address partial, uint four, vec4 sums, float largest, float total) {
    Exchanged(partial).at[four] = sums;
    if (four == 0) Exchanged(partial).at[FOURS] = vec4(largest, total, 0, 0);
}

// Four output elements from `shares` partials that lie `apart` partials apart.
vec4 join_partials(Address first, uint apart, uint shares, uint four) {
    const uint AT_ONCE = 4;
    vec4 sums = vec4(0);
    float largest = NO_SCORE, total = 0;
    for (uint share = 0; share < shares; share += AT_ONCE) {
        vec4 parts[AT_ONCE], tails[AT_ONCE];
        UNROLLED(i, AT_ONCE) {
            Exchanged partial = Exchanged(row_at(first, min(share + i, shares - 1) * apart, PARTIAL_BYTES));
            parts[i] = partial.at[four];
            tails[i] = partial.at[FOURS];
        }
        UNROLLED(i, AT_ONCE) {
            float top = max(largest, tails[i].x), keep = exp2(largest - top);
            float weight = share + i < shares ? exp2(tails[i].x - top) : 0;
            sums = sums * keep + parts[i] * weight;
            total = total * keep + tails[i].y * weight;
            largest = top;
        }
    }
    return sums / total;
}
