/* json.c: wraps jansson's parser, printer and builders so that running out of memory is an
 * error. */
#include "zinc_json.h"

#include <stdlib.h>

#include "zinc_error.h"
#include "zinc_memory.h"
#include "zinc_utf8.h"

/* ---- Text ---- */

/* jansson goes on after some failed allocations, and so loses bytes of a string or reads past its
 * end. Refusing every later one in that call makes it stop. */
static _Thread_local enum { UNWATCHED, WATCHED, STARVED } watch;

static void *allocate(size_t size) {
    void *block = watch == STARVED ? NULL : zn_allocate_to_fill(size);
    if (!block && watch == WATCHED) watch = STARVED;
    return block;
}

__attribute__((constructor)) static void install_allocator(void) {
    json_set_alloc_funcs(allocate, free);
}

/* Returns whether memory ran out. */
static bool end_watch(void) {
    bool starved = watch == STARVED;
    watch = UNWATCHED;
    return starved;
}

zn_status zn_json_parse(const char *text, size_t size, size_t flags, json_t **out,
                        json_error_t *error, zn_error *err) {
    watch = WATCHED;
    *out = json_loadb(text, size, flags, error);
    if (!end_watch()) return ZN_OK;
    json_decref(*out);
    *out = NULL;
    return zn_out_of_memory(err);
}

zn_status zn_json_dump(const json_t *value, size_t flags, char **text, zn_error *err) {
    watch = WATCHED;
    *text = json_dumps(value, flags);
    if (!end_watch() && *text) return ZN_OK;
    free(*text);
    *text = NULL;
    return zn_out_of_memory(err);
}

json_t *zn_json_parsed(const char *text, size_t size, size_t flags) {
    json_t *value = NULL;
    zn_json_parse(text, size, flags, &value, NULL, NULL);
    return value;
}

char *zn_json_dumped(const json_t *value, size_t flags) {
    char *text = NULL;
    zn_json_dump(value, flags, &text, NULL);
    return text;
}

/* ---- Builders ---- */

json_t *zn_json_copy(const json_t *value) {
    watch = WATCHED;
    json_t *copy = json_copy((json_t *)value);
    if (!end_watch()) return copy;
    json_decref(copy);
    return NULL;
}

json_t *zn_json_with(json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) == 0) return object;
    json_decref(object);
    return NULL;
}

json_t *zn_json_object_of(const zn_json_field *fields, size_t count) {
    json_t *object = json_object();
    for (size_t i = 0; i < count; i++)
        object = zn_json_with(object, fields[i].key, fields[i].value);
    return object;
}

json_t *zn_json_appended(json_t *array, json_t *item) {
    if (json_array_append_new(array, item) == 0) return array;
    json_decref(array);
    return NULL;
}

json_t *zn_json_lossy(const char *text, size_t size) {
    zn_buffer valid = {0};
    zn_utf8_stream stream = {0};
    zn_utf8_stream_push(&stream, (zn_str){text, size}, &valid);
    zn_utf8_stream_flush(&stream, &valid);
    json_t *string = valid.failed ? NULL : json_stringn(zn_buffer_str(&valid).data, valid.size);
    zn_buffer_free(&valid);
    return string;
}
