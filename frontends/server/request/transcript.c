/* Gathers a reply's streamed deltas into content blocks. */
#include "request/transcript.h"

#include <stdlib.h>
#include <string.h>

static bool append(srv_block *block, const char *text, size_t size) {
    if (block->size + size >= block->capacity) {
        size_t capacity = 2 * (block->size + size) + 1;
        char *grown = realloc(block->text, capacity);
        if (!grown) return false;
        block->text = grown;
        block->capacity = capacity;
    }
    memcpy(block->text + block->size, text, size);
    block->size += size;
    block->text[block->size] = '\0';
    return true;
}

static bool open_block(srv_transcript *t, const srv_event *event) {
    srv_block *grown = realloc(t->blocks, (t->count + 1) * sizeof *grown);
    if (!grown) return false;
    t->blocks = grown;
    srv_block *block = &t->blocks[t->count++];
    *block = (srv_block){.kind = event->kind};
    if (event->kind != SRV_EVENT_CALL) return append(block, event->text, event->size);
    t->n_calls++;
    block->name = json_stringn(event->text, event->size);
    return block->name && append(block, "", 0);
}

bool srv_transcript_add(srv_transcript *t, const srv_event *event) {
    bool is_prose = event->kind == SRV_EVENT_REASONING || event->kind == SRV_EVENT_TEXT;
    srv_block *last = t->count ? &t->blocks[t->count - 1] : NULL;
    t->just_opened =
        event->kind == SRV_EVENT_CALL || (is_prose && (!last || last->kind != event->kind));
    if (t->just_opened) return open_block(t, event);
    if (!last || (!is_prose && event->kind != SRV_EVENT_ARGUMENTS)) return true;
    return append(last, event->text, event->size);
}

void srv_transcript_free(srv_transcript *t) {
    for (size_t i = 0; i < t->count; i++) {
        json_decref(t->blocks[i].name);
        free(t->blocks[i].text);
    }
    free(t->blocks);
}

json_t *srv_block_text(const srv_block *block) {
    return json_stringn(block->text, block->size);
}
