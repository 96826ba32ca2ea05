/* zinc_settings.h: one table of settings feeds the flags, the environment, the ini file,
 * --help and the reference page.
 * Threads: set values on one thread; any thread may then read them. */
#ifndef ZINC_SETTINGS_H
#define ZINC_SETTINGS_H

#include <stdbool.h>
#include <stdint.h>

#include "zinc_status.h"

typedef enum {
    ZN_SET_HOST,
    ZN_SET_PORT,
    ZN_SET_API_KEY,
    ZN_SET_ALLOWED_ORIGINS,
    ZN_SET_ALLOWED_HOSTS,
    ZN_SET_PARALLEL,
    ZN_SET_QUEUE,
    ZN_SET_MAX_CONNECTIONS,
    ZN_SET_MAX_BODY_MIB,
    ZN_SET_CLIENT_TIMEOUT,
    ZN_SET_HEARTBEAT,
    ZN_SET_DRAIN_TIMEOUT,
    ZN_SET_MANAGEMENT,
    ZN_SET_LIST_CATALOG,
    ZN_SET_MAX_MODELS,
    ZN_SET_SWAP_WAIT,
    ZN_SET_UNLOAD_AFTER,
    ZN_SET_TOOL_CALLING,
    ZN_SET_MODEL_PATH,
    ZN_SET_MODEL_ID,
    ZN_SET_MODEL_REPO,
    ZN_SET_CONTEXT,
    ZN_SET_KV_TYPE,
    ZN_SET_KV_QUANT,
    ZN_SET_SYSTEM_PROMPT,
    ZN_SET_THINK,
    ZN_SET_CHAT_TEMPLATE,
    ZN_SET_LORA,
    ZN_SET_POOLING,
    ZN_SET_TRUNCATE,
    ZN_SET_MMPROJ,
    ZN_SET_IMAGE_TOKENS,
    ZN_SET_BACKEND,
    ZN_SET_DEVICE,
    ZN_SET_VRAM_LIMIT,
    ZN_SET_THREADS,
    ZN_SET_BACKEND_PATH,
    ZN_SET_BACKEND_ORDER,
    ZN_SET_PROBE,
    ZN_SET_PROBE_TIMEOUT,
    ZN_SET_TUNE,
    ZN_SET_HOST_EXPERTS,
    ZN_SET_HOST_LAYERS,
    ZN_SET_STREAM_TOKENS,
    ZN_SET_EXPERT_CACHE,
    ZN_SET_STEP_TOKENS,
    ZN_SET_RUN_AHEAD,
    ZN_SET_KV_TOKENS,
    ZN_SET_PREFIX_CACHE,
    ZN_SET_CACHE_RAM,
    ZN_SET_DISK_CACHE,
    ZN_SET_DISK_CACHE_DIR,
    ZN_SET_CHECKPOINTS,
    ZN_SET_LOOKUP,
    ZN_SET_LOOKUP_HISTORY,
    ZN_SET_MTP,
    ZN_SET_DRAFT_MODEL,
    ZN_SET_DRAFT_TOKENS,
    ZN_SET_DRAFT_ROWS,
    ZN_SET_DRAFT_VOCABULARY,
    ZN_SET_TIMING_ACCEPT,
    ZN_SET_MAX_TOKENS,
    ZN_SET_TEMPERATURE,
    ZN_SET_TOP_K,
    ZN_SET_TOP_P,
    ZN_SET_MIN_P,
    ZN_SET_SEED,
    ZN_SET_REPEAT_PENALTY,
    ZN_SET_PRESENCE_PENALTY,
    ZN_SET_FREQUENCY_PENALTY,
    ZN_SET_PENALTY_WINDOW,
    ZN_SET_JSON_SCHEMA,
    ZN_SET_WORD_WRAP,
    ZN_SET_HISTORY,
    ZN_SET_VERBOSE,
    ZN_SET_DEBUG,
    ZN_SET_QUIET,
    ZN_SET_PROFILE,
    ZN_SETTING_COUNT,
} zn_setting;

typedef enum {
    ZN_SETTING_TEXT,
    ZN_SETTING_CHOICE,
    ZN_SETTING_SWITCH, /* its flag takes no value */
    ZN_SETTING_INTEGER,
    ZN_SETTING_REAL,
    ZN_SETTING_LIST, /* one integer, or several different ones from 0 up, separated by commas */
    ZN_SETTING_SIZE, /* bytes, or a number and a binary unit */
} zn_setting_type;

typedef struct zn_setting_info {
    const char *key; /* "section.name" */
    zn_setting_type type;
    const char *value_name; /* for a choice, the choices: "f16|f32" */
    const char *initial;
    const char *help;
    double min, max;
    const char *flag, *short_flag, *variable; /* each may be NULL */
} zn_setting_info;

/* A value replaces one from the same or an earlier source. Only those of model.lora from one source
 * add up, as lines. */
typedef enum { ZN_FROM_DEFAULT, ZN_FROM_FILE, ZN_FROM_ENVIRONMENT, ZN_FROM_FLAG } zn_setting_source;

#define ZN_MAX_PENALTY_WINDOW 1024
#define ZN_MAX_IMAGE_TOKENS 16384
#define ZN_MAX_LIST 8
#define ZN_MAX_LOADED_MODELS 16

typedef struct zn_settings zn_settings;

const zn_setting_info *zn_setting_describe(zn_setting id);

/* Makes the defaults, overlaid with the environment. The caller owns *out, which is NULL on
 * failure. */
zn_status zn_settings_create(zn_settings **out, zn_error *err);
/* Accepts NULL. */
void zn_settings_destroy(zn_settings *settings);

/* Checks and copies the value. A section that the table lacks is taken to be a module's, and is
 * checked when a backend opens. "model.NAME.context" and "model.NAME.sampling.top_k" belong to the
 * model called NAME. */
zn_status zn_settings_set(zn_settings *settings, const char *key, const char *value,
                          zn_setting_source source, zn_error *err);

/* Reads an ini file. With a NULL path it is the user's zinc.ini, else the system's, else none. An
 * error names the line. */
zn_status zn_settings_read(zn_settings *settings, const char *path, zn_error *err);
/* Modules' sections are checked later. If the error names one of their keys that the file gave,
 * this puts the file and the line before it. */
void zn_settings_locate(const zn_settings *settings, zn_error *err);

/* Returns the name of the index-th [model.NAME] section, or NULL past the last. */
const char *zn_settings_model_name(const zn_settings *settings, uint32_t index);
/* Makes a copy in which that section's values replace the rest of the file's, and which has no
 * model but the section's. The caller owns *out, which is NULL on failure. */
zn_status zn_settings_for_model(const zn_settings *settings, uint32_t index, zn_settings **out,
                                zn_error *err);

/* Makes a copy with no [model.NAME] sections. The caller owns *out, which is NULL on failure. */
zn_status zn_settings_copy(const zn_settings *settings, zn_settings **out, zn_error *err);

/* The text is never NULL, and is valid until the setting changes. */
const char *zn_settings_text(const zn_settings *settings, zn_setting id);
/* Returns an integer, a size in bytes, a list's first number, or a switch as 0 or 1. */
int64_t zn_settings_integer(const zn_settings *settings, zn_setting id);
/* Returns how many numbers the list has. */
uint32_t zn_settings_list(const zn_settings *settings, zn_setting id, int64_t items[ZN_MAX_LIST]);
double zn_settings_real(const zn_settings *settings, zn_setting id);
/* Returns false while the setting has its default. */
bool zn_settings_given(const zn_settings *settings, zn_setting id);

zn_setting_source zn_settings_source(const zn_settings *settings, zn_setting id);

/* Counts the single-character edits that turn a into b (the Levenshtein distance, in which swapping
 * two neighbours is one edit), for suggesting the word that was meant. */
uint32_t zn_edit_distance(const char *a, const char *b);

#endif
