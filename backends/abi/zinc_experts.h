/* zinc_experts.h: the optional module extension for an expert cache. The device keeps the experts
 * that are used most, and the host's CPU computes the others. Routing is never changed by it.
 * Growth and threads are as in zinc_module.h. */
#ifndef ZINC_EXPERTS_H
#define ZINC_EXPERTS_H

#include "zinc_module.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What zn_module.extension is asked for. */
#define ZN_EXPERTS_EXTENSION "experts"

/* ---- What the host offers ---- */

/* An expert's matrices must each have a multiple of this many rows, with no gaps between them. */
enum { ZN_EXPERT_ROW_MULTIPLE = 32 };

/* These are the weights of a MOE_MATMUL. The matrix may be a copy, with its own data and bands. */
typedef struct zn_expert_matrix {
    const zn_value_desc *weights;
    const float *bias, *scales; /* or NULL */
} zn_expert_matrix;

/* Row `row` of x goes through that expert, to row `place` of y. */
typedef struct zn_expert_choice {
    uint32_t expert, row, place;
} zn_expert_choice;

/* A job is some choices of one feed-forward block: a GLU of gate and up, or an ACTIVATE of up, and
 * then down. It is fastest if the choices of an expert are neighbours. */
typedef struct zn_expert_job {
    uint32_t size;
    uint32_t n_experts;
    zn_expert_matrix gate, up, down; /* with an ACTIVATE, gate is all NULL */
    const zn_node *activation;
    uint32_t normalizes; /* 1 if each row of x first goes through a NORM, with these two */
    float epsilon;
    const float *norm_weight; /* or NULL */
    const zn_expert_choice *choices;
    const float *x;
    float *y;
    uint32_t n_choices;
    uint32_t
        is_interleaved; /* 1 if the matrices are as the description's `interleave` wrote them */
} zn_expert_job;
#define ZN_EXPERT_JOB_SIZE ZN_END_OF(zn_expert_job, is_interleaved)

/* A program's description points to this if any of its values is ZN_VALUE_CACHED. */
typedef struct zn_expert_cache_desc {
    uint32_t size;
    /* 1 if the module may keep a copy of the cached matrices in host memory, as for faster
     * transfers, and report them to weights_copied. Otherwise it reads them where they are. */
    uint32_t may_copy;
    uint64_t bytes; /* of the device's memory, for experts. There is always room for a few */
    /* Returns when the job is done. One thread at a time may call it, at any time while the program
     * exists. It is NULL in a dry run. */
    void (*compute)(void *worker, const zn_expert_job *job);
    void *worker;
    uint32_t threads; /* that share a job, the caller's included */
    /* The first gives the layout in which `compute` is fastest for a type. The second writes so
     * many rows of one expert in that layout, a multiple of ZN_EXPERT_ROW_MULTIPLE, from `rows` in
     * GGUF's. Any threads may call them, and both are NULL in a dry run. */
    zn_interleaving (*layout)(void *worker, uint32_t type);
    void (*interleave)(void *worker, const zn_value_desc *matrix, const void *rows, uint32_t count,
                       uint8_t *dst);
} zn_expert_cache_desc;
#define ZN_EXPERT_CACHE_DESC_SIZE ZN_END_OF(zn_expert_cache_desc, interleave)

/* ---- What the module offers ---- */

/* The counts are for the program's life so far, and may lack its latest runs. The caller zeroes it.
 * A use is one token's choice of one expert. */
typedef struct zn_expert_stats {
    uint32_t size;
    uint32_t runs_ahead; /* 1 if submit returns at once from a run of a few rows */
    uint64_t uses, hits; /* a hit found its expert on the device, with no upload for its sake */
    uint64_t cpu_uses;   /* the misses that the CPU computed; the others' experts were uploaded */
    uint64_t cpu_bytes, cpu_nanoseconds; /* the weights that it read for them, and its time */
    uint64_t uploads, upload_bytes;      /* since loading */
    uint64_t bus_bytes_per_second;       /* as measured while loading; 0 if that was too short */
} zn_expert_stats;
#define ZN_EXPERT_STATS_SIZE ZN_END_OF(zn_expert_stats, bus_bytes_per_second)

/* Both functions take any program of the module, with a cache or not. */
typedef struct zn_experts_extension {
    uint32_t size;
    uint32_t reserved;
    void (*read_stats)(zn_program *program, zn_expert_stats *stats);
    /* The device waits for the CPU only until a deadline, and then takes NaN for its results. This
     * fails if that has happened since the last call. The host calls it after each wait. */
    zn_status (*check)(zn_program *program, zn_error *err);
} zn_experts_extension;
#define ZN_EXPERTS_EXTENSION_SIZE ZN_END_OF(zn_experts_extension, check)

/* Not part of the binary interface. NULL if the module has none. */
static inline const zn_experts_extension *zn_module_experts(const zn_module *module) {
    if (!ZN_HAS(zn_module, module, extension) || !module->extension) return NULL;
    const zn_experts_extension *found =
        (const zn_experts_extension *)module->extension(ZN_EXPERTS_EXTENSION);
    return found && ZN_HAS(zn_experts_extension, found, check) ? found : NULL;
}

#ifdef __cplusplus
}
#endif

#endif
