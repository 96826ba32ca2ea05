/* grouped_geometry.c: the tile sizes and pipeline stages of the persistent grouped GEMM. */
#include "geometry.h"

enum { RESERVED_BYTES = 1024, JOB_BYTES = 16, TOKEN_DETAIL_BYTES = 8 };

static bool fit(const zn_gpu_target *t, const zn_grouped_family *family,
                const zn_gpu_gemm_problem *p, zn_grouped_shape s, zn_gpu_gemm_shape *shape) {
    uint32_t tokens = s.groups * GROUP_TOKENS, tiles = s.tiles * s.warps, resident = s.resident;
    uint32_t stage_bytes = tokens * (zn_gpu_input_unit_bytes(family->input) + TOKEN_DETAIL_BYTES) +
                           tiles * p->footprint + JOB_BYTES;
    uint32_t room = (t->block_shared_bytes + RESERVED_BYTES) / resident - RESERVED_BYTES;
    uint32_t stages = (uint32_t)zn_min(room / stage_bytes,
                                       zn_max(zn_min(t->tuning.gemm_stages, family->stages), 2));
    /* A thread holds its accumulators and a unit of its tiles. */
    uint32_t registers = s.tiles * (4 * s.groups + (uint32_t)zn_min(p->footprint / 128, 17)) +
                         family->other_registers;
    if (stages < 2 || registers > zn_min(2048 / (s.warps * resident), 255)) return false;
    *shape = (zn_gpu_gemm_shape){.spec = {.id = ZN_GPU_GROUPED_GEMM,
                                          .threads = 32 * s.warps,
                                          .shared_bytes = stages * stage_bytes},
                                 .input = family->input,
                                 .tiles = tiles,
                                 .tokens = tokens,
                                 .resident = resident,
                                 .can_compact = s.tiles == 2};
    zn_gpu_spec_add(&shape->spec, "TILES", s.tiles);
    zn_gpu_spec_add(&shape->spec, "GROUPS", s.groups);
    zn_gpu_spec_add(&shape->spec, "RESIDENT", resident);
    zn_gpu_spec_add(&shape->spec, "STAGES", stages);
    zn_gpu_spec_add(&shape->spec, "FOOTPRINT_BYTES", p->footprint);
    zn_gpu_spec_add(&shape->spec, "INT8", family->input == ZN_GPU_INPUT_INT8);
    return true;
}

bool zn_fit_grouped(const zn_gpu_target *t, const zn_grouped_family *family,
                    const zn_gpu_gemm_problem *p, zn_gpu_gemm_shape *shape) {
    uint32_t forced = t->tuning.grouped_shape;
    if (forced > 0 && forced <= family->n_shapes &&
        fit(t, family, p, family->shapes[forced - 1], shape))
        return true;
    for (const zn_grouped_shape *s = family->shapes; s < family->shapes + family->n_shapes; s++)
        if (p->tokens >= s->least_tokens && fit(t, family, p, *s, shape)) return true;
    return false;
}
