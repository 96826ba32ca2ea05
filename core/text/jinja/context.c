/* The Jinja interpreter's arena allocator, and its limits on steps, depth and memory. */
#include "text/jinja/context.h"

#include <stdalign.h>
#include <stdlib.h>

#include "zinc_cancel.h"

enum { BLOCK_SIZE = 32 << 10 };

struct jj_block {
    struct jj_block *next;
    size_t used, size;
    alignas(max_align_t) char bytes[];
};

void jj_report(jj_context *cx, const char *format, ...) {
    if (!jj_ok(cx)) return;
    char cause[512];
    va_list args;
    va_start(args, format);
    vsnprintf(cause, sizeof cause, format, args);
    va_end(args);
    cx->status = zn_fail(cx->err, ZN_BAD_FILE, "line %u: %s", cx->line, cause);
}

void jj_out_of_memory(jj_context *cx) {
    if (jj_ok(cx)) cx->status = zn_out_of_memory(cx->err);
}

bool jj_spend_steps(jj_context *cx, uint64_t steps) {
    enum { CANCEL_STEPS = 1 << 18 };
    bool is_due = (cx->steps + steps) / CANCEL_STEPS > cx->steps / CANCEL_STEPS;
    if (is_due && jj_ok(cx) && zn_is_cancelled())
        cx->status = zn_fail(cx->err, ZN_CANCELLED, "rendering was cancelled");
    cx->steps += steps;
    if (cx->steps > JJ_MAX_STEPS)
        jj_report(cx, "the template takes over %d steps; shorten the conversation", JJ_MAX_STEPS);
    return jj_ok(cx);
}

bool jj_spend_memory(jj_context *cx, uint64_t bytes) {
    if (bytes > JJ_MAX_MEMORY - cx->memory)
        jj_report(cx, "the template takes over %d MiB of memory; shorten the conversation",
                  JJ_MAX_MEMORY >> 20);
    else
        cx->memory += bytes;
    return jj_ok(cx);
}

bool jj_enter(jj_context *cx) {
    if (cx->depth == JJ_MAX_DEPTH)
        jj_report(cx, "the template or its data nests over %d deep", JJ_MAX_DEPTH);
    if (!jj_spend_steps(cx, 1)) return false;
    cx->depth++;
    return true;
}

static struct jj_block *add_block(jj_context *cx, size_t size) {
    bool is_large = size > BLOCK_SIZE / 4;
    if (!is_large) size = BLOCK_SIZE;
    struct jj_block *block = malloc(sizeof *block + size);
    if (!block) return NULL;
    /* A large allocation has a block to itself, behind the one that is still being filled. */
    struct jj_block **link = is_large && cx->blocks ? &cx->blocks->next : &cx->blocks;
    *block = (struct jj_block){.next = *link, .size = size};
    *link = block;
    return block;
}

void *jj_alloc(jj_context *cx, size_t size) {
    if (!jj_spend_memory(cx, size)) return NULL;
    size += -size % alignof(max_align_t);
    struct jj_block *block = cx->blocks;
    if (!block || size > block->size - block->used) block = add_block(cx, size);
    if (!block) {
        jj_out_of_memory(cx);
        return NULL;
    }
    block->used += size;
    return block->bytes + block->used - size;
}

void jj_context_free(jj_context *cx) {
    while (cx->blocks) {
        struct jj_block *next = cx->blocks->next;
        free(cx->blocks);
        cx->blocks = next;
    }
    if (cx->unicode) freelocale(cx->unicode);
}
