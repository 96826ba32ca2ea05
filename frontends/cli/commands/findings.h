/* findings.h: the graded lines of zinc check, as text or for its JSON. Threads: the main thread. */
#ifndef CLI_FINDINGS_H
#define CLI_FINDINGS_H

#include <jansson.h>
#include <stdbool.h>

#include "zinc_status.h"

typedef enum { CLI_OK, CLI_WARN, CLI_FAIL, CLI_SKIP, CLI_GRADES } cli_grade;

typedef struct {
    json_t *checks;  /* an array that takes the lines; NULL prints them */
    bool incomplete; /* memory was too short for some of the JSON */
    bool coloured;
    int n_steps, counts[CLI_GRADES];
    const char *error; /* names the first failure, or NULL */
} cli_findings;

void cli_begin_step(cli_findings *f, const char *title);
ZN_PRINTF(4, 5)
void cli_record(cli_findings *f, cli_grade grade, const char *label, const char *format, ...);
/* Does as cli_record with CLI_FAIL. `error` is a literal, for programs. */
ZN_PRINTF(4, 5)
void cli_record_failure(cli_findings *f, const char *error, const char *label, const char *format,
                        ...);

/* Returns CLI_OK, CLI_WARN or CLI_FAIL. */
cli_grade cli_worst(const cli_findings *f);
/* Prints the last two lines of the text. */
void cli_print_verdict(const cli_findings *f);

#endif
