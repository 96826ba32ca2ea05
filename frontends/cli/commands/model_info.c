/* zinc model info: dumps a GGUF file's metadata and tensors. */
#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "common.h"
#include "zinc_utf8.h"

enum { VALUE_BYTES = 96 };

/* Prints a value as JSON, so that a file cannot send control codes to the terminal, and cut to one
 * line. */
static zn_status print_abridged(const json_t *value, zn_error *err) {
    char *text;
    zn_status st = zn_json_dump(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(7), &text, err);
    if (st != ZN_OK) return st;
    size_t size = zn_utf8_cut(zn_str_of(text), VALUE_BYTES).size;
    printf("%.*s%s\n", (int)size, text, text[size] ? "..." : "");
    free(text);
    return ZN_OK;
}

static json_int_t integer_at(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

static const char *text_at(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

static zn_status print_metadata(json_t *metadata, zn_error *err) {
    const char *name;
    json_t *value;
    puts("\nMetadata");
    json_object_foreach(metadata, name, value) {
        printf("  %-44s ", name);
        if (json_is_object(value))
            printf("%lld x %s ", integer_at(value, "count"), text_at(value, "type"));
        zn_status st =
            print_abridged(json_is_object(value) ? json_object_get(value, "first") : value, err);
        if (st != ZN_OK) return st;
    }
    return ZN_OK;
}

/* Returns its number of weights. */
static double print_tensor(const json_t *tensor) {
    const json_t *shape = json_object_get(tensor, "shape");
    printf("  %-44s %-8s", text_at(tensor, "name"), text_at(tensor, "type"));
    double weights = 1;
    for (size_t i = 0; i < json_array_size(shape); i++) {
        json_int_t size = json_integer_value(json_array_get(shape, i));
        printf("%s %lld", i ? " x" : "", size);
        weights *= (double)size;
    }
    putchar('\n');
    return weights;
}

static void print_tensors(const json_t *tensors) {
    double weights = 0, bytes = 0;
    puts("\nTensors (the row's length first)");
    for (size_t i = 0; i < json_array_size(tensors); i++) {
        weights += print_tensor(json_array_get(tensors, i));
        bytes += (double)integer_at(json_array_get(tensors, i), "bytes");
    }
    printf("\n%zu tensors, %.1f million weights, %.1f MB\n", json_array_size(tensors),
           weights / 1e6, bytes / 1e6);
}

static zn_status run_model_info(const cli_args *args, zn_error *err) {
    char *path;
    json_t *info = NULL;
    zn_status st = cli_model_path(args, &path, err);
    if (st == ZN_OK) st = zn_inspect_file(path, &info, err);
    if (st == ZN_OK && cli_has(args, "--json")) {
        st = cli_print_json(json_incref(info), err);
    } else if (st == ZN_OK) {
        printf("%s: GGUF version %lld\n", path, integer_at(info, "gguf_version"));
        st = print_metadata(json_object_get(info, "metadata"), err);
        if (st == ZN_OK) print_tensors(json_object_get(info, "tensors"));
    }
    json_decref(info);
    free(path);
    return st;
}

const cli_command cli_model_info = {
    .name = "model info",
    .operands = "[MODEL]",
    .max_operands = 1,
    .summary = "Print a model's metadata and tensors",
    .options = (const cli_option[]){{"--json", NULL, "Print one JSON object"}, {0}},
    .run = run_model_info,
};
