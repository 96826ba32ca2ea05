/* zinc_inspect.h: looks at a GGUF file or a template without running a model, so a file of any
 * architecture, or with only a vocabulary, will do. Threads: no shared state. */
#ifndef ZINC_INSPECT_H
#define ZINC_INSPECT_H

#include <stdbool.h>
#include <stddef.h>
#include <time.h>

#include "zinc_status.h"

struct json_t;

/* Describes a file as {"version", "metadata": {KEY: value}, "tensors": [{"name", "shape", "type",
 * "bytes"}]}. An array's value is {"type", "count", "first"}. The caller owns *out, which is NULL
 * on failure. */
zn_status zn_inspect_file(const char *path, struct json_t **out, zn_error *err);

typedef struct zn_tokenize_options {
    bool add_bos;       /* adds BOS, if the model wants it */
    bool match_control; /* text that spells a control token becomes that token */
} zn_tokenize_options;

/* The caller frees *ids, which is NULL on failure or when there are none. */
zn_status zn_inspect_tokens(const char *path, const char *text, size_t size,
                            zn_tokenize_options options, int32_t **ids, size_t *count,
                            zn_error *err);

/* Renders with exactly the variables of a JSON object. A NULL `now` is the local time. The caller
 * frees *text, which is NULL on failure or when it is empty. */
zn_status zn_inspect_template(const char *source, size_t source_size,
                              const struct json_t *variables, const struct tm *now, char **text,
                              size_t *size, zn_error *err);

#endif
