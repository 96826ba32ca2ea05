/* download.h: puts a repository's files, checked, in a work folder. Private.
 * Threads: as for the repository. The caller is the folder's only user. */
#ifndef ZN_CATALOG_DOWNLOAD_H
#define ZN_CATALOG_DOWNLOAD_H

#include "repository.h"

#define ZN_PARTIAL_SUFFIX ".partial"

/* A file that lies under `name` has the right digest. Until then the bytes are in NAME.partial,
 * from which a later download resumes. */
typedef struct zn_wanted {
    const zn_repo *repo; /* borrowed */
    zn_repo_file file;
    char name[128]; /* in the work folder; passes zn_is_plain_name */
    bool present;
    uint64_t missing; /* the bytes that are still to come */
} zn_wanted;

/* Sets `present` and `missing`, from the work folder or by linking to the Hugging Face cache. */
zn_status zn_download_survey(const char *folder, zn_wanted *wanted, zn_error *err);
/* Progress is reported as `before` and this file's bytes, out of `total`. */
zn_status zn_download(const char *folder, zn_wanted *wanted, uint64_t before, uint64_t total,
                      zn_error *err);
/* Computes the file's SHA-256, or if as_git_blob the SHA-1 by which Git names it. */
zn_status zn_digest_file(const zn_hub *hub, const char *path, bool as_git_blob, char hex[65],
                         zn_error *err);

#endif
