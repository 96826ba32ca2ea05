/* zinc_module.h: the boundary between zinc's core and a backend module. ops.md defines the ops.
 *
 * The core hands a module a whole graph once; the module may fuse ops, repack weights and compile
 * kernels for it. A module links nothing of zinc's, and never aborts, exits or prints.
 *
 * Growth. A module built from any header of one version works with every host of that version.
 * - A struct that starts with `size` grows only at its end. Whoever allocates it zeroes it and sets
 *   `size` to the end offset of the last field it knows (the ZN_*_SIZE macros). The other side
 *   touches no field beyond that: see ZN_HAS and zn_copy_sized. Every field that is not marked as a
 *   later addition is always there, but for the optional end of zn_module.
 * - Every other struct is fixed, and only those lie in arrays. `reserved` is 0.
 * - A new field or flag is one that the other side may ignore. Whatever changes a result comes as a
 *   new op, attribute, operand, kind or type, which a module that does not know it declines, or is
 *   used only if the module asks for it in `features`. Numbers and meanings never change.
 * No memory is freed across the boundary. An `err` may be NULL; zn_fail allows for that.
 * Threads: one thread at a time calls a device and its programs, and not always the same one.
 * Different devices may be called at once. Host functions take any thread. */
#ifndef ZINC_MODULE_H
#define ZINC_MODULE_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "zinc_status.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Additions do not change it. */
#define ZN_ABI_VERSION 1

#define ZN_END_OF(type, field) ((uint32_t)(offsetof(type, field) + sizeof(((type *)0)->field)))
/* Whether the side that made this struct knew the field. */
#define ZN_HAS(type, pointer, field) ((pointer)->size >= ZN_END_OF(type, field))

/* ---- Graphs ---- */

/* Element types, by their GGUF numbers. A weight may carry any other GGUF number. */
enum {
    ZN_F32 = 0,
    ZN_F16 = 1,
    ZN_Q4_0 = 2,
    ZN_Q4_1 = 3,
    ZN_Q5_0 = 6,
    ZN_Q5_1 = 7,
    ZN_Q8_0 = 8,
    ZN_Q2_K = 10,
    ZN_Q3_K = 11,
    ZN_Q4_K = 12,
    ZN_Q5_K = 13,
    ZN_Q6_K = 14,
    ZN_IQ2_XXS = 16,
    ZN_IQ2_XS = 17,
    ZN_IQ3_XXS = 18,
    ZN_IQ1_S = 19,
    ZN_IQ4_NL = 20,
    ZN_IQ3_S = 21,
    ZN_IQ2_S = 22,
    ZN_IQ4_XS = 23,
    ZN_I32 = 26,
    ZN_IQ1_M = 29,
    ZN_BF16 = 30,
    ZN_TQ1_0 = 34,
    ZN_TQ2_0 = 35,
    ZN_MXFP4 = 39,
    ZN_NVFP4 = 40,
    ZN_Q1_0 = 41,
    ZN_Q2_0 = 42,
    ZN_F8_E4M3 = 43,
    ZN_PQ2_0 = 142,
    ZN_PTQ1_0 = 143,
};

/* Coded types, which only a KV cache may have. They are zinc's own, and far from GGUF's numbers. */
enum { ZN_KV2 = 1002, ZN_KV3 = 1003, ZN_KV4 = 1004, ZN_KV8 = 1008 };

enum {
    ZN_OP_EMBED = 1,
    ZN_OP_GATHER_ROWS = 2,
    ZN_OP_FEED = 3,
    ZN_OP_ADD = 4,
    ZN_OP_GLU = 5,
    ZN_OP_NORM = 6,
    ZN_OP_ROPE = 7,
    ZN_OP_MATMUL = 8,
    ZN_OP_KV_WRITE = 9,
    ZN_OP_ATTENTION = 10,
    ZN_OP_SAMPLE = 11,
    ZN_OP_SLICE = 12,
    ZN_OP_SOFTCAP = 13,
    ZN_OP_MOE_ROUTE = 14,
    ZN_OP_MOE_MATMUL = 15,
    ZN_OP_MOE_COMBINE = 16,
    ZN_OP_CAUSAL_CONV = 17,
    ZN_OP_DELTA_RULE = 18,
    ZN_OP_PLACE_ROWS = 19,
    ZN_OP_LAYER_NORM = 20,
    ZN_OP_ACTIVATE = 21,
    ZN_OP_SPAN_ATTENTION = 22,
    ZN_OP_POOL = 23,
    ZN_OP_ROTATE = 24,
    ZN_OP_CLAMP = 25,
    ZN_OP_LOG_SCALE = 26,
    ZN_OP_JOIN = 27,
    ZN_OP_CLIP = 28,
    ZN_OP_GATED_SUM = 29,
    ZN_OP_MIX_STREAMS = 30,
    ZN_OP_READ_STREAMS = 31,
    ZN_OP_WRITE_STREAMS = 32,
    ZN_OP_MATCH_STREAMS = 33,
    ZN_OP_TOP_BLOCKS = 34,
    ZN_OP_SELECTIVE_SCAN = 35,
    ZN_OP_HADAMARD = 36,
    ZN_OP_TOP_K = 37,
};

enum {
    ZN_ATTR_EPSILON = 1,
    ZN_ATTR_HEAD_DIM = 2,
    ZN_ATTR_PAIRING = 3,
    ZN_ATTR_SCALE = 4,
    ZN_ATTR_ACTIVATION = 5,
    ZN_ATTR_WINDOW = 6,
    ZN_ATTR_PRECISE = 7,
    ZN_ATTR_FIRST_COLUMN = 8,
    ZN_ATTR_LIMIT = 9,
    ZN_ATTR_LINEAR = 10,
    ZN_ATTR_RADIUS = 11,
    ZN_ATTR_CAUSAL = 12,
    ZN_ATTR_DISTANCE = 13,
    ZN_ATTR_MIN = 14,
    ZN_ATTR_MAX = 15,
    ZN_ATTR_UP_LIMIT = 16,
    ZN_ATTR_PER_COLUMN = 17,
    ZN_ATTR_STEPPED = 18,
    ZN_ATTR_UNNORMALIZED = 19,
    ZN_ATTR_SIGMOID = 20,
    ZN_ATTR_GROUPS = 21,
    ZN_ATTR_USED_GROUPS = 22,
    ZN_ATTR_UNGATED = 23,
    ZN_ATTR_GROUPED = 24,
    ZN_ATTR_LATENT = 25,
    ZN_ATTR_BLOCK = 26,
    ZN_ATTR_COUNT = 27,
    ZN_ATTR_INVERSE = 28,
    ZN_ATTR_GUMBEL = 29,
};

enum { ZN_PAIR_HALVES = 0, ZN_PAIR_ADJACENT = 1 }; /* values of ZN_ATTR_PAIRING */
/* Values of ZN_ATTR_ACTIVATION: GLU's, and then ACTIVATE's, which also takes GELU. */
enum { ZN_ACT_SILU = 0, ZN_ACT_GELU = 1, ZN_ACT_SIGMOID = 2, ZN_ACT_CLAMPED = 3 };
enum { ZN_ACT_GELU_ERF = 4, ZN_ACT_TANH = 5 };
/* GLU also takes TANH and the first three of these, and ACTIVATE the last. */
enum { ZN_ACT_IDENTITY = 6, ZN_ACT_RELU = 7, ZN_ACT_SITU = 8, ZN_ACT_RELU_SQUARED = 9 };

/* The places of ATTENTION's optional inputs. */
enum {
    ZN_ATTENTION_SINKS = 6,
    ZN_ATTENTION_ROW_SINKS = 7,
    ZN_ATTENTION_RELATIVE = 8,
    ZN_ATTENTION_DISTANCES = 9,
    ZN_ATTENTION_MASK = 10,
    ZN_ATTENTION_ENDS = 11,
};

/* In a longer span, only the last row stores recurrent state. */
#define ZN_MAX_STORING_ROWS 16

/* The places of the operands with which the recurrent ops replay rows. ZN_REPLAY_RESULTS is an
 * output of CAUSAL_CONV, and the other two ops take such rows as ZN_REPLAY_INPUTS. */
enum {
    ZN_REPLAY_RECORDS = 8,
    ZN_REPLAY_RECORDS_OUT = 9,
    ZN_REPLAY_LISTS = 10,
    ZN_REPLAY_INPUTS = 11
};
enum { ZN_REPLAY_RESULTS = 3 };
/* The columns of `replays`. The slots take the rest of the row. */
enum { ZN_REPLAY_FIRST_ROW = 0, ZN_REPLAY_ROWS = 1, ZN_REPLAY_SLOTS = 2, ZN_REPLAY_COLUMNS = 17 };

/* Columns of spans and of SAMPLE's controls. */
enum { ZN_SPAN_FIRST_ROW = 0, ZN_SPAN_ROWS = 1, ZN_SPAN_FIRST_PAGE = 2, ZN_SPAN_COLUMNS = 3 };
enum {
    ZN_SAMPLE_TEMPERATURE = 0,
    ZN_SAMPLE_TOP_K = 1,
    ZN_SAMPLE_TOP_P = 2,
    ZN_SAMPLE_MIN_P = 3,
    ZN_SAMPLE_UNIFORM = 4,
    ZN_SAMPLE_COLUMNS = 5,
};

/* An absent value or dimension. */
#define ZN_NONE UINT32_MAX

enum {
    ZN_VALUE_WEIGHT = 1,     /* constant bytes in GGUF's layout */
    ZN_VALUE_ACTIVATION = 2, /* F32 or I32; comes from the host or from one node */
    ZN_VALUE_STATE = 3,      /* lives in the pages of a state group, in the module's own layout */
};

/* Bits of a value's flags. Each is a freedom: a module that ignores one is still right. */
enum {
    /* An experts' matrix that one node of one segment reads. A module with ZN_MODULE_STREAMS keeps
     * no copy, and brings it from `data` or a zn_row_reader for each run of that segment;
     * with no reader, no other should report it to weights_copied. So a program needs room for one
     * segment's streamed weights, as scratch.
     * With ZN_MODULE_STREAMS_MATMULS, it may be any matmul's matrix. */
    ZN_VALUE_STREAMED = 1,
    /* An activation that, if carried, need last only until its last reader has run. Segments that
     * run meanwhile hold only nodes that lie between those two in the graph. */
    ZN_VALUE_PASSING = 2,
    /* An experts' matrix that one node of one segment reads. A module with the extension of
     * zinc_experts.h may keep only some of its experts. */
    ZN_VALUE_CACHED = 4,
    /* A matrix for which the host's RAM has no room. A module that computes there may read it from
     * `data` in each run, and then leaves it out of weight_bytes. */
    ZN_VALUE_MAPPED = 8,
};

/* Every value is a row-major matrix. */
typedef struct zn_value_desc {
    uint32_t size;
    uint32_t kind;
    uint32_t type;
    uint32_t dim;  /* activation: the dimension that gives its rows in a run; else ZN_NONE */
    uint32_t rows; /* activation: that dimension's maximum. State: at each position */
    uint32_t columns;
    uint32_t group;     /* state: its group; else ZN_NONE */
    uint32_t band_rows; /* weight: 0, or its rows come in bands of this many; see zn_weight_row */
    const char *name;
    const void *data;    /* weight: valid until program_destroy; aligned to its element only */
    uint64_t row_bytes;  /* weight: the distance between rows */
    uint64_t band_bytes; /* weight: the distance between the starts of bands */
    uint32_t flags;
} zn_value_desc;
#define ZN_VALUE_DESC_SIZE ZN_END_OF(zn_value_desc, flags)

typedef struct zn_attr {
    uint32_t key;
    uint32_t reserved;
    double value;
} zn_attr;

/* Operands are indices into the graph's values. An optional input is ZN_NONE, or is left off the
 * end. Attributes at their default are omitted, so a module must decline a node with an op, key,
 * enum value, operand or type that it does not know. */
typedef struct zn_node {
    uint32_t size;
    uint32_t op;
    uint32_t n_inputs, n_outputs, n_attrs;
    uint32_t reserved;
    const uint32_t *inputs;
    const uint32_t *outputs;
    const zn_attr *attrs;
} zn_node;
#define ZN_NODE_SIZE ZN_END_OF(zn_node, attrs) /* NOLINT(bugprone-sizeof-expression) */

enum {
    ZN_STATE_PAGED = 1,     /* a page holds page_length positions, a multiple of page_multiple */
    ZN_STATE_RECURRENT = 2, /* a page, here called a slot, is one whole state; page_length is 1 */
};

/* State values that share page numbers. The core owns the numbers and the module the bytes. */
typedef struct zn_state_group {
    uint32_t size;
    uint32_t kind;
    uint32_t page_length;
} zn_state_group;
#define ZN_STATE_GROUP_SIZE ZN_END_OF(zn_state_group, page_length)

/* The core has checked every node's shapes against ops.md. Nodes are in an order that they can run
 * in. There may be any number of dimensions and groups. */
typedef struct zn_graph {
    uint32_t size;
    uint32_t n_dims, n_values, n_nodes, n_groups;
    uint32_t reserved;
    const uint32_t *dim_max; /* in a run, dimension i is 0 to dim_max[i]; dim_max[i] >= 1 */
    const zn_value_desc *const *values;
    const zn_node *const *nodes;
    const zn_state_group *const *groups;
} zn_graph;
#define ZN_GRAPH_SIZE ZN_END_OF(zn_graph, groups)

/* ---- Programs ---- */

/* Nodes that run together, in the order listed. The host writes `inputs` and may read `outputs`,
 * which the segment's own nodes produce. Any other activation that a node reads before the segment
 * has produced it is carried: it holds what the program's last run to produce it left there. */
typedef struct zn_segment {
    uint32_t size;
    uint32_t n_nodes, n_inputs, n_outputs;
    const uint32_t *nodes;
    const uint32_t *inputs;
    const uint32_t *outputs;
} zn_segment;
#define ZN_SEGMENT_SIZE ZN_END_OF(zn_segment, outputs)

/* A CPU may keep a matrix with its rows interleaved. A tile of so many rows holds their first
 * blocks, then their second blocks, and so on. Such a set of blocks has the fields of a block's
 * scales, and then the 4-byte words of the rest, each for all the rows side by side. A field has 2
 * bytes, or 1 if the block's bytes are odd. */
typedef struct zn_interleaving {
    uint32_t tile_rows;              /* a power of two, up to ZN_MOST_TILE_ROWS */
    uint32_t scales_at, scale_bytes; /* in a block as GGUF has it */
} zn_interleaving;
enum { ZN_MOST_TILE_ROWS = 32 };
/* This is GGUF's own layout. */
#define ZN_NO_INTERLEAVING ((zn_interleaving){1, 0, 0})

/* A host may offer its own copy of streamed weights, so that `data` need not stay in memory. */
typedef struct zn_row_reader {
    uint32_t size;
    uint32_t reserved;
    /* Writes `count` rows of a value as `data` has them, `stride` bytes apart. Returns 0 if it has
     * no copy. Any threads may call it during `submit`, and only then is `reader` set. */
    int (*read)(void *reader, uint32_t value, uint64_t first, uint32_t count, uint8_t *dst,
                uint64_t stride);
    void *reader;
    /* This may be NULL, and is for `submit` too. It returns the copy itself, padded to a multiple
     * of ZN_MOST_TILE_ROWS rows, or NULL if it has no such layout. Those bytes are whole pages that
     * hold nothing else. They last as long as the program, which may pin them and must not write.
     */
    void *(*locate)(void *reader, uint32_t value, zn_interleaving *layout, uint64_t *bytes);
} zn_row_reader;
#define ZN_ROW_READER_SIZE ZN_END_OF(zn_row_reader, locate)

/* One device's share of a graph. Nodes and values outside its segments are to be ignored. For a
 * module with ZN_MODULE_STREAMS, a node may be in several segments. */
typedef struct zn_program_desc {
    uint32_t size;
    uint32_t n_segments;
    const zn_graph *graph;
    const zn_segment *const *segments;

    /* Later additions. */

    const struct zn_expert_cache_desc *expert_cache; /* NULL, or see zinc_experts.h */
    const zn_row_reader *row_reader;                 /* or NULL */
} zn_program_desc;
/* NOLINTNEXTLINE(bugprone-sizeof-expression) */
#define ZN_PROGRAM_DESC_SIZE ZN_END_OF(zn_program_desc, row_reader)

/* Upper bounds, in bytes of the device's memory. They come as 0. */
typedef struct zn_program_sizes {
    uint32_t size;
    uint32_t reserved;
    uint64_t weight_bytes;
    uint64_t scratch_bytes;
    uint64_t *page_bytes; /* the caller's array: one for each state group, 0 if unused here */
    uint64_t spare_bytes; /* to leave free besides, for what the module cannot count */
    /* Unless it is 0, a saved page may be loaded into any program, in any process, that has the
     * same build of the module, device, nodes, page sizes and page_layout. */
    uint64_t page_layout;
    /* All the experts for which the program has a cache. weight_bytes counts the cache instead. */
    uint64_t cached_bytes;
} zn_program_sizes;
#define ZN_PROGRAM_SIZES_SIZE ZN_END_OF(zn_program_sizes, cached_bytes)

/* One run of a segment. A node whose first activation output, or else input, has no rows in this
 * run does nothing. The module copies `dims` and every input before submit returns, and may write
 * to the outputs until wait has returned ZN_OK for this ticket or a later one. */
typedef struct zn_run {
    uint32_t size;
    uint32_t segment;
    const uint32_t *dims;      /* one for each of the graph's dimensions */
    const void *const *inputs; /* one for each of the segment's inputs; NULL if it has no rows */
    void *const *outputs;      /* one for each of its outputs; NULL if not wanted */
} zn_run;
#define ZN_RUN_SIZE ZN_END_OF(zn_run, outputs)

/* A device has one in-order queue. Tickets rise from 1; ticket 0 is always complete. */
typedef uint64_t zn_ticket;
#define ZN_WAIT_FOREVER UINT64_MAX

/* ---- Devices ---- */

/* In rising order of preference. A host takes a class that it does not know for the first. */
enum {
    ZN_DEVICE_SOFTWARE = 1, /* a GPU interface emulated on the CPU */
    ZN_DEVICE_CPU = 2,
    ZN_DEVICE_INTEGRATED = 3,
    ZN_DEVICE_DISCRETE = 4,
};

typedef struct zn_device_info {
    uint32_t size;
    uint32_t device_class;
    uint32_t page_multiple; /* a power of two, or 0 if any length will do */
    /* Roughly what each further row adds to the time of a step of one row, in percent; 0 if that is
     * not known. It decides how many tokens are drafted. */
    uint32_t row_percent;
    uint64_t memory_bytes;
    char name[128];
    char id[64];      /* the same across restarts */
    char driver[64];  /* with its version: when this changes, the kernels are tested again */
    char caveat[128]; /* empty, or what users should know: "never run on this kind of chip" */

    /* Later additions. */

    /* Empty, or an option as KEY=VALUE that avoids the code that a driver is likeliest to get
     * wrong. After a failed self-test the host tries again with it. */
    char safer_option[60];
    uint32_t step_rows; /* the most that a step should have unless the user says; 0 for any */
} zn_device_info;
#define ZN_DEVICE_INFO_SIZE ZN_END_OF(zn_device_info, step_rows)

/* One key of the module's own settings section, without the section's name. Both strings last
 * until device_open returns. */
typedef struct zn_option {
    const char *key;
    const char *value;
} zn_option;

typedef struct zn_verdict {
    uint32_t claimed; /* 1 covers every value of every dimension: nothing is declined later */
    char reason[92];  /* why not */
} zn_verdict;

typedef struct zn_device zn_device;
typedef struct zn_program zn_program;

enum { ZN_LOG_ERROR = 1, ZN_LOG_WARNING = 2, ZN_LOG_INFO = 3, ZN_LOG_DEBUG = 4 };

/* What the core offers a module. It stays valid for the life of the process. */
typedef struct zn_host {
    uint32_t size;
    uint32_t abi_version;
    /* One line, with no newline. A module's only output. */
    void (*log)(uint32_t level, const char *text);
    /* Returns 0 to ask the module to stop loading and return ZN_CANCELLED. */
    int32_t (*progress)(const char *stage, uint64_t done, uint64_t total);
    /* Compiled code and tuning results, under a key of any length that the core hashes. All
     * modules share the keys. A hit returns 1 and sets *size; it fills dst only if *size <=
     * capacity. Damaged entries miss. */
    int32_t (*cache_get)(const char *key, void *dst, uint64_t capacity, uint64_t *size);
    void (*cache_put)(const char *key, const void *src, uint64_t size);
    /* The reference decoder: n weights, a whole number of blocks. Returns 0 for an unknown type;
     * n = 0 only asks. */
    int32_t (*dequantize)(uint32_t type, const void *src, float *dst, uint64_t n);
    /* A hint that the module has its own copy of these weight bytes. They stay readable. */
    void (*weights_copied)(const void *data, uint64_t size);
    /* A size-versioned table, or NULL. */
    const void *(*extension)(const char *name);
} zn_host;
#define ZN_HOST_SIZE ZN_END_OF(zn_host, extension)

/* Bits of a module's features. A host ignores those that it does not know. */
enum { ZN_MODULE_STREAMS = 1, ZN_MODULE_STREAMS_MATMULS = 4 };
/* It streams from a zn_row_reader where it has one. */
enum { ZN_MODULE_READS_ROWS = 8 };
/* A model's recurrent ops get the operands of replay only for a module with this bit. */
enum { ZN_MODULE_REPLAYS = 2 };

/* It stays valid for the life of the process. It may end at `wait` or at any later field; what is
 * left off counts as NULL or 0. */
typedef struct zn_module {
    uint32_t size;
    uint32_t abi_version;
    const char *name;     /* also its settings section, and the NAME of libzinc_NAME.so */
    const char *build_id; /* for bug reports */

    /* ZN_NOT_FOUND past the last device. For index 0, err then says what is missing. */
    zn_status (*device_info)(uint32_t index, zn_device_info *info, zn_error *err);
    /* An unknown key or a bad value is ZN_BAD_ARGUMENT. */
    zn_status (*device_open)(uint32_t index, const zn_option *options, uint32_t n_options,
                             zn_device **out, zn_error *err);
    /* After its programs are destroyed. Releases everything, even on a lost device. */
    void (*device_close)(zn_device *device);
    /* Fills one verdict for each node; they come zeroed. Allocates no device memory. A program's
     * graph may have lower maxima than this one. */
    zn_status (*graph_claim)(zn_device *device, const zn_graph *graph, zn_verdict *verdicts,
                             zn_error *err);
    /* A dry run of program_create. */
    zn_status (*program_measure)(zn_device *device, const zn_program_desc *desc,
                                 zn_program_sizes *sizes, zn_error *err);
    /* Repacks, uploads and compiles. desc outlives the program. */
    zn_status (*program_create)(zn_device *device, const zn_program_desc *desc, zn_program **out,
                                zn_error *err);
    /* Waits for the program's work, then frees it. */
    void (*program_destroy)(zn_program *program);
    /* Queues a run; on failure nothing was queued. May finish the work before it returns. */
    zn_status (*submit)(zn_program *program, const zn_run *run, zn_ticket *ticket, zn_error *err);
    /* ZN_OK, ZN_TIMEOUT or ZN_DEVICE_LOST. A timeout of 0 polls. */
    zn_status (*wait)(zn_device *device, zn_ticket ticket, uint64_t timeout_ns, zn_error *err);

    /* Required of a module that claims nodes with state; else NULL. */

    /* Sets each group's number of pages, while idle. Contents become undefined, NaN included. */
    zn_status (*state_resize)(zn_program *program, const uint32_t *page_counts, zn_error *err);
    /* Queues copies of whole pages: pairs[2i] to pairs[2i + 1]. No page is both read and written.
     */
    zn_status (*state_copy)(zn_program *program, uint32_t group, const uint32_t *pairs,
                            uint32_t n_pairs, zn_ticket *ticket, zn_error *err);

    /* Optional. */

    zn_status (*device_memory)(zn_device *device, uint64_t *free_bytes, uint64_t *total_bytes,
                               zn_error *err);
    /* A size-versioned table, such as that of zinc_profile.h, or NULL. */
    const void *(*extension)(const char *name);
    /* Both or neither; without them cached prefixes cannot spill to RAM. Each queues a copy of one
     * page, as at most the group's page_bytes that only this program need understand. Saving may
     * write to dst as a run does to its outputs; loading has read src when it returns. */
    zn_status (*state_save)(zn_program *program, uint32_t group, uint32_t page, void *dst,
                            zn_ticket *ticket, zn_error *err);
    zn_status (*state_load)(zn_program *program, uint32_t group, uint32_t page, const void *src,
                            zn_ticket *ticket, zn_error *err);
    /* The device's memory that its driver took for opening it, which device_memory no longer counts
     * as free; 0 if that cannot be measured. It may take a second. */
    uint64_t (*driver_memory)(zn_device *device);
    uint32_t features;
} zn_module;
#define ZN_MODULE_SIZE ZN_END_OF(zn_module, features)

/* A module's only export. It touches no driver, and may be called many times. It returns NULL if it
 * cannot serve host->abi_version, and the host may then offer an older version. In every version
 * both tables start with `size` and `abi_version`. */
#if defined(__GNUC__)
__attribute__((visibility("default")))
#endif
const zn_module *
zinc_module_entry(const zn_host *host);

/* ---- Conveniences; not part of the binary interface ---- */

/* Copies the fields that two structs of one type both have, except `size` itself. This is how to
 * fill the other side's struct from a whole one. */
static inline void zn_copy_sized(void *dst, const void *src) {
    uint32_t room = *(uint32_t *)dst, size = *(const uint32_t *)src;
    memcpy(dst, src, size < room ? size : room);
    *(uint32_t *)dst = room;
}

static inline int zn_module_saves_state(const zn_module *module) {
    return ZN_HAS(zn_module, module, state_load) && module->state_save && module->state_load;
}

static inline int zn_module_streams(const zn_module *module) {
    return ZN_HAS(zn_module, module, features) && module->features & ZN_MODULE_STREAMS;
}

static inline int zn_module_replays(const zn_module *module) {
    return ZN_HAS(zn_module, module, features) && module->features & ZN_MODULE_REPLAYS;
}

static inline int zn_value_has(const zn_value_desc *value, uint32_t flag) {
    return (value->flags & flag) != 0;
}

/* The index of a node's input i, or ZN_NONE. */
static inline uint32_t zn_node_input(const zn_node *node, uint32_t i) {
    return i < node->n_inputs ? node->inputs[i] : ZN_NONE;
}

/* Where a weight's row starts. Bands let one tensor that interleaves two matrices, such as each
 * expert's gate and up rows, be two weights. */
static inline const uint8_t *zn_weight_row(const zn_value_desc *weight, uint64_t row) {
    uint64_t band = weight->band_rows ? row / weight->band_rows : 0;
    return (const uint8_t *)weight->data + band * weight->band_bytes +
           (row - band * weight->band_rows) * weight->row_bytes;
}

static inline double zn_node_attr(const zn_node *node, uint32_t key, double fallback) {
    for (uint32_t i = 0; i < node->n_attrs; i++)
        if (node->attrs[i].key == key) return node->attrs[i].value;
    return fallback;
}

#ifdef __cplusplus
}
#endif

#endif
