/* zinc_file.h: reading, mapping and atomically replacing files. Errors name the path.
 * Threads: no shared state. */
#ifndef ZINC_FILE_H
#define ZINC_FILE_H

#include "zinc_buffer.h"
#include "zinc_log.h" /* zn_file_fail */
#include "zinc_paths.h"

bool zn_file_exists(const char *path);
/* Tells whether the file starts as a GGUF file does. */
bool zn_file_is_gguf(const char *path);
/* Returns what messages call a path that is read. NULL is standard input. */
const char *zn_file_name(const char *path);
/* Appends the whole file, which may be a pipe. A missing one is ZN_NOT_FOUND. */
zn_status zn_file_read(const char *path, zn_buffer *out, zn_error *err);

typedef struct zn_text_options {
    size_t max_mib; /* A longer file is refused. 0 stands for 16. */
    bool unchecked; /* NULs and invalid UTF-8 are kept, such as a Latin-1 comment in zinc.ini. */
    bool keeps_line_ends; /* Otherwise CRLF and CR become LF, and DOS's last Ctrl-Z goes. */
} zn_text_options;

/* Every text file is read by this. It fills an empty buffer with valid UTF-8 that has no NUL and no
 * byte order mark, from UTF-8, UTF-16 or UTF-32, or leaves it empty and fails. */
zn_status zn_file_read_text(const char *path, zn_text_options options, zn_buffer *out,
                            zn_error *err);
/* Creates the folder and any missing parents. */
zn_status zn_make_dirs(const char *path, zn_error *err);

/* A mapping is a read-only view (mmap) of a whole regular file. An empty file has NULL data. */
typedef struct zn_mapping {
    const uint8_t *data;
    uint64_t size;
} zn_mapping;

zn_status zn_file_map(const char *path, zn_mapping *out, zn_error *err);
/* Accepts {0}. */
void zn_file_unmap(zn_mapping *mapping);

/* Drops from resident memory the whole pages of [data, data + size) that lie in the mapping.
 * They stay readable. */
void zn_mapping_evict(const zn_mapping *mapping, const void *data, uint64_t size);

/* An atomic file appears under its name complete or not at all. Write to `stream`. */
typedef struct zn_atomic_file {
    FILE *stream;
    bool is_named; /* It lies at `temporary`. */
    char path[ZN_PATH_MAX], temporary[ZN_PATH_MAX];
} zn_atomic_file;

/* The folder must exist. A file that is replaced hands on its permissions. */
zn_status zn_atomic_file_open(const char *path, zn_atomic_file *file, zn_error *err);
zn_status zn_atomic_file_write(zn_atomic_file *file, const void *data, size_t size, zn_error *err);
/* Syncs and renames. The file is closed whatever the result. */
zn_status zn_atomic_file_commit(zn_atomic_file *file, zn_error *err);
/* Does nothing to {0} or to a closed file. */
void zn_atomic_file_discard(zn_atomic_file *file);

/* Opens, writes and commits an atomic file in one call. */
zn_status zn_file_write(const char *path, const void *data, size_t size, zn_error *err);

#endif
