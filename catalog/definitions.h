/* definitions.h: the built-in catalog.json, overlaid with the user's. Private. Threads: any. */
#ifndef ZN_CATALOG_DEFINITIONS_H
#define ZN_CATALOG_DEFINITIONS_H

#include "zinc_buffer.h"
#include "zinc_catalog.h"
#include "zinc_json.h"

/* Loads an object that maps each id to its checked definition. The caller owns *out, which is NULL
 * on failure. */
zn_status zn_definitions_load(json_t **out, zn_error *err);
/* Borrows the definition with that id or alias, in any letter case, or returns NULL. */
json_t *zn_definitions_find(json_t *definitions, const char *name);
/* Fills all of *entry but what the cache decides. A NULL definition gives the defaults. */
void zn_definition_read(const json_t *definition, zn_catalog_entry *entry);

/* Returns "" when the member is no string. */
const char *zn_text_at(const json_t *object, const char *key);
/* Returns 0 when the member is no whole number from 0 to 2^50, a limit that leaves room to add up
 * sizes. */
uint64_t zn_count_at(const json_t *object, const char *key);

#endif
