/* arena.c: static memory planning for activations, by greedy first fit. The largest item is placed
 * first, and each goes in the lowest gap left by those live at its steps. */
#include <stdlib.h>
#include <string.h>

#include "backend_common.h"

typedef struct entry {
    uint64_t bytes; /* rounded up to the alignment */
    zn_arena_item *item;
} entry;

static int larger_first(const void *left, const void *right) {
    const entry *a = left, *b = right;
    if (a->bytes != b->bytes) return a->bytes > b->bytes ? -1 : 1;
    return (a->item > b->item) - (a->item < b->item);
}

static bool live_together(const zn_arena_item *a, const zn_arena_item *b) {
    return a->first_step <= b->last_step && b->first_step <= a->last_step;
}

/* `placed` is in order of offset. */
static uint64_t lowest_gap(const entry *placed, size_t n_placed, entry next) {
    uint64_t offset = 0;
    for (size_t i = 0; i < n_placed; i++) {
        const zn_arena_item *other = placed[i].item;
        if (!live_together(other, next.item)) continue;
        if (offset + next.bytes <= other->offset) break;
        if (offset < other->offset + placed[i].bytes) offset = other->offset + placed[i].bytes;
    }
    return offset;
}

zn_status zn_arena_plan(zn_arena_item *items, size_t n_items, uint64_t alignment, uint64_t *total,
                        zn_error *err) {
    *total = 0;
    entry *entries = calloc(n_items + 1, sizeof *entries);
    if (!entries) return zn_module_out_of_memory(err);
    size_t n = 0;
    for (size_t i = 0; i < n_items; i++) {
        items[i].offset = 0;
        uint64_t bytes = zn_round_up(items[i].bytes, alignment);
        if (bytes) entries[n++] = (entry){bytes, &items[i]};
    }
    qsort(entries, n, sizeof *entries, larger_first);
    /* entries[0..i) are placed and sorted by offset; the rest wait, sorted by size. */
    for (size_t i = 0; i < n; i++) {
        entry next = entries[i];
        uint64_t offset = next.item->offset = lowest_gap(entries, i, next);
        if (*total < offset + next.bytes) *total = offset + next.bytes;
        size_t at = i;
        while (at > 0 && entries[at - 1].item->offset > offset) at--;
        memmove(&entries[at + 1], &entries[at], (i - at) * sizeof *entries);
        entries[at] = next;
    }
    free(entries);
    return ZN_OK;
}
