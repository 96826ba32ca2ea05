/* zinc check: diagnoses the drivers, the devices and a model's fit. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "commands.h"
#include "commands/check_drivers.h"
#include "commands/check_model.h"
#include "common.h"

typedef struct {
    cli_args args; /* with the settings of the model's section, if it is one */
    zn_settings *section;
    cli_findings findings;
    zn_backend_report *backends;
    size_t n_backends;
    cli_model_trial trial;
    const zn_backend_report *chosen; /* NULL if none is usable */
    uint32_t device;
    json_t *memory;
} checkup;

static bool is_automatic(const checkup *c) {
    return strcmp(zn_settings_text(c->args.settings, ZN_SET_BACKEND), "auto") == 0;
}

/* Enters the [model.NAME] that a server would load first, if any. */
static zn_status enter_section(checkup *c, zn_error *err) {
    const char *given = cli_model_name(&c->args, NULL), *name;
    for (uint32_t i = 0; (name = zn_settings_model_name(c->args.settings, i)); i++) {
        if (*given && strcasecmp(name, given) != 0) continue;
        zn_status st = zn_settings_for_model(c->args.settings, i, &c->section, err);
        if (st == ZN_OK) c->args = (cli_args){.command = c->args.command, .settings = c->section};
        return st;
    }
    return ZN_OK;
}

static void check_host(cli_findings *f) {
    struct utsname system;
    if (uname(&system) == 0)
        cli_record(f, CLI_OK, "OS", "%s %s, %s", system.sysname, system.release, system.machine);
    char folder[4096];
    zn_error err = {0};
    if (zn_kernel_cache_check(folder, &err) == ZN_OK)
        cli_record(f, CLI_OK, "Kernel cache", "%s", folder);
    else
        cli_record(f, CLI_WARN, "Kernel cache", "kernels are compiled at every start: %s",
                   err.message);
}

/* With auto selection the CPU remains, so an unusable module stops nothing. */
static void check_module(cli_findings *f, const zn_backend_report *b, bool required) {
    if (b->status == ZN_OK)
        cli_record(f, CLI_OK, b->name, "%s, build %s", *b->path ? b->path : "built in",
                   b->build_id);
    else if (required)
        cli_record_failure(f, "BackendUnusable", b->name, "%s", b->error.message);
    else
        cli_record(f, b->status == ZN_NOT_FOUND ? CLI_SKIP : CLI_WARN, b->name, "%s",
                   b->error.message);
}

static void check_backends(checkup *c) {
    cli_findings *f = &c->findings;
    zn_error err = {0};
    zn_status st = zn_backend_find(c->args.settings, &c->backends, &c->n_backends, &err);
    for (size_t i = 0; i < c->n_backends; i++) zn_backend_probe(c->args.settings, &c->backends[i]);
    c->chosen = zn_backend_rank(c->args.settings, c->backends, c->n_backends, &c->device);

    cli_begin_step(f, "GPU Drivers");
    if (is_automatic(c))
        cli_check_drivers(f, "", c->backends, c->n_backends);
    else
        cli_record(f, CLI_SKIP, "GPU", "looked for only with --backend auto");

    cli_begin_step(f, "Backend Modules");
    if (st != ZN_OK) cli_record_failure(f, "BackendUnusable", "Modules", "%s", err.message);
    for (size_t i = 0; i < c->n_backends; i++) check_module(f, &c->backends[i], !is_automatic(c));
}

static void list_devices(cli_findings *f, const zn_backend_report *backend) {
    for (uint32_t i = 0; backend->status == ZN_OK && i < backend->n_devices; i++) {
        const zn_device_info *d = &backend->devices[i];
        char label[96];
        snprintf(label, sizeof label, "%s device %u", backend->name, i);
        cli_record(f, *d->caveat ? CLI_WARN : CLI_OK, label, "%s, %s%s%s%s%s", d->name,
                   zn_format_size(d->memory_bytes).text, *d->driver ? ", " : "", d->driver,
                   *d->caveat ? "; " : "", d->caveat);
    }
}

static bool passes_with_safer_option(const checkup *c) {
    zn_settings *safer = zn_backend_safer_settings(c->args.settings, c->chosen, c->device);
    zn_error ignored;
    uint32_t passed = 0;
    bool passes =
        safer && zn_backend_self_test(safer, c->chosen, c->device, &passed, &ignored) == ZN_OK;
    zn_settings_destroy(safer);
    return passes;
}

static void test_kernels(checkup *c) {
    cli_findings *f = &c->findings;
    const char *label = "Kernel self-test", *name = c->chosen->name;
    const char *target = is_automatic(c) || !*c->chosen->path ? name : c->chosen->path;
    zn_error err = {0};
    uint32_t passed = 0;
    bool failed =
        zn_backend_self_test(c->args.settings, c->chosen, c->device, &passed, &err) != ZN_OK;
    if (failed && passes_with_safer_option(c))
        cli_record(f, CLI_WARN, label, "it passes only with -o %s.%s, which zinc will use: %s",
                   name, c->chosen->devices[c->device].safer_option, err.message);
    else if (failed)
        cli_record_failure(f, "SelfTestFailed", label, "%s", err.message);
    else
        cli_record(f, passed ? CLI_OK : CLI_SKIP, label,
                   "%u case%s the reference; zinc backend test %s runs them all", passed,
                   passed == 1 ? " matches" : "s match", target);
}

static void check_devices(checkup *c, bool tests) {
    cli_findings *f = &c->findings;
    for (size_t i = 0; i < c->n_backends; i++) {
        const zn_backend_report *backend = &c->backends[i];
        list_devices(f, backend);
        if (backend->status != ZN_OK || strcmp(backend->name, c->trial.fit.backend) != 0) continue;
        c->chosen = backend;
        c->device = c->trial.fit.device;
    }
    if (!c->chosen) {
        cli_record_failure(f, "BackendUnusable", "Selected",
                           "nothing is usable; mend a module above, or choose another --backend");
        return;
    }
    cli_record(f, CLI_OK, "Selected", "%s device %u, %s", c->chosen->name, c->device,
               c->chosen->devices[c->device].name);
    int64_t devices[ZN_MAX_LIST];
    if (zn_settings_list(c->args.settings, ZN_SET_DEVICE, devices) > 1)
        cli_record(f, CLI_WARN, "Several devices", "%s", ZN_SPLIT_CAVEAT);
    if (tests)
        test_kernels(c);
    else
        cli_record(f, CLI_SKIP, "Kernel self-test", "left out, as asked");
}

static cli_destination destination(const checkup *c) {
    if (!c->chosen) return (cli_destination){0};
    cli_destination to = {.device = &c->chosen->devices[c->device],
                          .budget_bytes = zn_backend_capacity(c->args.settings, c->chosen)};
    for (const zn_backend_report *b = c->backends; b < c->backends + c->n_backends; b++)
        if (b != c->chosen && b->status == ZN_OK && !*b->path) to.cpu = &b->devices[0];
    return to;
}

static json_t *describe_device(const checkup *c) {
    const cli_destination to = destination(c);
    if (!to.device) return json_pack("{s:n, s:n}", "name", "memory_budget_bytes");
    json_t *budget = json_incref(json_object_get(c->memory, "budget_bytes"));
    return json_pack("{s:o, s:o}", "name", zn_json_lossy_text(to.device->name),
                     "memory_budget_bytes",
                     budget ? budget : json_integer((json_int_t)to.budget_bytes));
}

static zn_status print_document(const checkup *c, zn_error *err) {
    static const char *const results[] = {
        [CLI_OK] = "ready", [CLI_WARN] = "ready_with_warnings", [CLI_FAIL] = "not_ready"};
    const cli_findings *f = &c->findings;
    if (f->incomplete) return zn_out_of_memory(err);
    const int *n = f->counts;
    const char *backend =
        c->chosen ? c->chosen->name : zn_settings_text(c->args.settings, ZN_SET_BACKEND);
    return cli_print_json(
        json_pack("{s:o, s:o, s:s, s:s?, s:o, s:o, s:O?, s:{s:i, s:i, s:i, s:i}, s:O}", "build",
                  cli_describe_build(c->backends, c->n_backends), "backend",
                  zn_json_lossy_text(backend), "result", results[cli_worst(f)], "error", f->error,
                  "device", describe_device(c), "model",
                  *c->trial.name ? zn_json_lossy_text(c->trial.name) : json_null(), "memory",
                  c->memory, "summary", "ok", n[CLI_OK], "warn", n[CLI_WARN], "fail", n[CLI_FAIL],
                  "skip", n[CLI_SKIP], "checks", f->checks),
        err);
}

static zn_status examine(checkup *c, const cli_args *args, zn_error *err) {
    cli_findings *f = &c->findings;
    *f = (cli_findings){.checks = cli_has(args, "--json") ? json_array() : NULL,
                        .coloured = cli_wants_colour(STDOUT_FILENO)};
    if (cli_has(args, "--json") && !f->checks) return zn_out_of_memory(err);
    c->args = *args;
    zn_status st = enter_section(c, err);
    if (st == ZN_OK) st = cli_try_model(&c->args, &c->trial, err);
    if (st != ZN_OK) return st;

    cli_begin_step(f, "Host Environment");
    check_host(f);
    check_backends(c);
    cli_begin_step(f, "Compute Device");
    check_devices(c, !cli_has(args, "--no-self-test"));
    cli_begin_step(f, "Model File");
    c->memory = cli_check_model(f, &c->args, &c->trial, destination(c));

    if (f->checks)
        st = print_document(c, err);
    else
        cli_print_verdict(f);
    if (st != ZN_OK || cli_worst(f) != CLI_FAIL) return st;
    return zn_fail(err, ZN_FAILED, "a check failed; its line gives the cause and the remedy");
}

static zn_status run_check(const cli_args *args, zn_error *err) {
    checkup c = {0};
    zn_status st = examine(&c, args, err);
    json_decref(c.memory);
    json_decref(c.findings.checks);
    zn_model_close(c.trial.model);
    zn_settings_destroy(c.section);
    free(c.backends);
    return st;
}

const cli_command cli_check = {
    .name = "check",
    .operands = "[MODEL]",
    .max_operands = 1,
    .summary = "Check the drivers and devices, and whether a model fits (also --check)",
    .options = (const cli_option[]){{"--json", NULL, "Print one JSON object"},
                                    {"--no-self-test", NULL, "Run no kernels"},
                                    {0}},
    .run = run_check,
};
