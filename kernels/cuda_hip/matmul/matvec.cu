// matvec.cu: the quantized matrix-vector kernel (GEMV) for decoding a few tokens, where the time
// goes in reading weights. A block takes a range of tiles. SPLIT warps share a tile's columns, so
// the block does WARPS / SPLIT tiles a round. With experts, blockIdx.y and z are a choice and a
// token, whose matvec is done alone.
// Constants, besides projection.cuh's: TOKENS (1, 2, 4 or 8), SPLIT, RING_BYTES for each warp;
// GRID_BYTES; PHASES, the equal parts in which a long input with no norm passes through shared
// memory.
#if AMD
#include "matvec_dot.cuh"
#else
#include "matvec_ring.cuh"
#endif
#include "projection.cuh"

template <class F>
DEVICE void project(const Part &part, const int *n_rows, const float *x, const float *norm_weight,
                    float epsilon, const float *gates) {
    Shared &s = *(Shared *)(shared_memory() + ::GRID_BYTES);
    int first_tile = part.tiles() * part.block / part.blocks;
    int end_tile = part.tiles() * (part.block + 1) / part.blocks;
    int warp = uniform(warp_id()), own_tile = warp / SPLIT, split = warp % SPLIT;

    Stream<F> stream;
    stream.tile = part.weights + (u64)(first_tile + own_tile) * Layout<F>::tile_bytes(UNITS);
    stream.tiles_left = end_tile - first_tile - own_tile;
    stream.unit = stream.first_unit = HELD * split / SPLIT;
    stream.end_unit = HELD * (split + 1) / SPLIT;
    stream.start(s.ring[warp]);
    int n_tokens = TOKENS == 1 ? 1 : *n_rows;
    Input input = {x, norm_weight, gates, n_tokens, Gating(norm_weight, epsilon)};
    input.load_weights();
    copy_grid<F>();

    await_previous();
    input.convert(s, 0);

    // The first threads each finish two rows of one token in every round.
    static_assert(TILES_A_ROUND * TOKENS * 8 <= THREADS, "too few threads to finish a round");
    int pair = thread_id() % 8, token = thread_id() / 8 % TOKENS,
        finished_tile = thread_id() / 8 / TOKENS;
    bool finishes = finished_tile < TILES_A_ROUND && token < n_tokens;
    float norm = finishes ? input.norm(s, token, epsilon) : 1;

    for (int tile = first_tile, side = 0; tile < end_tile; tile += TILES_A_ROUND, side ^= 1) {
        int row = (tile + finished_tile) * 16 + 2 * pair;
        bool stores = finishes && tile + finished_tile < end_tile && row < part.rows;
        float2 addend = stores ? part.addend(token, row) : make_float2(0, 0);
        Accumulators sum = {};
        for (int phase = 0; phase < PHASES; phase++) {
            if (phase > 0) __syncthreads();
            if (PHASES > 1 && (phase > 0 || tile > first_tile)) input.convert(s, phase);
            if (tile + own_tile < end_tile) multiply(s, stream, phase, sum);
        }
        share_accumulators(sum, s.partial[side][warp_id()]);
        __syncthreads();
        if (stores)
            part.store(token, row, sum_partials(s, side, finished_tile, token, pair), norm, addend);
    }
}

// Two blocks fit on a multiprocessor, so that the next one can start beside this one.
KERNEL(2)
matvec(PARAMETERS(MATVEC_ARGUMENTS MATMUL_EXTRAS)) {
    release_next();
    int block = blockIdx.x;
    Part part = PART_OF(block);
    if (CHOICES) {
        await_previous();
        int token = blockIdx.z, choice = token * CHOICES + blockIdx.y;
        if (token >= *n_rows ||
            !part.select(load_fresh(expert_ids + choice), expert_slots, first_expert, n_experts))
            return;
        part.result += part.index(choice, 0) / (GLU ? 2 : 1);
        x += (u64)(CHOICE_INPUTS ? choice : token) * COLUMNS;
    }
    part.load_scales();
    WITH_FORMAT(project, part, n_rows, x, norm_weight, epsilon, input_gates);
}
