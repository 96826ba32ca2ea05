/* download.h: fetches files from Hugging Face, or from the mirror in HF_ENDPOINT. Private.
 * The caller has initialised libcurl, and is the only process that uses the folder. */
#ifndef ZN_CATALOG_DOWNLOAD_H
#define ZN_CATALOG_DOWNLOAD_H

#include "entries.h"
#include "zinc_catalog.h"

/* On success folder/NAME has the file's digest. Until then the bytes are in NAME.partial, from
 * which a later call resumes. */
zn_status zn_download(const zn_catalog_entry *entry, const zn_catalog_file *file,
                      const char *folder, const zn_catalog_options *options, zn_error *err);

/* Sleeps, but reports `stage` often enough to be cancelled. */
zn_status zn_catalog_pause(const zn_catalog_options *options, const char *stage, long milliseconds,
                           zn_error *err);

#endif
