/* The regex pre-tokenizer, on PCRE2. Its patterns repeat single characters only, which takes no
 * stack, and a run that is backtracked over is then consumed, so the work is linear. */
#include "text/tokenizer/split.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>

#include "zinc_error.h"
#include "zinc_utf8.h"

/* The publishers' \s is Unicode's White_Space; PCRE2's also has U+180E. */
#define WHITE_SPACE \
    "\\t-\\r "      \
    "\\x{85}\\x{a0}\\x{1680}\\x{2000}-\\x{200a}\\x{2028}\\x{2029}\\x{202f}\\x{205f}\\x{3000}"

struct zn_pretokenizer {
    pcre2_code *patterns[ZN_MAX_SPLIT_PATTERNS];
    size_t n_patterns;
    pcre2_match_context *limits;
};

static void spell_out_spaces(const char *pattern, zn_buffer *out) {
    bool in_class = false;
    for (const char *at = pattern; *at; at++) {
        if (*at == '[' || *at == ']') in_class = *at == '[';
        if (*at != '\\')
            zn_buffer_putc(out, *at);
        else if (*++at == 's')
            zn_buffer_puts(out, in_class ? WHITE_SPACE : "[" WHITE_SPACE "]");
        else if (*at == 'S')
            zn_buffer_puts(out, "[^" WHITE_SPACE "]");
        else
            zn_buffer_append(out, at - 1, 2);
    }
}

static zn_status pcre_failure(int code, zn_error *err) {
    if (code == PCRE2_ERROR_NOMEMORY || code == PCRE2_ERROR_HEAP_FAILED)
        return zn_out_of_memory(err);
    PCRE2_UCHAR text[128];
    pcre2_get_error_message(code, text, sizeof text);
    return zn_fail(err, ZN_FAILED, "PCRE2 cannot split text into words: %s", (const char *)text);
}

static zn_status compile(const char *pattern, pcre2_code **out, zn_error *err) {
    zn_buffer spelt = {0};
    spell_out_spaces(pattern, &spelt);
    int code = PCRE2_ERROR_NOMEMORY;
    PCRE2_SIZE offset;
    if (!spelt.failed)
        *out = pcre2_compile((PCRE2_SPTR)spelt.data, spelt.size, PCRE2_UTF, &code, &offset, NULL);
    zn_buffer_free(&spelt);
    if (!*out) return pcre_failure(code, err);
    pcre2_jit_compile(*out, PCRE2_JIT_COMPLETE); /* where it fails, the interpreter runs */
    return ZN_OK;
}

zn_status zn_pretokenizer_create(const zn_split_rule *rule, zn_pretokenizer **out, zn_error *err) {
    *out = NULL;
    zn_pretokenizer *pretokenizer = calloc(1, sizeof *pretokenizer);
    if (!pretokenizer) return zn_out_of_memory(err);
    pretokenizer->limits = pcre2_match_context_create(NULL);
    zn_status st = pretokenizer->limits ? ZN_OK : zn_out_of_memory(err);
    for (size_t i = 0; st == ZN_OK && i < ZN_MAX_SPLIT_PATTERNS && rule->patterns[i]; i++)
        st = compile(rule->patterns[i], &pretokenizer->patterns[pretokenizer->n_patterns++], err);
    if (st != ZN_OK) {
        zn_pretokenizer_destroy(pretokenizer);
        return st;
    }
    /* The default would refuse a run of ten million spaces. */
    pcre2_set_match_limit(pretokenizer->limits, UINT32_MAX);
    *out = pretokenizer;
    return ZN_OK;
}

void zn_pretokenizer_destroy(zn_pretokenizer *pretokenizer) {
    if (!pretokenizer) return;
    for (size_t i = 0; i < pretokenizer->n_patterns; i++)
        pcre2_code_free(pretokenizer->patterns[i]);
    pcre2_match_context_free(pretokenizer->limits);
    free(pretokenizer);
}

typedef struct split_job {
    const zn_pretokenizer *pretokenizer;
    const char *text;
    const char *subject; /* the text made valid, with the same offsets */
    pcre2_match_data *match;
    bool (*on_word)(void *user, zn_str word);
    void *user;
    int failure;
    bool stopped;
} split_job;

static void cut(split_job *job, size_t level, size_t start, size_t size) {
    if (size == 0 || job->stopped) return;
    if (level == job->pretokenizer->n_patterns) {
        job->stopped = !job->on_word(job->user, (zn_str){job->text + start, size});
        return;
    }
    for (size_t at = 0; at < size && !job->failure && !job->stopped;) {
        int result =
            pcre2_match(job->pretokenizer->patterns[level], (PCRE2_SPTR)job->subject + start, size,
                        at, PCRE2_NO_UTF_CHECK, job->match, job->pretokenizer->limits);
        if (result < 0 && result != PCRE2_ERROR_NOMATCH) job->failure = result;
        const PCRE2_SIZE *found = pcre2_get_ovector_pointer(job->match);
        size_t first = result < 0 ? size : found[0];
        size_t end = result < 0 ? size : found[1];
        cut(job, level + 1, start + at, first - at);
        cut(job, level + 1, start + first, end - first);
        at = end;
    }
}

/* An invalid byte splits as a control character does: it is no letter, number or space. */
static void mask_invalid(char *text, size_t size) {
    for (size_t at = 0; at < size;) {
        uint32_t code;
        size_t length = zn_utf8_decode(text + at, size - at, &code);
        if (code == ZN_UTF8_INVALID) text[at] = '\x01';
        at += length;
    }
}

zn_status zn_split(const zn_pretokenizer *pretokenizer, zn_str text,
                   bool (*on_word)(void *user, zn_str word), void *user, zn_error *err) {
    zn_buffer valid = {0};
    zn_buffer_append(&valid, text.data, text.size);
    split_job job = {.pretokenizer = pretokenizer,
                     .text = text.data,
                     .subject = valid.data,
                     .match = pcre2_match_data_create(1, NULL),
                     .on_word = on_word,
                     .user = user};
    zn_status st = job.match && !valid.failed ? ZN_OK : zn_out_of_memory(err);
    if (st == ZN_OK) {
        mask_invalid(valid.data, valid.size);
        cut(&job, 0, 0, text.size);
        if (job.failure) st = pcre_failure(job.failure, err);
    }
    pcre2_match_data_free(job.match);
    zn_buffer_free(&valid);
    return st;
}
