// prefill_cooperative.glsl: the inner loop of attention_prefill.comp on cooperative matrices. A
// subgroup takes MMA_M queries. Where a head is too wide for its registers, SPLIT subgroups take
// the same queries, each with its share of their elements and of their results.
//
// Most steps mask nothing and leave every largest score as it is. Their weights are then the same
// function of every element, whichever lane has it. The other steps go through shared memory.
#include "matrices.glsl"

const uint OWN_DIM = USED_DIM / SPLIT, OWN_VALUES = VALUE_DIM / SPLIT, SLOTS = SUBGROUPS * MMA_M;
const uint SCORE_STRIDE = POSITIONS / 4 + 1, WEIGHT_STRIDE = POSITIONS / 4 + 2;
// For the softmax, several lanes share a query or a lane has several.
const uint QUERY_LANES = MAX(SUBGROUP / MMA_M, 1), LANE_QUERIES = MAX(MMA_M / SUBGROUP, 1);
const uint LANE_FOURS = POSITIONS / 4 / QUERY_LANES;

// Each subgroup has a slot in these for each of its queries.
shared vec4 floats[SLOTS * SCORE_STRIDE];
shared uvec2 halves[SLOTS * WEIGHT_STRIDE];
shared float row_values[SLOTS];

Left queries[OWN_DIM / MMA_K], weights[POSITIONS / MMA_K];
Accumulators scores[POSITIONS / MMA_N], acc[OWN_VALUES / MMA_N];
// These are each query's `largest` along its row, and the sums of the weights that `total` lacks.
Accumulators largest_by_row, plain_totals;
float largest[LANE_QUERIES], total[LANE_QUERIES];
uint lane;

uint own_first() {
    return gl_SubgroupID / SPLIT * MMA_M;
}

uint sharer() {
    return gl_SubgroupID % SPLIT;
}

uint own_slot() {
    return gl_SubgroupID * MMA_M;
}

uint slot_of(uint query) {
    return own_slot() + query - own_first();
}

uint lane_query(uint i) {
    return own_first() + i * SUBGROUP + lane % MMA_M;
}

// Returns which of its query's QUERY_LANES the lane is.
uint lane_part() {
    return lane / MMA_M;
}

// A lane holds the same four of each step that the rotation mixes.
void load_rotated_queries() {
    const uint ACROSS_STEP = MMA_K / 4, STEPS = MAX(MIXED / MMA_K, 1);
    const uint ITEMS = CEIL_DIV(MMA_M * ACROSS_STEP, SUBGROUP);
    uint four = gl_SubgroupInvocationID % ACROSS_STEP;
    UNROLLED(block, OWN_DIM / MMA_K / STEPS) {
        vec4 x[ITEMS * STEPS];
        UNROLLED(i, ITEMS * STEPS) {
            uint query =
                own_first() + (i / STEPS * SUBGROUP + gl_SubgroupInvocationID) / ACROSS_STEP;
            uint at = sharer() * OWN_DIM + (block * STEPS + i % STEPS) * MMA_K + 4 * four;
            x[i] = mix_four(flip(load_four(query_head(query), at, HEAD_DIM), at));
            [[unroll]] for (uint mask = 1; mask < MIN(ACROSS_STEP, MIXED / 4); mask *= 2) {
                x[i] = butterfly(x[i], subgroupShuffleXor(x[i], mask), mask);
            }
        }
        [[unroll]] for (uint apart = 1; apart < STEPS; apart *= 2) {
            UNROLLED(i, ITEMS * STEPS / 2) {
                uint low = i + i / apart * apart;
                vec4 a = x[low], b = x[low + apart];
                x[low] = a + b;
                x[low + apart] = a - b;
            }
        }
        UNROLLED(step, STEPS) {
            UNROLLED(item, ITEMS) {
                uint query = (item * SUBGROUP + gl_SubgroupInvocationID) / ACROSS_STEP;
                vec4 z = x[item * STEPS + step];
                if (query < MMA_M)
                    halves[(own_slot() + query) * WEIGHT_STRIDE + four] =
                        uvec2(two_halves(z.xy), two_halves(z.zw));
            }
            subgroup_sync();
            coopMatLoad(queries[block * STEPS + step], halves, own_slot() * WEIGHT_STRIDE,
                        WEIGHT_STRIDE, BY_ROW);
            subgroup_sync();
        }
    }
}

void load_queries() {
    const uint ACROSS_STEP = MMA_K / 4, STEPS = OWN_DIM / MMA_K;
    const uint ITEMS = CEIL_DIV(MMA_M * ACROSS_STEP, SUBGROUP);
    uvec2 loaded[STEPS * ITEMS];
    UNROLLED(i, STEPS * ITEMS) {
        uint item = i % ITEMS * SUBGROUP + gl_SubgroupInvocationID;
        uint column = sharer() * OWN_DIM + i / ITEMS * MMA_K + item % ACROSS_STEP * 4;
        vec4 x = load_four(query_head(own_first() + item / ACROSS_STEP), column, HEAD_DIM);
        loaded[i] = uvec2(two_halves(x.xy), two_halves(x.zw));
    }
    UNROLLED(step, STEPS) {
        UNROLLED(i, ITEMS) {
            uint item = i * SUBGROUP + gl_SubgroupInvocationID;
            if (item < MMA_M * ACROSS_STEP)
                halves[(own_slot() + item / ACROSS_STEP) * WEIGHT_STRIDE + item % ACROSS_STEP] =
                    loaded[step * ITEMS + i];
        }
        subgroup_sync();
        coopMatLoad(queries[step], halves, own_slot() * WEIGHT_STRIDE, WEIGHT_STRIDE, BY_ROW);
        subgroup_sync();
    }
}

void start_queries() {
    if (QUANTIZED)
        load_rotated_queries();
    else
        load_queries();
    UNROLLED(n, OWN_VALUES / MMA_N) acc[n] = Accumulators(0);
    largest_by_row = Accumulators(NO_SCORE);
    plain_totals = Accumulators(0);
    UNROLLED(i, LANE_QUERIES) {
        largest[i] = NO_SCORE;
        total[i] = 0;
    }
}

void find_scores() {
    UNROLLED(n, POSITIONS / MMA_N) scores[n] = Accumulators(0);
    UNROLLED(step, OWN_DIM / MMA_K) {
        UNROLLED(n, POSITIONS / MMA_N) {
            Right key;
            coopMatLoad(key, keys, n * MMA_N * KEY_STRIDE + (sharer() * OWN_DIM + step * MMA_K) / 8,
                        KEY_STRIDE, BY_COLUMN);
            scores[n] = coopMatMulAdd(queries[step], key, scores[n]);
        }
    }
}

void store_scores() {
    UNROLLED(n, POSITIONS / MMA_N) {
        coopMatStore(scores[n], floats, own_slot() * SCORE_STRIDE + n * MMA_N / 4, SCORE_STRIDE,
                     BY_ROW);
    }
    subgroup_sync();
}

void load_weights() {
    subgroup_sync();
    UNROLLED(step, POSITIONS / MMA_K) {
        coopMatLoad(weights[step], halves, own_slot() * WEIGHT_STRIDE + step * MMA_K / 4,
                    WEIGHT_STRIDE, BY_ROW);
    }
}

// Returns an element in the same row as element i. With four parts, two of them then do for all.
uint in_same_row(uint i) {
    return LANE_PARTS == 4 ? i & 4 : i;
}

// Returns false, having changed nothing, if a largest score would have to move.
bool find_plain_weights() {
    Accumulators exponents[POSITIONS / MMA_N];
    float top = MASKED;
    UNROLLED(n, POSITIONS / MMA_N) {
        exponents[n] = scores[n];
        UNROLLED(i, plain_totals.length()) {
            exponents[n][i] = fma(scores[n][i], score_scale(), -largest_by_row[in_same_row(i)]);
            top = max(top, exponents[n][i]);
        }
    }
    if (subgroupAny(top > LAG)) return false;
    UNROLLED(n, POSITIONS / MMA_N) {
        UNROLLED(i, plain_totals.length()) {
            exponents[n][i] = exp2(exponents[n][i]);
            plain_totals[in_same_row(i)] += exponents[n][i];
        }
        HalfAccumulators rounded = HalfAccumulators(exponents[n]);
        if (LANE_PARTS == 4) {
            weights[n] = Left(0);
            UNROLLED(i, 8) weights[n][i] = rounded[i];
        } else {
            coopMatStore(rounded, halves, own_slot() * WEIGHT_STRIDE + n * MMA_N / 4, WEIGHT_STRIDE,
                         BY_ROW);
        }
    }
    if (LANE_PARTS != 4) load_weights();
    return true;
}

// Returns a matrix that has each query's value along its row.
Accumulators along_rows(float value[LANE_QUERIES]) {
    subgroup_sync();
    UNROLLED(i, LANE_QUERIES) {
        if (lane_part() == 0) row_values[slot_of(lane_query(i))] = value[i];
    }
    subgroup_sync();
    Accumulators m;
    coopMatLoad(m, row_values, own_slot(), 0, BY_COLUMN);
    return m;
}

void rescale(float factor[LANE_QUERIES]) {
    Accumulators factors = along_rows(factor);
    UNROLLED(n, OWN_VALUES / MMA_N) acc[n] *= factors;
    if (SPLIT > 1) return;
    plain_totals *= factors;
    largest_by_row = along_rows(largest);
}

// This takes the scores from shared memory.
void find_weights(uint start) {
    float keep[LANE_QUERIES];
    bool moved = false;
    UNROLLED(i, LANE_QUERIES) {
        uint query = lane_query(i), first = lane_part() * LANE_FOURS;
        uint first_slot = slot_of(query) - sharer() * MMA_M;
        vec4 own_scores[LANE_FOURS];
        float top = MASKED;
        UNROLLED(j, LANE_FOURS) {
            vec4 sum = floats[first_slot * SCORE_STRIDE + first + j];
            UNROLLED(s, SPLIT - 1)
                sum += floats[(first_slot + (s + 1) * MMA_M) * SCORE_STRIDE + first + j];
            own_scores[j] = finish_scores(sum * score_scale(), query, start + 4 * (first + j));
            top = max(top, largest_of(own_scores[j]));
        }
        [[unroll]] for (uint mask = MMA_M; mask < SUBGROUP; mask *= 2) top =
            max(top, subgroupShuffleXor(top, mask));
        keep[i] = 1;
        if (top > largest[i] + LAG) {
            keep[i] = exp2(largest[i] - top);
            largest[i] = top;
            total[i] *= keep[i];
            moved = true;
        }
        UNROLLED(j, LANE_FOURS) {
            vec4 four = exp2(own_scores[j] - largest[i]);
            total[i] += dot(four, vec4(1));
            halves[slot_of(query) * WEIGHT_STRIDE + first + j] =
                uvec2(two_halves(four.xy), two_halves(four.zw));
        }
    }
    if (subgroupAny(moved)) rescale(keep);
    load_weights();
}

void weigh_values() {
    UNROLLED(step, POSITIONS / MMA_K) {
        UNROLLED(n, OWN_VALUES / MMA_N) {
            uint column = sharer() * OWN_VALUES + n * MMA_N;
            Right value;
            if (BY_COLUMNS)
                coopMatLoad(value, value_columns, column * COLUMN_STRIDE + step * MMA_K / 2,
                            COLUMN_STRIDE, BY_COLUMN);
            else if (IN_KEYS)
                coopMatLoad(value, keys,
                            step * MMA_K * KEY_STRIDE +
                                (HEAD_DIM - LATENT + slice() * VALUE_DIM + column) / 8,
                            KEY_STRIDE, BY_ROW);
            else
                coopMatLoad(value, values, step * MMA_K * VALUE_STRIDE + column / 8, VALUE_STRIDE,
                            BY_ROW);
            acc[n] = coopMatMulAdd(weights[step], value, acc[n]);
        }
    }
}

void attend(uint start) {
    lane = thread_id_at(start) % SUBGROUP;
    find_scores();
    bool plain = SPLIT == 1 && !ADJUSTS && start + POSITIONS - 1 <= position_of(own_first()) &&
                 start >= oldest_seen(position_of(own_first() + MMA_M - 1));
    if (plain) plain = find_plain_weights();
    if (!plain) store_scores();
    if (SPLIT > 1) barrier();
    if (!plain) find_weights(start);
    weigh_values();
}

// The rotation back mixes whole matrices here, and then the columns of each in mixed_sum.
void mix_matrices() {
    [[unroll]] for (uint apart = 1; apart < MIXED / MMA_N; apart *= 2) {
        UNROLLED(i, OWN_VALUES / MMA_N / 2) {
            uint low = i + i / apart * apart;
            Accumulators a = acc[low], b = acc[low + apart];
            acc[low] = a + b;
            acc[low + apart] = a - b;
        }
    }
}

// Returns four j of a query's row of the matrix in `floats`.
vec4 mixed_sum(uint query, uint j) {
    const uint MIXED_FOURS = MAX(MIN(MIXED, MMA_N) / 4, 1);
    vec4 sum = vec4(0);
    UNROLLED(i, MIXED_FOURS) {
        vec4 other = floats[slot_of(query) * SCORE_STRIDE + j - j % MIXED_FOURS + i];
        sum += bitCount(i & j) % 2 != 0 ? -other : other;
    }
    return mix_four(sum);
}

void pass_through_floats(Accumulators m) {
    subgroup_sync();
    coopMatStore(m, floats, own_slot() * SCORE_STRIDE, SCORE_STRIDE, BY_ROW);
    subgroup_sync();
}

void emit_accumulators(uint splits) {
    lane = gl_SubgroupInvocationID;
    if (QUANTIZED) mix_matrices();
    Accumulators totals = Accumulators(0);
    UNROLLED(i, totals.length()) {
        if (SPLIT == 1 && in_same_row(i) == i) totals[i] = plain_totals[i];
    }
    pass_through_floats(totals);
    UNROLLED(i, LANE_QUERIES) {
        for (uint j = lane_part(); j < MMA_N / 4; j += QUERY_LANES)
            total[i] += dot(floats[slot_of(lane_query(i)) * SCORE_STRIDE + j], vec4(1));
        [[unroll]] for (uint mask = MMA_M; mask < SUBGROUP; mask *= 2) total[i] +=
            subgroupShuffleXor(total[i], mask);
    }
    UNROLLED(n, OWN_VALUES / MMA_N) {
        pass_through_floats(acc[n]);
        UNROLLED(i, LANE_QUERIES) {
            uint query = lane_query(i);
            for (uint j = lane_part(); j < MMA_N / 4; j += QUERY_LANES) {
                uint four = (sharer() * OWN_VALUES + n * MMA_N) / 4 + j;
                vec4 sum = QUANTIZED ? flip(mixed_sum(query, j), slice() * VALUE_DIM + 4 * four)
                                     : floats[slot_of(query) * SCORE_STRIDE + j];
                emit(splits, query, four, sum, largest[i], total[i]);
            }
        }
    }
}
