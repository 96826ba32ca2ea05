/* templates.h: a folder's chat templates as GGUF keys. Private. */
#ifndef ZN_CONVERT_TEMPLATES_H
#define ZN_CONVERT_TEMPLATES_H

#include "convert/json.h"
#include "gguf/writer.h"

/* `settings` is the folder's tokenizer_config.json, or NULL. */
zn_status zn_convert_templates(const char *folder, const json_t *settings, zn_gguf_writer *writer,
                               zn_error *err);

#endif
