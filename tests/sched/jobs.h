/* jobs.h: requests to a small model, for tests of the engine through zinc.h. The scalar path gives
 * a row the same bits in any batch, so every answer must equal the one that it gets alone. */
#ifndef TESTS_JOBS_H
#define TESTS_JOBS_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "small_model.h"
#include "zinc_error.h"
#include "zinc_report.h"

enum { CONTEXT = 300, N_SLOTS = 4, BUDGET = 24, MOCK_PAGE = 128 };

extern small_kind kind;
extern char model_paths[3][32]; /* of each kind */
extern zn_engine *alone;        /* one slot, on the CPU */

typedef struct {
    const zn_embedding_span *embeddings;
    zn_sampling sampling;
    int32_t tokens[CONTEXT + 1]; /* the prompt, then the answer */
    uint32_t n_prompt, n_tokens, n_embeddings;
    uint32_t max_tokens, stop_after; /* on_token says stop at this token; 0 never */
    uint32_t checkpoints[2];
    uint32_t forced_drafts;
    uint32_t mask[SMALL_VOCAB / 32], n_masks;
    zn_content_hash salt;
    bool narrow; /* it samples only tokens 0 and 1, so that it repeats itself */
    bool masked; /* most masks allow a few tokens, which depend on the token before */
} job;

/* Runs the tests on each kind of model, and returns how many failed. */
int run_on_each_kind(const struct CMUnitTest *tests, size_t count);

void check(zn_status st, const zn_error *err);
/* Further settings, as keys and values in turn. A NULL key ends them. */
#define SETTINGS(...) ((const char *const[]){__VA_ARGS__, NULL})
/* The caller owns the result, which chooses that backend and the CPU's scalar path. */
zn_settings *settings_for(const char *backend, const char *const *more);
zn_status try_open(const char *backend, zn_engine_options options, const char *const *more,
                   zn_engine **out, zn_error *err);
zn_engine *open_engine(const char *backend, zn_engine_options options, const char *const *more);

/* Greedy. */
job make_job(uint64_t seed, uint32_t n_prompt, uint32_t max_tokens);
/* Also empties the job's answer. */
zn_request request_for(job *j);
zn_status try_start(zn_engine *engine, uint32_t slot, job *j, zn_error *err);
void start(zn_engine *engine, uint32_t slot, job *j);
void step(zn_engine *engine);
void finish_all(zn_engine *engine);
zn_finish finish_of(const zn_engine *engine, uint32_t slot);
/* A request that was cut short has the start of that answer. */
void assert_as_alone(const job *j, zn_finish finish);

/* Checks every answer, and closes the engine. */
zn_engine_stats run_random_arrivals(zn_engine *engine, uint64_t stream, bool may_fail);
void close_with_no_leak(zn_engine *engine);

#endif
