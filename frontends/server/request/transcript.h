/* transcript.h: an answer so far, as blocks of reasoning, of text, and of one call each.
 * Threads: one at a time. */
#ifndef SRV_TRANSCRIPT_H
#define SRV_TRANSCRIPT_H

#include "request/task.h"

typedef struct srv_block {
    srv_event_kind kind; /* SRV_EVENT_REASONING, SRV_EVENT_TEXT or SRV_EVENT_CALL */
    json_t *name;        /* a call's */
    char *text;          /* a call's is its arguments; a NUL follows it */
    size_t size, capacity;
} srv_block;

/* {0} is empty. */
typedef struct srv_transcript {
    srv_block *blocks;
    size_t count, n_calls;
    bool just_opened; /* the last event began the last block */
} srv_transcript;

/* Passes over events that have no text. It returns false when out of memory. */
bool srv_transcript_add(srv_transcript *transcript, const srv_event *event);
void srv_transcript_free(srv_transcript *transcript);
/* Returns the block's text as a JSON string. */
json_t *srv_block_text(const srv_block *block);

#endif
