/* What several commands share: reading files, printing JSON, stepping the engine and choosing
 * colour. */
#include "common.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_TEXT_MIB = 256 };

const char *cli_input_path(const char *operand) {
    return strcmp(operand, "-") == 0 ? NULL : operand;
}

zn_status cli_read_text(const char *operand, zn_buffer *text, zn_error *err) {
    const zn_text_options options = {.max_mib = MAX_TEXT_MIB};
    return zn_file_read_text(cli_input_path(operand), options, text, err);
}

zn_status cli_print_json(json_t *object, zn_error *err) {
    char *text;
    zn_status st = zn_json_dump(object, JSON_REAL_PRECISION(8), &text, err);
    json_decref(object);
    if (st != ZN_OK) return st;
    puts(text);
    fflush(stdout);
    free(text);
    return ZN_OK;
}

zn_status cli_step(zn_engine *engine, uint32_t n_slots, zn_error *err) {
    zn_status st = zn_engine_step(engine, err);
    for (uint32_t slot = 0; slot < n_slots && st == ZN_OK; slot++) {
        const zn_result *result = zn_engine_result(engine, slot);
        if (result->finish == ZN_FINISH_FAILED)
            st = zn_fail(err, ZN_FAILED, "%s", result->error.message);
    }
    return st;
}

static bool is_on(const char *variable) {
    const char *value = getenv(variable);
    return value && *value && strcmp(value, "0") != 0;
}

bool cli_wants_colour(int descriptor) {
    const char *never = getenv("NO_COLOR"), *terminal = getenv("TERM");
    if (never && *never) return false;
    if (is_on("FORCE_COLOR") || is_on("CLICOLOR_FORCE")) return true;
    return isatty(descriptor) && !(terminal && strcmp(terminal, "dumb") == 0);
}
