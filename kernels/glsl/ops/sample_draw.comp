#version 460
// sample_draw.comp: the second stage of sampling. A block finds one row's top-k, top-p and min-p
// thresholds by radix selection, with no sort, and draws its token by the Gumbel-max rule. Sums are
// integers or are made in a fixed order, so a seed repeats.
#define ARGUMENTS SAMPLE_DRAW_ARGUMENTS
#include "sample.glsl"

const uint NO_BIN = ~0u;
const float WHOLE_MASS = 2147483648.0; // a probability of 1, in fixed point

// Top-k usually leaves at most this many candidates, which are then compared with each other. Their
// logits, weights and columns take the place of the bins.
const uint FEW = THREADS / 4;
const uint WHOLE_WEIGHT = 0x80000000u / FEW;

shared float chunk_largest[CHUNKS];
shared uint bins[THREADS], subgroup_counts[SUBGROUPS], found_bin, found_above, n_candidates;

Floats4 logits, summary;
float largest;

uint key_of(float x) {
    return key_of(floatBitsToUint(x));
}

// Returns the sum over the first so many subgroups.
uint sum_of_subgroups(uint x, uint n) {
    uint whole = subgroupAdd(x), sum = 0;
    if (subgroupElect()) subgroup_counts[gl_SubgroupID] = whole;
    barrier();
    for (uint i = gl_SubgroupInvocationID; i < n; i += SUBGROUP) sum += subgroup_counts[i];
    return subgroupAdd(sum);
}

// Returns the sum over the threads before this one.
uint block_prefix(uint x) {
    return sum_of_subgroups(x, gl_SubgroupID) + subgroupExclusiveAdd(x);
}

void count(float x, uint low, uint high, uint shift, float unit) {
    uint key = key_of(x);
    if (key < low || key > high) return;
    uint amount = unit > 0 ? uint(roundEven(weight_of(x, largest) * unit)) : 1;
    atomicAdd(bins[(high - key) >> shift], amount, gl_ScopeWorkgroup, 0, 0);
}

// Returns the highest threshold at which the logits that reach it hold `needed`, or the floor if
// none above that does. A logit holds its weight times `unit`, or 1 if that is 0. With `maxima`,
// only each chunk's largest counts, and the result may be a little lower. Each pass narrows the
// range of keys to one bin.
float threshold(float floor, uint needed, bool maxima, float unit) {
    uint low = key_of(floor), high = key_of(largest);
    for (uint pass = 0; low < high && !(maxima && pass == 2); pass++) {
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

// Returns the weight of the logits that reach the floor.
float weigh(float floor) {
    float sum = 0;
    for (uint i = thread_id(); i < (floor == BANNED ? CHUNKS : 32 * CHUNKS); i += THREADS) {
        if (floor == BANNED) {
            sum += summary.at[i].y * weight_of(chunk_largest[i], largest);
        } else if (chunk_largest[i / 32] >= floor) {
            vec4 x = logits.at[i];
            UNROLLED(j, 4) sum += x[j] >= floor ? weight_of(x[j], largest) : 0;
        }
    }
    return block_sum(sum);
}

bool uses_top_k(Controls c) {
    return c.top_k >= 1 && c.top_k < VOCABULARY;
}

float min_p_floor(Controls c) {
    return c.min_p > 0 ? largest + (c.min_p < 1 ? min(log(c.min_p), 0) : 0) : BANNED;
}

// Returns the lowest logit that top-k, top-p and min-p keep, which is not below the floor.
float lowest_kept(Controls c, float floor) {
    if (uses_top_k(c)) floor = threshold(floor, uint(c.top_k), false, 0);
    if (c.top_p < 1) {
        float mass = weigh(floor);
        // All the tokens below this bound cannot together hold 1 - top_p.
        float bound = largest + log(0.5 * (1 - c.top_p) * mass / VOCABULARY);
        floor = threshold(min(max(floor, bound), largest), uint(max(1, c.top_p * WHOLE_MASS)),
                          false, WHOLE_MASS / mass);
    }
    return max(floor, min_p_floor(c));
}

// Lists the allowed logits that reach the floor, as far as they fit, and returns their number.
uint list_candidates(float floor) {
    if (thread_id() == 0) n_candidates = 0;
    barrier();
    floor = max(floor, 0.995 * BANNED);
    for (uint first = gl_SubgroupID; first < CHUNKS; first += THREADS) {
        uint mine = first + gl_SubgroupInvocationID * SUBGROUPS;
        bool reaches = mine < CHUNKS && chunk_largest[min(mine, CHUNKS - 1)] >= floor;
        for (uint chunk = subgroupMin(reaches ? mine : CHUNKS); chunk < CHUNKS;
             chunk = subgroupMin(reaches && mine > chunk ? mine : CHUNKS)) {
            for (uint i = gl_SubgroupInvocationID; i < 32; i += SUBGROUP) {
                vec4 x = logits.at[32 * chunk + i];
                UNROLLED(j, 4) {
                    uint at = FEW;
                    if (x[j] >= floor) at = atomicAdd(n_candidates, 1, gl_ScopeWorkgroup, 0, 0);
                    if (at >= FEW) continue;
                    bins[at] = floatBitsToUint(x[j]);
                    bins[FEW + at] = uint(roundEven(weight_of(x[j], largest) * WHOLE_WEIGHT));
                    bins[2 * FEW + at] = 128 * chunk + 4 * i + j;
                }
            }
        }
    }
    barrier();
    return n_candidates;
}

// A thread takes a candidate, and keeps it by the number and the weight of those above it.
vec2 draw_candidate(Controls c, uint n) {
    bool has_one = thread_id() < n;
    uint own = has_one ? thread_id() : 0, rank = 0, above = 0;
    float logit = uintBitsToFloat(bins[own]);
    for (uint i = 0; has_one && i < n; i++) {
        bool is_above = uintBitsToFloat(bins[i]) > logit;
        rank += uint(is_above);
        above += is_above ? bins[FEW + i] : 0;
    }
    bool kept = has_one && rank < uint(c.top_k);
    uint mass = sum_of_subgroups(kept ? bins[FEW + own] : 0, SUBGROUPS);
    if (c.top_p < 1 && float(above) >= max(1, c.top_p * float(mass))) kept = false;
    if (!kept || logit < min_p_floor(c)) return vec2(BANNED, 0);
    return draw(c, logit, largest, bins[2 * FEW + own]);
}

// With no floor, the first stage has drawn within each chunk.
vec2 draw_above(Controls c, float floor) {
    vec2 best = vec2(BANNED, 0);
    for (uint i = thread_id(); i < (floor == BANNED ? CHUNKS : 32 * CHUNKS); i += THREADS) {
        if (floor == BANNED) {
            best = better(best, summary.at[i].zw + vec2(tempered(c, chunk_largest[i], largest), 0));
        } else if (chunk_largest[i / 32] >= floor) {
            vec4 x = logits.at[i];
            UNROLLED(j, 4) {
                if (x[j] >= floor) best = better(best, draw(c, x[j], largest, 4 * i + j));
            }
        }
    }
    return best;
}

// Returns the best of the thread's own draws.
vec2 own_draw(Controls c) {
    float floor = BANNED;
    if (c.temperature > 0 && uses_top_k(c)) {
        floor = threshold(floor, uint(c.top_k), true, 0);
        uint n = c.top_k <= FEW ? list_candidates(floor) : ~0u;
        if (n <= FEW) return draw_candidate(c, n);
    }
    if (c.temperature > 0) floor = lowest_kept(c, floor);
    return draw_above(c, floor);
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
        vec2 best = own_draw(controls_of(controls, row));
        float top = block_max(best.x);
        token = int(token_of(uint(-block_max(best.x == top ? -best.y : BANNED))));
    }
    if (thread_id() == 0) OutInts(result).at[row] = token;
}
