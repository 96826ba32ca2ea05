/* file.c: a GGUF file's keys and tensors as JSON. The helpers give NULL when out of memory. */
#include <jansson.h>
#include <math.h>

#include "base/error.h"
#include "base/utf8.h"
#include "gguf/gguf.h"
#include "quant/quant.h"
#include "zinc_inspect.h"

enum { ELEMENTS_SHOWN = 8 };

/* A file's strings need not be valid UTF-8, but JSON's must. */
static json_t *describe_text(zn_str text) {
    zn_buffer valid = {0};
    zn_utf8_stream stream = {0};
    zn_utf8_stream_push(&stream, text, &valid);
    zn_utf8_stream_flush(&stream, &valid);
    json_t *string = valid.failed ? NULL : json_stringn(zn_buffer_str(&valid).data, valid.size);
    zn_buffer_free(&valid);
    return string;
}

/* Strings must be visited in order, with one cursor. */
static json_t *describe_element(const zn_gguf_key *key, uint64_t index, const uint8_t **cursor) {
    if (key->type == ZN_GGUF_STRING) return describe_text(zn_gguf_next_string(cursor));
    int64_t integer;
    if (zn_gguf_int_at(key, index, &integer))
        return key->type == ZN_GGUF_BOOL ? json_boolean(integer) : json_integer(integer);
    double real = NAN;
    zn_gguf_real_at(key, index, &real);
    return isfinite(real) ? json_real(real) : json_sprintf("%f", real);
}

/* Takes over both. */
static json_t *appended(json_t *array, json_t *item) {
    if (json_array_append_new(array, item) == 0) return array;
    json_decref(array);
    return NULL;
}

static json_t *describe_value(const zn_gguf_key *key) {
    const uint8_t *cursor = key->data;
    if (!key->is_array) return describe_element(key, 0, &cursor);
    json_t *first = json_array();
    for (uint64_t i = 0; i < key->count && i < ELEMENTS_SHOWN; i++)
        first = appended(first, describe_element(key, i, &cursor));
    return json_pack("{ss sI so}", "type", zn_gguf_type_name(key->type), "count",
                     (json_int_t)key->count, "first", first);
}

static json_t *describe_keys(const zn_gguf *file) {
    json_t *keys = json_object();
    for (size_t i = 0; keys && i < zn_gguf_key_count(file); i++) {
        const zn_gguf_key *key = zn_gguf_key_at(file, i);
        json_t *name = describe_text(zn_str_of(key->name));
        if (json_object_set_new(keys, json_string_value(name), describe_value(key)) != 0) {
            json_decref(keys);
            keys = NULL;
        }
        json_decref(name);
    }
    return keys;
}

static json_t *describe_tensor(const zn_gguf_tensor *tensor) {
    json_t *shape = json_array();
    for (uint32_t i = 0; i < tensor->rank; i++)
        shape = appended(shape, json_integer((json_int_t)tensor->dims[i]));
    return json_pack("{so so ss sI}", "name", describe_text(zn_str_of(tensor->name)), "shape",
                     shape, "type", zn_type_name(tensor->type), "bytes", (json_int_t)tensor->bytes);
}

zn_status zn_inspect_file(const char *path, json_t **out, zn_error *err) {
    *out = NULL;
    zn_gguf *file;
    zn_status st = zn_gguf_open(path, &file, err);
    if (st != ZN_OK) return st;
    json_t *tensors = json_array();
    for (size_t i = 0; i < zn_gguf_tensor_count(file); i++)
        tensors = appended(tensors, describe_tensor(zn_gguf_tensor_at(file, i)));
    *out = json_pack("{si so so}", "version", (int)zn_gguf_version(file), "metadata",
                     describe_keys(file), "tensors", tensors);
    zn_gguf_close(file);
    return *out ? ZN_OK : zn_out_of_memory(err);
}
