/* hub_cache.h: reads the cache that Hugging Face's own tools and llama.cpp share. Nothing there is
 * ever changed. Private. Threads: any. */
#ifndef ZN_CATALOG_HUB_CACHE_H
#define ZN_CATALOG_HUB_CACHE_H

#include "repository.h"

/* Replaces the repository's files with those of the cached snapshot of its revision. Returns false,
 * with nothing changed, if there is none. */
bool zn_hub_cache_list(zn_repo *repo);
/* Finds the real path of a file of that size which should be this one. The caller checks the
 * digest. */
bool zn_hub_cache_find(const zn_repo *repo, const zn_repo_file *file, char out[ZN_PATH_MAX]);

#endif
