/* context.h: the memory, limits and first error of one parse or one render. Private.
 * After a failure every call still returns something harmless, so only loops need to check. */
#ifndef ZN_JINJA_CONTEXT_H
#define ZN_JINJA_CONTEXT_H

#include <locale.h>
#include <time.h>

#include "base/error.h"
#include "text/jinja.h"
#include "zinc_platform.h"

#ifndef JJ_BUDGET_PERCENT
#define JJ_BUDGET_PERCENT 100 /* the fuzzers build with less */
#endif

enum {
    JJ_MAX_DEPTH = 256,
    JJ_MAX_STEPS = JJ_BUDGET_PERCENT * 1000 * 1000,
    JJ_MAX_TEXT = (64LL << 20) * JJ_BUDGET_PERCENT / 100,
    JJ_MAX_MEMORY = (1LL << 30) * JJ_BUDGET_PERCENT / 100,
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

/* Uninitialised, and valid until jj_context_free. NULL on failure. */
void *jj_alloc(jj_context *cx, size_t size);
void jj_context_free(jj_context *cx);

#endif
