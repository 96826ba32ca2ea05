#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "backend_common.h"
#include "bulk_copy.h"
#include "conform/random.h"
#include "zinc_error.h"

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

static void test_claims(void **state) {
    (void)state;
    static const struct {
        uint32_t op, third_input, type, key;
        double value;
        const char *reason;
    } cases[] = {
        {ZN_OP_GLU, ZN_NONE, ZN_F32, ZN_ATTR_ACTIVATION, ZN_ACT_SILU, ""},
        {99, ZN_NONE, ZN_F32, ZN_ATTR_ACTIVATION, 0, "op 99 is unknown"},
        {ZN_OP_GLU, 0, ZN_F32, ZN_ATTR_ACTIVATION, 0, "operand 2 is unknown"},
        {ZN_OP_GLU, ZN_NONE, ZN_F16, ZN_ATTR_ACTIVATION, 0, "activation type 1 is unknown"},
        {ZN_OP_GLU, ZN_NONE, ZN_F32, ZN_ATTR_ACTIVATION, 9, "activation 9 is unknown"},
        {ZN_OP_GLU, ZN_NONE, ZN_F32, 37, 0, "attribute 37 of op 5 is unknown"},
    };
    for (size_t i = 0; i < ZN_COUNT(cases); i++) {
        const zn_value_desc value = {.kind = ZN_VALUE_ACTIVATION, .type = cases[i].type};
        const zn_value_desc *values[] = {&value};
        const uint32_t operands[] = {0, 0, cases[i].third_input};
        const zn_attr attr = {.key = cases[i].key, .value = cases[i].value};
        const zn_node node = {ZN_NODE_SIZE, cases[i].op, 3, 1, 1, 0, operands, operands, &attr};
        zn_verdict verdict = {0};
        bool claimed = zn_claim_node(&(zn_graph){.values = values}, &node, &verdict);
        assert_string_equal(verdict.reason, cases[i].reason);
        assert_true(claimed == !*cases[i].reason && claimed == verdict.claimed);
    }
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
        cmocka_unit_test(test_claims),
        cmocka_unit_test(test_bulk_copy_equals_memcpy_at_any_alignment_and_length),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
