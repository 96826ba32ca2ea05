/* zinc bench: times prefill (pp) and decode (tg), as llama-bench does. */
#include <math.h>
#include <stdlib.h>

#include "commands.h"
#include "commands/bench_report.h"
#include "common.h"
#include "zinc_report.h"

#define MAX_LENGTH (1 << 22)
#define MAX_RUNS 100
#define MAX_VERIFIED 16

typedef struct {
    bool generates;
    uint32_t n, depth, batch;
    uint32_t verified; /* rows of each sequence in a step that generates */
} test;

typedef struct {
    cli_list pp, tg, depths, batches, verified;
    uint32_t runs; /* 0: five, or three at depth */
    double accept; /* tokens a round of drafting, or 0 */
    bool as_json, as_report;

    zn_model *model;
    zn_engine *engine;
    zn_sampling sampling;
    int32_t *prompt;
    zn_tokens given;          /* for the prompts, in place of random ones */
    uint64_t n_taken;         /* of those */
    uint64_t n_seeds;         /* drawn so far */
    uint32_t n_filled;        /* slots whose tokens are cached, at the present depth */
    double first_seconds;     /* of the present test's run to warm up, */
    zn_expert_counts experts; /* and the counts after it */
} bench;

static uint32_t largest(const cli_list *list) {
    uint32_t max = 0;
    for (size_t i = 0; i < list->n; i++)
        if (list->items[i] > max) max = list->items[i];
    return max;
}

static uint64_t next_seed(bench *b) {
    return zn_random(b->sampling.seed, ZN_MAX_SLOTS + b->n_seeds++);
}

/* A slot's first `depth` tokens are always the same, so that their state is reused between runs.
 * Nothing else is cached. Given ids are one text, of which an answer also takes its share. */
static zn_status start(bench *b, uint32_t slot, const test *t, uint32_t n_more, uint32_t max_tokens,
                       zn_error *err) {
    uint32_t depth = t->depth;
    uint64_t kept_seed = zn_random(b->sampling.seed, slot), fresh_seed = next_seed(b);
    uint32_t vocab_size = zn_model_vocab_size(b->model);
    for (uint32_t i = 0; i < depth + n_more; i++)
        b->prompt[i] = (int32_t)(zn_random(i < depth ? kept_seed : fresh_seed, i) % vocab_size);
    for (uint32_t i = 0; b->given.count && i < n_more; i++)
        b->prompt[depth + i] = b->given.ids[b->n_taken++ % b->given.count];
    if (max_tokens > 0) b->n_taken += max_tokens - 1;
    zn_request request = {.tokens = b->prompt,
                          .n_tokens = depth + n_more,
                          .max_tokens = max_tokens,
                          .transient = max_tokens > 0,
                          .sampling = b->sampling};
    request.sampling.seed = next_seed(b);
    zn_engine_force_drafts(b->engine, slot, t->verified - 1);
    return zn_engine_start(b->engine, slot, &request, err);
}

static zn_status finish_all(const bench *b, uint32_t batch, zn_error *err) {
    zn_status st = ZN_OK;
    while (st == ZN_OK && zn_engine_busy(b->engine)) st = cli_step(b->engine, batch, err);
    return st;
}

static zn_status fill_to_depth(bench *b, const test *t, zn_error *err) {
    zn_status st = ZN_OK;
    for (uint32_t slot = b->n_filled; slot < t->batch && t->depth > 0 && st == ZN_OK; slot++)
        st = start(b, slot, t, 0, 0, err);
    if (b->n_filled < t->batch) b->n_filled = t->batch;
    return st == ZN_OK ? finish_all(b, t->batch, err) : st;
}

/* Either way each sequence runs n rows, and the clock stops when its last token is sampled. A
 * drafter needs the hidden state of a prompt, so it gets one of two tokens. */
static zn_status time_once(bench *b, const test *t, double *seconds, zn_error *err) {
    uint32_t n_first = b->accept > 0 ? 2 : 1;
    zn_status st = ZN_OK;
    for (uint32_t slot = 0; slot < t->batch && st == ZN_OK; slot++)
        st = start(b, slot, t, t->generates ? n_first : t->n, t->generates ? t->n : 1, err);
    double started_at = zn_clock_seconds();
    if (st == ZN_OK) st = finish_all(b, t->batch, err);
    *seconds = zn_clock_seconds() - started_at;
    return st;
}

static int compare_times(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static double ratio(uint64_t a, uint64_t b) {
    return b ? (double)a / (double)b : 0;
}

/* Adds what an expert cache did in the timed runs, if there is one, and prints the line. */
static zn_status print_json(const bench *b, const test *t, json_t *row, zn_error *err) {
    const zn_expert_counts now = zn_engine_statistics(b->engine).experts, *then = &b->experts;
    uint64_t uses = now.uses - then->uses;
    if (uses > 0)
        row = zn_json_with(row, "expert_cache",
                           json_pack("{s:f, s:f, s:f, s:f, s:f, s:f}", "hits",
                                     ratio(now.hits - then->hits, uses), "cpu_uses",
                                     ratio(now.cpu_uses - then->cpu_uses, uses), "uploads",
                                     ratio(now.uploads - then->uploads, uses), "cpu_gb_s",
                                     ratio(now.cpu_bytes - then->cpu_bytes,
                                           now.cpu_nanoseconds - then->cpu_nanoseconds),
                                     "bus_gb_s", (double)now.bus_bytes_per_second / 1e9,
                                     "first_tok_s", (double)t->n * t->batch / b->first_seconds));
    return cli_print_json(row, err);
}

static zn_status print_row(const bench *b, const test *t, double seconds, uint64_t bytes,
                           zn_error *err) {
    const char *name = t->generates ? "tg" : "pp";
    double tok_s = (double)t->n * t->batch / seconds, gb_s = (double)bytes / seconds / 1e9;
    zn_engine_info info = zn_engine_describe(b->engine);
    if (b->as_json)
        return print_json(b, t,
                          json_pack("{s:s, s:i, s:i, s:i, s:i, s:f, s:o, s:o, s:f}", "test", name,
                                    "n", t->n, "depth", t->depth, "batch", t->batch, "verify",
                                    t->verified, "tok_s", tok_s, "backend",
                                    zn_json_lossy_text(info.backend), "device",
                                    zn_json_lossy_text(info.device), "gb_s", gb_s),
                          err);
    if (b->as_report) {
        printf("| %s%u | %u | %u | %u | %.1f | %.1f |\n", name, t->n, t->depth, t->batch,
               t->verified, tok_s, gb_s);
        fflush(stdout);
        return ZN_OK;
    }
    char label[8];
    bool several = t->generates && b->verified.n > 1;
    snprintf(label, sizeof label, several ? "%s/%u" : "%s", name, t->verified);
    printf("%-5s %5u %6u %5u %10.1f %8.1f  %-7s %s\n", label, t->n, t->depth, t->batch, tok_s, gb_s,
           info.backend, info.device);
    fflush(stdout);
    return ZN_OK;
}

/* Every run has the same rounds, so the last one's counts will do. */
static zn_status print_rounds(const bench *b, const test *t, double seconds, zn_error *err) {
    const zn_draft_counts *counts = zn_engine_result(b->engine, 0)->drafts;
    zn_draft_counts own = counts[ZN_DRAFTER_MTP];
    if (own.steps == 0) own = counts[ZN_DRAFTER_MODEL];
    double rounds = fmax((double)own.steps, 1), steps = t->n - (double)own.accepted;
    double rows = 1 + (double)own.drafted / rounds, accept = 1 + (double)own.accepted / rounds;
    if (b->accept > ceil(rows))
        return zn_fail(err, ZN_BAD_ARGUMENT,
                       "a round has %.0f rows, so it cannot give %g tokens; lower --accept, or "
                       "raise --tg, --verify, speculation.draft_tokens or speculation.step_drafts",
                       ceil(rows), b->accept);
    double tok_s = t->n / seconds, round_ms = 1000 * seconds / steps;
    zn_engine_info info = zn_engine_describe(b->engine);
    if (b->as_json)
        return print_json(b, t,
                          json_pack("{s:s, s:i, s:i, s:f, s:f, s:f, s:f, s:o, s:o}", "test", "tg",
                                    "n", t->n, "depth", t->depth, "rows", rows, "accept", accept,
                                    "tok_s", tok_s, "round_ms", round_ms, "backend",
                                    zn_json_lossy_text(info.backend), "device",
                                    zn_json_lossy_text(info.device)),
                          err);
    printf("tg    %5u %6u %5.1f %6.2f %10.1f %8.2f  %-7s %s\n", t->n, t->depth, rows, accept, tok_s,
           round_ms, info.backend, info.device);
    fflush(stdout);
    return ZN_OK;
}

static zn_status run_test(bench *b, const test *t, zn_error *err) {
    uint32_t runs = b->runs ? b->runs : t->depth > 0 ? 3 : 5;
    double times[MAX_RUNS];
    zn_progress("Warming up", 0, 0);
    zn_engine_pause_profile(b->engine, true);
    zn_status st = fill_to_depth(b, t, err);
    if (st == ZN_OK) st = time_once(b, t, &b->first_seconds, err);
    b->experts = zn_engine_statistics(b->engine).experts;
    zn_engine_pause_profile(b->engine, false);
    uint64_t bytes_before = zn_engine_bytes_read(b->engine);
    for (uint32_t i = 0; i < runs && st == ZN_OK; i++) {
        zn_progress("Timing", i, runs);
        st = time_once(b, t, &times[i], err);
    }
    zn_progress_clear();
    if (st != ZN_OK) return st;
    qsort(times, runs, sizeof *times, compare_times);
    double median = (times[(runs - 1) / 2] + times[runs / 2]) / 2;
    if (b->accept > 0) return print_rounds(b, t, median, err);
    return print_row(b, t, median, (zn_engine_bytes_read(b->engine) - bytes_before) / runs, err);
}

static zn_status run_lengths(bench *b, test t, const cli_list *lengths, zn_error *err) {
    zn_status st = ZN_OK;
    for (size_t i = 0; i < lengths->n && st == ZN_OK && !ferror(stdout); i++) {
        t.n = lengths->items[i];
        if (t.n > 0) st = run_test(b, &t, err);
    }
    return st;
}

static zn_status run_tests(bench *b, zn_error *err) {
    if (b->as_report)
        cli_report_model(b->model, b->engine);
    else if (!b->as_json && b->accept > 0)
        puts("test      n  depth  rows accept      tok/s ms/round  backend device");
    else if (!b->as_json)
        puts("test      n  depth batch      tok/s     GB/s  backend device");
    zn_status st = ZN_OK;
    for (size_t d = 0; d < b->depths.n; d++) {
        zn_engine_forget(b->engine);
        b->n_filled = 0;
        for (size_t s = 0; s < b->batches.n; s++) {
            test t = {.depth = b->depths.items[d], .batch = b->batches.items[s], .verified = 1};
            if (st == ZN_OK) st = run_lengths(b, t, &b->pp, err);
            t.generates = true;
            for (size_t v = 0; v < b->verified.n && st == ZN_OK; v++) {
                t.verified = b->verified.items[v];
                st = run_lengths(b, t, &b->tg, err);
            }
        }
    }
    return st;
}

/* With a mean of 1 the planner chooses the drafts, which shows what a useless drafter costs. */
static zn_status read_accept(bench *b, const cli_args *args, zn_error *err) {
    const char *text = cli_value(args, "--accept");
    if (!text) return ZN_OK;
    char *end;
    b->accept = strtod(text, &end);
    if (*end || !(b->accept >= 1 && b->accept <= MAX_VERIFIED))
        return zn_fail(err, ZN_BAD_ARGUMENT,
                       "--accept takes the mean tokens of a round, from 1 to %d, not '%.40s'",
                       MAX_VERIFIED, text);
    if (b->as_report || cli_has(args, "--pp") || cli_has(args, "--batch"))
        return zn_fail(
            err, ZN_BAD_ARGUMENT,
            "--accept times one sequence's decoding; leave out --pp, --batch and --report");
    b->pp.items[0] = 0;
    if (b->accept > 1) b->verified.items[0] = MAX_VERIFIED;
    zn_status st =
        zn_settings_set(args->settings, "speculation.timing_only_accept", text, ZN_FROM_FLAG, err);
    return st == ZN_OK ? cli_locate_draft(args->settings, err) : st;
}

static zn_status read_options(bench *b, const cli_args *args, zn_error *err) {
    b->as_json = cli_has(args, "--json");
    b->as_report = cli_has(args, "--report");
    if (b->as_json && b->as_report)
        return zn_fail(err, ZN_BAD_ARGUMENT, "--report prints Markdown; leave out it or --json");
    if (b->as_report) b->pp = (cli_list){{16, 512}, 2};
    zn_status st = read_accept(b, args, err);
    if (st == ZN_OK) st = cli_numbers(args, "--pp", 0, MAX_LENGTH, &b->pp, err);
    if (st == ZN_OK) st = cli_numbers(args, "--tg", 0, MAX_LENGTH, &b->tg, err);
    if (st == ZN_OK) st = cli_numbers(args, "--depth", 0, MAX_LENGTH, &b->depths, err);
    if (st == ZN_OK) st = cli_numbers(args, "--batch", 1, ZN_MAX_SLOTS, &b->batches, err);
    if (st == ZN_OK) st = cli_number(args, "--runs", 1, MAX_RUNS, &b->runs, err);
    if (st == ZN_OK) st = cli_numbers(args, "--verify", 1, MAX_VERIFIED, &b->verified, err);
    if (st != ZN_OK || largest(&b->pp) > 0 || largest(&b->tg) > 0) return st;
    return zn_fail(err, ZN_BAD_ARGUMENT, "--pp and --tg are both 0, which leaves nothing to time");
}

static zn_status load(bench *b, const cli_args *args, zn_error *err) {
    uint32_t pp = largest(&b->pp), tg = largest(&b->tg);
    uint32_t context = largest(&b->depths) + (pp > tg ? pp : tg) + (b->accept > 0);
    zn_catalog_entry entry;
    const zn_engine_options options = {.n_slots = largest(&b->batches),
                                       .min_context = context,
                                       .context = context,
                                       .checkpoints = largest(&b->depths) > 0,
                                       .speculates = b->accept > 0,
                                       .drafter = entry.companion_paths[ZN_COMPANION_DRAFTER],
                                       .draft_rows =
                                           largest(&b->batches) * (largest(&b->verified) - 1)};
    zn_status st = cli_find_model(args, &entry, err);
    if (st == ZN_OK) st = cli_open_entry(args, &entry, &b->model, err);
    const char *ids = cli_value(args, "--tokens");
    if (st == ZN_OK && ids)
        st = cli_read_token_ids(ids, zn_model_vocab_size(b->model), &b->given, err);
    if (st == ZN_OK) st = zn_engine_open(b->model, args->settings, &options, &b->engine, err);
    if (st != ZN_OK) return st;
    if (b->accept > 0 && !zn_engine_describe(b->engine).has_drafter)
        return zn_fail(err, ZN_BAD_ARGUMENT,
                       "--accept needs a drafter, and the model has none; give one to --draft");
    b->sampling = zn_model_sampling(b->model, args->settings);
    if (!zn_settings_given(args->settings, ZN_SET_TEMPERATURE)) b->sampling.temperature = 1;
    b->prompt = malloc((context + 1) * sizeof *b->prompt);
    return b->prompt ? ZN_OK : zn_out_of_memory(err);
}

static zn_status measure(bench *b, const cli_args *args, zn_error *err) {
    zn_status st = load(b, args, err);
    return st == ZN_OK ? run_tests(b, err) : st;
}

/* A report is worth most when something fails, so it goes on as far as it can. */
static zn_status report(bench *b, const cli_args *args, zn_error *err) {
    zn_catalog_entry model;
    bool passed = false;
    zn_status st = cli_look_up_model(args, &model, err);
    if (st == ZN_OK) st = cli_report_machine(args->settings, &passed, err);
    if (st != ZN_OK) return st;
    if (!model.installed)
        puts("\nThere are no rates, since no installed model was named.");
    else if ((st = measure(b, args, err)) != ZN_OK)
        puts("\n**Timing failed.** The cause, which may name a file, is on stderr.");
    if (st != ZN_OK || passed) return st;
    return zn_fail(err, ZN_FAILED, "a test failed; please paste the report into an issue");
}

static zn_status run_bench(const cli_args *args, zn_error *err) {
    bench b = {.pp = {{512}, 1},
               .tg = {{128}, 1},
               .depths = {{0}, 1},
               .batches = {{1}, 1},
               .verified = {{1}, 1}};
    zn_status st = read_options(&b, args, err);
    if (st == ZN_OK) st = b.as_report ? report(&b, args, err) : measure(&b, args, err);
    zn_engine_close(b.engine);
    zn_model_close(b.model);
    free(b.prompt);
    free(b.given.ids);
    return st;
}

const cli_command cli_bench = {
    .name = "bench",
    .operands = "[MODEL]",
    .max_operands = 1,
    .summary = "Time prompt processing and generation",
    .options =
        (const cli_option[]){
            {"--pp", "N,...", "Prompt lengths (512); 0 skips the test"},
            {"--tg", "N,...", "Tokens to generate (128); 0 skips the test"},
            {"--depth", "N,...", "Tokens already in the context (0)"},
            {"--batch", "N,...", "Sequences at once (1)"},
            {"--verify", "N,...", "Rows of each step of tg, all but one of them wrong drafts (1)"},
            {"--accept", "MEAN", "Time tg with the drafter, forced to give MEAN tokens a round"},
            {"--tokens", "FILE", "Take the prompts from these ids in turn, not at random"},
            {"--runs", "N", "Timed runs of each test (5; 3 at depth)"},
            {"--json", NULL, "Print one JSON line for each test"},
            {"--report", NULL, "Test the device too, and print Markdown to paste into an issue"},
            {0}},
    .run = run_bench,
};
