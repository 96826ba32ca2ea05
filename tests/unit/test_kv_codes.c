/* The coded KV types of zinc_kv.h, against the formulas of ops.md and the theory of the codebooks.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <string.h>

#include "conform/random.h"
#include "zinc_error.h"
#include "zinc_kv.h"

enum { WIDEST = 512, HEADS = 1000 };

static float gaussian(zn_random *random) {
    float radius = sqrtf(-2 * logf(1 - zn_random_uniform(random)));
    return radius * cosf(2 * (float)M_PI * zn_random_uniform(random));
}

static void test_rotation_is_the_written_matrix(void **state) {
    (void)state;
    static const uint32_t blocks[][2] = {{64, 64},   {70, 2},    {80, 16},
                                         {128, 128}, {384, 128}, {512, 128}};
    zn_random random = {1};
    for (size_t row = 0; row < ZN_COUNT(blocks); row++) {
        uint32_t d = blocks[row][0], block = blocks[row][1];
        float x[WIDEST], z[WIDEST];
        zn_random_fill(&random, x, d, 1);
        zn_kv_rotate(memcpy(z, x, d * sizeof *x), d);
        for (uint32_t i = 0; i < d; i++) {
            double want = 0;
            for (uint32_t j = i / block * block; j < (i / block + 1) * block; j++) {
                uint32_t flips = __builtin_popcount(i & j % block) + (j * j * 0x9e3779b9U >> 31);
                want += (flips % 2 ? -x[j] : x[j]) / sqrt(block);
            }
            if (fabs(z[i] - want) > 1e-5)
                fail_msg("d = %u: element %u is %g, not %g", d, i, z[i], want);
        }
        zn_kv_rotate_back(z, d);
        for (uint32_t i = 0; i < d; i++) assert_float_equal(z[i], x[i], 1e-5);
    }
}

/* The mean of N(0, 1) between two points. */
static double centroid(double low, double high) {
    return (exp(-low * low / 2) - exp(-high * high / 2)) * sqrt(2 / M_PI) /
           (erf(high / M_SQRT2) - erf(low / M_SQRT2));
}

static void test_codebooks_are_lloyd_max(void **state) {
    (void)state;
    for (uint32_t bits = 2; bits <= 4; bits++) {
        const zn_kv_book *book = zn_kv_book_of(bits);
        size_t n = (size_t)1 << (bits - 1);
        double centroids[8] = {0};
        for (size_t i = 0; i < n; i++)
            centroids[i] = centroid(i ? book->thresholds[i - 1] : 0,
                                    i + 1 < n ? book->thresholds[i] : INFINITY);
        for (size_t i = 0; i < n; i++) {
            assert_int_equal(book->levels[i], lround(127 * centroids[i] / centroids[n - 1]));
            if (i)
                assert_float_equal(book->thresholds[i - 1], ((centroids[i - 1] + centroids[i]) / 2),
                                   1e-5);
        }
    }
}

/* Codes x and reads it back. Returns the squared error relative to x, and checks the length. */
static double distortion(uint32_t bits, const float *x, size_t d) {
    float z[WIDEST];
    uint8_t codes[WIDEST];
    zn_kv_rotate(memcpy(z, x, d * sizeof *x), d);
    float scale = zn_kv_encode(bits, z, d, codes);
    for (size_t i = 0; i < d; i++) z[i] = scale * (float)zn_kv_level(bits, codes[i]);
    zn_kv_rotate_back(z, d);
    double off = 0, before = 0, after = 0;
    for (size_t i = 0; i < d; i++) {
        off += pow(z[i] - x[i], 2);
        before += pow(x[i], 2);
        after += pow(z[i], 2);
    }
    assert_true(fabs(after / before - 1) < 1e-4);
    return off / before;
}

static void test_distortion(void **state) {
    (void)state;
    /* Lloyd-Max distortions for N(0, 1). At 8 bits it is step^2 / 12, where 127 steps reach the
     * largest of 128 samples, whose mean square is 7.7. */
    static const struct {
        uint32_t bits;
        double expected;
    } cases[] = {{2, 0.117482}, {3, 0.034548}, {4, 0.009501}, {8, 7.7 / 127 / 127 / 12}};
    for (size_t c = 0; c < ZN_COUNT(cases); c++) {
        zn_random random = {c};
        double plain = 0, uneven = 0;
        for (int head = 0; head < HEADS; head++) {
            float x[128];
            for (size_t i = 0; i < ZN_COUNT(x); i++) x[i] = gaussian(&random);
            plain += distortion(cases[c].bits, x, ZN_COUNT(x)) / HEADS;
            /* An offset and an outlier, which only the rotation can spread. */
            for (size_t i = 0; i < ZN_COUNT(x); i++) x[i] += 2;
            x[head % ZN_COUNT(x)] = 20;
            uneven += distortion(cases[c].bits, x, ZN_COUNT(x)) / HEADS;
        }
        if (fabs(plain / cases[c].expected - 1) > 0.05 || uneven > 1.05 * cases[c].expected)
            fail_msg("%u bits: %g and %g, not %g", cases[c].bits, plain, uneven, cases[c].expected);
    }
}

static void test_zero_and_nan_survive(void **state) {
    (void)state;
    static const uint32_t all_bits[] = {2, 3, 4, 8};
    for (size_t i = 0; i < ZN_COUNT(all_bits); i++) {
        float z[64] = {0};
        uint8_t codes[ZN_COUNT(z)];
        assert_true(zn_kv_encode(all_bits[i], z, ZN_COUNT(z), codes) == 0);
        z[5] = NAN;
        assert_true(isnan(zn_kv_encode(all_bits[i], z, ZN_COUNT(z), codes)));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_rotation_is_the_written_matrix),
        cmocka_unit_test(test_codebooks_are_lloyd_max),
        cmocka_unit_test(test_distortion),
        cmocka_unit_test(test_zero_and_nan_survive),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
