#version 460
// heads.comp: fused QK-norm, RoPE and KV cache write. It norms and rotates q into q_out and k into
// its cache, and stores v. With no KV heads this is a plain ROPE, and with no Q heads a plain
// KV_WRITE. A team takes up to BATCH heads of one kind for the token that is the block's x, so that
// it finds the angles once.
#define ARGUMENTS HEADS_ARGUMENTS
#include "heads.glsl"

const uint Q_JOBS = CEIL_DIV(Q_HEADS, BATCH), KV_JOBS = CEIL_DIV(KV_HEADS, BATCH);

shared float staged[QUANTIZED ? TEAMS * PADDED_DIM : 1];

// The whole block must call this together.
void quantize_head(bool is_v) {
    uint first = thread_id() / 32 * PADDED_DIM;
    barrier();
    UNROLLED(i, 2 * PAIRS) staged[first + elements_of(i / 2)[i % 2]] = head[i / 2][i % 2];
    barrier();
    UNROLLED(c, CHUNKS) {
        UNROLLED(e, 4) head_fours[c][e] = has_chunk(c) ? staged[first + 4 * chunk_four(c) + e] : 0;
    }
    rotate_head();
    encode_head(is_v);
}

void main() {
    uint token = gl_WorkGroupID.x, job = gl_WorkGroupID.y * TEAMS + thread_id() / 32;
    if (token >= count_at(n_rows)) return;
    bool is_q = job < Q_JOBS, is_v = job >= Q_JOBS + KV_JOBS;
    uint n_heads = is_q ? Q_HEADS : is_v && LATENT != 0 ? 0 : KV_HEADS, position = 0;
    uint first = BATCH * (is_q ? job : job - Q_JOBS - (is_v ? KV_JOBS : 0));
    if (ROTATED != 0) position = Words(positions).at[token];
    set_transform(is_q ? q_norm : is_v ? 0ul : k_norm, is_v ? 0ul : frequencies, token, position);

    for (uint h = first; h < first + BATCH; h++) {
        Address at = row_at(0ul, token * n_heads + h, 4 * HEAD_DIM);
        if (h < n_heads) load_head((is_q ? q : is_v ? v : k) + at);
        transform_head((is_q ? Q_NORM : is_v ? V_NORM : K_NORM) != 0);
        if (QUANTIZED && (gl_WorkGroupID.y + 1) * TEAMS > Q_JOBS) quantize_head(is_v);
        if (h < n_heads && !is_q) {
            if (QUANTIZED)
                store_codes(is_v ? v_cache : k_cache, is_v ? VALUE_BITS : 8, Words(cells).at[token],
                            h);
            else
                store_head(is_v ? v_cache : k_cache, Words(cells).at[token], h);
        }
        UNROLLED(i, PAIRS) {
            uvec2 elements = elements_of(i);
            if (h < n_heads && is_q && elements.x < HEAD_DIM) {
                OutFloats(q_out + at).at[elements.x] = head[i].x;
                OutFloats(q_out + at).at[elements.y] = head[i].y;
            }
        }
    }
}
