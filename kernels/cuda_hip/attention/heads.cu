// heads.cu: fused QK-norm, RoPE and KV cache write. It norms and rotates q into q_out and k into
// its cache, and stores v. With no KV heads this is a plain ROPE, and with no Q heads a plain
// KV_WRITE. A warp takes up to BATCH heads of one kind for the token blockIdx.x, so that it finds
// the angles once.
#include "heads.cuh"

constexpr int Q_WARPS = ceil_div(Q_HEADS, BATCH), KV_WARPS = ceil_div(KV_HEADS, BATCH);

KERNEL(1)
heads(PARAMETERS(HEADS_ARGUMENTS)) {
    begin_kernel();
    int token = blockIdx.x, job = blockIdx.y * WARPS + warp_id();
    if (token >= *n_rows || job >= Q_WARPS + (LATENT ? 1 : 2) * KV_WARPS) return;
    bool is_q = job < Q_WARPS, is_v = job >= Q_WARPS + KV_WARPS;
    int n_heads = is_q ? Q_HEADS : KV_HEADS;
    int first = BATCH * (is_q ? job : job - Q_WARPS - (is_v ? KV_WARPS : 0));
    u64 row = (u64)token * n_heads * HEAD_DIM;

    float2 x[BATCH][HeadTransform::PAIRS];
    UNROLL for (int i = 0; i < BATCH; i++) {
        const float *src = is_q ? q : is_v ? v : k;
        HeadTransform::load(x[i], src + row + min(first + i, n_heads - 1) * HEAD_DIM);
    }
    HeadTransform transform;
    transform.set_weight(is_q ? q_norm : is_v ? nullptr : k_norm);
    transform.set_position(is_v ? nullptr : frequencies, token,
                           ROTATED ? load_fresh(positions + token) : 0);
    int cell = is_q ? 0 : load_fresh(cells + token);

    UNROLL for (int i = 0; i < BATCH; i++) {
        int head = first + i;
        if (head >= n_heads) break;
        if (is_q) {
            transform.apply(x[i], Q_NORM, [&](int at, float value) {
                if (at < HEAD_DIM) q_out[row + head * HEAD_DIM + at] = value;
            });
        } else if constexpr (QUANTIZED) {
            __shared__ float4 staged[WARPS][PADDED_DIM / 4];
            WarpHead<PADDED_DIM> rotated = transform.apply_and_rotate(x[i], is_v ? V_NORM : K_NORM,
                                                                      (float *)staged[warp_id()]);
            int page = cell / PAGE_LENGTH, offset = cell % PAGE_LENGTH;
            if (is_v)
                rotated.encode(QuantizedCache<V_BITS>::at(v_cache, page, head, offset));
            else
                rotated.encode(QuantizedCache<8>::at(k_cache, page, head, offset));
        } else {
            u16 *dst = (is_v ? v_cache : k_cache) +
                       cache_row(cell / PAGE_LENGTH, head, cell % PAGE_LENGTH);
            transform.apply(x[i], is_v ? V_NORM : K_NORM,
                            [&](int at, float value) { dst[at] = half_bits(value); });
        }
    }
}
