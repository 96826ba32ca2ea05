// delta_scan.cu: the second stage of the chunked delta rule on tensor cores, as in delta.cuh. It
// walks a long span's chunks. blockIdx is (16 value columns for each warp that multiplies, head,
// span). A warp keeps its columns of the state as the rows of its accumulators, where lane 4g + t
// has columns 2g and 2g + 1, and so every product's result is laid out as the next one's left
// operand. The block's last LOADERS threads do all of a chunk's loads and stores, since each chunk
// waits for the one before, and so the other warps' time is the kernel's.
// Constants, besides delta.cuh's: LOADERS; STAGES; GLU, 1 plus an activation, to gate a scan's
// result.
#include "delta.cuh"

constexpr int KEY_TILES = HEAD_DIM / 8, ROW_TILES = CHUNK_ROWS / 8, BLOCK_COLUMNS = MMA_THREADS / 2;
// A column is scaled so that its values and its state are under 2^6. Then no w overflows f16.
constexpr int SCALED_EXPONENT = 5;

struct Stage {
    VectorLine vectors[CHUNK_ROWS];
    PairLine pairs[CHUNK_ROWS];
    float values[CHUNK_ROWS][BLOCK_COLUMNS + 4]; // which the results replace
};
static_assert(STAGES * sizeof(Stage) <= SHARED_BYTES, "the host's size is wrong");

// These have a number for each of the lane's two columns and each of its rows of a chunk.
typedef float Rows[ROW_TILES][4];

DEVICE int row_of(int tile, int i) {
    return 8 * tile + lane_id() % 4 * 2 + i % 2;
}

template <class Factor> DEVICE Operand rounded(const float (*tiles)[4], int step, Factor factor) {
    u32 a[4];
    UNROLL for (int i = 0; i < 4; i++) {
        int tile = 2 * step + i / 2, at = i % 2 * 2;
        a[i] =
            h2_pack(tiles[tile][at] * factor(tile, at), tiles[tile][at + 1] * factor(tile, at + 1));
    }
    return operand_of(a);
}

// Adds x times the transpose of a lower triangle, which starts at that column of the lines.
DEVICE void add_triangle(Rows &sum, const Rows &x, const Stage &s, int column) {
    UNROLL for (int step = 0; step < CHUNK_ROWS / 16; step++) {
        Operand a = rounded(x, step, [](int, int) { return 1.0f; });
        UNROLL for (int n = 2 * step; n < ROW_TILES; n += 2)
            mma_wide(sum[n], sum[n + 1], a, load_right(s.pairs + 8 * n, column + 16 * step));
    }
}

struct State {
    float m[KEY_TILES][4] = {};
    float inverse[2] = {1, 1}; // restores each column's scale

    // Returns the power of two that suits a column in this chunk.
    DEVICE float choose_scale(int column, const Rows &values) const {
        float held[2] = {}, largest = 0;
        UNROLL for (int n = 0; n < 2 * KEY_TILES; n++) held[n % 2] =
            fmaxf(held[n % 2], fabsf(m[n / 2][2 * column + n % 2]));
        UNROLL for (int n = 0; n < 2 * ROW_TILES; n++) largest =
            fmaxf(largest, fabsf(values[n / 2][2 * column + n % 2]));
        largest =
            warp_reduce<1, 4>(fmaxf(largest, fmaxf(held[0], held[1]) * inverse[column]), Max());
        int exponent = min(max((int)(__float_as_uint(largest) >> 23), 127 - 50), 127 + 70);
        return __uint_as_float((2 * 127 + SCALED_EXPONENT - exponent) << 23);
    }

    // Turns the chunk's values into its results.
    DEVICE void advance(const Stage &s, Rows &values) {
        UNROLL for (int i = 0; IS_SCAN && i < 4 * ROW_TILES; i++) values[i / 4][i % 4] *=
            gains_in(s.pairs[row_of(i / 4, i)]).value;
        float scale[2], change[2];
        UNROLL for (int c = 0; c < 2; c++) {
            scale[c] = choose_scale(c, values);
            change[c] = scale[c] * inverse[c];
            inverse[c] = __uint_as_float((2 * 127 << 23) - __float_as_uint(scale[c]));
        }
        Rows u = {}, y = {}, w = {}, until_end;
        UNROLL for (int step = 0; step < HEAD_DIM / 16; step++) {
            Operand a = rounded(m, step, [&](int, int i) { return change[i / 2]; });
            UNROLL for (int n = 0; n < ROW_TILES; n += 2) {
                if (!IS_SCAN) mma_wide(u[n], u[n + 1], a, load_right(s.vectors + 8 * n, 16 * step));
                mma_wide(y[n], y[n + 1], a, load_right(s.vectors + 8 * n, HEAD_DIM + 16 * step));
            }
        }
        float whole = decays_in(s.pairs[0]).whole;
        UNROLL for (int i = 0; i < 4 * KEY_TILES; i++) m[i / 4][i % 4] *= whole * change[i % 4 / 2];
        UNROLL for (int n = 0; n < ROW_TILES; n++) {
            UNROLL for (int i = 0; i < 4; i++) {
                Decays decays = decays_in(s.pairs[row_of(n, i)]);
                if (IS_SCAN)
                    w[n][i] = values[n][i] * scale[i / 2];
                else
                    u[n][i] = values[n][i] * scale[i / 2] - decays.since_start * u[n][i];
                y[n][i] *= decays.since_start;
                until_end[n][i] = decays.until_end;
            }
        }
        if (!IS_SCAN) add_triangle(w, u, s, 0);
        UNROLL for (int step = 0; step < CHUNK_ROWS / 16; step++) {
            Operand a = rounded(w, step, [&](int n, int i) { return until_end[n][i]; });
            UNROLL for (int n = 0; n < KEY_TILES; n += 2)
                mma_wide(m[n], m[n + 1], a, load_right_transposed(s.vectors + 16 * step, 8 * n));
        }
        add_triangle(y, w, s, CHUNK_ROWS);
        UNROLL for (int i = 0; i < 4 * ROW_TILES; i++) values[i / 4][i % 4] =
            y[i / 4][i % 4] *
            (inverse[i % 4 / 2] *
             (IS_SCAN ? gains_in(s.pairs[row_of(i / 4, i)]).result : rsqrtf(HEAD_DIM)));
    }
};

// Rows past the span's end become zeros, which change nothing.
struct Loader {
    static constexpr int ACROSS = BLOCK_COLUMNS / 4, DOWN = ::LOADERS / ACROSS,
                         FOURS = CHUNK_ROWS / DOWN;
    const VectorLine *vectors;
    const PairLine *pairs;
    const float *qkv, *gate;
    float *result;
    int end;
    float4 gates[FOURS];

    static DEVICE int id() {
        return thread_id() - MMA_THREADS;
    }
    static DEVICE int row(int i) {
        return i * DOWN + (u32)id() / ACROSS;
    }
    static DEVICE float *place(Stage &s, int i) {
        return s.values[row(i)] + (u32)id() % ACROSS * 4;
    }
    static DEVICE int column() {
        return blockIdx.x * BLOCK_COLUMNS + (u32)id() % ACROSS * 4;
    }
    DEVICE bool has(int start, int i) const {
        return start + row(i) < end && (VALUE_DIM % BLOCK_COLUMNS == 0 || column() < VALUE_DIM);
    }
    static DEVICE u64 result_at(int start, int i) {
        return ((u64)(start + row(i)) * HEADS + blockIdx.y) * VALUE_DIM + column();
    }

    template <class Line>
    static DEVICE void fetch_lines(Line (&to)[CHUNK_ROWS], const Line *from, int count) {
        constexpr int EACH = sizeof(Line) / 16, ALL = CHUNK_ROWS * EACH;
        UNROLL for (int i = 0; i < ceil_div(ALL, ::LOADERS); i++) {
            int item = i * ::LOADERS + id();
            bool exists = item < count * EACH;
            if ((i + 1) * ::LOADERS <= ALL || item < ALL)
                copy_async((uint4 *)to + item, (const uint4 *)from + (exists ? item : 0), exists);
        }
    }

    DEVICE void fetch(Stage &s, int start) const {
        if (start < end) {
            UNROLL for (int i = 0; i < FOURS; i++) {
                u64 at = (u64)(start + row(i)) * WIDTH + FIRST_VALUE + blockIdx.y * VALUE_DIM;
                copy_async(place(s, i), qkv + (has(start, i) ? at + column() : 0), has(start, i));
            }
            fetch_lines(s.vectors, vectors + start, end - start);
            fetch_lines(s.pairs, pairs + start, end - start);
        }
        copy_commit();
    }

    DEVICE void load_gates(int start) {
        UNROLL for (int i = 0; GLU && i < FOURS; i++) {
            if (has(start, i)) gates[i] = load_fresh((const float4 *)(gate + result_at(start, i)));
        }
    }

    // A thread stores the results in whose place it fetches values.
    DEVICE void store(Stage &s, int start) const {
        UNROLL for (int i = 0; i < FOURS; i++) {
            float4 y = *(const float4 *)place(s, i), g = gates[i];
            if (GLU)
                y = make_float4(glu<GLU - 1>(g.x, y.x), glu<GLU - 1>(g.y, y.y),
                                glu<GLU - 1>(g.z, y.z), glu<GLU - 1>(g.w, y.w));
            if (has(start, i)) *(float4 *)(result + result_at(start, i)) = y;
        }
        warp_sync();
    }
};

DEVICE void take_chunk(State &own, Stage &s, float skip) {
    auto place = [&](int i) {
        return (float2 *)(s.values[row_of(i / 2, i)] + warp_id() * 16) + lane_id() / 4;
    };
    Rows values;
    UNROLL for (int i = 0; i < 2 * ROW_TILES; i++) {
        float2 given = *place(i);
        values[i / 2][i % 2] = given.x, values[i / 2][2 + i % 2] = given.y;
    }
    own.advance(s, values);
    UNROLL for (int i = 0; i < 2 * ROW_TILES; i++) {
        float2 y = make_float2(values[i / 2][i % 2], values[i / 2][2 + i % 2]);
        if (IS_SCAN) {
            float direct = skip + gains_in(s.pairs[row_of(i / 2, i)]).direct;
            y = make_float2(y.x + direct * place(i)->x, y.y + direct * place(i)->y);
        }
        *place(i) = y;
    }
}

KERNEL(1)
delta_scan(PARAMETERS(DELTA_SCAN_ARGUMENTS)) {
    begin_kernel();
    if (blockIdx.z >= *n_spans || spans[blockIdx.z].rows <= LONGEST_SHORT_SPAN) return;
    Stage *stages = (Stage *)shared_memory();
    u64 rows = *n_rows;
    int head = blockIdx.y, first = spans[blockIdx.z].first_row,
        end = first + spans[blockIdx.z].rows;
    bool loads = uniform(thread_id()) >= MMA_THREADS;
    int column = blockIdx.x * BLOCK_COLUMNS + warp_id() * 16 + lane_id() / 4 * 2;
    bool has_state = !loads && column < VALUE_DIM;
    // A page is [head][value column][key].
    auto pair_in = [&](int page, int i) {
        u64 own = ((u64)page * HEADS + head) * VALUE_DIM + column + i % 2;
        return (float2 *)state + own * (HEAD_DIM / 2) + i / 2 * 4 + lane_id() % 4;
    };

    Loader loader = {(const VectorLine *)vectors + key_head_of(head) * rows,
                     (const PairLine *)pairs + head * rows,
                     qkv,
                     gate,
                     result,
                     end};
    for (int i = 0; loads && i < STAGES - 1; i++) loader.fetch(stages[i], first + i * CHUNK_ROWS);
    State own;
    float skip = IS_SCAN ? skips[head] : 0;
    int from = pages_in[blockIdx.z], to = pages_out[end - 1];
    UNROLL for (int i = 0; i < 2 * KEY_TILES; i++) {
        if (!has_state || from < 0) break;
        float2 pair = load_fresh(pair_in(from, i));
        own.m[i / 2][i % 2 * 2] = pair.x, own.m[i / 2][i % 2 * 2 + 1] = pair.y;
    }
    for (int start = first, stage = 0, last = STAGES - 1;; start += CHUNK_ROWS) {
        if (loads) copy_wait<STAGES - 2>();
        __syncthreads();
        if (loads && start > first) loader.store(stages[last], start - CHUNK_ROWS);
        if (start >= end) break;
        if (loads) {
            loader.fetch(stages[last], start + (STAGES - 1) * CHUNK_ROWS);
            loader.load_gates(start);
        } else {
            take_chunk(own, stages[stage], skip);
        }
        last = stage;
        stage = stage + 1 == STAGES ? 0 : stage + 1;
    }
    UNROLL for (int i = 0; i < 2 * KEY_TILES; i++) {
        if (!has_state || to < 0) break;
        const float *pair = &own.m[i / 2][i % 2 * 2];
        *pair_in(to, i) = make_float2(pair[0] * own.inverse[i % 2], pair[1] * own.inverse[i % 2]);
    }
}
