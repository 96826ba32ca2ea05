#include <glob.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

#include "modules/kernel_cache.h"
#include "zinc_file.h"

static char home[] = "/tmp/zinc-cache-test-XXXXXX";
static char entry[ZN_PATH_MAX];

static bool hits(const char *key) {
    uint64_t size;
    return zn_cache_get(key, NULL, 0, &size);
}

static void test_round_trip(void **state) {
    (void)state;
    char got[8] = "-------";
    uint64_t size = 0;
    assert_false(hits("another key"));
    assert_true(zn_cache_get("key", got, 5, &size));
    assert_int_equal(size, 6);
    assert_string_equal(got, "-------"); /* too small, so untouched */
    assert_true(zn_cache_get("key", got, 6, &size));
    assert_string_equal(got, "kernel-");
}

static void test_any_damage_is_a_miss(void **state) {
    (void)state;
    zn_buffer good = {0};
    assert_int_equal(zn_file_read(entry, &good, NULL), ZN_OK);
    for (size_t i = 0; i < good.size; i += 5) {
        assert_int_equal(zn_file_write(entry, good.data, i, NULL), ZN_OK);
        if (hits("key")) fail_msg("cut to %zu bytes", i);
        good.data[i] ^= 1;
        assert_int_equal(zn_file_write(entry, good.data, good.size, NULL), ZN_OK);
        if (hits("key")) fail_msg("byte %zu flipped", i);
        good.data[i] ^= 1;
    }
    zn_buffer_free(&good);
    zn_cache_put("key", "kernel", 6);
    assert_true(hits("key"));
}

static void test_an_unwritable_folder_is_harmless(void **state) {
    (void)state;
    setenv("XDG_CACHE_HOME", entry, 1); /* a file, so not even root can write under it */
    zn_cache_put("key", "kernel", 6);
    assert_false(hits("key"));
    setenv("XDG_CACHE_HOME", home, 1);
}

static int set_up(void **state) {
    (void)state;
    if (!mkdtemp(home)) return -1;
    setenv("XDG_CACHE_HOME", home, 1);
    zn_cache_put("key", "kernel", 6);
    snprintf(entry, sizeof entry, "%s/zinc/kernels/*", home);
    glob_t found;
    if (glob(entry, 0, NULL, &found) != 0) return -1;
    snprintf(entry, sizeof entry, "%s", found.gl_pathv[0]);
    globfree(&found);
    return 0;
}

/* Fails if a temporary file was left behind. */
static int tear_down(void **state) {
    (void)state;
    for (; strlen(entry) >= strlen(home); *strrchr(entry, '/') = '\0')
        if (remove(entry) != 0) return -1;
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_round_trip),
        cmocka_unit_test(test_any_damage_is_a_miss),
        cmocka_unit_test(test_an_unwritable_folder_is_harmless),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
