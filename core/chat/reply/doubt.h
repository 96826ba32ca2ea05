/* doubt.h: reads ahead from markup that the model may not mean, until the text shows whether it
 * does. Meanwhile the splitter holds that text back. Threads: one at a time. */
#ifndef ZN_CHAT_REPLY_DOUBT_H
#define ZN_CHAT_REPLY_DOUBT_H

#include "chat/markdown.h"
#include "chat/reply/call.h"

typedef enum {
    ZN_CALLS_IN_REASONING, /* are meant if the turn ends with them */
    ZN_CALLS_IN_CODE,      /* are meant if that Markdown code never closes */
    ZN_BARE_CALLS,         /* have no opener, and are meant if they are the whole answer */
    ZN_MARKER_IN_CODE,     /* is meant if the code never closes */
} zn_doubt_kind;

/* This is what is in doubt. Offsets are in the held text. */
typedef struct zn_suspect {
    zn_doubt_kind kind;
    const zn_marker *marker; /* NULL for bare calls */
    size_t start;            /* of the marker */
    zn_markdown code;        /* as it is within the marker */
    const char *closing;     /* the marker that ends reasoning */
    const zn_call_format *format;
    const zn_listener *listener;
} zn_suspect;

typedef struct zn_doubt {
    zn_suspect suspect;
    size_t at; /* how far it has read */
    bool in_call, past_calls;
    zn_call call;
    size_t first_end; /* of the first call */
    bool was_fenced, closes_oddly;
    size_t n_searched; /* for the end of reasoning */

    /* These are the results, if the markup is meant. */
    zn_buffer calls; /* each one's name and arguments, and a NUL after both */
    size_t calls_end;
    /* These are the results otherwise. No call starts before the first. The second is 0, or where
     * the code closes. */
    size_t no_call_before, code_end;
    bool out_of_memory;
} zn_doubt;

/* *doubt is {0} or an earlier one. */
void zn_doubt_begin(zn_doubt *doubt, zn_suspect suspect);
/* Takes all the held text, and tells whether the markup is meant. If the text has ended, it can
 * tell. `is_forced` means that the thinking budget is closing the reasoning. */
zn_verdict_so_far zn_doubt_read(zn_doubt *doubt, zn_ahead text, bool is_forced);
void zn_doubt_free(zn_doubt *doubt);

/* The text from an opener at `start` up to `end` has turned out to be no call. Returns where one
 * may begin instead: at any later opener, unless so many lie in that text that the model is in a
 * loop, and to read on from each would take quadratic time. */
size_t zn_next_call_from(zn_ahead text, size_t start, size_t end, const char *opener);

#endif
