#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "common.h"

typedef enum { OK, WARN, FAIL, SKIP, N_GRADES } grade;

static const struct {
    const char *text, *json;
} grade_names[N_GRADES] = {{"OK", "ok"}, {"WARN", "warn"}, {"FAIL", "fail"}, {"SKIP", "skip"}};

typedef struct {
    json_t *checks; /* NULL when printing text */
    int counts[N_GRADES];
} findings;

static void record(findings *f, const char *name, grade result, const char *message) {
    f->counts[result]++;
    if (f->checks)
        json_array_append_new(f->checks,
                              json_pack("{s:o, s:s, s:o}", "name", json_string_nocheck(name),
                                        "status", grade_names[result].json, "message",
                                        json_string_nocheck(message)));
    else
        printf("  %s: %s [%s]\n", name, message, grade_names[result].text);
}

/* With auto selection the CPU remains, so an unusable module stops nothing. */
static void check_backend(findings *f, const zn_backend_report *backend, bool required) {
    if (backend->status != ZN_OK) {
        grade optional = backend->status == ZN_NOT_FOUND ? SKIP : WARN;
        record(f, backend->name, required ? FAIL : optional, backend->error.message);
        return;
    }
    for (uint32_t i = 0; i < backend->n_devices; i++) {
        const zn_device_info *d = &backend->devices[i];
        char name[96], message[512];
        snprintf(name, sizeof name, "%s device %u", backend->name, i);
        snprintf(message, sizeof message, "%s, %.1f GiB%s%s%s%s", d->name,
                 (double)d->memory_bytes / (1 << 30), *d->driver ? ", " : "", d->driver,
                 *d->caveat ? "; " : "", d->caveat);
        record(f, name, *d->caveat ? WARN : OK, message);
    }
}

static zn_status print_verdict(const findings *f, json_t *build, zn_error *err) {
    static const struct {
        const char *text, *json;
    } verdicts[] = {[OK] = {"READY", "ready"},
                    [WARN] = {"READY WITH WARNINGS", "ready_with_warnings"},
                    [FAIL] = {"NOT READY", "not_ready"}};
    const int *n = f->counts;
    grade worst = n[FAIL] ? FAIL : n[WARN] ? WARN : OK;
    if (f->checks)
        return cli_print_json(
            json_pack("{s:i, s:O, s:s, s:{s:i, s:i, s:i, s:i}, s:O}", "schema_version", 1, "build",
                      build, "result", verdicts[worst].json, "summary", "ok", n[OK], "warn",
                      n[WARN], "fail", n[FAIL], "skip", n[SKIP], "checks", f->checks),
            err);
    printf("\nSummary       : %d ok, %d warn, %d fail, %d skip\nVerdict       : %s [%s]\n", n[OK],
           n[WARN], n[FAIL], n[SKIP], verdicts[worst].text, grade_names[worst].text);
    return ZN_OK;
}

static zn_status run_check(const cli_args *args, zn_error *err) {
    bool as_json = cli_has(args, "--json");
    findings f = {.checks = as_json ? json_array() : NULL};
    if (as_json && !f.checks) return cli_out_of_memory(err);
    if (!as_json) puts("=== ZINC System Diagnostics ===");

    zn_backend_report *backends;
    size_t count;
    if (zn_backend_find(args->settings, &backends, &count, err) != ZN_OK)
        record(&f, "backends", FAIL, err->message);
    for (size_t i = 0; i < count; i++) {
        zn_backend_probe(args->settings, &backends[i]);
        check_backend(&f, &backends[i],
                      strcmp(zn_settings_text(args->settings, ZN_SET_BACKEND), "auto") != 0);
    }
    if (cli_model_is_set(args))
        record(&f, "model", SKIP, "not checked here; loading it says whether it fits");

    json_t *build = cli_describe_build(backends, count);
    zn_status st = print_verdict(&f, build, err);
    json_decref(build);
    json_decref(f.checks);
    free(backends);
    if (st != ZN_OK || f.counts[FAIL] == 0) return st;
    return zn_fail(err, ZN_FAILED, "a check failed; its line gives the cause");
}

const cli_command cli_check = {
    .name = "check",
    .operands = "",
    .summary = "Check the backends and their devices (also --check)",
    .options = (const cli_option[]){{"--json", NULL, "Print one JSON object"}, {0}},
    .run = run_check,
};
