/* Tests UTF-8 decoding, cutting and streaming. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "zinc_error.h"
#include "zinc_utf8.h"

#define BAD "\xEF\xBF\xBD"

/* The wanted text is what Python's decoder gives with errors="replace". */
static void test_stream_wherever_it_is_cut(void **state) {
    (void)state;
    static const struct {
        const char *name, *bytes, *want;
    } cases[] = {
        {"valid", "aé€😀z", "aé€😀z"},
        {"a stray continuation", "x\x80y", "x" BAD "y"},
        {"interrupted", "\xF0\x9F\x98x", BAD "x"},
        {"unfinished", "x\xE2\x82", "x" BAD},
        {"overlong", "\xC0\xAF", BAD BAD},
        {"a surrogate", "\xED\xA0\x80", BAD BAD BAD},
        {"past the last code", "\xF4\x90\x80\x80", BAD BAD BAD BAD},
    };
    for (size_t i = 0; i < ZN_COUNT(cases); i++) {
        zn_str all = zn_str_of(cases[i].bytes);
        for (size_t cut = 0; cut <= all.size; cut++) {
            zn_utf8_stream stream = {0};
            zn_buffer out = {0};
            zn_utf8_stream_push(&stream, (zn_str){all.data, cut}, &out);
            bool ends_whole = zn_utf8_cut(zn_str_of(cases[i].want), out.size).size == out.size;
            zn_utf8_stream_push(&stream, (zn_str){all.data + cut, all.size - cut}, &out);
            zn_utf8_stream_flush(&stream, &out);
            if (!ends_whole || !zn_str_is(zn_buffer_str(&out), cases[i].want))
                fail_msg("%s, cut at %zu: got '%s'", cases[i].name, cut, zn_buffer_str(&out).data);
            zn_buffer_free(&out);
        }
    }
}

static void test_every_character_round_trips(void **state) {
    (void)state;
    for (uint32_t code = 0; code <= 0x10FFFF; code++) {
        char bytes[4];
        uint32_t back;
        zn_utf8_decode(bytes, zn_utf8_encode(code, bytes), &back);
        assert_int_equal(back, code >= 0xD800 && code <= 0xDFFF ? ZN_UTF8_INVALID : code);
    }
}

static void test_a_cut_splits_no_character(void **state) {
    (void)state;
    static const size_t want[] = {0, 1, 1, 3, 3, 3, 6, 6, 6, 6, 10, 11, 12, 12};
    zn_str text = zn_str_of("aé€😀\x80z");
    assert_int_equal(zn_utf8_count(text), 6);
    assert_int_equal(zn_utf8_valid_size(text), 10);
    for (size_t i = 0; i < ZN_COUNT(want); i++)
        assert_int_equal(zn_utf8_cut(text, i).size, want[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_stream_wherever_it_is_cut),
        cmocka_unit_test(test_a_cut_splits_no_character),
        cmocka_unit_test(test_every_character_round_trips),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
