/* The CPU module's parts that the conformance suite cannot see. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <math.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "conform/random.h"
#include "half.h"
#include "isa.h"
#include "layout.h"
#include "ops/host.h"
#include "pool.h"
#include "quant/quant.h"
#include "zinc_error.h"

static void test_bad_options(void **state) {
    (void)state;
#if defined(__aarch64__)
    const char *foreign = "avx2";
#else
    const char *foreign = "neon";
#endif
    const struct {
        const char *key, *value, *says;
        zn_status status;
    } cases[] = {
        {"threads", "-1", "from 0 to 1024", ZN_BAD_ARGUMENT},
        {"threads", "2x", "cpu.threads is '2x'", ZN_BAD_ARGUMENT},
        {"threads", "", "whole number", ZN_BAD_ARGUMENT},
        {"reference", "2", "from 0 to 1", ZN_BAD_ARGUMENT},
        {"isa", "mmx", "give auto, scalar", ZN_BAD_ARGUMENT},
        {"isa", foreign, "this processor has no", ZN_UNSUPPORTED},
        {"colour", "red", "cpu.colour is not a setting", ZN_BAD_ARGUMENT},
    };
    for (size_t i = 0; i < ZN_COUNT(cases); i++) {
        zn_conform_device cpu;
        zn_error err = {0};
        zn_status status = zn_test_open_cpu(cases[i].key, cases[i].value, &cpu, &err);
        if (status != cases[i].status || cpu.device || !strstr(err.message, cases[i].says))
            fail_msg("%s=%s: %d, %s", cases[i].key, cases[i].value, status, err.message);
    }
}

enum { POOL_THREADS = 4, POOL_ITEMS = 100 };
static atomic_uint visits[POOL_ITEMS], threads_seen;

static void visit(const void *context, uint32_t begin, uint32_t end, uint32_t thread) {
    (void)context;
    atomic_fetch_or(&threads_seen, 1U << thread);
    for (uint32_t i = begin; i < end; i++) atomic_fetch_add(&visits[i], 1);
}

/* Holds its thread until every thread has come. */
static void meet(const void *context, uint32_t begin, uint32_t end, uint32_t thread) {
    visit(context, begin, end, thread);
    while (atomic_load(&threads_seen) != (1U << POOL_THREADS) - 1) usleep(100);
}

static void test_pool_does_each_item_once_and_wakes_sleepers(void **state) {
    (void)state;
    alarm(120); /* a lost wake-up would hang */
    zn_pool *pool = NULL;
    assert_int_equal(zn_pool_create(POOL_THREADS, &pool, NULL), ZN_OK);
    for (uint32_t round = 0; round < 20000; round++) {
        uint32_t n = round % POOL_ITEMS;
        zn_pool_run(pool, n, 1 + round % 3, visit, NULL);
        for (uint32_t i = 0; i < POOL_ITEMS; i++)
            assert_int_equal(atomic_exchange(&visits[i], 0), i < n);
    }
    usleep(200000);
    atomic_store(&threads_seen, 0);
    zn_pool_run(pool, POOL_THREADS, 1, meet, NULL);
    for (uint32_t i = 0; i < POOL_THREADS; i++) assert_int_equal(atomic_load(&visits[i]), 1);
    zn_pool_destroy(pool);
    alarm(0);
}

/* The core's conversions are written separately. */
static void test_halves_match_the_core(void **state) {
    (void)state;
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
        float value = zn_f16_to_f32(bits);
        if (isnan(value)) {
            assert_true(isnan(zn_float_from_half(bits)));
            assert_true(isnan(zn_f16_to_f32(zn_half_from_float(value))));
            continue;
        }
        assert_int_equal(zn_bits_from_float(zn_float_from_half(bits)), zn_bits_from_float(value));
        float next = zn_f16_to_f32(bits + 1), tie = isfinite(next) ? (value + next) / 2 : 65520;
        const float probes[] = {value, tie, nextafterf(tie, 0), nextafterf(tie, 2 * tie)};
        for (size_t i = 0; i < ZN_COUNT(probes); i++)
            assert_int_equal(zn_half_from_float(probes[i]), zn_f32_to_f16(probes[i]));
    }
}

static void test_packing_loses_no_bit(void **state) {
    (void)state;
    enum { COLUMNS = 512, MOST_BYTES = COLUMNS * 4 };
    static uint8_t rows[ZN_STRIP_ROWS][MOST_BYTES], packed[sizeof rows], back[sizeof rows];
    zn_random random = zn_random_from(1, "layout");
    for (size_t i = 0; i < sizeof rows; i++)
        rows[i / MOST_BYTES][i % MOST_BYTES] = zn_random_int(&random, 0, 255);
    for (size_t t = 0; t < zn_conform_n_types; t++) {
        for (uint32_t lanes = 4; lanes <= 16; lanes *= 2) {
            zn_layout layout = zn_layout_of(zn_conform_types[t], COLUMNS, lanes);
            size_t bytes = zn_type_bytes(zn_conform_types[t], COLUMNS);
            assert_int_equal(zn_layout_offset(&layout, ZN_STRIP_ROWS, 0), ZN_STRIP_ROWS * bytes);
            for (uint32_t r = 0; r < ZN_STRIP_ROWS; r++)
                zn_layout_pack_row(&layout, packed, r, rows[r]);
            for (uint32_t r = 0; r < ZN_STRIP_ROWS; r++) {
                zn_layout_unpack_row(&layout, packed, r, back);
                assert_memory_equal(back, rows[r], bytes);
            }
            memset(back, 0, sizeof back);
            zn_layout_unpack_tile(&layout, packed, back);
            for (uint32_t r = 0; r < layout.tile_rows; r++)
                assert_memory_equal(back + r * bytes, rows[r], bytes);
        }
    }
}

/* Sums one tile whose bytes are all ones, against 256 copies of x. */
static float dot_with_ones(const zn_cpu_kernels *kernels, uint32_t type, float x, float *want) {
    enum { COLUMNS = 256 };
    static uint8_t packed[ZN_STRIP_ROWS * COLUMNS * 2];
    const zn_layout layout = zn_layout_of(type, COLUMNS, kernels->lanes);
    uint8_t row[COLUMNS * 2];
    memset(row, type == ZN_Q8_0 ? 0x7f : 0xff, sizeof row);
    uint16_t scales[] = {type == ZN_MXFP4 ? 128 : zn_f32_to_f16(1), 0};
    if (type == ZN_PTQ1_0) scales[1] = scales[0];
    for (size_t b = 0; b < layout.row_blocks; b++)
        memcpy(row + b * layout.format->bytes + layout.format->scales_at, scales,
               (size_t)layout.format->n_scales * layout.format->scale_bytes);
    if (type == ZN_IQ1_M) row[55] = 0x3f; /* the top of its scale */
    for (uint32_t r = 0; r < layout.tile_rows; r++) zn_layout_pack_row(&layout, packed, r, row);
    float values[COLUMNS], sums[ZN_STRIP_ROWS] = {0};
    zn_dequantize(type, row, values, COLUMNS);
    *want = 0;
    for (size_t i = 0; i < COLUMNS; i++) *want += values[i] * x;
    for (size_t i = 0; i < COLUMNS; i++) values[i] = i == 40 || isfinite(x) ? x : 1;
    zn_int8_block blocks[COLUMNS / ZN_INT8_BLOCK];
    kernels->quantize(values, ZN_COUNT(blocks), blocks, 1);
    kernels->block_kernel(type)(packed, layout.row_blocks, blocks, 1, sums, 0);
    return sums[0];
}

/* Random data never fills a 16-bit sum. A NaN must reach the logits, where SAMPLE reports it. */
static void test_largest_codes_and_nans(void **state) {
    (void)state;
    static const char *const names[] = {"scalar", "avx2", "avx512", "avx512vnni", "neon"};
    static const float inputs[] = {1, -1, NAN, INFINITY};
    for (size_t n = 0; n < ZN_COUNT(names); n++) {
        const zn_cpu_isa *isa = NULL;
        if (zn_cpu_isa_find(names[n], &isa, NULL) != ZN_OK) continue;
        for (size_t t = 0; t < zn_conform_n_types; t++) {
            uint32_t type = zn_conform_types[t];
            for (size_t i = 0; i < ZN_COUNT(inputs) && isa->kernels->block_kernel(type); i++) {
                float want = 0, got = dot_with_ones(isa->kernels, type, inputs[i], &want);
                if (isfinite(want) ? !(fabsf(got / want - 1) < 1e-5F) : !isnan(got))
                    fail_msg("%s, %s: %g, not %g", names[n], zn_type_name(type), got, want);
            }
        }
    }
}

static bool ignore_result(void *context, const zn_conform_result *result) {
    (void)context, (void)result;
    return true;
}

static void test_packed_weights_are_handed_back(void **state) {
    (void)state;
    zn_conform_options options = {.filter = "chain/tied/q6_k", .report = ignore_result};
    assert_int_equal(zn_test_open_cpu("isa", "auto", &options.target, NULL), ZN_OK);
    assert_int_equal(zn_test_open_cpu("reference", "1", &options.reference, NULL), ZN_OK);
    zn_conform_totals totals;
    zn_test_copied_bytes = 0;
    assert_int_equal(zn_conform_run(&options, &totals, NULL), ZN_OK);
    assert_int_equal(zn_test_copied_bytes, 301 * 210); /* the tied table, once */
    options.target.module->device_close(options.target.device);
    options.reference.module->device_close(options.reference.device);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_bad_options),
        cmocka_unit_test(test_pool_does_each_item_once_and_wakes_sleepers),
        cmocka_unit_test(test_halves_match_the_core),
        cmocka_unit_test(test_packing_loses_no_bit),
        cmocka_unit_test(test_largest_codes_and_nans),
        cmocka_unit_test(test_packed_weights_are_handed_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
