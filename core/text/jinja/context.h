/* context.h: the arena, limits and first error of one parse or one render. Private. After a failure
 * every call still returns something harmless, so only loops need to check. */
#ifndef ZN_JINJA_CONTEXT_H
#define ZN_JINJA_CONTEXT_H

#include <locale.h>
#include <time.h>

#include "base/budget.h"
#include "text/jinja.h"
#include "zinc_error.h"
#include "zinc_platform.h"

enum {
    JJ_MAX_DEPTH = 256,
    JJ_MAX_STEPS = ZN_BUDGET(100 * 1000 * 1000),
    JJ_MAX_TEXT = ZN_BUDGET(64 << 20),
    JJ_MAX_MEMORY = ZN_BUDGET(1 << 30),
    JJ_MAX_RANGE = 100000,
    JJ_MAX_ARGS = 16,
};

typedef struct jj_context {
    zn_status status;
    zn_error *err;
    uint32_t line, depth;
    uint64_t steps, memory;
    struct jj_block *blocks;
    const struct tm *now;
    struct jj_integers {
        struct jj_value *items;
        size_t count;
    } rising, falling; /* from 0 and down to 0, for ranges to share */
    zn_str ones;       /* marks of 1, for the strings of the request to share */
    locale_t unicode;  /* opened when first needed */
} jj_context;

static inline bool jj_ok(const jj_context *cx) {
    return cx->status == ZN_OK;
}

/* Keeps the first failure, and gives it the current line. */
ZN_PRINTF(2, 3) void jj_report(jj_context *cx, const char *format, ...);
void jj_out_of_memory(jj_context *cx);

/* These count against a limit, and return jj_ok. */
bool jj_spend_steps(jj_context *cx, uint64_t steps);
bool jj_spend_memory(jj_context *cx, uint64_t bytes);
/* Call jj_leave only if it returned true. */
bool jj_enter(jj_context *cx);

static inline void jj_leave(jj_context *cx) {
    cx->depth--;
}

/* Returns uninitialised memory that is valid until jj_context_free, or NULL on failure. */
void *jj_alloc(jj_context *cx, size_t size);
void jj_context_free(jj_context *cx);

#endif
