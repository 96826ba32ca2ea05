/* row.h: figures and addresses that follow from an entry. Private. Threads: any. */
#ifndef ZN_CATALOG_ROW_H
#define ZN_CATALOG_ROW_H

#include <jansson.h>

#include "zinc_catalog.h"

/* Estimates the memory of a model of which only the size is known. */
uint64_t zn_estimate_memory(uint64_t size_bytes);
/* Returns the publisher's address, as a string that the caller owns. A mirror's may hold a
 * password. */
json_t *zn_download_url(const zn_catalog_entry *entry);

#endif
