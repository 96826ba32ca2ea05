/* What several commands share: reading files, printing JSON, stepping the engine and choosing
 * colour. */
#include "common.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static zn_status read_stream(FILE *stream, const char *name, cli_text *text, zn_error *err) {
    for (size_t capacity = 1 << 16;; capacity *= 2) {
        char *grown = realloc(text->data, capacity + 1);
        if (!grown) return zn_out_of_memory(err);
        text->data = grown;
        text->size += fread(text->data + text->size, 1, capacity - text->size, stream);
        text->data[text->size] = '\0';
        if (ferror(stream)) return zn_file_fail(err, "read", name);
        if (text->size < capacity) return ZN_OK;
    }
}

zn_status cli_read_file(const char *path, cli_text *text, zn_error *err) {
    *text = (cli_text){0};
    if (strcmp(path, "-") == 0) return read_stream(stdin, "standard input", text, err);
    FILE *stream = fopen(path, "rb");
    if (!stream) return zn_file_fail(err, "open", path);
    zn_status st = read_stream(stream, path, text, err);
    fclose(stream);
    return st;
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
