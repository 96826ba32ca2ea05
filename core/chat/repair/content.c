/* Reads, joins and flattens the content parts of messages. */
#include "chat/repair/content.h"

#include "zinc_log.h"

static zn_str view(const json_t *string) {
    return json_is_string(string) ? (zn_str){json_string_value(string), json_string_length(string)}
                                  : zn_str_of("");
}

/* Returns NULL if the part is no attachment. */
static const char *attachment_kind(const json_t *part) {
    const char *type = json_string_value(json_object_get(part, "type"));
    if (!type || strstr(type, "text")) return NULL;
    if (strstr(type, "audio")) return "audio";
    return strstr(type, "image") ? "image" : "attachment";
}

/* Empties the buffer into the list. */
static bool add_text(json_t *content, zn_buffer *text) {
    bool added =
        !text->failed &&
        (text->size == 0 ||
         json_array_append_new(content, json_stringn_nocheck(text->data, text->size)) == 0);
    zn_buffer_free(text);
    return added;
}

/* Text gathers in the buffer until an attachment ends it. */
static zn_status read_part(const json_t *part, zn_buffer *text, json_t *content) {
    const json_t *own = json_is_string(part) ? part : zn_json_get(part, "text");
    if (!own) own = zn_json_get(part, "refusal");
    if (json_is_string(own)) {
        zn_buffer_append(text, json_string_value(own), json_string_length(own));
        return ZN_OK;
    }
    const char *kind = attachment_kind(part);
    if (!kind) return ZN_BAD_ARGUMENT;
    zn_log(ZN_LOG_WARNING, "chat", "an %s part was left out, since the model reads only text",
           kind);
    return add_text(content, text) && json_array_append(content, (json_t *)part) == 0
               ? ZN_OK
               : ZN_NO_MEMORY;
}

static zn_status read_parts(const json_t *given, json_t *content) {
    if (!given) return ZN_OK;
    if (json_is_string(given))
        return json_string_length(given) == 0 || json_array_append(content, (json_t *)given) == 0
                   ? ZN_OK
                   : ZN_NO_MEMORY;
    zn_buffer text = {0};
    zn_status st = json_is_array(given) ? ZN_OK : read_part(given, &text, content);
    for (size_t i = 0; st == ZN_OK && i < json_array_size(given); i++) {
        if (i > 0) zn_buffer_putc(&text, '\n');
        st = read_part(json_array_get(given, i), &text, content);
    }
    return add_text(content, &text) ? st : ZN_NO_MEMORY;
}

zn_status zn_content_read(const json_t *given, json_t **out) {
    json_t *content = json_array();
    zn_status st = content ? read_parts(given, content) : ZN_NO_MEMORY;
    if (st != ZN_OK) json_decref(content);
    *out = st == ZN_OK ? content : NULL;
    return st;
}

zn_str zn_content_lead(const json_t *content) {
    return view(json_array_get(content, 0));
}

bool zn_content_skip(json_t *content, size_t size) {
    const zn_str lead = zn_content_lead(content);
    if (size == 0) return true;
    if (size == lead.size) return json_array_remove(content, 0) == 0;
    return json_array_set_new(content, 0,
                              json_stringn_nocheck(lead.data + size, lead.size - size)) == 0;
}

bool zn_content_append(json_t *content, json_t *more) {
    bool has_both = json_array_size(content) > 0 && json_array_size(more) > 0;
    return (!has_both || json_array_append_new(content, json_string("\n\n")) == 0) &&
           json_array_extend(content, more) == 0;
}

json_t *zn_content_text(const json_t *content) {
    json_t *first = json_array_get(content, 0);
    if (json_array_size(content) == 1 && json_is_string(first)) return json_incref(first);
    zn_buffer text = {0};
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *part = json_array_get(content, i);
        if (json_is_string(part))
            zn_buffer_append(&text, json_string_value(part), json_string_length(part));
        else
            zn_buffer_printf(&text, "[%s omitted: text-only model]", attachment_kind(part));
    }
    json_t *string =
        text.failed ? NULL : json_stringn_nocheck(zn_buffer_str(&text).data, text.size);
    zn_buffer_free(&text);
    return string;
}
