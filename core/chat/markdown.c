/* A streaming scanner for Markdown's code spans, code blocks and other ways to quote. */
#include "chat/markdown.h"

#include <ctype.h>
#include <stdint.h>
#include <string.h>

enum { CODE_INDENT = 4 };

static bool is_one_of(char byte, const char *set) {
    return byte && strchr(set, byte);
}

static bool is_space(char byte) {
    return !byte || isspace((uint8_t)byte);
}

static bool run_is_fence(const zn_markdown *m) {
    return m->run_length >= 3 && !m->line_end;
}

static void open_code(zn_markdown *m, char next) {
    if (!run_is_fence(m) && (m->run == '~' || m->before_run == '\\')) return;
    m->delimiter = m->run;
    m->length = m->run_length;
    m->is_block = run_is_fence(m);
    m->on_first_line = true;
    m->leans_on_text = is_space(m->before_run) && !is_space(next);
    m->starts_with_markup = is_one_of(next, "<[{");
}

/* Tells whether the run leans on the text after it, as one that opens a span does. */
static bool run_opens(const zn_markdown *m, char next) {
    if (is_space(m->before_run)) return !is_space(next) && !is_one_of(next, ".,;:!?)");
    return !m->starts_with_markup && isalnum((uint8_t)next);
}

static zn_code_event end_run_in_span(zn_markdown *m, char next) {
    bool matches = m->run == m->delimiter && m->run_length == m->length;
    if (!matches && !run_is_fence(m)) return ZN_CODE_UNCHANGED;
    if (matches && !run_opens(m, next)) {
        m->delimiter = 0;
        return ZN_CODE_CLOSES;
    }
    open_code(m, next);
    return ZN_CODE_WAS_STRAY;
}

static zn_code_event end_run_in_fence(zn_markdown *m, char next) {
    if (m->run != m->delimiter || m->run_length < m->length) return ZN_CODE_UNCHANGED;
    if (m->is_block && !m->on_first_line && !run_is_fence(m)) return ZN_CODE_UNCHANGED;
    if (!m->on_first_line && isalnum((uint8_t)next)) return ZN_CODE_NESTS;
    m->delimiter = 0;
    return run_is_fence(m) && m->after_lead_in ? ZN_CODE_CLOSES_ODDLY : ZN_CODE_CLOSES;
}

static zn_code_event end_run(zn_markdown *m, char next) {
    zn_code_event event = ZN_CODE_UNCHANGED;
    if (!m->delimiter)
        open_code(m, next);
    else
        event = zn_markdown_is_fenced(m) ? end_run_in_fence(m, next) : end_run_in_span(m, next);
    m->line_end = m->run;
    m->run = 0;
    m->run_length = 0;
    return event;
}

/* Quoted markup may have blank lines in it, so they end only a span that seems to be stray. */
static bool end_line(zn_markdown *m) {
    bool is_blank = !m->line_end;
    m->after_lead_in = is_blank || m->line_end == ':';
    m->may_indent = !m->line_start || (m->may_indent && m->indent >= CODE_INDENT);
    m->line_end = m->line_start = 0;
    m->indent = 0;
    m->on_first_line = false;
    if (!is_blank || !m->delimiter || zn_markdown_is_fenced(m) || m->leans_on_text ||
        m->starts_with_markup)
        return false;
    m->delimiter = 0;
    return true;
}

/* Returns what may come before a fence on its line: the markers of block quotes and of lists. */
static const char *line_markers(const zn_markdown *m) {
    return m->delimiter ? ">" : ">-*+0123456789.";
}

zn_code_event zn_markdown_push(zn_markdown *m, char byte) {
    zn_code_event event = m->run && byte != m->run ? end_run(m, byte) : ZN_CODE_UNCHANGED;
    if (!m->line_start && !is_space(byte)) m->line_start = byte;
    if (!m->line_start && m->indent < CODE_INDENT)
        m->indent += byte == '\t' ? CODE_INDENT : byte == ' ';
    if (is_one_of(byte, "`~")) {
        if (m->run_length++ == 0) m->before_run = m->last;
        m->run = byte;
    } else if (byte == '\n') {
        if (end_line(m)) event = ZN_CODE_WAS_STRAY;
    } else if (!is_space(byte) && (m->line_end || !is_one_of(byte, line_markers(m)))) {
        m->line_end = byte;
    }
    m->before_last = m->last;
    m->last = byte;
    return event;
}

bool zn_markdown_opens_quotation(const zn_markdown *m) {
    return is_one_of(m->last, "\"'") && (is_space(m->before_last) || m->before_last == '(');
}

bool zn_markdown_is_set_off(const zn_markdown *m) {
    if (m->line_start) return m->line_start == '>' && !m->line_end && !m->run;
    return m->may_indent && m->indent >= CODE_INDENT;
}
