/* host.h: the functions that the core offers modules. Threads: any. */
#ifndef ZN_MODULES_HOST_H
#define ZN_MODULES_HOST_H

#include <stdatomic.h>

#include "gguf/gguf.h"
#include "zinc_module.h"

extern const zn_host zn_host_table;

/* While a file is watched, weights of it that a module has copied leave resident memory. */
typedef struct zn_watched_file {
    const zn_gguf *file;
    struct zn_watched_file *next;
} zn_watched_file;

/* The caller owns the entry, and sets its file. */
void zn_host_watch(zn_watched_file *entry);
/* Accepts an entry that is not watched. */
void zn_host_unwatch(const zn_watched_file *entry);

/* While *flag is true, modules that report progress on the calling thread are told to stop loading.
 * NULL ends that. */
void zn_host_cancel_when(const atomic_bool *flag);
/* Says whether the calling thread's flag is true. */
bool zn_host_is_cancelled(void);

#endif
