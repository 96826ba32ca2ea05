/* zinc_gpu.h: the GPU library. It implements the module ABI over a driver table, so that fusion,
 * memory layout, launch geometry, recording and queueing are written once for every GPU API.
 * It is linked into each module and is private to this tree: it may change freely.
 * Threads: as the module ABI, except where a driver function says otherwise. */
#ifndef ZINC_GPU_H
#define ZINC_GPU_H

#include <time.h>

#include "capabilities.h"
#include "type_sizes.h"
#include "zinc_profile.h"

/* The device address 0 is null. */
typedef uint64_t zn_gpu_address;

/* These are the kernels that a driver may supply, as X(ID, name, extras). The lists ID_ARGUMENTS
 * and `extras` are in kernels/shared/arguments.def. Each source says what its constants mean. */
#define ZN_GPU_KERNELS(X)                                     \
    X(REPACK, repack, NO_EXTRAS)                              \
    X(DEINTERLEAVE, deinterleave, NO_EXTRAS)                  \
    X(EMBED, embed, NO_EXTRAS)                                \
    X(FEED, feed, NO_EXTRAS)                                  \
    X(ELEMENTWISE, elementwise, NO_EXTRAS)                    \
    X(NORM, norm_runs, NO_EXTRAS)                             \
    X(LAYER_NORM, layer_norm, NO_EXTRAS)                      \
    X(ACTIVATE, activate, NO_EXTRAS)                          \
    X(POOL, pool, NO_EXTRAS)                                  \
    X(ROTATE, rotate_pairs, NO_EXTRAS)                        \
    X(HADAMARD, hadamard, NO_EXTRAS)                          \
    X(PLACE_ROWS, place_rows, NO_EXTRAS)                      \
    X(SPAN_ATTENTION, span_attention, NO_EXTRAS)              \
    X(PACK, pack, NO_EXTRAS)                                  \
    X(MATVEC, matvec, MATMUL_EXTRAS)                          \
    X(GEMM, gemm, MATMUL_EXTRAS)                              \
    X(SKINNY_GEMM, skinny_gemm, MATMUL_EXTRAS)                \
    X(GROUPED_GEMM, grouped_gemm, MATMUL_EXTRAS)              \
    X(GEMM_DIRECT, gemm_direct, MATMUL_EXTRAS)                \
    X(GEMM_DOT, gemm_dot, MATMUL_EXTRAS)                      \
    X(GEMM_WGMMA, gemm_wgmma, MATMUL_EXTRAS)                  \
    X(GROUPED_WGMMA, grouped_wgmma, MATMUL_EXTRAS)            \
    X(CHECK_FRAGMENTS, check_fragments, NO_EXTRAS)            \
    X(PRECISE, precise, NO_EXTRAS)                            \
    X(ROUTE, route, NO_EXTRAS)                                \
    X(MIXTURE_UP, mixture_up, MIXTURE_EXTRAS)                 \
    X(MIXTURE_DOWN, mixture_down, MIXTURE_EXTRAS)             \
    X(GROUP_EXPERTS, group_experts, NO_EXTRAS)                \
    X(CHECK_MAPPING, check_mapping, NO_EXTRAS)                \
    X(POST_MISSES, post_misses, NO_EXTRAS)                    \
    X(COLLECT_MISSES, collect_misses, NO_EXTRAS)              \
    X(SCATTER_ROWS, scatter_rows, NO_EXTRAS)                  \
    X(COMBINE, combine, NO_EXTRAS)                            \
    X(CAUSAL_CONV, causal_conv, NO_EXTRAS)                    \
    X(DELTA_RULE, delta_rule, NO_EXTRAS)                      \
    X(DELTA_PAIRS, delta_pairs, NO_EXTRAS)                    \
    X(DELTA_SCAN, delta_scan, NO_EXTRAS)                      \
    X(SELECTIVE_SCAN, selective_scan, NO_EXTRAS)              \
    X(HEADS, heads, NO_EXTRAS)                                \
    X(ATTENTION_DECODE, attention_decode, ATTENTION_EXTRAS)   \
    X(ATTENTION_PREFILL, attention_prefill, ATTENTION_EXTRAS) \
    X(ATTENTION_WGMMA, attention_wgmma, ATTENTION_EXTRAS)     \
    X(RELATIVE_BIASES, relative_biases, NO_EXTRAS)            \
    X(TOP_BLOCKS, top_blocks, NO_EXTRAS)                      \
    X(MERGE_ROWS, merge_rows, NO_EXTRAS)                      \
    X(MEASURE_RUNS, measure_runs, NO_EXTRAS)                  \
    X(MIX_STREAMS, mix_streams, NO_EXTRAS)                    \
    X(TOP_K, top_k, NO_EXTRAS)                                \
    X(SAMPLE_SCAN, sample_scan, NO_EXTRAS)                    \
    X(SAMPLE_DRAW, sample_draw, NO_EXTRAS)

#define ZN_GPU_KERNEL_ID(id, name, extras) ZN_GPU_##id,
typedef enum zn_gpu_kernel_id {
    ZN_GPU_KERNELS(ZN_GPU_KERNEL_ID) ZN_GPU_KERNEL_COUNT
} zn_gpu_kernel_id;

enum { ZN_GPU_MAX_CONSTANTS = 44, ZN_GPU_MAX_ARGUMENTS = 32, ZN_GPU_MAX_GEMM_SHAPES = 24 };

/* A device has this many queues besides its main one, for weights on their way to it. */
enum { ZN_GPU_SIDE_QUEUES = 2 };

/* Matrices lie in tiles of this many rows, each a series of units of this many columns. */
enum { ZN_GPU_TILE_ROWS = 16, ZN_GPU_UNIT_COLUMNS = 128 };

/* This is the form in which a matmul kernel takes its input. The pack kernel makes all but the
 * first. */
typedef enum zn_gpu_input_form {
    ZN_GPU_INPUT_F32,      /* The rows are read as they are. */
    ZN_GPU_INPUT_F16,      /* Each row is scaled into f16's range. */
    ZN_GPU_INPUT_INT8,     /* Each 32 values are quantized to 8 bits with one scale. */
    ZN_GPU_INPUT_SWIZZLED, /* This is f16 in the order in which wgmma reads it. */
} zn_gpu_input_form;

/* Returns the bytes that one token's unit takes in that form. */
static inline uint32_t zn_gpu_input_unit_bytes(zn_gpu_input_form form) {
    static const uint32_t bits[] = {[ZN_GPU_INPUT_F32] = 32,
                                    [ZN_GPU_INPUT_F16] = 16,
                                    [ZN_GPU_INPUT_INT8] = 10,
                                    [ZN_GPU_INPUT_SWIZZLED] = 16};
    return bits[form] * ZN_GPU_UNIT_COLUMNS / 8;
}

/* A module reports this as its page_multiple, since attention reads this many positions at a
 * time. */
enum { ZN_GPU_PAGE_MULTIPLE = 64 };

/* The chunked delta rule's first launch leaves two lines for each row: one for each key head, and
 * one for each head. */
enum { ZN_GPU_CHUNK_ROWS = 32, ZN_GPU_PAIR_LINE_BYTES = 4 * ZN_GPU_CHUNK_ROWS + 16 };

static inline uint32_t zn_gpu_vector_line_bytes(uint32_t head_dim) {
    return 4 * head_dim + 16;
}

/* A block of the decode kernel makes at most this much of a head's result. */
enum { ZN_GPU_DECODE_VALUE_DIM = 256 };

typedef struct zn_gpu_constant {
    const char *name; /* a literal */
    uint32_t value;
} zn_gpu_constant;

/* A spec is one specialisation of a kernel. It never depends on a layer, a position or an
 * address. */
typedef struct zn_gpu_spec {
    zn_gpu_kernel_id id;
    uint32_t threads, shared_bytes, n_constants;
    zn_gpu_constant constants[ZN_GPU_MAX_CONSTANTS];
} zn_gpu_spec;

/* The driver defines these. */
typedef struct zn_gpu_context zn_gpu_context;
typedef struct zn_gpu_kernel zn_gpu_kernel;
typedef struct zn_gpu_recording zn_gpu_recording;
typedef struct zn_gpu_fence zn_gpu_fence;

typedef struct zn_gpu_launch {
    zn_gpu_spec spec;
    zn_gpu_kernel *kernel; /* compiled from spec */
    uint32_t op;           /* which of its segment's ops it is for, */
    uint32_t more_ops;     /* with bit i set if it does the work of op + i too */
    uint32_t grid[3];
    bool may_overlap; /* may start before the previous launch ends; it waits for that by itself */
    bool independent; /* needs no barrier: it conflicts with no launch since the last that did */
    uint64_t operations;        /* roughly, where they are many; for keeping submissions short */
    bool cuts_along_z;          /* a long launch may be run in ranges of z; else of y */
    zn_gpu_input_form packs_to; /* what a launch of the pack kernel writes */
    /* In the order of the kernel's lists. Each is an address, or has 32 bits in its low half. */
    uint64_t arguments[ZN_GPU_MAX_ARGUMENTS];
} zn_gpu_launch;

/* These settings change speed and never results, rounding aside. */
typedef struct zn_gpu_tuning {
    uint32_t fuse;                         /* 0 runs every op by itself */
    uint32_t matvec_tokens, matvec_phases; /* the most tokens that the matvec takes */
    uint32_t matvec_threads;               /* in a block, at most */
    uint32_t matvec_blocks;                /* for each processor */
    uint32_t matvec_ring_kib;              /* the most weights that a block keeps in flight */
    uint32_t matvec_staged_units;          /* the most that a block rounds, of several tokens */
    uint32_t matvec_large_threads;         /* in a block for several tokens, or with a codebook */
    uint32_t matvec_long_tokens;           /* the most of a long input, given a skinny GEMM */
    uint32_t mixture_tokens;  /* the most for which a mixture of experts is two matvecs */
    uint32_t codebook_kib;    /* the most shared memory for copies of a table */
    uint32_t skinny_tokens;   /* the most that the skinny GEMM takes */
    uint32_t skinny_threads;  /* in its block, at most */
    uint32_t skinny_ring_kib; /* the most weights that its block keeps in flight */
    uint32_t gemm_shape;      /* one of the shapes that fit, from 1; 0 picks by estimate */
    uint32_t gemm_stages;     /* the most */
    uint32_t gemm_shares;     /* the largest split-K */
    uint32_t
        gemm_registers; /* of a thread, for accumulators and loads; it needs a few dozen more */
    uint32_t gemm_half_sums;    /* 1 accumulates briefly in f16, where there is such a kernel */
    uint32_t gemm_int8;         /* 1 multiplies block types on int8 matrix units, likewise */
    uint32_t gemm_direct;       /* 1 decodes weights straight into matrices, likewise */
    uint32_t wgmma_gemm_rows;   /* the fewest rows for which the GEMM uses wgmma; 0 is never */
    uint32_t wgmma_attn_rows;   /* the same for attention */
    uint32_t wgmma_experts;     /* 1 has the grouped GEMM use it */
    uint32_t grouped_gemm;      /* 1 gives experts the persistent GEMM, likewise */
    uint32_t grouped_shape;     /* one of its shapes, from 1; 0 picks by the experts' tokens */
    uint32_t compact_results;   /* 1 has it leave 16 bits of each result that is only summed */
    uint32_t router_tf32;       /* 1 multiplies routers in 3xTF32, where that is fast */
    uint32_t delta_matrices;    /* 1 takes the delta rule's chunks on matrix units, likewise */
    uint32_t few_registers;     /* 1 has kernels load nothing a step ahead */
    uint32_t attention_blocks;  /* for each processor, when the KV range is split */
    uint32_t prefill_subgroups; /* in a block of attention, at most */
    uint32_t prefill_width;     /* the widest head that one of them takes alone */
    uint32_t submission_mflop;  /* the most work in one submission, for each processor */
    uint32_t shared_kib;        /* the most shared memory for a block; 0 is the device's limit */
    uint32_t allocation_kib;    /* the largest block of weights or state; 0 is the device's limit */
    uint32_t recordings;        /* that a segment keeps, at most */
    uint32_t stream_threads;    /* that copy streamed weights to pinned memory, at most */
    uint32_t stream_chunk_kib;  /* what they copy for one transfer */
    uint32_t stream_chunks;     /* in flight */
    uint32_t spin_us;           /* how long a wait polls before it sleeps */
    bool given;                 /* the user chose some of those */
    uint32_t timed_columns;     /* the width of the layers that are timed */
    uint32_t timed_step_ms;     /* a longer step of them ends the short timing */
    uint32_t experts_polled;    /* 1 lets kernels poll for the CPU's experts; 2, even slowly */
    uint32_t experts_deadline_ms;   /* after which such a kernel gives up */
    uint32_t experts_few_rows;      /* the most in a step that leaves every miss to the CPU */
    uint32_t experts_backoff;       /* how often useless admissions may be halved */
    uint32_t experts_prefetch_rows; /* for each expert, from which a step prefetches */
    uint32_t experts_prefetch;    /* the percentage of the bus's idle time that prefetching fills */
    uint32_t experts_bus_mb;      /* that the bus carries in a second; 0 is as measured */
    uint32_t experts_thread_gmac; /* the billions of multiply-adds that a CPU thread does in one */
} zn_gpu_tuning;

/* Kernels are shaped for these properties of the device. */
typedef struct zn_gpu_target {
    uint32_t processors;
    uint32_t max_threads;        /* in a block: a power of two, at least 128 */
    uint32_t block_shared_bytes; /* the most that one block may have */
    uint32_t half_shared_bytes;  /* with overlap: the most at which two blocks share a processor */
    bool overlaps;               /* honours may_overlap */
    bool has_warpgroups;         /* has Hopper's wgmma */
    bool has_fast_tf32;          /* three products in TF32 take less time than one in f32 */
    uint64_t max_allocation;
    zn_gpu_tuning tuning;
    zn_hardware hardware; /* only what the device reports, for the profile extension */
} zn_gpu_target;

typedef struct zn_gpu_matvec_problem {
    uint32_t tokens, units;
    uint32_t footprint; /* the most bytes that a unit of a tile takes */
    /* The input may pass through shared memory in as many equal parts: 1, 2 or 4. The geometry
     * leaves the number that it uses here. */
    uint32_t phases;
    bool is_gated;               /* its input is, as gates_input allowed */
    uint32_t extra_bytes;        /* of shared memory, for a mixture's routing */
    uint64_t types;              /* the matrices', as a set of type_sizes.h */
    bool block_types;            /* no matrix is of a float type */
    const zn_gpu_spec *previous; /* the launch before, or NULL */
    zn_gpu_input_form input;     /* the geometry changes it if the input is to be packed first */
} zn_gpu_matvec_problem;

/* Each block of a matvec converts the whole input, so a skinny GEMM is better for much of it. */
static inline bool zn_gpu_suits_skinny(const zn_gpu_tuning *t, const zn_gpu_matvec_problem *p) {
    return p->tokens > t->matvec_long_tokens && p->tokens <= t->skinny_tokens &&
           p->tokens * p->units > t->matvec_staged_units;
}

/* Returns the size of the largest codebook of vectors (grid) that any of a set of types has, or 0.
 */
uint32_t zn_gpu_grid_bytes(uint64_t types);

typedef struct zn_gpu_gemm_problem {
    uint32_t tokens, tiles, units, footprint;
    uint64_t types; /* the matrices', as a set of type_sizes.h */
    bool block_types, experts;
} zn_gpu_gemm_problem;

/* NVFP4's and FP8's weights are in the hundreds before their tensor's scale, so sums in f16 would
 * overflow in every block. */
static inline bool zn_gpu_suits_half_sums(const zn_gpu_tuning *t, const zn_gpu_gemm_problem *p) {
    return t->gemm_half_sums && !(p->types & (ZN_TYPE_BIT(NVFP4) | ZN_TYPE_BIT(F8_E4M3)));
}

typedef struct zn_gpu_gemm_shape {
    zn_gpu_spec spec; /* of any kernel that takes GEMM_ARGUMENTS */
    zn_gpu_input_form input;
    uint32_t tiles, tokens; /* of a block */
    uint32_t units;         /* that a block takes at once, if more than one */
    uint32_t resident;      /* blocks that share a processor */
    /* Roughly, a step of those units takes each block's work, a wait that nothing hides, and one
     * that shrinks with the blocks that the processor has. */
    uint32_t work_cycles, wait_cycles, lone_cycles;
    uint32_t headroom;       /* bits by which its input must stay under the top of f16's range */
    bool splits_at_run_time; /* its kernel with SPLIT_K is as fast with one split, so one does */
    bool can_compact;        /* its kernel has COMPACT, and so has COMBINE */
    bool is_persistent;      /* its blocks are in a line, and share all the results of a split */
} zn_gpu_gemm_shape;

typedef struct zn_gpu_cache_shape {
    uint32_t width, padded; /* of a head, and of its row */
    uint32_t padded_values; /* the same as `padded`, unless the values lie in the keys */
    uint32_t value_bits;    /* of V's codes, and K's then have 8; 0 if both are f16 */
    bool is_adjusted;       /* its scores take a bias or a mask, which need more registers */
    bool is_latent;         /* its values lie in its keys */
    uint32_t rows;          /* that attend to it in a step, at most */
    uint32_t window;        /* the most positions that a row sees, or 0 */
} zn_gpu_cache_shape;

typedef struct zn_gpu_prefill_shape {
    uint32_t queries;   /* of a block; 0 if there is no such kernel, and rows go one at a time */
    uint32_t value_dim; /* how much of a head's result a block makes */
    bool can_split;     /* blocks can split a query's KV range */
    bool runs_alone;    /* a block has a processor to itself */
} zn_gpu_prefill_shape;

/* A geometry gives the launch configurations of one language's kernels. Each function sets a spec's
 * threads and shared bytes, and adds any constants of its own. The library shares out the work and
 * adds everything else. */
typedef struct zn_gpu_geometry {
    /* Returns how many blocks fill the chip, or 0 if the problem does not fit the kernel. */
    uint32_t (*matvec)(const zn_gpu_target *, zn_gpu_matvec_problem *, zn_gpu_spec *);
    /* Lists the shapes that fit, at least one, and returns how many. */
    uint32_t (*gemm)(const zn_gpu_target *, const zn_gpu_gemm_problem *, zn_gpu_gemm_shape *);
    /* Returns how many of a KV head's `group` query heads a block takes. */
    uint32_t (*decode)(const zn_gpu_target *, uint32_t group, zn_gpu_cache_shape, zn_gpu_spec *);
    zn_gpu_prefill_shape (*prefill)(const zn_gpu_target *, zn_gpu_cache_shape, zn_gpu_spec *);
    /* This may be NULL. It is for the chunked delta rule on matrix units, which has delta_pairs
     * too. It returns the value columns that a block takes of all the heads', or 0. */
    uint32_t (*delta_scan)(const zn_gpu_target *, uint32_t head_dim, uint32_t all_columns,
                           zn_gpu_spec *);
    /* This may be NULL. It gives the shape of the persistent GEMM for experts that have so many
     * tokens on average, or returns false. */
    bool (*grouped)(const zn_gpu_target *, const zn_gpu_gemm_problem *, zn_gpu_gemm_shape *);
    bool has_mixtures; /* mixture_up and mixture_down */
    /* This may be NULL. It tells whether the matvec and pack kernels can apply a GLU to the input
     * of a matrix of that type, after a norm of heads of that width, unless it is 0. */
    bool (*gates_input)(const zn_gpu_target *, uint32_t type, uint32_t head_dim);
} zn_gpu_geometry;

/* A mapping is host memory that kernels address too. */
typedef struct zn_gpu_mapping {
    void *host;
    zn_gpu_address address;
} zn_gpu_mapping;

/* Work goes into an in-order queue. The library uses no host memory but what the driver has
 * allocated or pinned. */
typedef struct zn_gpu_driver {
    const zn_capabilities *capabilities; /* whose base is zn_gpu_capabilities */
    const zn_gpu_geometry *geometry;
    void (*close)(zn_gpu_context *);
    zn_status (*memory)(zn_gpu_context *, uint64_t *free_bytes, uint64_t *total, zn_error *);
    uint64_t (*own_memory)(zn_gpu_context *); /* as the ABI's driver_memory; may be NULL */
    uint64_t (*margin)(zn_gpu_context *);     /* more bytes to leave free; may be NULL */

    zn_status (*allocate)(zn_gpu_context *, uint64_t bytes, zn_gpu_address *, zn_error *);
    void (*release)(zn_gpu_context *, zn_gpu_address);
    /* This is NULL unless the kernels read matrices in place and there is no REPACK. It gives an
     * address for reading host memory, which stays valid and unchanged until the address is
     * released. */
    zn_status (*borrow)(zn_gpu_context *, const void *data, uint64_t bytes, zn_gpu_address *,
                        zn_error *);
    zn_status (*allocate_host)(zn_gpu_context *, uint64_t bytes, void **, zn_error *);
    /* This may be NULL. With it, the driver has the kernels POST_MISSES and COLLECT_MISSES. */
    zn_status (*allocate_mapped)(zn_gpu_context *, uint64_t bytes, zn_gpu_mapping *, zn_error *);
    /* A running kernel and the host are sure to see each other's writes to such memory, in order.
     * Otherwise those kernels work as mailbox.def says of Vulkan, and there is CHECK_MAPPING. */
    bool maps_coherently;
    void (*release_host)(zn_gpu_context *, void *); /* from either of those */
    /* Both may be NULL. They take whole pages of the caller's own. ZN_UNSUPPORTED means that
     * allocate_host may work all the same. */
    zn_status (*pin)(zn_gpu_context *, void *data, uint64_t bytes, zn_error *);
    void (*unpin)(zn_gpu_context *, void *data);
    /* This is NULL unless allocate_host may give more than the device can use. It returns the bytes
     * that weights may still take. */
    uint64_t (*host_room)(zn_gpu_context *);

    /* The library calls this from several threads at once. */
    zn_status (*compile)(zn_gpu_context *, const zn_gpu_spec *, zn_gpu_kernel **, zn_error *);
    void (*release_kernel)(zn_gpu_context *, zn_gpu_kernel *);

    zn_status (*upload)(zn_gpu_context *, zn_gpu_address dst, const void *src, uint64_t bytes,
                        zn_error *);
    zn_status (*download)(zn_gpu_context *, void *dst, zn_gpu_address src, uint64_t bytes,
                          zn_error *);
    zn_status (*copy)(zn_gpu_context *, zn_gpu_address dst, zn_gpu_address src, uint64_t bytes,
                      zn_error *);
    zn_status (*zero)(zn_gpu_context *, zn_gpu_address dst, uint64_t bytes, zn_error *);
    zn_status (*launch)(zn_gpu_context *, const zn_gpu_launch *, zn_error *);

    /* A timed recording reads the device's clock before its launches and after each. */
    zn_status (*record)(zn_gpu_context *, const zn_gpu_launch *, size_t n, bool timed,
                        zn_gpu_recording **, zn_error *);
    zn_status (*replay)(zn_gpu_context *, zn_gpu_recording *, zn_error *);
    /* Gives each launch's nanoseconds in a timed recording's last replay, which has ended. */
    zn_status (*read_times)(zn_gpu_context *, zn_gpu_recording *, uint64_t *times, zn_error *);
    void (*release_recording)(zn_gpu_context *, zn_gpu_recording *);

    zn_status (*create_fence)(zn_gpu_context *, zn_gpu_fence **, zn_error *);
    zn_status (*signal)(zn_gpu_context *, zn_gpu_fence *, zn_error *);
    /* Returns ZN_OK, ZN_TIMEOUT or ZN_DEVICE_LOST. */
    zn_status (*await)(zn_gpu_context *, zn_gpu_fence *, uint64_t timeout_ns, zn_error *);
    void (*release_fence)(zn_gpu_context *, zn_gpu_fence *);

    /* Without these two and allocate_mapped there is no expert cache. The first sends later
     * uploads, launches and signals to a queue: 0 is the main one, which never fails. The second
     * makes the main queue's later work wait for a side queue's fence. */
    zn_status (*select_queue)(zn_gpu_context *, uint32_t queue, zn_error *);
    zn_status (*follow)(zn_gpu_context *, zn_gpu_fence *, zn_error *);
} zn_gpu_driver;

extern const zn_capabilities zn_gpu_capabilities;

/* Claims the node if it is in the module's list and within the kernels' limits on sizes; else
 * declines it with the reason. Returns the verdict. */
bool zn_gpu_claim_node(const zn_capabilities *capabilities, const zn_gpu_target *target,
                       const zn_graph *graph, const zn_node *node, zn_verdict *verdict);

zn_gpu_tuning zn_gpu_default_tuning(void);
/* Applies an option's value of the form NAME=NUMBER,NAME=NUMBER. */
zn_status zn_gpu_parse_tuning(const char *module, const char *text, zn_gpu_tuning *tuning,
                              zn_error *err);
/* Applies such text for settings that are not the user's. */
zn_status zn_gpu_change_tuning(const char *text, zn_gpu_tuning *tuning, zn_error *err);

/* A module's device_open calls this. The device owns the context, and closes it on failure too. It
 * keeps the pointer to the target, which may start a larger struct for the geometry to use. */
zn_status zn_gpu_device_create(const zn_host *host, const zn_gpu_driver *driver,
                               zn_gpu_context *context, zn_gpu_target *target, zn_device **out,
                               zn_error *err);

/* Fills every function of the table but device_info and device_open. */
void zn_gpu_fill_module(zn_module *module);

const char *zn_gpu_kernel_name(zn_gpu_kernel_id id);
enum { ZN_GPU_SPEC_TEXT = 1024 };
/* Writes the kernel's name and its constants that are not 0, and returns `text`. */
const char *zn_gpu_spec_text(const zn_gpu_spec *spec, char text[ZN_GPU_SPEC_TEXT]);
void zn_gpu_spec_add(zn_gpu_spec *spec, const char *name, uint32_t value);

enum { ZN_GPU_MAIN_ARGUMENTS = 1, ZN_GPU_EXTRA_ARGUMENTS = 2 };
/* Lays out those of the launch's arguments as a struct, and returns its size, a multiple of 8. */
uint32_t zn_gpu_pack_arguments(const zn_gpu_launch *launch, uint32_t lists,
                               uint64_t packed[ZN_GPU_MAX_ARGUMENTS]);

/* Reads a monotonic clock. */
static inline double zn_gpu_seconds(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + (double)t.tv_nsec * 1e-9;
}

/* Returns the least power of two that holds n; 0 for 0. */
static inline uint32_t zn_gpu_bucket(uint32_t n) {
    uint32_t bucket = n > 0;
    while (bucket < n) bucket *= 2;
    return bucket;
}

#endif
