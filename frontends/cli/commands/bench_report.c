/* The machine's part of zinc bench --report: its devices, the self-test and a share of the
 * conformance suite. */
#include "commands/bench_report.h"

#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "commands.h"
#include "common.h"
#include "zinc_escape.h"
#include "zinc_report.h"

/* This is a quarter of the smaller cases. A GPU spends most of its time compiling them. */
#define CONFORMANCE_SHARE "-large,1/4"

enum { MOST_FAILURES_SHOWN = 8 };

/* ---- Text ---- */

/* Returns how much of a message comes before its first path. Those under /dev name nobody. */
static size_t before_path(const char *text) {
    for (const char *at = text; *at; at++) {
        bool starts_word = at == text || strchr(" '\"(=:", at[-1]);
        size_t dots = strspn(at, ".~");
        if (starts_word && at[dots] == '/' && strncmp(at, "/dev/", strlen("/dev/")) != 0)
            return at - text;
    }
    return strlen(text);
}

/* Prints a driver's or a module's words as text on one line, whatever they hold. */
static void put_text(const char *text) {
    size_t size = before_path(text);
    for (size_t at = 0; at < size;) {
        size_t plain = strcspn(text + at, "\\`*[]<|&");
        if (plain > size - at) plain = size - at;
        zn_write_escaped((zn_str){text + at, plain}, ZN_ESCAPE_LINE, stdout);
        at += plain;
        if (at < size) printf("\\%c", text[at++]);
    }
    if (text[size]) fputs("(a path, and what follows it, are left out)", stdout);
}

static void end_line(void) {
    putchar('\n');
    fflush(stdout);
}

/* ---- The machine ---- */

static void print_devices(const zn_backend_report *backend, const zn_device_info *tested) {
    for (uint32_t i = 0; i < backend->n_devices; i++) {
        const zn_device_info *d = &backend->devices[i];
        printf("- %s: ", d == tested ? "**Tested**" : "Also found");
        put_text(backend->name);
        printf(" device %u, ", i);
        put_text(d->name);
        printf(", %s%s", zn_format_size(d->memory_bytes).text, *d->driver ? ", " : "");
        put_text(d->driver);
        end_line();
    }
    if (backend->status == ZN_OK) return;
    fputs("- Unusable: ", stdout);
    put_text(backend->name);
    fputs(": ", stdout);
    const char *message = backend->error.message;
    size_t own_path = strlen(backend->path);
    if (own_path > 0 && strncmp(message, backend->path, own_path) == 0) {
        fputs("it", stdout);
        message += own_path;
    }
    put_text(message);
    end_line();
}

static void print_system(void) {
    json_t *build = cli_describe_build(NULL, 0);
    const char *commit = json_string_value(json_object_get(build, "commit"));
    printf("### zinc " ZINC_VERSION " (%s)\n\n", commit ? commit : "unknown");
    json_decref(build);
    struct utsname system;
    if (uname(&system) != 0) return;
    printf("- System: %s ", system.sysname);
    put_text(system.release);
    printf(", %s\n", system.machine);
}

/* ---- Its tests ---- */

static bool print_self_test(const zn_settings *settings, const zn_backend_report *backend,
                            uint32_t device) {
    zn_error failure = {0}, ignored;
    uint32_t n_passed = 0;
    if (zn_backend_self_test(settings, backend, device, &n_passed, &failure) == ZN_OK) {
        printf("- Self-test: passed, %u cases", n_passed);
        end_line();
        return true;
    }
    fputs("- Self-test: **failed**", stdout);
    zn_settings *safer = zn_backend_safer_settings(settings, backend, device);
    if (safer && zn_backend_self_test(safer, backend, device, &n_passed, &ignored) == ZN_OK) {
        fputs(", but passes with ", stdout);
        put_text(backend->devices[device].safer_option);
    }
    zn_settings_destroy(safer);
    fputs(": ", stdout);
    put_text(failure.message);
    end_line();
    return false;
}

static bool count_case(void *user, const char *name, zn_test_outcome outcome, const char *detail) {
    uint32_t *counts = user;
    if (++counts[outcome] <= MOST_FAILURES_SHOWN && outcome == ZN_TEST_FAILED) {
        zn_progress_clear();
        printf("- Fails `%s`: ", name);
        put_text(detail);
        end_line();
    }
    zn_progress("Running the conformance suite", 0, 0);
    return true;
}

static bool print_conformance(const zn_settings *settings, const zn_backend_report *backend) {
    uint32_t counts[ZN_TEST_OUTCOMES] = {0};
    const zn_backend_test_options options = {
        .filter = CONFORMANCE_SHARE, .seed = 1, .report = count_case, .user = counts};
    zn_error failure = {0};
    zn_status st = zn_backend_test(settings, *backend->path ? backend->path : backend->name,
                                   &options, &failure);
    zn_progress_clear();
    uint32_t passed = counts[ZN_TEST_PASSED], failed = counts[ZN_TEST_FAILED];
    printf("- Conformance (`--filter=" CONFORMANCE_SHARE "`): %u of %u passed, %u declined", passed,
           passed + failed, counts[ZN_TEST_SKIPPED]);
    if (st != ZN_OK) fputs("; **it stopped**: ", stdout);
    if (st != ZN_OK) put_text(failure.message);
    end_line();
    return st == ZN_OK && failed == 0;
}

zn_status cli_report_machine(const zn_settings *settings, bool *passed, zn_error *err) {
    zn_backend_report *backends;
    size_t count;
    zn_status st = zn_backend_find(settings, &backends, &count, err);
    if (st != ZN_OK) return st;
    for (size_t i = 0; i < count; i++) zn_backend_probe(settings, &backends[i]);
    uint32_t device = 0;
    const zn_backend_report *best = zn_backend_rank(settings, backends, count, &device);
    print_system();
    for (size_t i = 0; i < count; i++)
        print_devices(&backends[i], best ? &best->devices[device] : NULL);
    *passed = best && print_self_test(settings, best, device);
    if (best && !print_conformance(settings, best)) *passed = false;
    free(backends);
    return ZN_OK;
}

void cli_report_model(const zn_model *model, const zn_engine *engine) {
    zn_model_facts facts = zn_model_describe(model);
    zn_engine_info info = zn_engine_describe(engine);
    printf("\nA %s model of %s, with %u layers of width %u, on ", facts.architecture,
           zn_format_size(facts.tensor_bytes).text, facts.n_layers, facts.width);
    put_text(info.backend);
    printf(", where its weights take %s:\n\n", zn_format_size(info.memory.weight_bytes).text);
    puts("| Test | Depth | Batch | Verify | Tokens a second | GB/s |");
    puts("|---|---:|---:|---:|---:|---:|");
}
