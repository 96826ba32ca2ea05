/* zinc_catalog.h: models known by a short id, downloaded once into the user's cache.
 * Threads: call zn_catalog_resolve before starting others, since it initialises libcurl. Processes
 * may race: a second pull of a model waits for the first. */
#ifndef ZINC_CATALOG_H
#define ZINC_CATALOG_H

#include <stdbool.h>
#include <stddef.h>

#include "zinc_status.h"

bool zn_catalog_has(const char *id);
/* The ids in order, then NULL. */
const char *zn_catalog_id_at(size_t index);

typedef struct zn_catalog_options {
    /* Optional. Counts bytes; total is 0 while there is nothing to count. Returning false ends the
     * work with ZN_CANCELLED. Not called for a model that is already installed. */
    bool (*progress)(void *user, const char *stage, uint64_t done, uint64_t total);
    void *user;
} zn_catalog_options;

/* Gives the path of the model's GGUF, first downloading, checking and converting it if it is not
 * installed. options may be NULL. The caller frees *path, which is NULL on failure. */
zn_status zn_catalog_resolve(const char *id, const zn_catalog_options *options, char **path,
                             zn_error *err);

#endif
