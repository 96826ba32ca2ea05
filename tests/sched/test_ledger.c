/* The memory ledger, whose tenants share a device's limit; and the cancelling of a load. */
#include <string.h>

#include "jobs.h"

#define LIMIT "backend.vram_limit", "300M"
#define LIMIT_BYTES (UINT64_C(300) << 20)

static uint64_t total_of(const zn_engine *engine) {
    const zn_memory m = zn_engine_describe(engine).memory;
    return m.weight_bytes + m.kv_bytes + m.recurrent_bytes + m.scratch_bytes;
}

static zn_ledger *new_ledger(void) {
    zn_ledger *ledger;
    zn_error err;
    check(zn_ledger_create(&ledger, &err), &err);
    return ledger;
}

static void test_tenants_share_the_limit_of_their_own_device(void **state) {
    (void)state;
    const zn_engine_options options = {.ledger = new_ledger()};
    zn_engine *first = open_engine(MOCK_MODULE, options, SETTINGS(LIMIT));
    uint64_t taken = total_of(first);
    assert_true(taken > 0);
    const struct {
        const char *name, *device;
        zn_ledger *ledger;
        uint64_t others;
    } cases[] = {{"beside it", "0", options.ledger, taken},
                 {"beside it, after the last has left", "0", options.ledger, taken},
                 {"on another device", "1", options.ledger, 0},
                 {"in a ledger of its own", "0", NULL, 0}};
    for (size_t i = 0; i < ZN_COUNT(cases); i++) {
        zn_engine *second = open_engine(MOCK_MODULE, (zn_engine_options){.ledger = cases[i].ledger},
                                        SETTINGS(LIMIT, "backend.device", cases[i].device));
        const zn_memory m = zn_engine_describe(second).memory;
        if (m.others_bytes != cases[i].others || m.budget_bytes != LIMIT_BYTES - cases[i].others)
            fail_msg("%s", cases[i].name);
        zn_engine_close(second);
    }
    zn_engine_close(first);
    zn_ledger_destroy(options.ledger);
}

static void test_the_host_has_an_account(void **state) {
    (void)state;
    const zn_engine_options options = {.ledger = new_ledger()};
    zn_engine *offloaded = open_engine(MOCK_MODULE, options, SETTINGS("offload.layers", "1"));
    zn_engine *first = open_engine("cpu", options, NULL),
              *second = open_engine("cpu", options, NULL);
    uint64_t host_part = zn_engine_describe(first).memory.others_bytes;
    assert_true(host_part > 0);
    assert_int_equal(zn_engine_describe(second).memory.others_bytes, host_part + total_of(first));
    zn_engine_close(offloaded);
    zn_engine_close(first);
    zn_engine_close(second);
    zn_ledger_destroy(options.ledger);
}

/* Its own model and a later one both count it, and it leaves when its engine closes. */
static void test_a_draft_model_is_an_ordinary_tenant(void **state) {
    (void)state;
    const zn_engine_options options = {.speculates = true, .ledger = new_ledger()};
    zn_engine *drafted =
        open_engine(MOCK_MODULE, options, SETTINGS(LIMIT, "speculation.draft", model_paths[kind]));
    const zn_memory m = zn_engine_describe(drafted).memory;
    assert_true(m.others_bytes > 0);
    assert_int_equal(m.budget_bytes, LIMIT_BYTES - m.others_bytes);

    zn_engine *later = open_engine(MOCK_MODULE, options, SETTINGS(LIMIT));
    assert_int_equal(zn_engine_describe(later).memory.others_bytes,
                     m.others_bytes + total_of(drafted));
    zn_engine_close(drafted);
    zn_engine *last = open_engine(MOCK_MODULE, options, SETTINGS(LIMIT));
    assert_int_equal(zn_engine_describe(last).memory.others_bytes, total_of(later));
    zn_engine_close(later);
    zn_engine_close(last);
    zn_ledger_destroy(options.ledger);
}

static void test_a_cancelled_load_leaves_nothing(void **state) {
    (void)state;
    atomic_bool cancel = true;
    const zn_engine_options options = {.ledger = new_ledger(), .cancel = &cancel};
    const char *const *fast_path = SETTINGS("cpu.reference", "0"); /* which repacks weights */
    zn_engine *engine;
    zn_error err;
    assert_int_equal(try_open("cpu", options, fast_path, &engine, &err), ZN_CANCELLED);
    assert_null(engine);
    cancel = false;
    engine = open_engine("cpu", options, fast_path);
    assert_int_equal(zn_engine_describe(engine).memory.others_bytes, 0);
    zn_engine_close(engine);
    zn_ledger_destroy(options.ledger);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_tenants_share_the_limit_of_their_own_device),
        cmocka_unit_test(test_the_host_has_an_account),
        cmocka_unit_test(test_a_draft_model_is_an_ordinary_tenant),
        cmocka_unit_test(test_a_cancelled_load_leaves_nothing),
    };
    return run_on_each_kind(tests, ZN_COUNT(tests));
}
