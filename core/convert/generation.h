/* generation.h: the sampling that a publisher asks for in generation_config.json. Private. */
#ifndef ZN_CONVERT_GENERATION_H
#define ZN_CONVERT_GENERATION_H

#include "convert/json.h"
#include "gguf/writer.h"

/* Reads and checks the file. Without one, Transformers takes the same keys from `config`, and so
 * does this. The caller owns *out, even on failure. */
zn_status zn_generation_read(const char *folder, const json_t *config, json_t **out, zn_error *err);
/* Writes the general.sampling keys and the suppressed tokens. */
zn_status zn_generation_put(const json_t *generation, uint32_t vocab_size, zn_gguf_writer *writer,
                            zn_error *err);

#endif
