/* Reads the types of a tool's parameters from its JSON Schema, and simplifies schemas for chat
 * templates. */
#include "grammar/tool_schema.h"

#include <stdlib.h>

#include "base/json_pointer.h"
#include "zinc_error.h"
#include "zinc_json.h"

/* References can loop, or double a schema at each level. */
enum { MAX_DEPTH = 16, MAX_VISITS = 2048 };

typedef struct {
    const json_t *root;
    unsigned visits;
    size_t *room; /* when simplifying */
} walk;

static const char *const branch_keys[] = {"anyOf", "oneOf", "allOf"};

static const json_t *target_of(const walk *w, const json_t *schema) {
    const char *reference = json_string_value(json_object_get(schema, "$ref"));
    return reference ? zn_json_pointer(w->root, reference) : NULL;
}

/* ---- Types ---- */

unsigned zn_schema_type_named(const json_t *name, bool in_any_case) {
    static const struct {
        const char *name;
        unsigned types;
    } names[] = {{"null", ZN_IS_NULL},     {"boolean", ZN_IS_BOOLEAN}, {"integer", ZN_IS_INTEGER},
                 {"number", ZN_IS_NUMBER}, {"string", ZN_IS_STRING},   {"array", ZN_IS_ARRAY},
                 {"object", ZN_IS_OBJECT}};
    for (size_t i = 0; json_is_string(name) && i < ZN_COUNT(names); i++)
        if ((in_any_case ? strcasecmp : strcmp)(json_string_value(name), names[i].name) == 0)
            return names[i].types;
    return 0;
}

/* Tools that were written for Gemini have "STRING". */
static unsigned named_type(const json_t *name) {
    return zn_schema_type_named(name, true);
}

static unsigned type_of(const json_t *value) {
    static const unsigned types[] = {
        [JSON_OBJECT] = ZN_IS_OBJECT,   [JSON_ARRAY] = ZN_IS_ARRAY,   [JSON_STRING] = ZN_IS_STRING,
        [JSON_INTEGER] = ZN_IS_INTEGER, [JSON_REAL] = ZN_IS_FRACTION, [JSON_TRUE] = ZN_IS_BOOLEAN,
        [JSON_FALSE] = ZN_IS_BOOLEAN,   [JSON_NULL] = ZN_IS_NULL};
    return value ? types[json_typeof(value)] : 0;
}

static unsigned own_types(const json_t *schema) {
    const json_t *type = json_object_get(schema, "type"), *values = json_object_get(schema, "enum");
    unsigned named = named_type(type), listed = type_of(json_object_get(schema, "const"));
    for (size_t i = 0; i < json_array_size(type); i++) named |= named_type(json_array_get(type, i));
    for (size_t i = 0; i < json_array_size(values); i++)
        listed |= type_of(json_array_get(values, i));
    return named ? named : listed;
}

/* Returns the types of the schema, or of its member if key is not NULL. It returns 0 where the
 * schema says nothing. */
static unsigned types_of(walk *w, const json_t *schema, const zn_str *key, unsigned depth) {
    if (!json_is_object(schema) || depth > MAX_DEPTH || ++w->visits > MAX_VISITS) return 0;
    unsigned types = key ? 0 : own_types(schema);
    if (key) {
        const json_t *member =
            json_object_getn(json_object_get(schema, "properties"), key->data, key->size);
        if (!member) member = json_object_get(schema, "additionalProperties");
        types = types_of(w, member, NULL, depth + 1);
    }
    if (!types) {
        types = types_of(w, target_of(w, schema), key, depth + 1);
        for (size_t k = 0; k < ZN_COUNT(branch_keys); k++) {
            const json_t *branches = json_object_get(schema, branch_keys[k]);
            for (size_t i = 0; i < json_array_size(branches); i++)
                types |= types_of(w, json_array_get(branches, i), key, depth + 1);
        }
    }
    bool nullable = types && !key && json_is_true(json_object_get(schema, "nullable"));
    return nullable ? types | ZN_IS_NULL : types;
}

unsigned zn_schema_member_types(const json_t *schema, zn_str key) {
    unsigned types = types_of(&(walk){.root = schema}, schema, &key, 0);
    return types ? types : ZN_IS_ANY;
}

/* ---- Simplifying ---- */

static bool describe(json_t *schema, const char *key, const json_t *value) {
    const char *earlier = json_string_value(json_object_get(schema, "description"));
    char *text = zn_json_dumped(value, JSON_ENCODE_ANY | JSON_COMPACT | JSON_REAL_PRECISION(15));
    json_t *description =
        text ? json_sprintf("%s%s(%s: %s)", earlier ? earlier : "", earlier ? " " : "", key, text)
             : NULL;
    free(text);
    return json_object_set_new(schema, "description", description) == 0;
}

static bool move_to_description(json_t *schema, const char *key) {
    return describe(schema, key, json_object_get(schema, key)) && json_object_del(schema, key) == 0;
}

static bool is_null_type(const json_t *item) {
    return (json_is_object(item) ? own_types(item) : named_type(item)) == ZN_IS_NULL;
}

/* Returns the first of a list of types or schemas that is not null, and how many of those there
 * are. */
static json_t *first_real(const json_t *list, size_t *count) {
    json_t *first = NULL;
    *count = 0;
    for (size_t i = json_array_size(list); i-- > 0;) {
        if (is_null_type(json_array_get(list, i))) continue;
        first = json_array_get(list, i);
        ++*count;
    }
    return first;
}

static bool mark_nullable(json_t *schema, const json_t *list, size_t n_real) {
    return n_real == json_array_size(list) ||
           json_object_set_new(schema, "nullable", json_true()) == 0;
}

static bool take_members(json_t *schema, const json_t *from) {
    return !json_is_object(from) || json_object_update_missing(schema, (json_t *)from) == 0;
}

/* Returns the reference's target, unless too much has been unfolded. */
static const json_t *afford_target(walk *w, const json_t *schema) {
    const json_t *target = w->visits < MAX_VISITS && *w->room ? target_of(w, schema) : NULL;
    if (!target) return NULL;
    size_t size = json_dumpb(target, NULL, 0, JSON_COMPACT | JSON_ENCODE_ANY);
    *w->room -= size < *w->room ? size : *w->room;
    w->visits++;
    return target;
}

/* Replaces a reference, or a choice with one real branch, by what it stands for. */
static bool unfold(walk *w, json_t *schema) {
    const json_t *target = afford_target(w, schema);
    if (target) return json_object_del(schema, "$ref") == 0 && take_members(schema, target);
    for (size_t k = 0; k < ZN_COUNT(branch_keys); k++) {
        json_t *branches = json_incref(json_object_get(schema, branch_keys[k]));
        if (!branches) continue;
        size_t n_real;
        const json_t *first = first_real(branches, &n_real);
        bool done = json_object_del(schema, branch_keys[k]) == 0 &&
                    mark_nullable(schema, branches, n_real) &&
                    (n_real == 1 ? take_members(schema, first)
                                 : describe(schema, branch_keys[k], branches));
        json_decref(branches);
        return done;
    }
    return true;
}

static bool settle_type(json_t *schema) {
    json_t *type = json_object_get(schema, "type");
    if (!type || json_is_string(type)) return true;
    size_t n_real;
    json_t *first = first_real(type, &n_real);
    if (n_real != 1 || !json_is_string(first)) return move_to_description(schema, "type");
    return mark_nullable(schema, type, n_real) && json_object_set(schema, "type", first) == 0;
}

static bool settle_keywords(json_t *schema) {
    static const struct {
        const char *key;
        json_type type;
    } expected[] = {{"properties", JSON_OBJECT},
                    {"items", JSON_OBJECT},
                    {"required", JSON_ARRAY},
                    {"enum", JSON_ARRAY}};
    if (!json_is_string(json_object_get(schema, "description")))
        json_object_del(schema, "description");
    bool done = settle_type(schema);
    for (size_t i = 0; done && i < ZN_COUNT(expected); i++) {
        const json_t *value = json_object_get(schema, expected[i].key);
        if (value && json_typeof(value) != expected[i].type)
            done = move_to_description(schema, expected[i].key);
    }
    /* gpt-oss's template adds such a default to a string. */
    const json_t *usual = json_object_get(schema, "default");
    if (done && usual && !json_is_string(usual) && json_object_get(schema, "enum"))
        done = move_to_description(schema, "default");
    return done;
}

static json_t *simplified(walk *w, const json_t *given, unsigned depth) {
    if (!json_is_object(given)) return json_object();
    if (depth > MAX_DEPTH / 2) return json_pack("{ss}", "type", "object");
    json_t *schema = json_copy((json_t *)given), *member;
    bool done = schema != NULL;
    for (unsigned i = 0; done && i < 4; i++) done = unfold(w, schema);
    for (size_t k = 0; done && k < ZN_COUNT(branch_keys); k++)
        if (json_object_get(schema, branch_keys[k]))
            done = move_to_description(schema, branch_keys[k]);
    done = done && settle_keywords(schema);

    const json_t *items = json_object_get(schema, "items");
    if (done && items)
        done = json_object_set_new(schema, "items", simplified(w, items, depth + 1)) == 0;
    json_t *members = json_copy(json_object_get(schema, "properties"));
    const char *key;
    json_object_foreach(members, key, member) {
        done = done && json_object_set_new(members, key, simplified(w, member, depth + 1)) == 0;
    }
    if (json_object_get(schema, "properties"))
        done = json_object_set_new(schema, "properties", members) == 0 && done;
    if (done) return schema;
    json_decref(schema);
    return NULL;
}

json_t *zn_schema_simplify(const json_t *schema, size_t *room) {
    return simplified(&(walk){.root = schema, .room = room}, schema, 0);
}
