/* Checks the escaping of control characters, for logs and for terminals. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "zinc_error.h"
#include "zinc_escape.h"

static void test_escapes_in_blocks_of_any_size(void **state) {
    (void)state;
    static const struct {
        const char *name;
        zn_escape_mode mode;
        const char *text, *want;
    } cases[] = {
        {"plain", ZN_ESCAPE_LINE, "aé€😀\\z", "aé€😀\\z"},
        {"the clipboard", ZN_ESCAPE_TEXT, "\033]52;c;eA==\a", "\\x1b]52;c;eA==\\x07"},
        {"a forged line", ZN_ESCAPE_LINE, "a\r\n\tb", "a\\r\\n\\tb"},
        {"an answer's layout", ZN_ESCAPE_TEXT, "a\r\n\tb", "a\\r\n\tb"},
        {"DEL and CSI", ZN_ESCAPE_TEXT, "\x7f\xc2\x9b", "\\x7f\\u009b"},
        {"a lone CSI byte", ZN_ESCAPE_TEXT, "\x9bm", "\\x9bm"},
        {"a line separator", ZN_ESCAPE_LINE, "\xe2\x80\xa8", "\\u2028"},
        {"a line separator in text", ZN_ESCAPE_TEXT, "\xe2\x80\xa8", "\xe2\x80\xa8"},
    };
    for (size_t i = 0; i < ZN_COUNT(cases); i++) {
        for (size_t block = 6; block < 32; block++) {
            char got[96] = "";
            zn_str rest = zn_str_of(cases[i].text);
            for (size_t size = 0; rest.size > 0;)
                size += zn_escape(&rest, cases[i].mode, got + size, block);
            if (strcmp(got, cases[i].want) != 0) fail_msg("%s: got '%s'", cases[i].name, got);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_escapes_in_blocks_of_any_size)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
