/* backend_common.h: planning and checking that every module needs, whatever its device.
 * Threads: any; nothing here keeps state. */
#ifndef ZN_BACKEND_COMMON_H
#define ZN_BACKEND_COMMON_H

#include <stdbool.h>

#include "arithmetic.h"
#include "zinc_module.h"

#define zn_module_out_of_memory(err) \
    zn_fail((err), ZN_NO_MEMORY, "out of host memory; close other programs or use a smaller model")

/* ---- Arenas ---- */

/* An item is a buffer that is in use from first_step to last_step, both included. */
typedef struct zn_arena_item {
    uint64_t bytes;
    uint32_t first_step, last_step;
    uint64_t offset; /* the result */
} zn_arena_item;

/* Gives each item an offset, a multiple of alignment, such that items in use at the same step do
 * not overlap. Items of no bytes get offset 0. *total is the size of the arena. */
zn_status zn_arena_plan(zn_arena_item *items, size_t n_items, uint64_t alignment, uint64_t *total,
                        zn_error *err);

/* ---- Programs ---- */

/* Fills one flag for each of the graph's values: true for an activation that some segment reads
 * without taking it as an input or producing it first. Its bytes must outlive a run. */
zn_status zn_find_carried(const zn_program_desc *desc, bool *carried, zn_error *err);

/* ---- The host's cache ---- */

/* Returns an entry's bytes, which the caller frees, or NULL for a miss. */
void *zn_cache_read(const zn_host *host, const char *key, uint64_t *bytes);

/* ---- Options ---- */

/* Reads a decimal number from min to max. `module` names the section in the error. */
zn_status zn_option_integer(const char *module, const zn_option *option, int64_t min, int64_t max,
                            int64_t *out, zn_error *err);

#endif
