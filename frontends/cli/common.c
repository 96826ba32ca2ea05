/* What several commands share: reading files, printing JSON, stepping the engine and choosing
 * colour. */
#include "common.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "zinc_escape.h"
#include "zinc_utf8.h"

enum { MAX_TEXT_MIB = 256 };
/* This rises only if a field of some --json output goes, or changes its meaning. */
enum { SCHEMA_VERSION = 1 };

static const char *input_path(const char *operand) {
    return strcmp(operand, "-") == 0 ? NULL : operand;
}

zn_status cli_read_text(const char *operand, zn_buffer *text, zn_error *err) {
    const zn_text_options options = {.max_mib = MAX_TEXT_MIB};
    return zn_file_read_text(input_path(operand), options, text, err);
}

zn_status cli_read_verbatim(const char *operand, zn_buffer *text, zn_error *err) {
    const zn_text_options options = {
        .max_mib = MAX_TEXT_MIB, .unchecked = true, .keeps_line_ends = true};
    zn_status st = zn_file_read_text(input_path(operand), options, text, err);
    size_t valid = zn_utf8_valid_size(zn_buffer_str(text));
    if (valid < text->size)
        zn_log(ZN_LOG_WARNING, "zinc",
               "%s is not UTF-8 at byte %zu, and its bytes are taken as they are; if it is Latin-1 "
               "or the like, convert it with iconv",
               zn_file_name(input_path(operand)), valid + 1);
    return st;
}

zn_status cli_expand_home(const char *typed, char path[ZN_PATH_MAX], zn_error *err) {
    const char *home = getenv("HOME");
    if (home && strncmp(typed, "~/", 2) == 0)
        return zn_path_format(path, err, "%s%s", home, typed + 1);
    return zn_path_format(path, err, "%s%s", strcmp(typed, "-") == 0 ? "./" : "", typed);
}

void cli_print_text(zn_str text, FILE *stream) {
    if (isatty(fileno(stream)))
        zn_write_escaped(text, ZN_ESCAPE_TEXT, stream);
    else
        fwrite(text.data, 1, text.size, stream);
}

/* Takes over the value, and returns it with the version first in its object, or in each of them. */
static json_t *versioned(json_t *value) {
    json_t *result =
        json_is_array(value) ? json_array() : json_pack("{s:i}", "schema_version", SCHEMA_VERSION);
    for (size_t i = 0; i < json_array_size(value); i++)
        result = zn_json_appended(result, versioned(json_incref(json_array_get(value, i))));
    if (!json_is_array(value) && json_object_update(result, value) != 0) {
        json_decref(result);
        result = NULL;
    }
    json_decref(value);
    return result;
}

zn_status cli_print_json(json_t *value, zn_error *err) {
    json_t *object = versioned(value);
    char *text;
    /* JSON need not escape the C1 controls, which some terminals obey. */
    size_t flags = isatty(STDOUT_FILENO) ? JSON_ENSURE_ASCII : 0;
    zn_status st = zn_json_dump(object, flags | JSON_REAL_PRECISION(8), &text, err);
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
