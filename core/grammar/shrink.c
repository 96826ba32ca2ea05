/* Garbage collection for the lazy DFA: it copies what one state needs into a fresh automaton. A
 * record refers only to older ones, so one pass from the newest marks them all, and one from the
 * oldest copies them. */
#include <stdlib.h>

#include "grammar/automaton.h"

/* For each old record this holds 0 if it is not needed, else at first 1 and then its new number. */
typedef struct {
    uint32_t *parents, *seen, *keys;
} renaming;

static void mark_frames(const zn_pool *pool, uint32_t set, const renaming *names) {
    size_t n;
    const zn_frame *frames = zn_frames_of(pool, set, &n);
    for (const zn_frame *f = frames; f < frames + n; f++) {
        names->parents[f->parents] = f->parents != 0;
        names->seen[f->seen] = f->seen != 0;
        names->keys[f->keys] = f->keys != 0;
    }
}

static void mark(const zn_automaton *a, uint32_t state, const renaming *names) {
    mark_frames(&a->states, state, names);
    for (uint32_t id = a->parents.count; id-- > 1;)
        if (names->parents[id]) mark_frames(&a->parents, id, names);
    for (uint32_t id = a->keys.count; id-- > 1;) {
        uint32_t before = *(const uint32_t *)zn_pool_data(&a->keys, id);
        if (names->keys[id] && before) names->keys[before] = 1;
    }
}

/* These change the old records, which are about to be freed. */
static void *record_of(zn_pool *pool, uint32_t id) {
    return pool->bytes.data + pool->records[id].offset;
}

static uint32_t move(zn_pool *from, uint32_t id, zn_pool *to) {
    return zn_pool_add(to, record_of(from, id), zn_pool_size(from, id));
}

static uint32_t move_frames(zn_pool *from, uint32_t set, const renaming *names, zn_pool *to) {
    zn_frame *frames = record_of(from, set);
    for (zn_frame *f = frames; f < frames + zn_pool_size(from, set) / sizeof *f; f++) {
        f->parents = names->parents[f->parents];
        f->seen = names->seen[f->seen];
        f->keys = names->keys[f->keys];
    }
    return move(from, set, to);
}

uint32_t zn_automaton_shrink(zn_automaton *a, uint32_t state) {
    uint32_t *all =
        calloc((size_t)a->parents.count + a->seen.count + a->keys.count + 3, sizeof *all);
    if (!all) return state;
    renaming names = {.parents = all, .seen = all + a->parents.count + 1};
    names.keys = names.seen + a->seen.count + 1;
    mark(a, state, &names);

    zn_automaton fresh;
    zn_automaton_start(&fresh, a->grammar, ZN_EMPTY);
    for (uint32_t id = 1; id < a->seen.count; id++)
        if (names.seen[id]) names.seen[id] = move(&a->seen, id, &fresh.seen);
    for (uint32_t id = 1; id < a->keys.count; id++) {
        if (!names.keys[id]) continue;
        uint32_t *before = record_of(&a->keys, id);
        *before = names.keys[*before];
        names.keys[id] = move(&a->keys, id, &fresh.keys);
    }
    for (uint32_t id = 1; id < a->parents.count; id++)
        if (names.parents[id])
            names.parents[id] = move_frames(&a->parents, id, &names, &fresh.parents);
    state = move_frames(&a->states, state, &names, &fresh.states);
    free(all);
    zn_automaton_free(a);
    *a = fresh;
    return zn_automaton_failed(a) ? 0 : state;
}
