/* The Jinja interpreter's public calls, and its import of JSON variables. */
#include <stdlib.h>

#include "text/jinja/syntax.h"

struct zn_jinja {
    jj_context memory;
    const jj_node *statements;
};

zn_status zn_jinja_parse(zn_str source, zn_jinja **out, zn_error *err) {
    *out = NULL;
    if (source.size > ZN_JINJA_MAX_SOURCE)
        return zn_fail(err, ZN_BAD_FILE, "the template is over %d KiB long; use a shorter one",
                       ZN_JINJA_MAX_SOURCE >> 10);
    zn_jinja *jinja = calloc(1, sizeof *jinja);
    if (!jinja) return zn_out_of_memory(err);
    jinja->memory = (jj_context){.err = err, .line = 1};
    jinja->statements = jj_parse(&jinja->memory, source);
    zn_status st = jinja->memory.status;
    if (st == ZN_OK)
        *out = jinja;
    else
        zn_jinja_free(jinja);
    return st;
}

void zn_jinja_free(zn_jinja *jinja) {
    if (!jinja) return;
    jj_context_free(&jinja->memory);
    free(jinja);
}

/* Strings stay in the JSON values. */
typedef struct importer {
    jj_context *cx;
    const zn_jinja_input *input;
    bool untrusted;
} importer;

static jj_value import(const importer *in, const char *key, const json_t *json);

static jj_value import_string(const importer *in, const char *key, zn_str text) {
    uint8_t mark = in->untrusted;
    if (mark && key && in->input->mark) mark = in->input->mark(in->input->user, key, text);
    return jj_str(mark ? jj_untrusted(in->cx, text, mark) : jj_trusted(text));
}

static void import_members(const importer *in, const json_t *json, jj_list *pairs) {
    json_t *object = (json_t *)json, *member; /* jansson's iterators lack const */
    const char *key;
    json_object_foreach(object, key, member) {
        jj_push(in->cx, pairs, import_string(in, NULL, zn_str_of(key)));
        jj_push(in->cx, pairs, import(in, key, member));
    }
}

static jj_value import_container(const importer *in, const json_t *json) {
    if (!jj_enter(in->cx)) return jj_undefined();
    size_t count = 2 * json_object_size(json) + json_array_size(json);
    jj_list list = {.items = jj_alloc(in->cx, count * sizeof(jj_value))};
    if (list.items) list.capacity = count;
    import_members(in, json, &list);
    for (size_t i = 0; i < json_array_size(json); i++)
        jj_push(in->cx, &list, import(in, NULL, json_array_get(json, i)));
    jj_leave(in->cx);
    return json_is_array(json) ? jj_sequence(JJ_LIST, list) : jj_mapping(in->cx, JJ_DICT, list);
}

static jj_value import(const importer *in, const char *key, const json_t *json) {
    switch (json_typeof(json)) {
    case JSON_NULL: return jj_none();
    case JSON_TRUE:
    case JSON_FALSE: return jj_bool(json_is_true(json));
    case JSON_INTEGER: return jj_int(json_integer_value(json));
    case JSON_REAL: return jj_float(json_real_value(json));
    case JSON_STRING:
        return import_string(in, key, (zn_str){json_string_value(json), json_string_length(json)});
    default: return import_container(in, json);
    }
}

zn_status zn_jinja_render(const zn_jinja *jinja, const zn_jinja_input *input, zn_jinja_output *out,
                          zn_error *err) {
    *out = (zn_jinja_output){0};
    struct tm local = {0};
    time_t now = time(NULL);
    localtime_r(&now, &local);
    jj_context cx = {.err = err, .line = 1, .now = input->now ? input->now : &local};
    jj_list variables = {0};
    import_members(&(importer){&cx, input, true}, input->untrusted, &variables);
    import_members(&(importer){&cx, input, false}, input->trusted, &variables);
    jj_run(&cx, jinja->statements, variables, out);
    if (!jj_ok(&cx)) zn_jinja_output_free(out);
    jj_context_free(&cx);
    return cx.status;
}

void zn_jinja_output_free(zn_jinja_output *output) {
    zn_buffer_free(&output->text);
    zn_buffer_free(&output->untrusted);
}
