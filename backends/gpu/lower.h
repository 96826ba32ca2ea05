/* lower.h: turns a segment's ops into launches for one size of run. Kernels read the true row
 * counts from the device, so the launches serve every run whose dimensions fall in the same
 * buckets. */
#ifndef ZN_GPU_LOWER_H
#define ZN_GPU_LOWER_H

#include "program.h"

typedef struct zn_gpu_lowering {
    const zn_program *program;
    const zn_gpu_segment *segment;
    const uint32_t *dims;
    zn_gpu_launch *launches; /* the caller's, with room for every op */
    size_t n_launches;
    uint64_t workspace_bytes; /* the most that an op needs */
    uint64_t workspace_used;  /* by the current launches */
    /* This is the last input that was packed. It is intact while n_launches is `until`. */
    struct {
        const zn_gpu_projection *op;
        zn_gpu_address values, factors;
        uint32_t form, headroom;
        size_t until;
    } packed;
    /* Likewise, these were the last choices that were grouped by expert. */
    struct {
        uint32_t ids, experts, block_tokens;
        size_t until;
    } grouped;
    /* Only a mixture's weighted sum reads this value, so its GEMM may leave it in a compact form.
     */
    struct {
        uint32_t value;
        bool is_compact;
    } summed;
} zn_gpu_lowering;

/* Fills in launches and workspace_bytes, which depends only on each op's own rows. */
void zn_gpu_lower(zn_gpu_lowering *l);

/* Runs whose rows have the same bucket share their launches. A GEMM's time goes with its bucket, so
 * there are four to each doubling, though at least 16 rows apart. */
static inline uint32_t zn_gpu_row_bucket(uint32_t rows) {
    uint32_t power = zn_gpu_bucket(rows);
    return power > 32 ? (uint32_t)zn_round_up(rows, zn_max(power / 8, 16)) : power;
}

/* Returns the padded width of a head in a cache. */
static inline uint32_t zn_gpu_padded_head(uint32_t head_dim) {
    return (uint32_t)zn_max(zn_gpu_bucket(head_dim), 64);
}

/* A latent cache's row ends with a padded value. `latent` is as in zn_gpu_attention. */
static inline uint32_t zn_gpu_padded_key(uint32_t head_dim, uint32_t latent) {
    if (!latent) return zn_gpu_padded_head(head_dim);
    return (uint32_t)zn_round_up(head_dim - latent, 64) + zn_gpu_padded_head(latent);
}

/* Rows of recurrent state are padded to a multiple of this. */
enum { ZN_GPU_STATE_COLUMNS = 16 };

static inline bool zn_gpu_is_recurrent(const zn_node *node) {
    return node->op == ZN_OP_CAUSAL_CONV || node->op == ZN_OP_DELTA_RULE ||
           node->op == ZN_OP_SELECTIVE_SCAN;
}

static inline zn_gpu_copy zn_gpu_part_copy(const zn_gpu_projection *op, uint32_t part) {
    return (zn_gpu_copy){op->parts[part].weight, op->up_weight, op->experts, !op->precise};
}

uint32_t zn_gpu_sample_shared_bytes(uint32_t vocabulary);

/* ---- For lowering one op ---- */

static inline const zn_value_desc *zn_gpu_value(const zn_gpu_lowering *l, uint32_t value) {
    return l->program->graph->values[value];
}

/* Returns the most rows that a run of this size has in a dimension. */
uint32_t zn_gpu_rows(const zn_gpu_lowering *l, uint32_t dim);
/* Appends a launch whose n_rows points at the op's true row count. */
zn_gpu_launch *zn_gpu_emit(zn_gpu_lowering *l, const zn_gpu_op *op, const zn_gpu_spec *spec);
/* Appends such a launch for a kernel that has no geometry. */
zn_gpu_launch *zn_gpu_emit_kernel(zn_gpu_lowering *l, const zn_gpu_op *op, zn_gpu_kernel_id id,
                                  uint32_t threads);
void zn_gpu_grid(zn_gpu_launch *launch, uint64_t x, uint64_t y, uint64_t z);
/* Returns the address of any value but a matrix, or null for ZN_NONE. */
zn_gpu_address zn_gpu_address_of(const zn_gpu_lowering *l, uint32_t value);
void zn_gpu_value_argument(const zn_gpu_lowering *l, zn_gpu_launch *launch, const char *name,
                           uint32_t value);
/* Sets an argument to a value that the kernel reads before it waits for the previous one. */
void zn_gpu_early_argument(const zn_gpu_lowering *l, zn_gpu_launch *launch, const char *name,
                           uint32_t value);
/* Gives the node's inputs, in order, to the arguments that are named. */
#define ZN_GPU_INPUT_ARGUMENTS(l, launch, node, ...) \
    zn_gpu_input_arguments((l), (launch), (node), (const char *const[]){__VA_ARGS__, NULL})
void zn_gpu_input_arguments(const zn_gpu_lowering *l, zn_gpu_launch *launch, const zn_node *node,
                            const char *const *names);
zn_gpu_address zn_gpu_dim_address(const zn_gpu_lowering *l, uint32_t dim);
zn_gpu_address zn_gpu_workspace(zn_gpu_lowering *l, uint64_t bytes);
zn_gpu_address zn_gpu_counters(const zn_gpu_lowering *l);

/* Returns a GLU's activation, and gives the launch that activation's limits if it has any. */
uint32_t zn_gpu_describe_glu(zn_gpu_launch *launch, const zn_node *glu);
/* These give a launch the constants and arguments of a MOE_ROUTE, and of an op's tail. */
void zn_gpu_describe_route(const zn_gpu_lowering *l, zn_gpu_launch *launch, const zn_node *node);
void zn_gpu_describe_fused_tail(const zn_gpu_lowering *l, zn_gpu_launch *launch,
                                const zn_gpu_op *op);

/* Returns how many of a matvec's `groups` of 32 threads share each of its block's tiles. */
uint32_t zn_gpu_matvec_split(uint64_t tiles, uint32_t units, uint32_t phases, uint32_t tokens,
                             uint32_t groups);

/* Each choice of each token is a matvec of its own, while few would share an expert. */
static inline uint32_t zn_gpu_most_routed_tokens(const zn_gpu_tuning *t, uint32_t experts,
                                                 uint32_t choices) {
    return t->matvec_tokens ? (uint32_t)zn_max(zn_min(t->matvec_tokens, 4), experts / choices) : 0;
}

/* Takes a mixture's ops together, or returns false and emits nothing. */
bool zn_gpu_lower_mixture(zn_gpu_lowering *l, const zn_gpu_op *ops);
void zn_gpu_lower_rows(zn_gpu_lowering *l, const zn_gpu_op *op);
void zn_gpu_lower_recurrent(zn_gpu_lowering *l, const zn_gpu_op *op);
void zn_gpu_lower_encoder(zn_gpu_lowering *l, const zn_gpu_op *op);
void zn_gpu_lower_hadamard(zn_gpu_lowering *l, const zn_gpu_op *op);
void zn_gpu_lower_streams(zn_gpu_lowering *l, const zn_gpu_op *op);
void zn_gpu_lower_top_blocks(zn_gpu_lowering *l, const zn_gpu_op *op);
void zn_gpu_lower_projection(zn_gpu_lowering *l, const zn_gpu_op *op);
void zn_gpu_lower_precise(zn_gpu_lowering *l, const zn_gpu_op *op);
void zn_gpu_lower_attention(zn_gpu_lowering *l, const zn_gpu_op *op);

#endif
