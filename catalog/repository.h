/* repository.h: the files of one revision of a repository, with their sizes and digests. They are
 * learnt from the catalog, the Hub's listing or a request for each, and with no network from the
 * Hugging Face cache. Private. Threads: one for each zn_repo. */
#ifndef ZN_CATALOG_REPOSITORY_H
#define ZN_CATALOG_REPOSITORY_H

#include <jansson.h>

#include "hub.h"

typedef struct zn_repo_file {
    char path[512];  /* in the repository; passes zn_is_remote_path */
    char digest[65]; /* passes zn_is_digest, or is "" for a local file that has none */
    uint64_t size;
} zn_repo_file;

/* Set the first three fields, and free `files` at the end. */
typedef struct zn_repo {
    zn_hub *hub;
    const char *name;
    char revision[128];    /* becomes the commit, once that is known */
    char architecture[64]; /* what the Hub gives for its GGUF files, or "" */
    zn_buffer files;       /* of zn_repo_file; a digest or a size may still be missing */
    bool listed;           /* no other file exists */
    bool local;            /* they are those of a snapshot in the Hugging Face cache */
} zn_repo;

static inline size_t zn_repo_count(const zn_repo *repo) {
    return repo->files.size / sizeof(zn_repo_file);
}

static inline zn_repo_file *zn_repo_at(const zn_repo *repo, size_t index) {
    return (zn_repo_file *)repo->files.data + index;
}

/* Passes over a path that is not safe, and forgets a digest that is none. */
void zn_repo_add(zn_repo *repo, const char *path, const char *digest, uint64_t size);
/* Succeeds with `listed` false if the server has no listing, as some mirrors have none. */
zn_status zn_repo_list(zn_repo *repo, zn_error *err);
/* Asks the server for whatever is not yet known of the file. ZN_NOT_FOUND if there is none. */
zn_status zn_repo_describe(zn_repo *repo, const char *path, zn_repo_file *file, zn_error *err);
/* Appends the file's address. */
void zn_repo_url(const zn_repo *repo, const char *path, zn_buffer *url);

#endif
