/* Reads what an answer is to be held to, under OpenAI's, llama.cpp's and vLLM's names for it. */
#include "request/fields.h"
#include "request/request.h"

enum { MAX_CHOICES = 1024 };

/* Takes the answer for the field, unless another has it. */
static bool claim(srv_task *task, const char *key, srv_fault *fault) {
    if (task->reply.schema || task->reply.choices)
        return srv_refuse(fault, key, "'%s' and '%s' both set the output format; send only one",
                          key, task->format_key);
    task->reply.constrained = true;
    task->format_key = key;
    return true;
}

/* vLLM takes a schema as a string too. */
static bool read_schema(const json_t *schema, const char *key, srv_task *task, srv_fault *fault) {
    if (!schema || json_equal(schema, task->reply.schema)) return true;
    if (!claim(task, key, fault)) return false;
    task->reply.schema = schema;
    if (!json_is_string(schema)) return true;
    zn_buffer text = {0};
    size_t values_left = ZN_JSON_MAX_VALUES;
    zn_buffer_append(&text, json_string_value(schema), json_string_length(schema));
    zn_buffer_putc(&text, ' ');
    zn_status st = text.failed ? ZN_NO_MEMORY
                               : zn_json_read_object(text.data, text.size, "the schema",
                                                     &values_left, &task->schema, &fault->error);
    zn_buffer_free(&text);
    task->reply.schema = task->schema;
    return srv_check(st, key, fault);
}

static bool read_choices(const json_t *choices, const char *key, srv_task *task, srv_fault *fault) {
    if (!choices) return true;
    bool valid = json_array_size(choices) > 0 && json_array_size(choices) <= MAX_CHOICES;
    for (size_t i = 0; valid && i < json_array_size(choices); i++) {
        const json_t *choice = json_array_get(choices, i);
        valid = json_is_string(choice) &&
                strlen(json_string_value(choice)) == json_string_length(choice);
    }
    if (!valid)
        return srv_refuse(fault, key, "the choices in '%s' must be 1 to %d strings, without NUL",
                          key, MAX_CHOICES);
    if (!claim(task, key, fault)) return false;
    task->reply.choices = choices;
    return true;
}

static bool read_response_format(const json_t *body, srv_task *task, srv_fault *fault) {
    static const char key[] = "response_format";
    const json_t *format = zn_json_get(body, key);
    const json_t *schema = zn_json_get(zn_json_get(format, "json_schema"), "schema");
    if (!schema) schema = zn_json_get(format, "schema");
    if (!schema) schema = zn_json_get(body, "json_schema");
    if (schema)
        return read_schema(schema, key, task, fault) &&
               read_schema(zn_json_get(body, "json_schema"), "json_schema", task, fault);
    if (!format || zn_json_is(format, "type", "text")) return true;
    if (zn_json_is(format, "type", "json_object")) return claim(task, key, fault);
    if (zn_json_is(format, "type", "json_schema"))
        return srv_refuse(
            fault, key,
            "an output format (response_format) of type json_schema needs a 'schema'; "
            "for any object, use the type json_object");
    return srv_refuse(fault, key,
                      "the output format (response_format) has an unknown type: it must be text, "
                      "json_object or json_schema");
}

static bool read_structured_outputs(const json_t *body, srv_task *task, srv_fault *fault) {
    static const char key[] = "structured_outputs";
    static const char *const others[] = {"regex", "grammar", "structural_tag"};
    const json_t *given = zn_json_get(body, key);
    bool is_known = !given || json_is_object(given);
    for (size_t i = 0; i < SRV_COUNT(others); i++) is_known &= !zn_json_get(given, others[i]);
    if (!is_known)
        return srv_fail(fault, 400, "unsupported_parameter", key,
                        "'%s' must be an object with json, json_object or choice; a regex, a "
                        "grammar and a structural_tag are not supported",
                        key);
    return (!json_is_true(zn_json_get(given, "json_object")) || claim(task, key, fault)) &&
           read_schema(zn_json_get(given, "json"), key, task, fault) &&
           read_choices(zn_json_get(given, "choice"), key, task, fault);
}

bool srv_read_format(const json_t *body, srv_task *task, srv_fault *fault) {
    return read_response_format(body, task, fault) && read_structured_outputs(body, task, fault) &&
           read_schema(zn_json_get(body, "guided_json"), "guided_json", task, fault) &&
           read_choices(zn_json_get(body, "guided_choice"), "guided_choice", task, fault);
}
