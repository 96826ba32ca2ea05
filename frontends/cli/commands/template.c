/* zinc template: renders a Jinja chat template with given variables. */
#include <stdlib.h>

#include "commands.h"
#include "common.h"

static zn_status parse_time(const char *text, struct tm *out, zn_error *err) {
    static const char *const formats[] = {"%Y-%m-%dT%H:%M:%S", "%Y-%m-%dT%H:%M:%SZ",
                                          "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M", "%Y-%m-%d"};
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++) {
        *out = (struct tm){0};
        const char *end = strptime(text, formats[i], out);
        if (!end || *end) continue;
        int day = out->tm_mday;
        timegm(out); /* fills in the weekday, and moves a day that the month lacks */
        if (out->tm_mday == day) return ZN_OK;
    }
    return zn_fail(err, ZN_BAD_ARGUMENT, "--now takes a time such as 2026-03-05T09:07:00, not '%s'",
                   text);
}

static zn_status read_variables(const char *path, json_t **out, zn_error *err) {
    zn_buffer text = {0};
    zn_status st = cli_read_text(path, &text, err);
    json_error_t error;
    if (st == ZN_OK) st = zn_json_parse(text.data, text.size, JSON_ALLOW_NUL, out, &error, err);
    zn_buffer_free(&text);
    if (st != ZN_OK || json_is_object(*out)) return st;
    if (*out)
        return zn_fail(err, ZN_BAD_FILE, "%s holds an array; give an object of variables", path);
    return zn_fail(err, ZN_BAD_FILE, "%s is not valid JSON: line %d: %s", path, error.line,
                   error.text);
}

static zn_status print_rendered(const char *path, zn_buffer source, const json_t *variables,
                                const struct tm *now, zn_error *err) {
    char *text;
    size_t size;
    zn_error cause;
    /* A template's own refusal is a failure here, not bad usage. */
    if (zn_inspect_template(source.data, source.size, variables, now, &text, &size, &cause) !=
        ZN_OK)
        return zn_fail(err, ZN_FAILED, "%.200s: %.800s", path, cause.message);
    if (size) cli_print_text((zn_str){text, size}, stdout);
    free(text);
    return ZN_OK;
}

static zn_status run_template(const cli_args *args, zn_error *err) {
    const char *template_path, *variables_path, *when = cli_value(args, "--now");
    struct tm now;
    zn_buffer source = {0};
    json_t *variables = NULL;
    zn_status st = cli_require(args, "--template", &template_path, err);
    if (st == ZN_OK) st = cli_require(args, "--vars", &variables_path, err);
    if (st == ZN_OK && when) st = parse_time(when, &now, err);
    if (st == ZN_OK) st = cli_read_text(template_path, &source, err);
    if (st == ZN_OK) st = read_variables(variables_path, &variables, err);
    if (st == ZN_OK) st = print_rendered(template_path, source, variables, when ? &now : NULL, err);
    json_decref(variables);
    zn_buffer_free(&source);
    return st;
}

const cli_command cli_template = {
    .name = "template",
    .operands = "",
    .summary = "Render a chat template with exactly the given variables",
    .options =
        (const cli_option[]){{"--template", "T.jinja", "The template"},
                             {"--vars", "V.json", "An object of variables; - is standard input"},
                             {"--now", "ISO", "The time for strftime_now (the local time)"},
                             {0}},
    .run = run_template,
};
