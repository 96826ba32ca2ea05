/* templates.c: finds a folder's chat templates, in the places where Transformers has kept them. */
#include "convert/templates.h"

#include "text/jinja.h"
#include "zinc_error.h"
#include "zinc_json.h"

#define TEMPLATE_KEY "tokenizer.chat_template"

/* Sets a member of `found`, which maps each GGUF key to its template. The last of a name counts. */
static zn_status add(json_t *found, const char *name, zn_str text, zn_error *err) {
    if (text.size > ZN_JINJA_MAX_SOURCE)
        return zn_fail(err, ZN_BAD_FILE, "the chat template is over %d KiB long; use a shorter one",
                       ZN_JINJA_MAX_SOURCE >> 10);
    char key[128] = TEMPLATE_KEY;
    if (strcmp(name, "default") != 0) snprintf(key, sizeof key, TEMPLATE_KEY ".%.64s", name);
    for (char *c = key; *c; c++)
        if (*c < ' ' || *c > '~') *c = '_';
    json_t *value = json_stringn_nocheck(text.data, text.size);
    return json_object_set_new(found, key, value) == 0 ? ZN_OK : zn_out_of_memory(err);
}

static zn_status add_file(json_t *found, const char *name, const char *folder, const char *file,
                          zn_error *err) {
    zn_buffer text = {0};
    zn_status st = zn_convert_read_text(folder, file, &text, err);
    if (st == ZN_OK && text.size == 0)
        st = zn_fail(err, ZN_BAD_FILE, "%s is empty; download it again, or remove it", file);
    if (st == ZN_OK) st = add(found, name, zn_buffer_str(&text), err);
    zn_buffer_free(&text);
    return st == ZN_NOT_FOUND ? ZN_OK : st;
}

/* The object has one template, or a list of named ones. */
static zn_status add_embedded(json_t *found, const json_t *object, const char *file,
                              zn_error *err) {
    const json_t *given = zn_json_member(object, "chat_template");
    if (json_is_string(given)) return add(found, "default", zn_json_str(given), err);
    zn_status st = ZN_OK;
    bool well_formed = !given || json_is_array(given);
    for (size_t i = 0; st == ZN_OK && well_formed && i < json_array_size(given); i++) {
        const json_t *entry = json_array_get(given, i), *text = json_object_get(entry, "template");
        well_formed = json_is_string(text) && *zn_json_text(entry, "name");
        st = add(found, zn_json_text(entry, "name"), zn_json_str(text), err);
    }
    if (well_formed) return st;
    return zn_fail(err, ZN_BAD_FILE,
                   "'chat_template' in %s must be text, or a list of objects with a 'name' and a "
                   "'template'; correct it",
                   file);
}

/* A model that also sees images may have its template only in its processor's file. */
static zn_status add_processors(json_t *found, const char *folder, zn_error *err) {
    json_t *json;
    zn_status st = zn_convert_read_json(folder, "chat_template.json", &json, err);
    if (st == ZN_OK) st = add_embedded(found, json, "chat_template.json", err);
    json_decref(json);
    return st == ZN_NOT_FOUND ? ZN_OK : st;
}

zn_status zn_convert_templates(const char *folder, const json_t *settings, zn_gguf_writer *writer,
                               zn_error *err) {
    json_t *found = json_object();
    if (!found) return zn_out_of_memory(err);
    zn_status st = add_file(found, "default", folder, "chat_template.jinja", err);
    if (st == ZN_OK && json_object_size(found) == 0)
        st = add_embedded(found, settings, "tokenizer_config.json", err);
    if (st == ZN_OK && json_object_size(found) == 0) st = add_processors(found, folder, err);
    if (st == ZN_OK) st = add_file(found, "tool_use", folder, ZN_TOOL_TEMPLATE_FILE, err);
    if (st == ZN_OK) st = add_file(found, "tool_use", folder, ZN_TOOL_TEMPLATE_PATH, err);
    const char *key;
    json_t *text;
    json_object_foreach(found, key, text) zn_gguf_put_string(writer, key, zn_json_str(text));
    json_decref(found);
    return st;
}
