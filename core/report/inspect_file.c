/* Dumps a GGUF file's metadata and tensors as JSON. The helpers give NULL when out of memory. */
#include <jansson.h>
#include <math.h>

#include "gguf/gguf.h"
#include "quant/quant.h"
#include "zinc_error.h"
#include "zinc_inspect.h"
#include "zinc_json.h"

enum { ELEMENTS_SHOWN = 8 };

/* Strings must be visited in order, with one cursor. */
static json_t *describe_element(const zn_gguf_key *key, uint64_t index, const uint8_t **cursor) {
    if (key->type == ZN_GGUF_STRING) {
        zn_str text = zn_gguf_next_string(cursor);
        return zn_json_lossy(text.data, text.size);
    }
    int64_t integer;
    if (zn_gguf_int_at(key, index, &integer))
        return key->type == ZN_GGUF_BOOL ? json_boolean(integer) : json_integer(integer);
    double real = NAN;
    zn_gguf_real_at(key, index, &real);
    return isfinite(real) ? json_real(real) : json_sprintf("%f", real);
}

static json_t *describe_value(const zn_gguf_key *key) {
    const uint8_t *cursor = key->data;
    if (!key->is_array) return describe_element(key, 0, &cursor);
    json_t *first = json_array();
    for (uint64_t i = 0; i < key->count && i < ELEMENTS_SHOWN; i++)
        first = zn_json_appended(first, describe_element(key, i, &cursor));
    return json_pack("{ss sI so}", "type", zn_gguf_type_name(key->type), "count",
                     (json_int_t)key->count, "first", first);
}

static json_t *describe_keys(const zn_gguf *file) {
    json_t *keys = json_object();
    for (size_t i = 0; keys && i < zn_gguf_key_count(file); i++) {
        const zn_gguf_key *key = zn_gguf_key_at(file, i);
        json_t *name = zn_json_lossy_text(key->name);
        keys = zn_json_with(keys, json_string_value(name), describe_value(key));
        json_decref(name);
    }
    return keys;
}

static json_t *describe_tensor(const zn_gguf_tensor *tensor) {
    json_t *shape = json_array();
    for (uint32_t i = 0; i < tensor->rank; i++)
        shape = zn_json_appended(shape, json_integer((json_int_t)tensor->dims[i]));
    return json_pack("{so so ss sI}", "name", zn_json_lossy_text(tensor->name), "shape", shape,
                     "type", zn_type_name(tensor->type), "bytes", (json_int_t)tensor->bytes);
}

zn_status zn_inspect_file(const char *path, json_t **out, zn_error *err) {
    *out = NULL;
    zn_gguf *file;
    zn_status st = zn_gguf_open(path, &file, err);
    if (st != ZN_OK) return st;
    json_t *tensors = json_array();
    for (size_t i = 0; i < zn_gguf_tensor_count(file); i++)
        tensors = zn_json_appended(tensors, describe_tensor(zn_gguf_tensor_at(file, i)));
    *out = json_pack("{si so so}", "gguf_version", (int)zn_gguf_version(file), "metadata",
                     describe_keys(file), "tensors", tensors);
    zn_gguf_close(file);
    return *out ? ZN_OK : zn_out_of_memory(err);
}
