/* markdown.h: follows Markdown's code spans and fenced code blocks through a text, a byte at a
 * time, so that markup which a model only quotes can be told from markup that it means. It keeps to
 * CommonMark, except that it recovers from a stray backtick. Threads: one at a time. */
#ifndef ZN_CHAT_MARKDOWN_H
#define ZN_CHAT_MARKDOWN_H

#include <stdbool.h>
#include <stddef.h>

/* {0} is at the start of a text. */
typedef struct zn_markdown {
    /* These describe the code that is open. */
    char delimiter; /* a backtick or a tilde, or 0 outside code */
    size_t length;  /* of the run that opened it */
    bool is_block;  /* that run is a fence at the start of a line */
    bool on_first_line;
    bool leans_on_text;      /* the run has a space before it, and none after */
    bool starts_with_markup; /* as `<tag>` does */

    /* These describe the run of backticks or tildes that the text ends in. */
    char run, before_run;
    size_t run_length;

    char last, before_last;
    char line_start;    /* the line's first byte that is no space; or 0 */
    unsigned indent;    /* the columns before that, counted until they make a code block */
    bool may_indent;    /* the line before was blank, or was indented code */
    char line_end;      /* the line's last byte that is no space, list marker or run; or 0 */
    bool after_lead_in; /* the line before was blank, or ended in a colon */
} zn_markdown;

typedef enum {
    ZN_CODE_UNCHANGED,
    ZN_CODE_CLOSES,
    ZN_CODE_WAS_STRAY, /* a span's paragraph has ended, or another span or a block has begun */
    /* These two are a fence that has a language or a lead-in, as one that opens a block does. */
    ZN_CODE_CLOSES_ODDLY,
    ZN_CODE_NESTS,
} zn_code_event;

/* Returns what the byte shows of the code that was open before it. A run counts once the byte after
 * it has come, so the end of a text is pushed as a newline. */
zn_code_event zn_markdown_push(zn_markdown *markdown, char byte);

/* Tells whether the text ends in an opening quotation mark. */
bool zn_markdown_opens_quotation(const zn_markdown *markdown);
/* Tells whether what comes next begins a line of a block quote or of an indented code block. */
bool zn_markdown_is_set_off(const zn_markdown *markdown);

static inline bool zn_markdown_is_fenced(const zn_markdown *markdown) {
    return markdown->delimiter && markdown->length >= 3;
}

#endif
