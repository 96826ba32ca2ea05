/* ollama.h: reads Ollama's store of manifests and blobs. Private. Threads: any. */
#ifndef ZN_CATALOG_OLLAMA_H
#define ZN_CATALOG_OLLAMA_H

#include "external.h"
#include "zinc_paths.h"

/* This is the most that a manifest, a system prompt or the parameters may take. */
#define ZN_OLLAMA_MAX_MIB 1

/* Adds Ollama's models, under the names that `ollama list` gives them. */
void zn_ollama_find(zn_external_scan *scan);

/* Reads the entry's manifest and gives the path of its layer of a kind, such as "system", or "" if
 * it has none. */
zn_status zn_ollama_layer(const zn_catalog_entry *entry, const char *kind, char path[ZN_PATH_MAX],
                          zn_error *err);

/* Adds every adapter layer of the entry's manifest. One whose blob is missing is a failure. */
zn_status zn_ollama_add_adapters(const zn_catalog_entry *entry, zn_model *model, zn_error *err);

#endif
