/* Patterns, formats and the rules that no schema makes. tests/grammar has the rest. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "grammar/automaton.h"
#include "zinc_error.h"

static int set_up(void **state) {
    return zn_grammar_create((zn_grammar **)state, NULL);
}

static int tear_down(void **state) {
    zn_grammar_destroy(*state);
    return 0;
}

typedef struct {
    const char *name, *taken[4], *refused[5];
} language;

static void check_language(const zn_dfa *dfa, const language *l) {
    assert_non_null(dfa);
    for (size_t i = 0; i < ZN_COUNT(l->taken) && l->taken[i]; i++)
        if (zn_dfa_match(dfa, zn_str_of(l->taken[i])) < 0)
            fail_msg("%s refuses %s", l->name, l->taken[i]);
    for (size_t i = 0; i < ZN_COUNT(l->refused) && l->refused[i]; i++)
        if (zn_dfa_match(dfa, zn_str_of(l->refused[i])) >= 0)
            fail_msg("%s takes %s", l->name, l->refused[i]);
}

static void test_patterns(void **state) {
    static const language cases[] = {
        {"", {"", "a\n"}, {"\xff"}},
        {"ab", {"ab", "xaaby"}, {"", "a b"}},
        {"^a|b$", {"ax", "xb"}, {"xa", "bx"}},
        {"^(a*)*$", {"", "aaa"}, {"b"}},
        {"^(a|bc){2,3}$", {"aa", "bcabc"}, {"a", "aaaa"}},
        {"^a{2,}?b{0}c+d?$", {"aac", "aaaccd"}, {"ac", "aabc", "aa", "aacdd"}},
        {"^a{x}$", {"a{x}"}, {"a"}},
        {"^[^a-c\\d-]$", {"d", "\n", "😀"}, {"b", "7", "-"}},
        {"^[\\W_]\\S.$", {"_aa", "é😀 "}, {"aaa", "_ a", "_a\n"}},
        {"^[^\\S\\n]$", {" ", "\t"}, {"\n", "a"}},
        {"^\\x41\\u00e9\\.\\t(?:x)(?<name>y)$", {"Aé.\txy"}, {"Aéa\txy"}},
        {"^(?!\\.)(?!.*\\.\\.)(?=.*\\d)[\\w.]+$", {"a.1", "1."}, {".1", "a..1", "a", "1-"}},
    };
    for (size_t i = 0; i < ZN_COUNT(cases); i++)
        check_language(zn_dfa_of(*state, cases[i].name), &cases[i]);
}

static void test_bad_patterns(void **state) {
    static const char *const cases[][2] = {
        {"(a", "not closed"},
        {"a)", "pair up"},
        {"[a", "too soon"},
        {"[b-a]", "backwards"},
        {"a{2,1}", "backwards"},
        {"a++", "follows nothing"},
        {"\\p{L}", "escape"},
        {"a(?=b)", "lookaround"},
        {"(?i)a", "flags"},
        {"\\ud83d", "surrogate"},
        {"^(?=a)a|b", "alternatives"},
        {"a{,2}", "minimum"},
    };
    for (size_t i = 0; i < ZN_COUNT(cases); i++) {
        const char *why;
        if (zn_dfa_of_pattern(*state, zn_str_of(cases[i][0]), &why) || !strstr(why, cases[i][1]))
            fail_msg("%s: %s", cases[i][0], why);
    }
}

static void test_formats(void **state) {
    static const language cases[] = {
        {"date",
         {"2024-02-29", "2000-02-29", "1999-12-31"},
         {"2023-02-29", "1900-02-29", "2024-04-31", "0000-01-01"}},
        {"time", {"23:59:59Z", "00:00:00.5-08:00"}, {"24:00:00Z", "12:00:00"}},
        {"date-time", {"1985-04-12T23:20:50.52Z"}, {"1985-04-12 23:20:50Z"}},
        {"duration", {"P3Y6M4DT12H30M5S", "PT1M", "P2W"}, {"P", "P1DT", "P1W1D"}},
        {"uuid", {"f81d4fae-7dec-11d0-a765-00a0c91e6bf6"}, {"f81d4fae"}},
        {"email", {"a.b+c@example.com"}, {"a..b@example.com", "a@-x.com", "a"}},
        {"hostname", {"localhost", "a-b.example.com"}, {"a_b", "a-", "a..b"}},
        {"ipv4", {"192.0.2.255"}, {"192.0.2.256", "192.0.02.1", "192.0.2"}},
        {"ipv6",
         {"::", "2001:db8::1", "1:2:3:4:5:6:7:8", "1::"},
         {"1::2::3", "1:2:3:4::5:6:7:8", "1:2"}},
        {"uri",
         {"https://u@example.com:80/a%20b?q=1#f", "urn:a:b", "file:///a"},
         {"/a", "a:b c", "a:%2"}},
    };
    for (size_t i = 0; i < ZN_COUNT(cases); i++)
        check_language(zn_dfa_of(*state, zn_format_pattern(cases[i].name)), &cases[i]);
}

typedef enum { REFUSED, PART, WHOLE } verdict;

static verdict judge(const zn_grammar *g, zn_rule root, const char *text) {
    zn_automaton a;
    uint32_t state = zn_automaton_start(&a, g, root);
    for (; state && *text; text++)
        state = zn_automaton_step(&a, zn_automaton_shrink(&a, state), *text);
    size_t n;
    const zn_frame *frames = zn_frames_of(&a.states, state, &n);
    verdict result = n == 0 ? REFUSED : frames[0].rule == ZN_NEVER ? WHOLE : PART;
    zn_automaton_free(&a);
    return result;
}

static void test_rules(void **state) {
    zn_grammar *g = *state;
    zn_rule a = zn_rule_literal(g, "a"), ab = zn_rule_literal(g, "ab");
    zn_rule maybe = zn_rule_choice(g, ZN_RULES(a, zn_rule_literal(g, "")));
    zn_rule two_or_three = zn_rule_repeat(g, zn_rule_choice(g, ZN_RULES(a, ab)), 2, 3);
    zn_rule many_maybes = zn_rule_repeat(g, maybe, 1000000, UINT32_MAX);
    zn_rule three = zn_rule_sequence(g, ZN_RULES(maybe, ab, maybe));
    const struct {
        zn_rule rule;
        verdict want;
        const char *text;
    } cases[] = {
        {two_or_three, PART, "ab"}, {two_or_three, WHOLE, "aabab"}, {two_or_three, REFUSED, "aaaa"},
        {many_maybes, WHOLE, ""},   {many_maybes, WHOLE, "aaa"},    {three, PART, "a"},
        {three, WHOLE, "ab"},       {three, WHOLE, "aaba"},         {three, REFUSED, "abaa"},
    };
    for (size_t i = 0; i < ZN_COUNT(cases); i++)
        if (judge(g, cases[i].rule, cases[i].text) != cases[i].want)
            fail_msg("case %zu, %s", i, cases[i].text);
}

static void test_the_first_error_is_kept(void **state) {
    zn_error err;
    assert_int_equal(zn_grammar_check(*state, &err), ZN_OK);
    static const zn_rule options[ZN_MAX_OPTIONS + 1];
    zn_rule_literal(*state, "\xc3");
    zn_rule_choice(*state, options, ZN_COUNT(options));
    assert_int_equal(zn_rule_schema(*state, NULL, (zn_schema_options){0}), ZN_NEVER);
    assert_int_equal(zn_grammar_check(*state, &err), ZN_BAD_ARGUMENT);
    assert_non_null(strstr(err.message, "UTF-8"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_patterns, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_bad_patterns, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_formats, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_rules, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_the_first_error_is_kept, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
