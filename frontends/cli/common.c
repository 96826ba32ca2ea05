#include "common.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "zinc_catalog.h"

static bool has_flag_for(const zn_settings *settings, zn_setting id) {
    return zn_settings_source(settings, id) == ZN_FROM_FLAG && *zn_settings_text(settings, id);
}

bool cli_model_is_set(const cli_args *args) {
    return has_flag_for(args->settings, ZN_SET_MODEL_PATH) ||
           has_flag_for(args->settings, ZN_SET_MODEL_ID);
}

bool cli_show_progress(void *user, const char *stage, uint64_t done, uint64_t total) {
    (void)user;
    zn_progress(stage, done, total);
    return true;
}

/* A file that exists wins over a catalog id, and a missing one is reported as a file. */
static bool names_a_file(const char *name) {
    return access(name, F_OK) == 0 || strchr(name, '/') || strstr(name, ".gguf");
}

const char *cli_model_name(const cli_args *args, bool *is_id) {
    const zn_settings *settings = args->settings;
    bool by_flag = cli_model_is_set(args), by_operand = !by_flag && args->n_operands > 0;
    bool by_id = by_flag ? has_flag_for(settings, ZN_SET_MODEL_ID)
                         : !by_operand && *zn_settings_text(settings, ZN_SET_MODEL_ID);
    if (is_id) *is_id = by_id;
    if (by_operand) return args->operands[0];
    return zn_settings_text(settings, by_id ? ZN_SET_MODEL_ID : ZN_SET_MODEL_PATH);
}

zn_status cli_model_path(const cli_args *args, char **path, zn_error *err) {
    *path = NULL;
    if (cli_model_is_set(args) && args->n_operands == args->command->max_operands &&
        args->n_operands > 0)
        return zn_fail(err, ZN_BAD_ARGUMENT, "unexpected argument '%s'; give one model",
                       args->operands[0]);
    bool is_id;
    const char *name = cli_model_name(args, &is_id);
    if (!*name)
        return zn_fail(
            err, ZN_BAD_ARGUMENT,
            "no model was given; name a GGUF file or a catalog id, such as smollm2-135m");
    if (is_id || !names_a_file(name))
        return zn_catalog_resolve(name, &(zn_catalog_options){.progress = cli_show_progress}, path,
                                  err);
    *path = strdup(name);
    return *path ? ZN_OK : cli_out_of_memory(err);
}

zn_status cli_open_model(const cli_args *args, zn_model **model, zn_error *err) {
    char *path;
    *model = NULL;
    zn_status st = cli_model_path(args, &path, err);
    if (st == ZN_OK) st = zn_model_open(path, model, err);
    free(path);
    return st;
}

static zn_status read_stream(FILE *stream, const char *name, cli_text *text, zn_error *err) {
    for (size_t capacity = 1 << 16;; capacity *= 2) {
        char *grown = realloc(text->data, capacity + 1);
        if (!grown) return cli_out_of_memory(err);
        text->data = grown;
        text->size += fread(text->data + text->size, 1, capacity - text->size, stream);
        text->data[text->size] = '\0';
        if (ferror(stream)) return zn_fail(err, ZN_IO, "cannot read %s: %s", name, strerror(errno));
        if (text->size < capacity) return ZN_OK;
    }
}

zn_status cli_read_file(const char *path, cli_text *text, zn_error *err) {
    *text = (cli_text){0};
    if (strcmp(path, "-") == 0) return read_stream(stdin, "standard input", text, err);
    FILE *stream = fopen(path, "rb");
    if (!stream)
        return zn_fail(err, ZN_IO, "cannot open %s: %s; check the path", path, strerror(errno));
    zn_status st = read_stream(stream, path, text, err);
    fclose(stream);
    return st;
}

zn_status cli_print_json(json_t *object, zn_error *err) {
    if (!object)
        return zn_fail(err, ZN_FAILED,
                       "the result has a number that is not finite or text that is not UTF-8; "
                       "leave off --json to see it");
    json_dumpf(object, stdout, JSON_REAL_PRECISION(8));
    putchar('\n');
    fflush(stdout);
    json_decref(object);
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
