/* lookup.h: joins the definitions with what is in the cache. Private. Threads: any. */
#ifndef ZN_CATALOG_LOOKUP_H
#define ZN_CATALOG_LOOKUP_H

#include <jansson.h>

#include "zinc_catalog.h"

/* This is zn_catalog_find, which also gives the entry's definition. The caller owns *definition,
 * which may be NULL. */
zn_status zn_lookup(const char *name, zn_catalog_entry *entry, json_t **definition, zn_error *err);

#endif
