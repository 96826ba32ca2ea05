/* Prints the graded lines of zinc check, or gathers them as JSON. */
#include "commands/findings.h"

#include <stdlib.h>
#include <string.h>

#include "zinc_escape.h"
#include "zinc_json.h"

enum { N_STEPS = 5, LINE_BYTES = 2048 };

#define BOLD "1"

static const struct {
    const char *text, *json, *colour;
} grades[CLI_GRADES] = {
    {"OK", "ok", "32"}, {"WARN", "warn", "33"}, {"FAIL", "fail", "31"}, {"SKIP", "skip", "36"}};

/* Starts a colour, or for "0" ends it. */
static void paint(const cli_findings *f, const char *colour) {
    if (f->coloured) printf("\033[%sm", colour);
}

static void end_line(const cli_findings *f, cli_grade grade) {
    putchar(' ');
    paint(f, grades[grade].colour);
    printf("[%s]", grades[grade].text);
    paint(f, "0");
    putchar('\n');
    fflush(stdout); /* a driver may hang in the next check */
}

void cli_begin_step(cli_findings *f, const char *title) {
    f->n_steps++;
    if (f->checks) return;
    paint(f, BOLD);
    if (f->n_steps == 1) puts("=== ZINC System Diagnostics ===");
    printf("\n[%d/%d] %s", f->n_steps, N_STEPS, title);
    paint(f, "0");
    putchar('\n');
    fflush(stdout);
}

static void record(cli_findings *f, cli_grade grade, const char *label, const char *message) {
    f->counts[grade]++;
    if (f->checks) {
        json_t *check = json_pack("{s:o, s:s, s:o}", "name", zn_json_lossy_text(label), "status",
                                  grades[grade].json, "message", zn_json_lossy_text(message));
        f->incomplete |= json_array_append_new(f->checks, check) != 0;
        return;
    }
    printf("  %s: ", label);
    zn_write_escaped(zn_str_of(message), ZN_ESCAPE_LINE, stdout);
    end_line(f, grade);
}

void cli_record(cli_findings *f, cli_grade grade, const char *label, const char *format, ...) {
    char message[LINE_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    record(f, grade, label, message);
}

void cli_record_failure(cli_findings *f, const char *error, const char *label, const char *format,
                        ...) {
    if (!f->error) f->error = error;
    char message[LINE_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    record(f, CLI_FAIL, label, message);
}

cli_grade cli_worst(const cli_findings *f) {
    return f->counts[CLI_FAIL] ? CLI_FAIL : f->counts[CLI_WARN] ? CLI_WARN : CLI_OK;
}

void cli_print_verdict(const cli_findings *f) {
    static const char *const verdicts[] = {
        [CLI_OK] = "READY", [CLI_WARN] = "READY WITH WARNINGS", [CLI_FAIL] = "NOT READY"};
    const int *n = f->counts;
    printf("\nSummary       : %d ok, %d warn, %d fail, %d skip\nVerdict       : %s", n[CLI_OK],
           n[CLI_WARN], n[CLI_FAIL], n[CLI_SKIP], verdicts[cli_worst(f)]);
    end_line(f, cli_worst(f));
}
