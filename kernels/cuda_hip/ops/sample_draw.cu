// sample_draw.cu: the second stage of sampling. A block finds one row's top-k, top-p and min-p
// thresholds by radix selection, with no sort, and draws its token by the Gumbel-max rule. Sums are
// integers or are made in a fixed order, so a seed repeats. THREADS is 1024.
#include "sample.cuh"

constexpr float WHOLE_MASS = 2147483648.0f; // a probability of 1, in fixed point

// Top-k usually leaves at most this many candidates, which are then compared with each other.
constexpr int FEW = THREADS / 4;
constexpr float WHOLE_WEIGHT = 0x1p31f / FEW;

struct Candidate {
    float logit;
    u32 weight;
    int column;
};

struct Shared {
    float largest[CHUNKS];
    union {
        u32 bins[THREADS];
        Candidate candidates[FEW];
    };
    u32 found_bin, found_above;
};
static_assert(sizeof(Shared) <= SHARED_BYTES, "the host's size is wrong");

// This is the reverse of key_of.
DEVICE float float_of(u32 key) {
    return __uint_as_float(key >> 31 ? key & 0x7fffffffu : ~key);
}

// Returns the sum over the lanes before this one.
template <class T> DEVICE T warp_prefix(T x) {
    UNROLL for (int distance = 1; distance < 32; distance *= 2) {
        T lower = shuffle_up(x, distance);
        if (lane_id() >= distance) x += lower;
    }
    x = shuffle_up(x, 1);
    return lane_id() ? x : 0;
}

template <class T> DEVICE T block_prefix(T x) {
    __shared__ T of_warp[WARPS];
    T before = warp_prefix(x);
    __syncthreads();
    if (lane_id() == 31) of_warp[warp_id()] = before + x;
    __syncthreads();
    return before + warp_reduce(lane_id() < warp_id() ? of_warp[lane_id()] : (T)0, Sum());
}

struct One {
    DEVICE u32 operator()(float) const {
        return 1;
    }
};

DEVICE bool uses_top_k(const Controls &c) {
    return c.top_k >= 1 && c.top_k < VOCABULARY;
}

struct Row {
    Shared &s;
    const float4 *logits;
    float largest;

    DEVICE void load(float (&x)[4], int chunk) const {
        float4 v = logits[chunk * 32 + lane_id()];
        x[0] = v.x, x[1] = v.y, x[2] = v.z, x[3] = v.w;
    }

    // A warp calls visit(chunk, its four logits) for each chunk that reaches the floor.
    template <class Visit> DEVICE void each_chunk(float floor, Visit visit) const {
        for (int first = warp_id(); first < CHUNKS; first += THREADS) {
            int mine = first + lane_id() * WARPS;
            for (u32 live = warp_ballot(mine < CHUNKS && s.largest[mine] >= floor); live;
                 live &= live - 1) {
                int chunk = first + (__ffs(live) - 1) * WARPS;
                float x[4];
                load(x, chunk);
                visit(chunk, x);
            }
        }
    }

    // Returns the highest threshold at which the logits that reach it hold `needed` of `amount`, or
    // the floor if none above that does. With `maxima`, only each chunk's largest logit counts,
    // and the result may be a little lower.
    // Each pass narrows the range of keys to one of 1024 bins.
    template <class Amount>
    DEVICE float threshold(float floor, u32 needed, bool maxima, Amount amount) const {
        u32 low = key_of(floor), high = key_of(largest);
        for (int pass = 0; low < high && !(maxima && pass == 2); pass++) {
            int shift = max(0, 22 - __clz(high - low));
            s.bins[thread_id()] = 0;
            __syncthreads();
            if (thread_id() == 0) s.found_bin = ~0u;
            auto count = [&](float x) {
                u32 key = key_of(x);
                if (key >= low && key <= high) atomicAdd(&s.bins[(high - key) >> shift], amount(x));
            };
            if (maxima) {
                for (int chunk = thread_id(); chunk < CHUNKS; chunk += THREADS)
                    count(s.largest[chunk]);
            } else {
                each_chunk(float_of(low), [&](int, const float(&x)[4]) {
                    UNROLL for (int i = 0; i < 4; i++) count(x[i]);
                });
            }
            __syncthreads();
            u32 held = s.bins[thread_id()], above = block_prefix(held);
            if (above < needed && above + held >= needed)
                s.found_bin = thread_id(), s.found_above = above;
            __syncthreads();
            if (s.found_bin == ~0u) break;
            needed -= s.found_above;
            high -= s.found_bin << shift;
            low = high - min(high - low, (1u << shift) - 1);
        }
        return float_of(low);
    }

    // Returns the weight of the logits that reach the floor.
    DEVICE float weigh(float floor, const ChunkSummary *summaries) const {
        float sum = 0;
        if (floor == -INFINITE) {
            for (int chunk = thread_id(); chunk < CHUNKS; chunk += THREADS)
                sum += summaries[chunk].mass * weight_of(s.largest[chunk], largest);
        } else {
            each_chunk(floor, [&](int, const float(&x)[4]) {
                UNROLL for (int i = 0; i < 4; i++) sum +=
                    x[i] >= floor ? weight_of(x[i], largest) : 0;
            });
        }
        return block_reduce(sum, Sum());
    }

    // Returns the lowest logit that top-k, top-p and min-p keep, which is not below the floor.
    DEVICE float filter(const Controls &c, float floor, const ChunkSummary *summaries) const {
        if (uses_top_k(c)) floor = threshold(floor, c.top_k, false, One());
        if (c.top_p < 1) {
            float mass = weigh(floor, summaries), unit = WHOLE_MASS / mass;
            // All the tokens below this bound cannot together hold 1 - top_p.
            float bound = largest + logf(0.5f * (1 - c.top_p) * mass / VOCABULARY);
            floor =
                threshold(fminf(fmaxf(floor, bound), largest), fmaxf(1, c.top_p * WHOLE_MASS),
                          false, [&](float x) { return (u32)rintf(weight_of(x, largest) * unit); });
        }
        return fmaxf(floor, min_p_floor(c));
    }

    DEVICE float min_p_floor(const Controls &c) const {
        return c.min_p > 0 ? largest + logf(fminf(c.min_p, 1)) : -INFINITE;
    }

    // Lists the finite logits that reach the floor, as far as they fit, and returns their number.
    DEVICE u32 list_candidates(float floor) const {
        __shared__ u32 count;
        if (thread_id() == 0) count = 0;
        __syncthreads();
        floor = fmaxf(floor, -0x1.fffffep127f);
        each_chunk(floor, [&](int chunk, const float(&x)[4]) {
            UNROLL for (int i = 0; i < 4; i++) {
                u32 at = x[i] >= floor ? atomicAdd(&count, 1u) : FEW;
                if (at < FEW)
                    s.candidates[at] = {x[i], (u32)rintf(weight_of(x[i], largest) * WHOLE_WEIGHT),
                                        chunk * CHUNK + 4 * lane_id() + i};
            }
        });
        __syncthreads();
        return count;
    }

    // A thread takes a candidate, and keeps it by the number and the weight of those above it.
    DEVICE Draw draw_candidate(u32 n, const Noise &noise) const {
        const Controls &c = noise.c;
        bool has_one = thread_id() < n;
        Candidate own = s.candidates[has_one ? thread_id() : 0];
        u32 rank = 0, above = 0;
        _Pragma("unroll 4") for (u32 i = 0; has_one && i < n; i++) {
            if (s.candidates[i].logit > own.logit) rank++, above += s.candidates[i].weight;
        }
        bool kept = has_one && rank < (u32)c.top_k;
        u32 mass = block_reduce(kept ? own.weight : 0, Sum());
        if (c.top_p < 1 && above >= fmaxf(1, c.top_p * mass)) kept = false;
        if (!kept || own.logit < min_p_floor(c)) return {-INFINITE, VOCABULARY};
        return noise.draw(own.logit, largest, own.column);
    }

    // With no floor, the first stage has drawn within each chunk.
    DEVICE Draw draw_above(float floor, const Noise &noise, const ChunkSummary *summaries) const {
        Draw best = {-INFINITE, VOCABULARY};
        if (floor == -INFINITE) {
            for (int chunk = thread_id(); chunk < CHUNKS; chunk += THREADS) {
                Draw own = summaries[chunk].best;
                own.score += noise.tempered(s.largest[chunk], largest);
                best = better(best, own);
            }
        } else {
            each_chunk(floor, [&](int chunk, const float(&x)[4]) {
                UNROLL for (int i = 0; i < 4; i++) {
                    if (x[i] >= floor)
                        best = better(best,
                                      noise.draw(x[i], largest, chunk * CHUNK + 4 * lane_id() + i));
                }
            });
        }
        return best;
    }

    // Returns the best of the thread's own draws.
    DEVICE Draw draw(const Noise &noise, const ChunkSummary *summaries) const {
        const Controls &c = noise.c;
        float floor = -INFINITE;
        if (c.temperature > 0 && uses_top_k(c)) {
            floor = threshold(floor, c.top_k, true, One());
            u32 n = c.top_k <= FEW ? list_candidates(floor) : ~0u;
            if (n <= FEW) return draw_candidate(n, noise);
        }
        if (c.temperature > 0) floor = filter(c, floor, summaries);
        return draw_above(floor, noise, summaries);
    }
};

KERNEL(1)
sample_draw(PARAMETERS(SAMPLE_DRAW_ARGUMENTS)) {
    begin_kernel();
    int row = blockIdx.x;
    if (row >= *n_rows) return;
    Shared &s = *(Shared *)shared_memory();
    Controls c = controls[row];
    summaries += (u64)row * CHUNKS;
    float largest = -INFINITE;
    for (int chunk = thread_id(); chunk < CHUNKS; chunk += THREADS) {
        s.largest[chunk] = summaries[chunk].largest;
        largest = fmaxf(largest, s.largest[chunk]);
    }
    Row r = {s, edited + (u64)row * CHUNKS * 32, block_reduce(largest, Max())};
    if (fabsf(r.largest) == INFINITE) {
        if (thread_id() == 0) result[row] = -1;
        return;
    }
    const Noise noise = {c, ids};
    Draw best = r.draw(noise, summaries);
    float top = block_reduce(best.score, Max());
    int column = -block_reduce(best.score == top ? -best.column : -VOCABULARY, Max());
    if (thread_id() == 0) result[row] = noise.token(column);
}
