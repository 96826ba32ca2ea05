/* Says what is wrong with a JSON Schema, and where. */
#include "grammar/schema.h"
#include "zinc_utf8.h"

enum { MAX_POINTER_DEPTH = 64, MAX_NAME = 60, MAX_NOTES = 400, MAX_KEYWORDS = 8 };

/* Appends one line of valid UTF-8, cut if it is long. */
static void append_name(zn_buffer *out, const char *name) {
    size_t size = zn_utf8_cut(zn_str_of(name), MAX_NAME).size;
    for (size_t i = 0; i < size; i++) {
        if (name[i] == '~' || name[i] == '/')
            zn_buffer_puts(out, name[i] == '~' ? "~0" : "~1");
        else
            zn_buffer_putc(out, (uint8_t)name[i] < ' ' ? '?' : name[i]);
    }
    if (name[size]) zn_buffer_puts(out, "...");
}

/* Appends the JSON pointer from `at` to the target, or as much of it as a message has room for. */
static bool find(const json_t *at, const json_t *target, int depth, zn_buffer *path) {
    if (at == target) return true;
    if (depth == MAX_POINTER_DEPTH) return false;
    size_t size = path->size, index;
    const char *key;
    json_t *part;
    json_object_foreach((json_t *)at, key, part) {
        zn_buffer_puts(path, size < MAX_NOTES ? "/" : "");
        append_name(path, size < MAX_NOTES ? key : "");
        if (find(part, target, depth + 1, path)) return true;
        zn_buffer_truncate(path, size);
    }
    json_array_foreach(at, index, part) {
        if (!json_is_object(part) && !json_is_array(part)) continue;
        if (size < MAX_NOTES) zn_buffer_printf(path, "/%zu", index);
        if (find(part, target, depth + 1, path)) return true;
        zn_buffer_truncate(path, size);
    }
    return false;
}

static void append_pointer(zn_compiler *c, const json_t *schema, zn_buffer *out) {
    zn_buffer_putc(out, '#');
    if (!find(c->root, schema, 0, out)) zn_buffer_puts(out, "/...");
}

static bool is_wanted(zn_compiler *c) {
    return !c->proving && c->g->status == ZN_OK && (!c->lenient || c->g->loosened.size < MAX_NOTES);
}

/* Frees `what`. */
static void report(zn_compiler *c, zn_buffer *what, const char *remedy) {
    const char *text = zn_buffer_str(what).data;
    zn_buffer *notes = &c->g->loosened;
    if (!c->lenient) {
        zn_grammar_refuse(c->g, "%s; %s", text, remedy);
    } else if (!strstr(zn_buffer_str(notes).data, text)) {
        zn_buffer_printf(notes, "%s%s", notes->size ? "; " : "", text);
        if (notes->size >= MAX_NOTES) zn_buffer_puts(notes, "; and perhaps more");
    }
    zn_schema_release(c, what);
}

void zn_schema_fault(zn_compiler *c, const json_t *schema, const char *keyword, const char *why) {
    /* Once the work is spent everything fails, and only that is worth saying. */
    if (!is_wanted(c) || c->g->work_left < 0) return;
    uint32_t n_before = c->reported.count;
    zn_pool_add(&c->reported, (const void *[]){schema, keyword}, 2 * sizeof(void *));
    if (c->reported.count == n_before || c->reported.count > MAX_NOTES / 4) return;
    zn_buffer what = {0};
    zn_buffer_printf(&what, "\"%s\" at ", keyword);
    append_pointer(c, schema, &what);
    zn_buffer_printf(&what, " cannot be enforced%s%s", why ? ": " : "", why ? why : "");
    report(c, &what, why ? "change or remove it" : "remove it, and check it in the answer");
}

void zn_schema_fault_empty(zn_compiler *c, const json_t *schema) {
    if (!is_wanted(c)) return;
    zn_buffer what = {0};
    zn_buffer_puts(&what, "no value that can be written here fits the schema at ");
    append_pointer(c, schema, &what);
    const char *key;
    json_t *value;
    int n = 0;
    json_object_foreach((json_t *)schema, key, value) {
        if (n == MAX_KEYWORDS) break;
        zn_buffer_puts(&what, n++ ? ", " : " (");
        append_name(&what, key);
    }
    if (n) zn_buffer_putc(&what, ')');
    report(c, &what, "loosen or remove one of its keywords");
}

void zn_schema_fault_large(zn_compiler *c) {
    if (!is_wanted(c)) return;
    zn_buffer what = {0};
    zn_buffer_puts(&what, "the schema at # is too large to enforce");
    report(c, &what, "use fewer alternatives (anyOf, oneOf), properties or patterns");
}
