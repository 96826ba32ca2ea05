/* common.h: steps that several commands share. Threads: the main thread. */
#ifndef CLI_COMMON_H
#define CLI_COMMON_H

#include <jansson.h>

#include "args.h"
#include "model_choice.h"
#include "zinc.h"
#include "zinc_file.h"
#include "zinc_json.h"
#include "zinc_text.h"

/* These limit the commands that keep every position's logits, a step's worth of which is large. */
#define CLI_DEFAULT_CHUNK 512
#define CLI_MAX_CHUNK 65536
#define CLI_CHUNK_OPTION \
    { "--chunk", "N", "Tokens a step (512); 1 takes the decode path" }

/* Fills an empty buffer with a text file, or with standard input for "-". */
zn_status cli_read_text(const char *operand, zn_buffer *text, zn_error *err);
/* Does as cli_read_text, but keeps line ends, NULs and bytes that are not UTF-8. */
zn_status cli_read_verbatim(const char *operand, zn_buffer *text, zn_error *err);
/* Fills empty tokens from a file of ids, of which it needs one. The caller frees them, after a
 * failure too. */
zn_status cli_read_token_ids(const char *path, uint32_t vocab_size, zn_tokens *tokens,
                             zn_error *err);

/* Copies a path that no shell has seen, with the home folder in place of a first ~/. */
zn_status cli_expand_home(const char *typed, char path[ZN_PATH_MAX], zn_error *err);

/* Prints a model's or a file's text. On a terminal its control characters are escaped. */
void cli_print_text(zn_str text, FILE *stream);
/* Prints an object, or an array of them, as one line, and releases it. Each object gets a
 * schema_version. Accepts NULL, from a builder that failed. */
zn_status cli_print_json(json_t *value, zn_error *err);

/* Runs one step, which fails if the request in one of the first n_slots has. */
zn_status cli_step(zn_engine *engine, uint32_t n_slots, zn_error *err);

/* Tells whether to colour what goes to a descriptor, by its kind and by NO_COLOR and its like. */
bool cli_wants_colour(int descriptor);

#endif
