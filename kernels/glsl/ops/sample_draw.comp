#version 460
// sample_draw.comp: the second stage of sampling. A block finds one row's top-k, top-p and min-p
// thresholds by radix selection, with no sort, and samples its token by inverse CDF. Sums are
// integers or are made in a fixed order, so a seed repeats.
#define ARGUMENTS SAMPLE_DRAW_ARGUMENTS
#include "sample.glsl"

const uint EACH = CEIL_DIV(CHUNKS, THREADS), NO_BIN = ~0u;
const float WHOLE_MASS = 2147483648.0; // a probability of 1, in fixed point

shared float chunk_largest[CHUNKS], chunk_weight[CHUNKS], target_left;
shared uint bins[THREADS], subgroup_counts[SUBGROUPS], found_bin, found_above;

Floats4 logits, summary;
float largest;

uint key_of(float x) {
    return key_of(floatBitsToUint(x));
}

// Returns the sum over the threads before this one.
uint block_prefix(uint x) {
    uint whole = subgroupAdd(x), earlier = 0;
    if (subgroupElect()) subgroup_counts[gl_SubgroupID] = whole;
    barrier();
    for (uint i = gl_SubgroupInvocationID; i < gl_SubgroupID; i += SUBGROUP)
        earlier += subgroup_counts[i];
    return subgroupAdd(earlier) + subgroupExclusiveAdd(x);
}

float block_prefix(float x) {
    publish(subgroupAdd(x));
    float earlier = 0;
    for (uint i = gl_SubgroupInvocationID; i < gl_SubgroupID; i += SUBGROUP)
        earlier += of_subgroup[i];
    return subgroupAdd(earlier) + subgroupExclusiveAdd(x);
}

void count(float x, uint low, uint high, uint shift, float unit) {
    uint key = key_of(x);
    if (key < low || key > high) return;
    uint amount = unit > 0 ? uint(roundEven(weight_of(x, largest, LOG2_E) * unit)) : 1;
    atomicAdd(bins[(high - key) >> shift], amount, gl_ScopeWorkgroup, 0, 0);
}

// Returns the highest threshold at which the logits that reach it hold `needed`, or the floor if
// none above that does. A logit holds its weight times `unit`, or 1 if that is 0. With `maxima`,
// only each chunk's largest counts. Each pass narrows the range of keys to one bin.
float threshold(float floor, uint needed, bool maxima, float unit) {
    uint low = key_of(floor), high = key_of(largest);
    while (low < high) {
        uint shift = uint(max(0, findMSB(high - low) + 1 - findMSB(THREADS)));
        bins[thread_id()] = 0;
        barrier();
        if (thread_id() == 0) found_bin = NO_BIN;
        for (uint i = thread_id(); i < (maxima ? CHUNKS : 32 * CHUNKS); i += THREADS) {
            if (maxima) {
                count(chunk_largest[i], low, high, shift, unit);
            } else if (key_of(chunk_largest[i / 32]) >= low) {
                vec4 x = logits.at[i];
                UNROLLED(j, 4) count(x[j], low, high, shift, unit);
            }
        }
        barrier();
        uint held = bins[thread_id()], above = block_prefix(held);
        if (above < needed && above + held >= needed) {
            found_bin = thread_id();
            found_above = above;
        }
        barrier();
        if (found_bin == NO_BIN) break;
        needed -= found_above;
        high -= found_bin << shift;
        low = high - min(high - low, (1u << shift) - 1);
    }
    return float_of(low);
}

vec4 kept_weights(uint four, float floor, float sharpness) {
    vec4 x = logits.at[four];
    UNROLLED(j, 4) x[j] = x[j] >= floor ? weight_of(x[j], largest, sharpness) : 0;
    return x;
}

// Sets each chunk's weight from its logits that reach the floor, and returns their sum.
float weigh(float floor, float sharpness, bool tempered) {
    float total = 0;
    for (uint chunk = thread_id(); chunk < CHUNKS; chunk += THREADS) {
        float sum = 0;
        if (floor == BANNED) {
            vec4 s = summary.at[chunk];
            sum = (tempered ? s.z : s.y) * weight_of(s.x, largest, sharpness);
        } else if (chunk_largest[chunk] >= floor) {
            for (uint i = 0; i < 32; i += 4) {
                UNROLLED(j, 4)
                    sum += dot(kept_weights(32 * chunk + i + j, floor, sharpness), vec4(1));
            }
        }
        chunk_weight[chunk] = sum;
        total += sum;
    }
    return block_sum(total);
}

// Returns the lowest logit that top-k, top-p and min-p keep.
float lowest_kept(Controls c) {
    float floor = BANNED;
    for (uint pass = 0; pass < 2 && c.top_k >= 1 && c.top_k < VOCABULARY; pass++)
        floor = threshold(floor, uint(c.top_k), pass == 0, 0);
    if (c.top_p < 1) {
        float mass = weigh(floor, LOG2_E, false);
        // All the tokens below this bound cannot together hold 1 - top_p.
        float bound = largest + log(0.5 * (1 - c.top_p) * mass / VOCABULARY);
        floor = threshold(min(max(floor, bound), largest), uint(max(1, c.top_p * WHOLE_MASS)),
                          false, WHOLE_MASS / mass);
    }
    return c.min_p > 0 ? max(floor, largest + (c.min_p < 1 ? min(log(c.min_p), 0) : 0)) : floor;
}

// Takes the last chunk, then the last token in it, that has weight and starts at or before the
// target. Unlike the first that ends after it, one exists however the sums were rounded.
int sample_token(float floor, float sharpness, float target) {
    uint first = thread_id() * EACH, end = min(first + EACH, CHUNKS);
    float mine = 0, candidate = -1, left = 0;
    for (uint chunk = first; chunk < end; chunk++) mine += chunk_weight[chunk];
    float before = block_prefix(mine);
    for (uint chunk = first; chunk < end; chunk++) {
        if (chunk_weight[chunk] > 0 && before <= target) {
            candidate = float(chunk);
            left = target - before;
        }
        before += chunk_weight[chunk];
    }
    float chosen = block_max(candidate);
    if (candidate == chosen) target_left = left;

    uint four = 32 * uint(chosen) + thread_id();
    vec4 weights = vec4(0);
    if (thread_id() < 32) weights = kept_weights(four, floor, sharpness);
    before = block_prefix(dot(weights, vec4(1)));
    float place = -1;
    UNROLLED(j, 4) {
        if (weights[j] > 0 && before <= target_left) place = float(4 * thread_id() + j);
        before += weights[j];
    }
    return 128 * int(chosen) + int(block_max(place));
}

void main() {
    uint row = gl_WorkGroupID.x;
    if (row >= count_at(n_rows)) return;
    logits = Floats4(row_at(edited, row, 512 * CHUNKS));
    summary = Floats4(row_at(summaries, row, 16 * CHUNKS));
    largest = BANNED;
    for (uint chunk = thread_id(); chunk < CHUNKS; chunk += THREADS) {
        chunk_largest[chunk] = summary.at[chunk].x;
        largest = max(largest, summary.at[chunk].x);
    }
    largest = block_max(largest);
    int token = -1;
    if (largest != BANNED && largest != SPOILT) {
        // Greedy decoding samples among the largest, with a uniform number of zero.
        Controls c = controls_of(controls, row);
        float floor = largest, sharpness = sharpness_of(c);
        if (c.temperature > 0) floor = lowest_kept(c);
        float total = weigh(floor, sharpness, true);
        token = sample_token(floor, sharpness, c.temperature > 0 ? c.drawn * total : 0);
    }
    if (thread_id() == 0) OutInts(result).at[row] = token;
}
