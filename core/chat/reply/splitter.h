/* splitter.h: the streaming reasoning parser, which also finds tool calls and stop sequences. It
 * splits a model's text into reasoning, text and calls while it arrives. The parts are the same
 * however the text is divided.
 * Threads: one at a time. */
#ifndef ZN_CHAT_REPLY_SPLITTER_H
#define ZN_CHAT_REPLY_SPLITTER_H

#include "chat/reply/doubt.h"
#include "zinc_utf8.h"

/* It must stay where it is until it is freed. */
typedef struct zn_splitter {
    const zn_markup *markup;
    const zn_call_format *format; /* NULL if calls are not looked for */
    zn_listener listener;
    zn_marker markers[ZN_MAX_MARKERS + 3];
    size_t n_markers;

    zn_utf8_stream stream;
    zn_buffer held;
    zn_section section;
    bool skip_newlines;
    bool after_call; /* and no text since */

    zn_markdown code; /* of the reasoning or text that has been given out */
    bool has_answered, may_be_bare;
    bool closing_is_forced; /* the owner sets it while the thinking budget ends the reasoning */

    /* These are offsets in the held text. */
    size_t no_call_before;
    size_t quoted_before;     /* no marker counts there, and the code closes at its end */
    size_t opener_at, n_read; /* of the call under way */

    zn_doubt doubt;
    zn_call call;
    const char *stop;
    uint32_t n_calls;
    bool is_over, cut_in_call, out_of_memory;
} zn_splitter;

/* Neither markup nor format is read for a raw reply, and format may be NULL. */
void zn_splitter_init(zn_splitter *splitter, const zn_markup *markup, const zn_call_format *format,
                      zn_reply_start start, zn_listener listener);
void zn_splitter_free(zn_splitter *splitter);
/* Takes any bytes, valid UTF-8 or not. */
void zn_splitter_push(zn_splitter *splitter, zn_str bytes);
void zn_splitter_finish(zn_splitter *splitter, zn_ending ending);
/* Tells whether a control token of this name is part of the text here. Others have no text. */
bool zn_splitter_reads(const zn_splitter *splitter, zn_str name);

bool zn_splitter_is_reasoning(const zn_splitter *splitter);

#endif
