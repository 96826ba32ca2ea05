// delta_scan.cu: the second stage of the chunked delta rule on tensor cores, as in delta.cuh. It
// walks a long span's chunks. blockIdx is (16 value columns for each warp, head, span). A warp
// keeps its columns of the state as the rows of its accumulators, where lane 4g + t has columns 2g
// and 2g + 1, and so every product's result is laid out as the next one's left operand.
// Constants, besides delta.cuh's: STAGES; GLU, 1 plus an activation, to gate a scan's result.
#include "delta.cuh"

constexpr int KEY_TILES = HEAD_DIM / 8, ROW_TILES = CHUNK_ROWS / 8;
// A column is scaled so that its values and its state are under 2^6. Then no w overflows f16.
constexpr int SCALED_EXPONENT = 5;

struct Stage {
    VectorLine vectors[CHUNK_ROWS];
    PairLine pairs[CHUNK_ROWS];
};
static_assert(STAGES * sizeof(Stage) <= SHARED_BYTES, "the host's size is wrong");

// These have a number for each of the lane's two columns and each of its rows of a chunk.
typedef float Rows[ROW_TILES][4];

DEVICE int row_of(int tile, int i) {
    return 8 * tile + lane_id() % 4 * 2 + i % 2;
}

// Rows from `count` on become zeros, which change nothing.
template <class Line> DEVICE void fetch(Line (&to)[CHUNK_ROWS], const Line *from, int count) {
    constexpr int EACH = sizeof(Line) / 16, ALL = CHUNK_ROWS * EACH;
    UNROLL for (int i = 0; i < ceil_div(ALL, THREADS); i++) {
        int item = i * THREADS + thread_id();
        bool exists = item < count * EACH;
        if (item < ALL)
            copy_async((uint4 *)to + item, (const uint4 *)from + (exists ? item : 0), exists);
    }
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

KERNEL(1)
delta_scan(PARAMETERS(DELTA_SCAN_ARGUMENTS)) {
    begin_kernel();
    if (blockIdx.z >= *n_spans || spans[blockIdx.z].rows <= LONGEST_SHORT_SPAN) return;
    Stage *stages = (Stage *)shared_memory();
    u64 rows = *n_rows;
    int head = blockIdx.y, first = spans[blockIdx.z].first_row,
        end = first + spans[blockIdx.z].rows;
    int column = (blockIdx.x * WARPS + warp_id()) * 16 + lane_id() / 4 * 2;
    bool has_columns = column < VALUE_DIM;
    column = min(column, VALUE_DIM - 2);

    auto fetch_chunk = [&](int stage, int start) {
        if (start < end) {
            fetch(stages[stage].vectors,
                  (const VectorLine *)vectors + key_head_of(head) * rows + start, end - start);
            fetch(stages[stage].pairs, (const PairLine *)pairs + head * rows + start, end - start);
        }
        copy_commit();
    };
    float2 ahead[2 * ROW_TILES];
    auto load_values = [&](int start) {
        UNROLL for (int i = 0; i < 2 * ROW_TILES; i++) {
            u64 row = min(start + row_of(i / 2, i), end - 1);
            ahead[i] = load_fresh(
                (const float2 *)(qkv + row * WIDTH + FIRST_VALUE + head * VALUE_DIM + column));
        }
    };
    // A page is [head][value column][key].
    auto pair_in = [&](int page, int i) {
        u64 own = ((u64)page * HEADS + head) * VALUE_DIM + column + i % 2;
        return (float2 *)state + own * (HEAD_DIM / 2) + i / 2 * 4 + lane_id() % 4;
    };

    UNROLL for (int i = 0; i < STAGES - 1; i++) fetch_chunk(i, first + i * CHUNK_ROWS);
    load_values(first);
    State own;
    float skip = IS_SCAN ? skips[head] : 0;
    int from = pages_in[blockIdx.z], to = pages_out[end - 1];
    UNROLL for (int i = 0; i < 2 * KEY_TILES; i++) {
        float2 pair = from >= 0 ? load_fresh(pair_in(from, i)) : make_float2(0, 0);
        own.m[i / 2][i % 2 * 2] = pair.x, own.m[i / 2][i % 2 * 2 + 1] = pair.y;
    }
    for (int start = first, stage = 0; start < end;
         start += CHUNK_ROWS, stage = (stage + 1) % STAGES) {
        Rows values;
        float2 given[2 * ROW_TILES], gates[2 * ROW_TILES];
        auto result_at = [&](int i) {
            return ((u64)min(start + row_of(i / 2, i), end - 1) * HEADS + head) * VALUE_DIM +
                   column;
        };
        UNROLL for (int i = 0; i < 2 * ROW_TILES; i++) {
            values[i / 2][i % 2] = ahead[i].x, values[i / 2][2 + i % 2] = ahead[i].y;
            given[i] = ahead[i];
            if (GLU) gates[i] = load_fresh((const float2 *)(gate + result_at(i)));
        }
        copy_wait<STAGES - 2>();
        __syncthreads();
        fetch_chunk((stage + STAGES - 1) % STAGES, start + (STAGES - 1) * CHUNK_ROWS);
        load_values(start + CHUNK_ROWS);
        own.advance(stages[stage], values);
        UNROLL for (int i = 0; i < 2 * ROW_TILES; i++) {
            float2 y = make_float2(values[i / 2][i % 2], values[i / 2][2 + i % 2]);
            float direct =
                IS_SCAN ? skip + gains_in(stages[stage].pairs[row_of(i / 2, i)]).direct : 0;
            if (IS_SCAN) y = make_float2(y.x + direct * given[i].x, y.y + direct * given[i].y);
            if (GLU) y = make_float2(glu<GLU - 1>(gates[i].x, y.x), glu<GLU - 1>(gates[i].y, y.y));
            if (has_columns && start + row_of(i / 2, i) < end)
                *(float2 *)(result + result_at(i)) = y;
        }
    }
    UNROLL for (int i = 0; i < 2 * KEY_TILES; i++) {
        const float *pair = &own.m[i / 2][i % 2 * 2];
        if (has_columns && to >= 0)
            *pair_in(to, i) =
                make_float2(pair[0] * own.inverse[i % 2], pair[1] * own.inverse[i % 2]);
    }
}
