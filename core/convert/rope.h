/* rope.h: the RoPE of config.json, with its scaling. Private. */
#ifndef ZN_CONVERT_ROPE_H
#define ZN_CONVERT_ROPE_H

#include "convert/config.h"

/* `json` is the language model's config. The architecture and the sizes must have been read. */
zn_status zn_source_rope_read(const json_t *json, zn_source_config *config, zn_error *err);
/* Returns the name that both config.json and GGUF use. */
const char *zn_source_rope_name(zn_source_rope kind);
/* Returns what Llama 3's RoPE scaling divides one pair's frequency by, which slows the long
 * wavelengths. */
float zn_llama3_rope_divisor(const zn_source_config *config, uint32_t pair);

#endif
