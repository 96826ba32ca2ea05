/* fuse.h: operator fusion. It turns a segment's nodes into fewer, larger ops, by dataflow alone.
 * Operands are indices of the graph's values, or ZN_NONE. */
#ifndef ZN_GPU_FUSE_H
#define ZN_GPU_FUSE_H

#include "zinc_gpu.h"

enum { ZN_GPU_MAX_PARTS = 4, ZN_GPU_MAX_OPERANDS = 24 };

typedef struct zn_gpu_norm {
    bool present;
    uint32_t weight;
    float epsilon;
} zn_gpu_norm;

/* This is a GLU of a matmul's input, which is its `up`, after a NORM of each head if there is one.
 */
typedef struct zn_gpu_gating {
    uint32_t gates; /* ZN_NONE if there is no such GLU */
    uint32_t activation, head_dim;
    zn_gpu_norm norm;
} zn_gpu_gating;

/* A projection is a fused matmul: [NORM,] MATMULs of one input, then a GLU of two of them, or an
 * ADD to one or its squared ReLU. A precise MATMUL is joined only by another that is one bare row,
 * as a shared expert's gate is. A MOE_MATMUL takes no ADD. */
typedef struct zn_gpu_projection {
    uint32_t x;
    zn_gpu_norm norm;
    zn_gpu_gating gating; /* never with a norm */
    uint32_t n_parts;
    struct {
        uint32_t weight, bias, scale, out;
    } parts[ZN_GPU_MAX_PARTS];
    uint32_t up_weight, up_bias, up_scale; /* for a GLU; the only part is then the gate */
    const zn_node *glu;
    uint32_t residual;
    bool precise, squares;
    uint32_t ids, experts; /* of a MOE_MATMUL; else ZN_NONE and 0 */
    bool is_cached;        /* only some of those experts are on the device, */
    uint64_t slots_offset; /* in the slots that this table in scratch gives */
} zn_gpu_projection;

/* Fused attention is [NORM and] ROPE or ROTATE of q and of k, [NORM of v,] KV_WRITE and ATTENTION;
 * or a ROPE, KV_WRITE or ATTENTION alone. */
typedef struct zn_gpu_attention {
    uint32_t head_dim;
    uint32_t q, k, v; /* without a KV_WRITE there is no k or v; with it alone, no q */
    zn_gpu_norm q_norm, k_norm, v_norm; /* with one epsilon; the last has no weight */
    uint32_t frequencies, positions, pairing;
    float magnitude;
    bool has_turns; /* the rotations are ROTATEs, and `frequencies` is their turns */
    uint32_t cells, k_cache, v_cache;
    uint32_t spans, pages; /* without an ATTENTION there are none, and `out` is the rotated q */
    float scale;
    uint32_t window, sinks, out; /* the sinks are a weight, or an activation with a row for each */
    uint32_t latent; /* 0, or the width of values that end the keys; v_cache is then k_cache */
    float limit;     /* 0 for no soft cap */
    uint32_t relative, distances, mask, mask_block, ends;
} zn_gpu_attention;

typedef struct zn_gpu_op {
    enum { ZN_GPU_OP_NODE = 1, ZN_GPU_OP_PROJECTION, ZN_GPU_OP_ATTENTION } kind;
    uint32_t dim;        /* the dimension of its rows */
    const zn_node *lead; /* NULL, or the weighted NORM that a ROTATE or HADAMARD alone reads */
    const zn_node *tail; /* NULL, or the ADD or GLU that alone reads a node's result */
    /* A MOE_ROUTE may start a mixture of so many ops, which are in the order below. They stay ops,
     * since only runs of few rows take them together. An expert cache reorders them. */
    uint32_t mixture_ops;
    union {
        const zn_node *node;
        zn_gpu_projection projection;
        zn_gpu_attention attention;
    };
} zn_gpu_op;

/* The shared expert's two may be absent. The last op is the MOE_COMBINE. */
enum { ZN_GPU_ROUTED_UP = 1, ZN_GPU_ROUTED_DOWN, ZN_GPU_SHARED_UP, ZN_GPU_SHARED_DOWN };

/* Returns how many ops from this one on may share launches, and so must not share memory. The
 * expert cache needs the steps between those of a mixture. */
static inline uint32_t zn_gpu_joined_ops(const zn_gpu_op *op) {
    return op->mixture_ops && !op[ZN_GPU_ROUTED_UP].projection.is_cached ? op->mixture_ops : 1;
}

/* `ops` has room for one op a node. With tuning.fuse at 0, that is what it gets. */
zn_status zn_gpu_fuse(const zn_device *device, const zn_graph *graph, const zn_segment *segment,
                      const bool *carried, zn_gpu_op *ops, uint32_t *n_ops, zn_error *err);

/* Lists what the op reads or writes, its matrices aside, and returns how many. */
uint32_t zn_gpu_op_operands(const zn_gpu_op *op, uint32_t operands[ZN_GPU_MAX_OPERANDS]);

/* Returns the tail's other input. */
uint32_t zn_gpu_tail_operand(const zn_gpu_op *op);

bool zn_gpu_op_writes(const zn_gpu_op *op, uint32_t value);

/* Returns the operand whose rows are the node's rows. */
uint32_t zn_gpu_row_value(const zn_graph *graph, const zn_node *node);

#endif
