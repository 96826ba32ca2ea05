/* Mutates an input as a JSON tree, since few changes to its bytes get past the JSON parser. Members
 * of the inputs that it has seen are grafted into others. */
#include "support.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

enum { N_GRAFTS = 2048, LONGEST_STRING = 512 };

/* A member, or an item if the key is NULL. */
typedef struct {
    json_t *parent, *value;
    const char *key;
    size_t index;
} place;

static uint64_t state;
static json_t *grafts[N_GRAFTS]; /* each is [key, value] */
static uint32_t n_grafts;

static uint32_t draw(size_t n) {
    return fuzz_draw(&state, n);
}

/* Descends at random, so that a long list does not get most of the changes. */
static place choose(json_t *parent) {
    place p = {.parent = parent};
    size_t size = json_object_size(parent) + json_array_size(parent);
    if (size == 0) return p;
    p.index = draw(size);
    void *member = json_object_iter(parent);
    for (size_t i = 0; member && i < p.index; i++) member = json_object_iter_next(parent, member);
    p.key = json_object_iter_key(member);
    p.value = member ? json_object_iter_value(member) : json_array_get(parent, p.index);
    return (json_is_object(p.value) || json_is_array(p.value)) && draw(4) ? choose(p.value) : p;
}

static void keep_graft(place p) {
    if (!p.value) return;
    json_t **kept = &grafts[n_grafts < N_GRAFTS ? n_grafts++ : draw(N_GRAFTS)];
    json_decref(*kept);
    *kept = json_pack("[so]", p.key ? p.key : "", json_deep_copy(p.value));
}

static json_t *changed_string(const char *text, size_t size) {
    char bytes[LONGEST_STRING] = "";
    size = size < sizeof bytes ? size : sizeof bytes;
    memcpy(bytes, text, size);
    return json_stringn(bytes, LLVMFuzzerMutate((uint8_t *)bytes, size, sizeof bytes));
}

static json_t *odd_value(void) {
    json_t *values = json_loads(
        "[null, true, false, \"\", \"\\u0000\", [], {}, 0, 1, 2, 3, -1, 32, 255, 256, 65536, "
        "2147483647, 2147483648, 4294967295, 4294967296, 9007199254740993, 9223372036854775807, "
        "-9223372036854775808, 0.5, -0.0, 1e-7, 1e-320, 1e19, 1e39, 1e308, -1e308]",
        JSON_ALLOW_NUL, NULL);
    json_t *value = json_incref(json_array_get(values, draw(json_array_size(values))));
    json_decref(values);
    return value;
}

static json_t *changed(const json_t *value) {
    if (json_is_string(value))
        return changed_string(json_string_value(value), json_string_length(value));
    if (json_is_integer(value))
        return json_integer((json_int_t)((uint64_t)json_integer_value(value) + draw(9) - 4));
    if (json_is_real(value)) return json_real(json_real_value(value) * draw(40) / 8 - draw(2));
    return json_is_boolean(value) ? json_boolean(json_is_false(value)) : odd_value();
}

static void put(place p, const char *key, json_t *value, bool replaces) {
    if (json_is_object(p.parent))
        json_object_set_new(p.parent, key, value);
    else
        (replaces ? json_array_set_new : json_array_insert_new)(p.parent, p.index, value);
}

static void change(json_t *root) {
    place p = choose(root);
    const json_t *graft = n_grafts ? grafts[draw(n_grafts)] : NULL;
    const char *key = json_string_value(json_array_get(graft, 0));
    const json_t *value = json_array_get(graft, 1);
    switch (p.value ? draw(10) : 0) {
    case 0:
    case 1:
    case 2: put(p, key, json_deep_copy(value), false); break;
    case 3: put(p, p.key, json_deep_copy(draw(2) ? value : choose(root).value), true); break;
    case 4: put(p, p.key, odd_value(), true); break;
    case 5: p.key ? json_object_del(p.parent, p.key) : json_array_remove(p.parent, p.index); break;
    case 6: {
        json_t *other = p.key ? changed_string(p.key, strlen(p.key)) : NULL;
        put(p, draw(2) ? key : json_string_value(other), json_deep_copy(p.value), false);
        json_decref(other);
        break;
    }
    default: put(p, p.key, changed(p.value), true);
    }
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
    state = seed;
    json_t *root = draw(8) ? json_loadb((char *)data, size, JSON_ALLOW_NUL, NULL) : NULL;
    if (!root) return LLVMFuzzerMutate(data, size, max_size);
    keep_graft(choose(root));
    change(root);
    char *text = json_dumps(root, JSON_COMPACT);
    json_decref(root);
    if (text && strlen(text) <= max_size) {
        size = strlen(text);
        memcpy(data, text, size);
    }
    free(text);
    return size;
}
