/* Proves that no value fits two cases, which makes a oneOf the same as an anyOf. Leaving a keyword
 * out of the proof only makes it harder. */
#include "grammar/schema.h"

enum { MAX_DEPTH = 2 }; /* of members within members */

static bool disjoint(zn_compiler *c, uint32_t a, uint32_t b, int depth);

static bool apart(zn_counts a, zn_counts b) {
    return a.max < b.min || b.max < a.min;
}

static bool members_differ(zn_compiler *c, const zn_facts *a, const zn_facts *b, const char *key,
                           int depth) {
    zn_buffer first = {0}, second = {0};
    zn_list_cases(c, zn_facts_member(c, a, key), &first);
    zn_list_cases(c, zn_facts_member(c, b, key), &second);
    bool differ = true;
    for (uint32_t i = 0; differ && i < ZN_LENGTH(uint32_t, first); i++)
        for (uint32_t j = 0; differ && j < ZN_LENGTH(uint32_t, second); j++)
            differ =
                disjoint(c, ZN_ITEMS(uint32_t, first)[i], ZN_ITEMS(uint32_t, second)[j], depth);
    zn_schema_release(c, &first);
    zn_schema_release(c, &second);
    return differ;
}

/* Tells whether they differ in a member that `a` requires. */
static bool objects_differ(zn_compiler *c, const zn_facts *a, const zn_facts *b, int depth) {
    for (uint32_t i = 0; depth < MAX_DEPTH && i < a->n_schemas; i++) {
        const json_t *required = json_object_get(a->schemas[i], "required");
        for (size_t j = 0; j < json_array_size(required) && zn_grammar_spend(c->g, 16); j++) {
            const char *key = json_string_value(json_array_get(required, j));
            if (key && members_differ(c, a, b, key, depth + 1)) return true;
        }
    }
    return false;
}

/* Returns the types in which two lists of values may meet. */
static unsigned types_in_common(zn_compiler *c, const json_t *a, const json_t *b) {
    unsigned types = ZN_IS_ARRAY | ZN_IS_OBJECT;
    for (size_t i = 0; i < json_array_size(a); i++)
        for (size_t j = 0; j < json_array_size(b) && zn_grammar_spend(c->g, 0); j++)
            if (zn_same_value(c, json_array_get(a, i), json_array_get(b, j)))
                types |= zn_type_of_value(json_array_get(a, i));
    return types;
}

static bool disjoint(zn_compiler *c, uint32_t list_a, uint32_t list_b, int depth) {
    if (!zn_grammar_spend(c->g, 8)) return false;
    const zn_facts *a = zn_facts_of(c, list_a), *b = zn_facts_of(c, list_b);
    unsigned shared = a->types & b->types;
    if (a->values && b->values) shared &= types_in_common(c, a->values, b->values);
    if (a->range.high < b->range.low || b->range.high < a->range.low) shared &= ~ZN_IS_NUMBER;
    if (apart(a->length, b->length)) shared &= ~ZN_IS_STRING;
    if (apart(a->items, b->items)) shared &= ~ZN_IS_ARRAY;
    if (shared != ZN_IS_OBJECT) return shared == 0;
    return apart(a->members, b->members) || objects_differ(c, a, b, depth) ||
           objects_differ(c, b, a, depth);
}

bool zn_cases_are_disjoint(zn_compiler *c, uint32_t a, uint32_t b) {
    c->proving = true;
    bool result = disjoint(c, a, b, 0);
    c->proving = false;
    return result;
}
