/* entries.h: the models of the catalog. Private. */
#ifndef ZN_CATALOG_ENTRIES_H
#define ZN_CATALOG_ENTRIES_H

#include <stdint.h>

typedef struct zn_catalog_file {
    const char *name;
    uint64_t size;
    const char *sha256;
} zn_catalog_file;

/* A safetensors repository on Hugging Face, pinned to one commit and converted when pulled. */
typedef struct zn_catalog_entry {
    const char *id, *display_name;
    const char *repository, *revision;
    const char *type;             /* to convert to */
    uint64_t vram_bytes;          /* an estimate, with a context of 4096 tokens */
    const zn_catalog_file *files; /* ends with a NULL name */
} zn_catalog_entry;

/* NULL for an unknown id. */
const zn_catalog_entry *zn_catalog_find(const char *id);

#endif
