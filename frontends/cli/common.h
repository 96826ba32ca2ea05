/* common.h: steps that several commands share. Threads: the main thread. */
#ifndef CLI_COMMON_H
#define CLI_COMMON_H

#include <jansson.h>

#include "args.h"
#include "zinc.h"

#define cli_out_of_memory(err) \
    zn_fail((err), ZN_NO_MEMORY, "out of host memory; close other programs or use a smaller model")

/* For the commands that keep every position's logits, a step's worth of which is large. */
#define CLI_DEFAULT_CHUNK 512
#define CLI_MAX_CHUNK 65536
#define CLI_CHUNK_OPTION \
    { "--chunk", "N", "Tokens a step (512); 1 takes the decode path" }

/* zn_progress, as a callback that never cancels. */
bool cli_show_progress(void *user, const char *stage, uint64_t done, uint64_t total);

/* True if -m or --model-id names the model, so that no operand does. */
bool cli_model_is_set(const cli_args *args);
/* What -m or --model-id, else the first operand, else the ini file calls the model; or "". *is_id,
 * which may be NULL, says that it can only be a catalog id. */
const char *cli_model_name(const cli_args *args, bool *is_id);
/* That model's file. A catalog model is downloaded if need be. The caller frees *path, which is
 * NULL on failure. */
zn_status cli_model_path(const cli_args *args, char **path, zn_error *err);
/* The same, opened. */
zn_status cli_open_model(const cli_args *args, zn_model **model, zn_error *err);

/* The owner frees data, which ends in an extra NUL. */
typedef struct {
    char *data;
    size_t size;
} cli_text;

/* "-" is standard input. */
zn_status cli_read_file(const char *path, cli_text *text, zn_error *err);

/* Prints one line, and releases the object. Accepts NULL, from a failed json_pack. */
zn_status cli_print_json(json_t *object, zn_error *err);

/* One step, which fails if the request in one of the first n_slots has. */
zn_status cli_step(zn_engine *engine, uint32_t n_slots, zn_error *err);

#endif
