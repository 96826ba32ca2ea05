/* test_backend_common.c: the backends' arena planner, shared codebooks and bulk copy. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "backend_common.h"
#include "bulk_copy.h"
#include "codebooks.def"
#include "conform/random.h"
#include "zinc_error.h"
#include "zinc_kv.h"

static void test_arena_keeps_live_items_apart(void **state) {
    (void)state;
    zn_random random = zn_random_from(1, "arena");
    zn_arena_item items[200];
    for (size_t i = 0; i < ZN_COUNT(items); i++) {
        uint32_t first = zn_random_int(&random, 0, 100);
        items[i] = (zn_arena_item){zn_random_int(&random, 1, 5000), first,
                                   first + zn_random_int(&random, 0, 9), 0};
    }
    uint64_t total = 0;
    assert_int_equal(zn_arena_plan(items, ZN_COUNT(items), 64, &total, NULL), ZN_OK);
    for (const zn_arena_item *a = items; a < items + ZN_COUNT(items); a++) {
        assert_true(a->offset % 64 == 0 && a->offset + a->bytes <= total);
        for (const zn_arena_item *b = items; b < a; b++)
            assert_true(a->last_step < b->first_step || b->last_step < a->first_step ||
                        a->offset + a->bytes <= b->offset || b->offset + b->bytes <= a->offset);
    }
}

static void test_a_chain_needs_two_buffers(void **state) {
    (void)state;
    zn_arena_item items[10];
    for (uint32_t i = 0; i < ZN_COUNT(items); i++) items[i] = (zn_arena_item){100, i, i + 1, 0};
    uint64_t total = 0;
    assert_int_equal(zn_arena_plan(items, ZN_COUNT(items), 64, &total, NULL), ZN_OK);
    assert_int_equal(total, 2 * 128);
}

static void test_the_kernels_kv_codebooks_are_those_of_the_abi(void **state) {
    (void)state;
    static const zn_kv_book shared[] = {
        {{ZN_KV2_LEVELS}, {ZN_KV2_THRESHOLDS}},
        {{ZN_KV3_LEVELS}, {ZN_KV3_THRESHOLDS}},
        {{ZN_KV4_LEVELS}, {ZN_KV4_THRESHOLDS}},
    };
    for (uint32_t bits = 2; bits <= 4; bits++)
        assert_memory_equal(&shared[bits - 2], zn_kv_book_of(bits), sizeof *shared);
}

static void test_bulk_copy_equals_memcpy_at_any_alignment_and_length(void **state) {
    (void)state;
    enum { LINE = 64, LONGEST = 4 * LINE, ROOM = LONGEST + 2 * LINE };
    uint8_t source[ROOM];
    for (size_t i = 0; i < ROOM; i++) source[i] = (uint8_t)(1 + i % 251);
    for (size_t offset = 0; offset < LINE; offset++) {
        for (size_t bytes = 0; bytes <= LONGEST; bytes++) {
            uint8_t got[ROOM] = {0}, want[ROOM] = {0};
            memcpy(want + offset, source + bytes % LINE, bytes);
            zn_bulk_copy(got + offset, source + bytes % LINE, bytes);
            zn_bulk_copy_end();
            assert_memory_equal(got, want, ROOM);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_arena_keeps_live_items_apart),
        cmocka_unit_test(test_a_chain_needs_two_buffers),
        cmocka_unit_test(test_the_kernels_kv_codebooks_are_those_of_the_abi),
        cmocka_unit_test(test_bulk_copy_equals_memcpy_at_any_alignment_and_length),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
