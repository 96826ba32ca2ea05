/* The Jinja lexer, with trim_blocks and lstrip_blocks on. */
#include "text/jinja/lexer.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "zinc_utf8.h"

/* The source ends with a NUL at `end`, so looking one byte ahead is always safe. */
typedef struct lexer {
    jj_context *cx;
    const char *start, *at, *end;
    zn_buffer *tokens;
} lexer;

static bool looking_at(const char *at, const char *text) {
    return strncmp(at, text, strlen(text)) == 0;
}

static void advance_to(lexer *lx, const char *to) {
    for (; lx->at < to; lx->at++) lx->cx->line += *lx->at == '\n';
}

static jj_string between(const char *from, const char *to) {
    return jj_trusted((zn_str){from, (size_t)(to - from)});
}

static const char *after_spaces(const lexer *lx, const char *at) {
    return jj_strip(lx->cx, between(at, lx->end), NULL, JJ_LEFT).data;
}

/* The token is the text from here to `to`. */
static void emit(lexer *lx, jj_token_kind kind, const char *to, jj_value literal) {
    jj_token token = {kind, lx->cx->line, jj_bytes(between(lx->at, to)), literal};
    zn_buffer_append(lx->tokens, &token, sizeof token);
    advance_to(lx, to);
}

static void emit_plain(lexer *lx, jj_token_kind kind, const char *to) {
    emit(lx, kind, to, jj_undefined());
}

static bool is_sign(char c) {
    return c == '-' || c == '+';
}

/* Emits the text before the tag that opens at `tag`, less the whitespace that the tag removes. */
static void emit_text(lexer *lx, const char *tag) {
    const char *end = tag;
    if (tag < lx->end && tag[2] != '+') {
        const char *blank = lx->at + jj_strip(lx->cx, between(lx->at, tag), NULL, JJ_RIGHT).size;
        const char *line = tag;
        while (line > blank && line[-1] != '\n') line--;
        if (tag[2] == '-')
            end = blank;
        else if (tag[1] != '{' && (line == lx->start || line[-1] == '\n'))
            end = line;
    }
    if (end > lx->at) emit_plain(lx, JJ_TOKEN_TEXT, end);
    advance_to(lx, tag);
}

/* Returns the place past the closer at `at`, which may start with a sign, and the whitespace that
 * it removes. */
static const char *after_closer(const lexer *lx, const char *at) {
    if (*at == '-') return after_spaces(lx, at + 3);
    if (*at == '+') return at + 3;
    return at + 2 + (*at != '}' && at[2] == '\n');
}

static const char *read_code(const char *at, int base, int max_digits, uint32_t *code) {
    char digits[9] = "", *end;
    for (int i = 0; i < max_digits && isxdigit((uint8_t)at[i]); i++) digits[i] = at[i];
    *code = (uint32_t)strtoul(digits, &end, base);
    if (base == 16 && end - digits != max_digits) *code = ZN_UTF8_INVALID;
    return at + (end - digits);
}

/* `at` follows a backslash. Returns the end of the escape. */
static const char *read_escape(jj_context *cx, const char *at, jj_builder *out) {
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    const char *letter = *at ? strchr(letters, *at) : NULL;
    uint32_t code = '\\'; /* an unknown escape keeps its backslash */
    if (*at == '\n') return at + 1;
    if (letter) {
        code = (uint8_t)meanings[letter - letters];
        at++;
    } else if (*at >= '0' && *at <= '7') {
        at = read_code(at, 8, 3, &code);
    } else if (*at == 'x') {
        at = read_code(at + 1, 16, 2, &code);
    } else if (*at == 'u' || *at == 'U') {
        at = read_code(at + 1, 16, *at == 'u' ? 4 : 8, &code);
    }
    char bytes[4];
    if (code > 0x10FFFF)
        jj_report(cx, "a string has a malformed escape");
    else
        jj_append_as(cx, out, (zn_str){bytes, zn_utf8_encode(code, bytes)}, false);
    return at;
}

static void lex_string(lexer *lx) {
    jj_builder out = {0};
    const char *at = lx->at + 1;
    while (at < lx->end && *at != *lx->at && jj_ok(lx->cx)) {
        if (*at == '\\')
            at = read_escape(lx->cx, at + 1, &out);
        else
            jj_append_as(lx->cx, &out, (zn_str){at++, 1}, false);
    }
    jj_string text = jj_finish(lx->cx, &out);
    if (at >= lx->end)
        jj_report(lx->cx, "a string is not closed");
    else
        emit(lx, JJ_TOKEN_LITERAL, at + 1, jj_str(jj_trusted(jj_bytes(text))));
}

static void lex_number(lexer *lx) {
    char *end;
    errno = 0;
    jj_value number = jj_int(strtoll(lx->at, &end, 10));
    bool has_fraction = *end == '.' && isdigit((uint8_t)end[1]);
    bool has_exponent = tolower((uint8_t)*end) == 'e' && isdigit((uint8_t)end[1 + is_sign(end[1])]);
    /* In a.0.1 both numbers are indices. */
    if ((has_fraction || has_exponent) && lx->at[-1] != '.')
        number = jj_float(strtod(lx->at, &end));
    else if (errno == ERANGE)
        jj_report(lx->cx, "an integer does not fit in 64 bits");
    emit(lx, JJ_TOKEN_LITERAL, end, number);
}

static bool is_name_byte(char c) {
    return c == '_' || isalnum((uint8_t)c);
}

static void lex_token(lexer *lx, int *open_braces) {
    static const char *const pairs[] = {"==", "!=", "<=", ">=", "//", "**"};
    char first = *lx->at;
    const char *end = lx->at + 1;
    if (first == '\'' || first == '"') {
        lex_string(lx);
    } else if (isdigit((uint8_t)first)) {
        lex_number(lx);
    } else if (is_name_byte(first)) {
        while (is_name_byte(*end)) end++;
        emit_plain(lx, JJ_TOKEN_NAME, end);
    } else if (first && strchr("+-*/%~()[]{}<>=!.,:|", first)) {
        for (size_t i = 0; i < ZN_COUNT(pairs); i++) end += looking_at(lx->at, pairs[i]);
        *open_braces += (first == '{') - (first == '}');
        emit_plain(lx, JJ_TOKEN_SYMBOL, end);
    } else {
        jj_report(lx->cx, "the byte 0x%02x is not expected in a tag", (uint8_t)first);
    }
}

static void lex_tag(lexer *lx) {
    const char *closer = lx->at[1] == '{' ? "}}" : "%}";
    emit_plain(lx, JJ_TOKEN_SYMBOL, lx->at + 2);
    lx->at += is_sign(*lx->at);
    /* Inside a dict, }} is two braces. */
    for (int open_braces = 0; jj_ok(lx->cx);) {
        advance_to(lx, after_spaces(lx, lx->at));
        if (lx->at == lx->end) {
            jj_report(lx->cx, "a tag is not closed with %s", closer);
        } else if (open_braces > 0 || !looking_at(lx->at + is_sign(*lx->at), closer)) {
            lex_token(lx, &open_braces);
        } else {
            const char *next = after_closer(lx, lx->at);
            lx->at += is_sign(*lx->at);
            emit_plain(lx, JJ_TOKEN_SYMBOL, lx->at + 2);
            advance_to(lx, next);
            return;
        }
    }
}

static void skip_comment(lexer *lx) {
    const char *body = lx->at + 2 + is_sign(lx->at[2]);
    const char *closer = memmem(body, (size_t)(lx->end - body), "#}", 2);
    if (!closer)
        jj_report(lx->cx, "a comment is not closed");
    else
        advance_to(lx, after_closer(lx, closer - (closer > body && is_sign(closer[-1]))));
}

static const char *next_tag(const lexer *lx, const char *at) {
    while (at < lx->end && !(at[0] == '{' && at[1] && strchr("{%#", at[1]))) at++;
    return at;
}

/* Returns the closer of a tag that holds only this word, or NULL. */
static const char *bare_tag(const lexer *lx, const char *tag, const char *word) {
    if (tag[1] != '%') return NULL;
    const char *at = after_spaces(lx, tag + 2 + is_sign(tag[2]));
    if (!looking_at(at, word)) return NULL;
    at = after_spaces(lx, at + strlen(word));
    return looking_at(at + is_sign(*at), "%}") ? at : NULL;
}

static void lex_raw(lexer *lx, const char *closer) {
    advance_to(lx, is_sign(*closer) ? after_closer(lx, closer) : closer + 2);
    for (const char *tag = lx->at; (tag = next_tag(lx, tag)) < lx->end; tag++) {
        closer = bare_tag(lx, tag, "endraw");
        if (!closer) continue;
        emit_text(lx, tag);
        advance_to(lx, after_closer(lx, closer));
        return;
    }
    jj_report(lx->cx, "'raw' has no 'endraw'");
}

/* Every line end becomes \n, and a final one is dropped. */
static size_t normalize(zn_str source, char *out) {
    size_t size = 0;
    for (size_t i = 0; i < source.size; i++) {
        if (i > 0 && source.data[i - 1] == '\r' && source.data[i] == '\n') continue;
        out[size++] = source.data[i] == '\r' ? '\n' : source.data[i];
    }
    if (size > 0 && out[size - 1] == '\n') size--;
    out[size] = '\0';
    return size;
}

void jj_lex(jj_context *cx, zn_str source, zn_buffer *tokens) {
    char *text = jj_alloc(cx, source.size + 1);
    if (!text) return;
    lexer lx = {cx, text, text, text + normalize(source, text), tokens};
    while (jj_ok(cx)) {
        emit_text(&lx, next_tag(&lx, lx.at));
        if (lx.at == lx.end) break;
        const char *raw = bare_tag(&lx, lx.at, "raw");
        if (raw)
            lex_raw(&lx, raw);
        else if (lx.at[1] == '#')
            skip_comment(&lx);
        else
            lex_tag(&lx);
    }
    emit_plain(&lx, JJ_TOKEN_END, lx.at);
    if (tokens->failed) jj_out_of_memory(cx);
}
