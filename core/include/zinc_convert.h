/* zinc_convert.h: writes a Hugging Face safetensors folder as a standard GGUF, a tensor at a time.
 * Threads: no shared state; progress is called on the caller's thread. */
#ifndef ZINC_CONVERT_H
#define ZINC_CONVERT_H

#include <stdbool.h>

#include "zinc_status.h"

typedef struct zn_convert_options {
    const char *type; /* of the matrices: f32, f16, bf16, q8_0, q4_0, or the mixture q4_k_m */
    const char *name; /* for general.name; NULL takes the folder's */
    uint32_t layers;  /* keeps only the first N; 0 keeps all */
    uint32_t threads; /* 0 is one for each processor */
    /* Optional. Counts bytes of the source. Returning false ends the work with ZN_CANCELLED. */
    bool (*progress)(void *user, const char *stage, uint64_t done, uint64_t total);
    void *user;
} zn_convert_options;

/* out_path is replaced only on success. A bad option is ZN_BAD_ARGUMENT. */
zn_status zn_convert(const char *folder, const char *out_path, const zn_convert_options *options,
                     zn_error *err);

#endif
