/* zinc.h: what a frontend sees of the core: models, text, engines and backends.
 * Threads: a model and a codec never change once open. An engine belongs to one thread at a time,
 * and its callbacks run on that thread. */
#ifndef ZINC_H
#define ZINC_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "zinc_buffer.h"
#include "zinc_convert.h"
#include "zinc_inspect.h"
#include "zinc_log.h"
#include "zinc_settings.h"

/* ---- Models ---- */

typedef struct zn_model zn_model;

/* Maps a GGUF file and reads its hyperparameters. The caller owns *out, which is NULL on failure.
 */
zn_status zn_model_open(const char *path, zn_model **out, zn_error *err);
/* Does the same, and heeds the settings' model.pooling and model.lora. They may be NULL. */
zn_status zn_model_open_as(const char *path, const zn_settings *settings, zn_model **out,
                           zn_error *err);
/* These add a LoRA adapter, or those of model.lora, before the model's first use. An adapter whose
 * matrices do not fit the model's fails later, when an engine is opened. */
zn_status zn_model_add_adapter(zn_model *model, zn_str path, float strength, zn_error *err);
zn_status zn_model_add_adapters(zn_model *model, const zn_settings *settings, zn_error *err);
uint32_t zn_model_adapter_count(const zn_model *model);
/* Fails only for a GGUF file whose metadata shows it to be an adapter, a projector or, unless that
 * is allowed, a drafter. The error does not name the file. */
zn_status zn_model_check_not_companion(const char *path, bool allows_drafter, zn_error *err);
/* Tells whether a value of general.architecture is that of a trained drafter. */
bool zn_architecture_is_drafter(const char *name);
/* Its engines and codecs must be closed first. Accepts NULL. */
void zn_model_close(zn_model *model);
/* Returns its general.architecture. */
const char *zn_model_architecture(const zn_model *model);
/* Returns the width of a row of logits. */
uint32_t zn_model_vocab_size(const zn_model *model);
/* Returns the context that it was trained for. */
uint32_t zn_model_context(const zn_model *model);
/* Checks a value of general.architecture. ZN_UNSUPPORTED lists those that run. */
zn_status zn_model_check_architecture(const char *name, zn_error *err);
/* ZN_UNSUPPORTED means that the name is a GGUF weight type which zinc cannot run. */
zn_status zn_model_check_weight_type(const char *name, zn_error *err);

/* A model does one of these. zinc_embed.h runs the last two. */
typedef enum { ZN_TASK_GENERATE, ZN_TASK_EMBED, ZN_TASK_RERANK } zn_model_task;

zn_model_task zn_model_task_of(const zn_model *model);
/* Returns "generate", "embed" or "rerank". */
const char *zn_model_task_name(zn_model_task task);
/* Fails unless the model does that task, and says what it is for. */
zn_status zn_model_check_task(const zn_model *model, zn_model_task task, zn_error *err);

/* Says whether the file has a multi-token-prediction (MTP) layer. */
bool zn_model_has_mtp(const zn_model *model);

/* A file for speculation.draft is a whole model, or a drafter that was trained for one. */
typedef enum {
    ZN_DRAFT_FILE_UNUSABLE,
    ZN_DRAFT_FILE_MODEL,
    ZN_DRAFT_FILE_MTP,
    ZN_DRAFT_FILE_TRAINED
} zn_draft_file;

zn_draft_file zn_draft_file_kind(const char *path);

/* This value of speculation.draft names no file, and turns off the model's companion drafter. */
#define ZN_NO_DRAFT "none"

/* Says whether its file may have been written to since it was opened. */
bool zn_model_is_touched(const zn_model *model);
/* Says whether its file's bytes are known to differ, which fails its engines' requests. */
bool zn_model_is_overwritten(const zn_model *model);
/* Says whether its path now leads to another file. The open one still works. */
bool zn_model_is_replaced(const zn_model *model);

/* ---- Sampling ---- */

/* DRY penalises a token that would extend a repeat of earlier text, by multiplier * base ^ (the
 * repeat's length - allowed_length). {0} is off. */
typedef struct zn_dry {
    float multiplier, base;
    uint32_t allowed_length;
    uint32_t window; /* it searches so many of the latest tokens, the prompt's included */
    /* No repeat holds a sequence breaker. This is a mask as on_mask's, borrowed until the request
     * ends; or NULL. */
    const uint32_t *breakers;
} zn_dry;

#define ZN_MAX_DRY_REPEAT 64 /* A longer repeat counts as this long. */

/* SAMPLE in ops.md gives the order in which these apply. */
typedef struct zn_sampling {
    float temperature, top_p, min_p;
    uint32_t top_k;
    float repeat_penalty, presence_penalty, frequency_penalty;
    /* The repeat penalty sees so many tokens, at most ZN_MAX_PENALTY_WINDOW. The other two see the
     * whole answer. */
    uint32_t penalty_window;
    uint64_t seed;
    zn_dry dry; /* with the penalties */
    /* After min-p, with that probability, XTC removes the tokens that are at least as likely as the
     * threshold, but for the least likely of them. Such a request does not run ahead. */
    float xtc_probability, xtc_threshold;
} zn_sampling;

/* Each field is the user's setting, else the model file's advice, else the default. */
zn_sampling zn_model_sampling(const zn_model *model, const zn_settings *settings);
/* Returns the value of one numeric setting, by the same rule. */
double zn_model_advised(const zn_model *model, const zn_settings *settings, zn_setting id);

/* Returns number `index` of the stream of random bits that the seed names. */
uint64_t zn_random(uint64_t seed, uint64_t index);

/* ---- Memory ---- */

/* The memory ledger records what each tenant, such as a loaded model, holds of every device and of
 * the host. Engines that share one stay within --vram-limit together. Threads: any. */
typedef struct zn_ledger zn_ledger;

/* The caller owns *out, which is NULL on failure. */
zn_status zn_ledger_create(zn_ledger **out, zn_error *err);
/* Its engines must be closed first. Accepts NULL. */
void zn_ledger_destroy(zn_ledger *ledger);

/* A set of memories has a bit for the host's, which integrated GPUs share, and above that one for
 * each discrete device's. */
typedef uint32_t zn_memory_set;
#define ZN_HOST_MEMORY UINT32_C(1)

/* Returns how many more bytes the process can take now, by the machine's free RAM, its cgroups and
 * its ulimits. It reads several files, so it is not for every step. */
uint64_t zn_free_host_memory(void);

/* ---- Engines ---- */

/* An engine is a model on a device, with numbered slots that each run one request. A slot is only a
 * handle: the KV pool and the prefix cache belong to the engine, so any idle slot is as good as
 * another. */
typedef struct zn_engine zn_engine;

/* zinc_vision.h describes a projector, and a chat makes the pictures of its prompt. */
typedef struct zn_projector zn_projector;
typedef struct zn_picture zn_picture;

/* {0} is one slot that generates text. */
typedef struct zn_engine_options {
    uint32_t n_slots;
    uint32_t step_tokens;  /* replaces the setting */
    uint32_t min_context;  /* a smaller context is of no use */
    uint32_t context;      /* wanted, if it fits and the user set none; 0 is ZN_DEFAULT_CONTEXT */
    uint32_t checkpoints;  /* to have room for, with each slot; see zn_request */
    bool all_logits;       /* requests may have on_logits; not with `serving` */
    bool takes_embeddings; /* requests may have embedding spans */
    bool encodes;          /* the model may be an encoder, as a server's always may */
    /* The scheduler's settings size the pool, the checkpoints and the cache, and the pool may hold
     * as little as one context. Otherwise it holds one for each slot, and nothing spills to RAM. */
    bool serving;
    bool speculates; /* as the settings say; not with `all_logits` */
    uint32_t
        draft_rows; /* to have room for in a step, if it does not; see zn_engine_force_drafts */
    /* NULL, "" or the path of the drafter that came with the model. It is used if the settings name
     * none, and if it costs the model neither offload nor context. */
    const char *drafter;
    bool shares_draft; /* speculation.draft may be meant for another model, which is no fault */
    /* NULL, or the model's projector, which must outlive the engine. It is loaded when the first
     * image comes. If it sees, that implies takes_embeddings. */
    const zn_projector *projector;
    zn_ledger *ledger; /* it must outlive the engine; NULL gives the engine one of its own */
    /* NULL, or a flag that any thread may set to end the loading with ZN_CANCELLED. */
    const atomic_bool *cancel;
    /* NULL, or an empty set from a caller who can make room. A model that would have to offload,
     * shorten its context or take another backend then fails, and this gets the memories that are
     * short. It is used only while the engine opens. */
    zn_memory_set *crowded;
} zn_engine_options;

#define ZN_DEFAULT_CONTEXT 8192
#define ZN_SERVING_CONTEXT 32768 /* what a server wants */
#define ZN_MAX_SLOTS 1024
#define ZN_MAX_CHECKPOINTS 16
#define ZN_MAX_LOGIT_BIASES 1024
#define ZN_MAX_TOP_LOGPROBS 20

/* Returns a server's options, which a check of the fit must share. */
static inline zn_engine_options zn_serving_options(uint32_t n_slots) {
    return (zn_engine_options){
        .n_slots = n_slots, .context = ZN_SERVING_CONTEXT, .serving = true, .speculates = true};
}

/* An engine allocates this on its devices. Nodes that are left to the CPU are not counted. */
typedef struct zn_memory {
    uint64_t weight_bytes, kv_bytes, recurrent_bytes, scratch_bytes;
    uint64_t budget_bytes; /* that were free before any of those */
    uint64_t
        others_bytes; /* that the ledger's other tenants, such as a draft model, held by then */
} zn_memory;

/* The strings last as long as the engine. */
typedef struct zn_engine_info {
    const char *backend, *device;
    uint32_t context; /* that any one request may fill */
    bool has_drafter; /* other than look-up */
    bool drafts_with_mtp;
    zn_memory memory;
    uint64_t draft_bytes;            /* that its draft model takes of the same devices */
    zn_memory_set memories;          /* that it and its draft model take from */
    uint64_t total_bytes, gpu_bytes; /* all that they take, and the part of that on GPUs */
    bool can_shrink;                 /* its KV pool is larger than it must be */
} zn_engine_info;

/* Chooses a backend, loads the model onto it and logs one line about the choice. The model must
 * outlive *out, which the caller owns and which is NULL on failure. */
zn_status zn_engine_open(const zn_model *model, const zn_settings *settings,
                         const zn_engine_options *options, zn_engine **out, zn_error *err);
/* Accepts NULL. */
void zn_engine_close(zn_engine *engine);
zn_engine_info zn_engine_describe(const zn_engine *engine);

typedef struct zn_logit_bias {
    int32_t token;
    float bias; /* added to its logit; -INFINITY bans it */
} zn_logit_bias;

/* A logprob comes from the model's own logits, before biases, penalties, filters and the
 * temperature. */
typedef struct zn_logprob {
    int32_t token;
    float logprob;
} zn_logprob;

/* This is a SHA-256 digest, or any other 32 bytes that name something. */
typedef struct zn_content_hash {
    uint8_t bytes[32];
} zn_content_hash;

/* These rows, such as an image's, take the place of the embeddings of some of a prompt's tokens. */
typedef struct zn_embedding_span {
    uint32_t position, n_rows;
    /* Each is as wide as the model's hidden state. With NULL, they are the picture's from
     * first_row on, and the engine encodes that if the prefix cache lacks them. */
    const float *rows;
    zn_picture *picture;
    uint32_t first_row;
    uint32_t grid_width; /* for M-RoPE, the rows form a grid so wide; with 0 they count as text */
    /* Its rows see each other, in the layers where the architecture allows that. One step must then
     * hold them all. */
    bool is_bidirectional;
    zn_content_hash hash; /* it must differ whenever the rows, their grid or their attention do */
} zn_embedding_span;

/* The callbacks are optional and must not call the engine. */
typedef struct zn_request {
    const int32_t *tokens; /* the whole prompt; copied */
    uint32_t n_tokens;
    /* These are in order and do not overlap. They are borrowed until the request ends. */
    const zn_embedding_span *embeddings;
    uint32_t n_embeddings;
    zn_content_hash salt; /* requests share prefixes and look-up only if their salts are equal */
    uint32_t max_tokens;  /* to generate; 0 only reads the prompt */
    /* A later request may share these lengths of the prompt. They are copied, in any order. A model
     * with windows or recurrent layers can resume only where a request ended or at a checkpoint.
     * For those a step ends at each, and it costs a window of KV or one recurrent state, so name
     * few: the end of the system message, of the last user message, and of the last message. The
     * engine adds one just before the prompt's end if none is there. */
    const uint32_t *checkpoints;
    uint32_t n_checkpoints; /* at most ZN_MAX_CHECKPOINTS */
    bool transient;         /* it may read the prefix cache, but leaves nothing there */
    zn_sampling sampling;
    bool without_mtp;
    const zn_logit_bias *biases; /* in any order; copied */
    uint32_t n_biases;           /* at most ZN_MAX_LOGIT_BIASES */
    uint32_t n_top_logprobs;     /* at most ZN_MAX_TOP_LOGPROBS */
    /* This comes just before each on_token, with that token and the likeliest ones, best first. */
    void (*on_logprobs)(void *user, zn_logprob chosen, const zn_logprob *top, uint32_t n_top);
    /* This gets the same for each token of the prompt but the first, in order. The request then
     * reads its prompt in small chunks, and none of it from the cache. */
    void (*on_prompt_logprobs)(void *user, zn_logprob given, const zn_logprob *top, uint32_t n_top);
    /* Returning false ends the request. The engine knows no end-of-text token. */
    bool (*on_token)(void *user, int32_t token);
    /* This comes before each token is sampled, after on_token for the token before it. Returns NULL
     * to allow every token, or (vocab size + 31) / 32 words, bit t % 32 of word t / 32 set for each
     * allowed token, valid until the request's next callback. */
    const uint32_t *(*on_mask)(void *user);
    /* This gets every position's logits, in order, valid during the call. */
    void (*on_logits)(void *user, uint32_t position, uint32_t n_rows, const float *logits);
    void *user;
} zn_request;

typedef enum {
    ZN_FINISH_NO_REQUEST,
    ZN_FINISH_NOT_YET,
    ZN_FINISH_STOPPED, /* by on_token */
    ZN_FINISH_LENGTH,
    ZN_FINISH_CONTEXT,
    ZN_FINISH_CANCELLED,
    ZN_FINISH_FAILED,
} zn_finish;

typedef enum {
    ZN_DRAFTER_NGRAM,
    ZN_DRAFTER_MTP,
    ZN_DRAFTER_MODEL,
    ZN_DRAFTER_COUNT
} zn_drafter_kind;

typedef struct zn_draft_counts {
    uint64_t steps, drafted, accepted;
} zn_draft_counts;

typedef struct zn_result {
    zn_finish finish;
    uint32_t n_prompt;
    uint32_t n_reused, n_read; /* of the prompt: found in the cache at the start, and by now */
    uint32_t n_matched;        /* where it left the closest cached text; at least n_reused */
    uint32_t n_generated;
    zn_draft_counts drafts[ZN_DRAFTER_COUNT];
    double prompt_seconds, total_seconds; /* from the start to the first token, and to the end */
    zn_error error;                       /* if it failed */
} zn_result;

/* Starts a request in a slot that is not running one. It waits there, in order of arrival, until
 * the pool has room for its prompt, and then reuses the longest prefix that the cache can serve,
 * unless it has on_logits. It may be preempted by older requests, but never fails for their size.
 */
zn_status zn_engine_start(zn_engine *engine, uint32_t slot, const zn_request *request,
                          zn_error *err);
/* Ends the request at once, and caches what it computed. Does nothing to an idle slot. */
void zn_engine_cancel(zn_engine *engine, uint32_t slot);
/* Empties the prefix cache. */
void zn_engine_forget(zn_engine *engine);
/* Holds the prefix cache's part in RAM to so many bytes, if that is less than it was opened with,
 * and evicts what is over. */
void zn_engine_limit_cache(zn_engine *engine, uint64_t ram_bytes);
/* These two change the size of the KV pool: to the least that it can be, or towards what the
 * settings want, as far as memory is free. Running requests are preempted, and cached prefixes go
 * to RAM; the pool does not grow if some would be lost. After a failure the engine can only be
 * closed.
 */
zn_status zn_engine_shrink_pool(zn_engine *engine, zn_error *err);
zn_status zn_engine_grow_pool(zn_engine *engine, const zn_settings *settings, zn_error *err);

/* A parked cache is the prefix cache of an engine that has closed, held in RAM. Threads: one at a
 * time. */
typedef struct zn_parked_cache zn_parked_cache;

/* Closes an engine that runs no request. The caller owns the result, which is NULL if nothing could
 * be kept. */
zn_parked_cache *zn_engine_park(zn_engine *engine);
/* Gives a new engine the parked prefixes, if its model, devices and KV types are those that they
 * were computed with. It takes over the cache, and accepts NULL. */
void zn_engine_unpark(zn_engine *engine, zn_parked_cache *cache);
/* Evicts what is over so many bytes, and returns how many are left. */
uint64_t zn_parked_cache_limit(zn_parked_cache *cache, uint64_t ram_bytes);
/* Accepts NULL. */
void zn_parked_cache_destroy(zn_parked_cache *cache);

/* Returns true while a request is running, or the disk cache needs steps to be written. */
bool zn_engine_busy(const zn_engine *engine);
/* Completes one step and runs its callbacks. A request's own failure goes in its result; the only
 * error here is ZN_DEVICE_LOST, which has failed every request and is permanent. */
zn_status zn_engine_step(zn_engine *engine, zn_error *err);
/* The result is valid until the slot's next request. */
const zn_result *zn_engine_result(const zn_engine *engine, uint32_t slot);
/* Returns the bytes of weights and state that the steps so far had to read, each counted once a
 * step. The host never sees which experts were chosen, so of those it is the mean for a random
 * choice. */
uint64_t zn_engine_bytes_read(const zn_engine *engine);

/* These are 0 unless the GPU has an expert cache. A use is one token's choice of one expert. */
typedef struct zn_expert_counts {
    uint64_t uses, hits, cpu_uses;
    uint64_t uploads, upload_bytes;
    uint64_t cpu_bytes, cpu_nanoseconds; /* the weights that the CPU read, and its time */
    uint64_t bus_bytes_per_second;       /* as measured while loading, or 0 */
} zn_expert_counts;

typedef struct zn_engine_stats {
    /* These describe the present. */
    uint32_t n_running, n_waiting, n_preempted; /* requests; each is in one of these */
    uint32_t n_cache_entries;
    uint32_t n_disk_writes;         /* prefixes that have yet to reach the disk cache */
    uint64_t kv_tokens;             /* that the pool holds */
    uint64_t kv_tokens_used;        /* by running requests, in whole pages */
    uint64_t kv_tokens_cached;      /* by the cache alone, which gives way to requests */
    uint64_t window_tokens_used;    /* as kv_tokens_used, in the pool of windowed layers */
    uint64_t recurrent_states_used; /* by running requests and their drafts */
    uint64_t cache_ram_bytes;
    /* These count from when the engine opened. */
    uint64_t steps, preemptions;
    uint64_t requests, cache_hits; /* that began to run, and those of them that reused a prefix */
    uint64_t prompt_tokens, reused_tokens, generated_tokens;
    uint64_t spilled_bytes, restored_bytes; /* to RAM, and back */
    uint64_t disk_written_bytes, disk_read_bytes;
    zn_draft_counts drafts[ZN_DRAFTER_COUNT];
    zn_expert_counts experts;
} zn_engine_stats;

zn_engine_stats zn_engine_statistics(const zn_engine *engine);

/* ---- Backends ---- */

#define ZN_MAX_DEVICES 16

typedef struct zn_backend_report {
    char name[64];
    char path[4096];  /* empty for the built-in CPU */
    zn_status status; /* ZN_NOT_FOUND: no driver or no device */
    zn_error error;
    char build_id[64];
    uint32_t n_devices;
    uint32_t device_class; /* of the device that would be used */
    zn_device_info devices[ZN_MAX_DEVICES];
    uint32_t cases_passed; /* only between a probe's two halves */
} zn_backend_report;

/* Names every backend on the search path, or the one that the settings choose, and loads none.
 * The caller frees *reports. */
zn_status zn_backend_find(const zn_settings *settings, zn_backend_report **reports, size_t *count,
                          zn_error *err);
/* Fills in the rest of a report, by trying the module now. */
void zn_backend_probe(const zn_settings *settings, zn_backend_report *report);
/* Finds the usable backend that an engine would try first, and the index of its device. */
zn_status zn_backend_best(const zn_settings *settings, zn_backend_report *report, uint32_t *device,
                          zn_error *err);
/* Finds that backend among reports that have been probed; NULL if none is usable. An integrated GPU
 * that has lost a race to the CPU gets the lowest class. */
const zn_backend_report *zn_backend_rank(const zn_settings *settings, zn_backend_report *reports,
                                         size_t count, uint32_t *device);
/* Returns the whole memory of a usable backend's devices that the settings choose, within the
 * user's limit for each. */
uint64_t zn_backend_capacity(const zn_settings *settings, const zn_backend_report *report);
/* This warning is given wherever several devices are chosen. */
#define ZN_SPLIT_CAVEAT \
    "splitting layers has never run on two real GPUs; compare its answers with one device's"
/* Fails unless compiled kernels can be kept in the folder, which it names and creates. */
zn_status zn_kernel_cache_check(char path[4096], zn_error *err);

typedef enum { ZN_TEST_PASSED, ZN_TEST_FAILED, ZN_TEST_SKIPPED, ZN_TEST_OUTCOMES } zn_test_outcome;

typedef struct zn_backend_test_options {
    const char *filter; /* words separated by commas, one of which a case's name has; or NULL */
    uint64_t seed;
    /* This is called after each case, with one line of detail. Returning false ends with
     * ZN_CANCELLED. */
    bool (*report)(void *user, const char *name, zn_test_outcome outcome, const char *detail);
    void *user;
} zn_backend_test_options;

/* Runs the conformance suite on a backend, given by name or path. ZN_OK means that the suite ran,
 * whatever it found. */
zn_status zn_backend_test(const zn_settings *settings, const char *backend,
                          const zn_backend_test_options *options, zn_error *err);

/* `choices` is empty if the defaults are best. */
typedef void zn_tuned_report(const char *backend, const char *device, const char *choices);
/* Runs the long timing of the settings' backend, or for "auto" of every GPU's. Later runs use its
 * choices. */
zn_status zn_backend_tune(const zn_settings *settings, zn_tuned_report *tell, zn_error *err);

/* Runs the whole self-test on one device of a usable backend, whatever is remembered. A failure's
 * message is a bug report. *n_passed leaves out the cases that the module declines. */
zn_status zn_backend_self_test(const zn_settings *settings, const zn_backend_report *report,
                               uint32_t device, uint32_t *n_passed, zn_error *err);

/* Gives the settings for a second try after that device has failed: these, with its safer option.
 * The caller destroys them. They are NULL if it has none, the user has set it, or memory is short.
 */
zn_settings *zn_backend_safer_settings(const zn_settings *settings, const zn_backend_report *report,
                                       uint32_t device);

/* Modules are probed by running this executable again. When argv[1] is ZN_PROBE_COMMAND, main must
 * do nothing but return zn_probe_main(argc, argv). */
#define ZN_PROBE_COMMAND "--probe-module"
int zn_probe_main(int argc, char **argv);

#endif
