// grouped_jobs.cuh: how the persistent grouped GEMMs share out their work, and their epilogue. A
// job is one entry of group_experts.cu's table, which has some of an expert's tokens, by one block
// of that expert's rows. Constants, besides projection.cuh's: TILES of a warp; COMPACT, for such
// results.
#pragma once
#include "compact_results.cuh"
#include "projection.cuh"

// A job of no tokens ends the series, and one whose expert this launch lacks has SKIPPED.
constexpr int SKIPPED = -1;

struct alignas(16) Job {
    int tokens, expert, row_block;
};

// The largest jobs come first, and the blocks take them forwards and backwards in turn.
DEVICE u32 job_index(u32 round) {
    return round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
}

// Returns the row of the packed input that a choice multiplies.
DEVICE u32 input_row(u32 choice) {
    return CHOICE_INPUTS ? choice : choice / CHOICES;
}

// This is a warp's epilogue. The job is sure to have its first SURE groups. Its last is padded with
// copies of one of its tokens, which store the same results.
template <int SURE, int BLOCK_TILES, int USED>
DEVICE void store_job(Part part, float (&acc)[TILES][USED][4], Job job, const int *all_choices,
                      const float *all_factors) {
    static_assert(!::COMPACT || (TILES == 2 && ROWS_0 % 32 == 0), "a lane's four are not whole");
    int first_row = (job.row_block * BLOCK_TILES + uniform(warp_id()) * TILES) * 16;
    if (ROWS_0 % (16 * BLOCK_TILES) != 0 && first_row >= ROWS_0) return;
    uint2 *own_four = (uint2 *)part.result + first_row / 4 + lane_id() / 4;
    first_row += lane_id() / 4 * 2;
    part.select_terms(job.expert);
    part.load_scales();
    float2 addend[TILES];
    UNROLL for (int i = 0; i < TILES; i++) addend[i] =
        part.addend(0, min(first_row + 16 * i, (ROWS_0 - 1) & ~1));
    auto store = [&](int n, int which, u32 choice, float factor) {
        float2 v[TILES];
        UNROLL for (int i = 0; i < TILES; i++) {
            int row = first_row + 16 * i;
            v[i] = make_float2(acc[i][n][which], acc[i][n][2 + which]);
            if (::COMPACT)
                v[i] = part.affine(v[i], factor, addend[i]);
            else if (ROWS_0 % (16 * TILES) == 0 || row < ROWS_0)
                part.store(choice, row, v[i], factor, addend[i]);
        }
        if (::COMPACT)
            own_four[(u64)choice * (ROWS_0 / 4)] =
                compact(make_float4(v[0].x, v[0].y, v[TILES - 1].x, v[TILES - 1].y));
    };
    UNROLL for (int n = 0; n < USED; n++) {
        if (n >= SURE && 8 * n >= job.tokens) break;
        uint2 choices = ((const uint2 *)all_choices)[4 * n + lane_id() % 4];
        float2 factors = ((const float2 *)all_factors)[4 * n + lane_id() % 4];
        UNROLL for (int i = 0; i < TILES; i++) settle(acc[i][n]);
        store(n, 0, choices.x, factors.x);
        store(n, 1, choices.y, factors.y);
    }
}
