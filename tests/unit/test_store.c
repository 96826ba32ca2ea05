/* The store, against a pretend device whose pages and slots hold a hash of the tokens so far. Every
 * row must find in them the hashes of its own past. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/error.h"
#include "state/store.h"
#include "zinc.h"

enum { SEQUENCES = 3, CONTEXT = 200, STEP = 13, PAGE = 4, CELLS = SEQUENCES * CONTEXT };

typedef struct {
    zn_store_shape shape;
    uint32_t counts[ZN_GROUP_COUNT];
    zn_store *store;
    uint64_t cells[ZN_GROUP_COUNT][CELLS];
    uint64_t hashes[SEQUENCES][CONTEXT];
    uint32_t lengths[SEQUENCES], checkpoints[SEQUENCES];
    uint64_t stream;
} world;

static uint32_t draw(world *w, uint32_t below) {
    return zn_random(1, w->stream++) % below;
}

static uint64_t *cell(world *w, uint32_t group, const uint32_t *pages, uint32_t position) {
    assert_true(pages[position / PAGE] < w->counts[group]);
    return &w->cells[group][pages[position / PAGE] * PAGE + position % PAGE];
}

static void write_rows(world *w, uint32_t s, const zn_placement *p, uint32_t n_rows) {
    uint32_t first = w->lengths[s], end = first + n_rows;
    for (uint32_t at = first; at < end; at++) {
        *cell(w, ZN_GROUP_FULL, p->pages, at) = w->hashes[s][at] = zn_random(2, w->stream++);
        if (w->shape.window) *cell(w, ZN_GROUP_WINDOW, p->window_pages, at) = w->hashes[s][at];
    }
    if (!w->shape.recurrent) return;
    uint64_t *slots = w->cells[ZN_GROUP_RECURRENT];
    assert_true(first ? slots[p->slot_in] == w->hashes[s][first - 1] : p->slot_in == ZN_NONE);
    assert_true(p->slot_out < w->counts[ZN_GROUP_RECURRENT]);
    slots[p->slot_out] = w->hashes[s][end - 1];
}

static void read_rows(world *w, uint32_t s, const zn_placement *p, uint32_t n_rows) {
    uint32_t first = w->lengths[s], window = w->shape.window;
    w->lengths[s] += n_rows;
    for (uint32_t at = 0; at < w->lengths[s]; at++) {
        assert_true(*cell(w, ZN_GROUP_FULL, p->pages, at) == w->hashes[s][at]);
        /* The whole of the page in which the window starts must be intact. */
        if (window && (at / PAGE + 1) * PAGE + window > first + 1)
            assert_true(*cell(w, ZN_GROUP_WINDOW, p->window_pages, at) == w->hashes[s][at]);
    }
}

static void run_step(world *w) {
    zn_placement placements[SEQUENCES];
    uint32_t rows[SEQUENCES], spare = STEP;
    for (uint32_t s = 0; s < SEQUENCES; s++) {
        rows[s] = s + 1 == SEQUENCES ? spare : draw(w, spare + 1);
        if (rows[s] > CONTEXT - w->lengths[s]) rows[s] = CONTEXT - w->lengths[s];
        spare -= rows[s];
        if (!rows[s]) continue;
        if (zn_store_takes_checkpoints(w->store) && w->lengths[s] && draw(w, 6) == 0) {
            zn_store_checkpoint(w->store, s);
            w->checkpoints[s] = w->lengths[s];
        }
        placements[s] = zn_store_extend(w->store, s, rows[s]);
        write_rows(w, s, &placements[s], rows[s]);
    }
    for (uint32_t s = 0; s < SEQUENCES; s++) {
        if (rows[s]) read_rows(w, s, &placements[s], rows[s]);
        zn_store_trim(w->store, s);
    }
}

static void go_back(world *w, uint32_t s) {
    uint32_t most = w->lengths[s] - draw(w, draw(w, 2) ? w->lengths[s] + 1 : w->lengths[s] / 8 + 1);
    uint32_t kept = zn_store_rewind(w->store, s, most);
    if (w->checkpoints[s] > most) w->checkpoints[s] = 0;
    assert_in_range(kept, w->checkpoints[s], most);
    if (most == w->lengths[s] || (!w->shape.window && !w->shape.recurrent))
        assert_int_equal(kept, most);
    w->lengths[s] = kept;
}

/* The pools have no more than zn_store_counts gives, so a leak soon trips an assertion. */
static void test_every_row_finds_its_past(void **state) {
    (void)state;
    static const uint32_t windows[] = {0, 1, 2, 4, 5, 6, 23, 1000};
    static world w;
    for (uint32_t i = 0; i < 6 * ZN_COUNT(windows); i++) {
        w = (world){.shape = {SEQUENCES, CONTEXT, STEP, PAGE, windows[i / 6], i % 2, i / 2 % 3}};
        zn_store_counts(&w.shape, w.counts);
        assert_int_equal(zn_store_create(&w.shape, &w.store, NULL), ZN_OK);
        for (uint32_t round = 0; round < 2000; round++) {
            run_step(&w);
            if (draw(&w, 6) == 0) go_back(&w, draw(&w, SEQUENCES));
        }
        zn_store_destroy(w.store);
    }
}

static void test_a_window_does_not_grow_with_the_context(void **state) {
    (void)state;
    const zn_store_shape shape = {1, 131072, 512, 64, 1024, false, 0};
    uint32_t counts[ZN_GROUP_COUNT];
    zn_store_counts(&shape, counts);
    assert_int_equal(counts[ZN_GROUP_FULL], 131072 / 64);
    assert_int_equal(counts[ZN_GROUP_WINDOW], (1024 + 512) / 64 + 2);
    assert_int_equal(counts[ZN_GROUP_RECURRENT], 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_row_finds_its_past),
        cmocka_unit_test(test_a_window_does_not_grow_with_the_context),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
