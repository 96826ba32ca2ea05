/* Jinja's strings, which carry a mark for each byte that came from the request (taint tracking). */
#include "text/jinja/strings.h"

#include "zinc_utf8.h"

enum { BYTES_PER_STEP = 32 };

/* A store has room for `capacity` bytes and then as many marks. Strings only ever look at the used
 * part. */
struct jj_store {
    size_t used, capacity;
    char bytes[];
};

static const jj_string empty = {.data = ""};

jj_string jj_untrusted(jj_context *cx, zn_str text, uint8_t mark) {
    const void *marks = cx->ones.data;
    if (mark != 1 || text.size > cx->ones.size) {
        void *own = jj_alloc(cx, text.size);
        if (!own) return empty;
        marks = memset(own, mark, text.size);
        if (mark == 1) cx->ones = (zn_str){marks, text.size};
    }
    return (jj_string){.data = text.data, .size = text.size, .untrusted = marks};
}

jj_string jj_substring(jj_string string, size_t start, size_t end) {
    string.data += start;
    string.size = end - start;
    if (string.untrusted) string.untrusted += start;
    return string;
}

static bool within_limit(jj_context *cx, size_t size) {
    if (size > JJ_MAX_TEXT)
        jj_report(cx, "the template makes over %d MiB of text; shorten the conversation",
                  JJ_MAX_TEXT >> 20);
    return jj_ok(cx);
}

static void copy_marks(void *to, jj_string from) {
    if (from.untrusted)
        memcpy(to, from.untrusted, from.size);
    else
        memset(to, 0, from.size);
}

static void store_append(struct jj_store *store, jj_string string) {
    memcpy(store->bytes + store->used, string.data, string.size);
    copy_marks(store->bytes + store->capacity + store->used, string);
    store->used += string.size;
}

/* Returns a copy with room to grow to `capacity`. */
static jj_string stored(jj_context *cx, jj_string string, size_t capacity) {
    struct jj_store *store = jj_alloc(cx, sizeof *store + 2 * capacity);
    if (!store) return empty;
    *store = (struct jj_store){.capacity = capacity};
    store_append(store, string);
    return (jj_string){store->bytes, string.size, (const uint8_t *)store->bytes + capacity, store};
}

/* Templates build a prompt with `text = text + more`, which must not copy it every time. */
jj_string jj_concat(jj_context *cx, jj_string left, jj_string right) {
    if (left.size == 0 || right.size == 0) return left.size ? left : right;
    size_t size = left.size + right.size;
    if (!within_limit(cx, size)) return empty;
    const struct jj_store *store = left.store;
    if (!store || left.data + left.size != store->bytes + store->used ||
        right.size > store->capacity - store->used)
        left = stored(cx, left, size + size / 2);
    if (!left.store) return empty;
    store_append(left.store, right);
    left.size = size;
    return left;
}

size_t jj_find(jj_context *cx, jj_string string, size_t from, zn_str needle) {
    const char *found = memmem(string.data + from, string.size - from, needle.data, needle.size);
    size_t end = found ? (size_t)(found - string.data) : string.size;
    jj_spend_steps(cx, 1 + (end - from + needle.size) / BYTES_PER_STEP);
    return found ? end : JJ_NOT_FOUND;
}

jj_string jj_char_at(jj_string string, size_t at, uint32_t *code) {
    uint32_t unused;
    size_t length = zn_utf8_decode(string.data + at, string.size - at, code ? code : &unused);
    return jj_substring(string, at, at + length);
}

/* Returns the offset of the character that ends at `end`, which is above 0. */
static size_t char_before(jj_string string, size_t end) {
    return zn_utf8_cut(jj_bytes(string), end - 1).size;
}

size_t jj_char_count(jj_context *cx, jj_string string) {
    size_t count = zn_utf8_count(jj_bytes(string));
    jj_spend_steps(cx, count / 4);
    return count;
}

bool jj_is_space(uint32_t code) {
    return zn_unicode_is_space(code) || (code >= 0x1C && code <= 0x1F);
}

static bool strips(jj_context *cx, jj_string string, size_t at, const jj_string *set) {
    uint32_t code;
    jj_string character = jj_char_at(string, at, &code);
    if (!jj_spend_steps(cx, 1)) return false;
    return set ? jj_find(cx, *set, 0, jj_bytes(character)) != JJ_NOT_FOUND : jj_is_space(code);
}

jj_string jj_strip(jj_context *cx, jj_string string, const jj_string *set, int sides) {
    while ((sides & JJ_LEFT) && string.size && strips(cx, string, 0, set))
        string = jj_substring(string, jj_char_at(string, 0, NULL).size, string.size);
    while ((sides & JJ_RIGHT) && string.size) {
        size_t last = char_before(string, string.size);
        if (!strips(cx, string, last, set)) break;
        string.size = last;
    }
    return string;
}

/* Appends the text and returns its marks, still to be set; NULL if there is nothing to set. */
static void *extend(jj_context *cx, jj_builder *out, zn_str text) {
    if (!jj_spend_steps(cx, 1) || text.size == 0 || !within_limit(cx, out->text.size + text.size) ||
        !jj_spend_memory(cx, 2 * text.size))
        return NULL;
    zn_buffer_append(&out->text, text.data, text.size);
    void *marks = zn_buffer_extend(&out->untrusted, text.size);
    if (out->text.failed || !marks) jj_out_of_memory(cx);
    return marks;
}

void jj_append(jj_context *cx, jj_builder *out, jj_string string) {
    void *marks = extend(cx, out, jj_bytes(string));
    if (marks) copy_marks(marks, string);
}

void jj_append_as(jj_context *cx, jj_builder *out, zn_str text, uint8_t mark) {
    void *marks = extend(cx, out, text);
    if (marks) memset(marks, mark, text.size);
}

void jj_append_text(jj_context *cx, jj_builder *out, const char *text) {
    jj_append_as(cx, out, zn_str_of(text), 0);
}

jj_string jj_finish(jj_context *cx, jj_builder *builder) {
    jj_string written = {.data = builder->text.data,
                         .size = builder->text.size,
                         .untrusted = (const uint8_t *)builder->untrusted.data};
    jj_string copy = written.size ? stored(cx, written, written.size) : empty;
    zn_jinja_output_free(builder);
    return copy;
}
