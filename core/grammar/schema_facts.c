/* Reads the keywords that a JSON Schema applies to a value itself, and merges those of a case. */
#include <float.h>
#include <math.h>

#include "grammar/schema.h"
#include "zinc_error.h"

enum { SCHEMA = ZN_IS_OBJECT | ZN_IS_BOOLEAN, UNENFORCED = 0 };

static const struct keyword {
    const char *name;
    unsigned applies_to, holds; /* types */
} keywords[] = {
    {"enum", ZN_IS_ANY, ZN_IS_ARRAY},
    {"const", ZN_IS_ANY, ZN_IS_ANY},
    {"minimum", ZN_IS_NUMBER, ZN_IS_NUMBER},
    {"maximum", ZN_IS_NUMBER, ZN_IS_NUMBER},
    {"exclusiveMinimum", ZN_IS_NUMBER, ZN_IS_NUMBER | ZN_IS_BOOLEAN},
    {"exclusiveMaximum", ZN_IS_NUMBER, ZN_IS_NUMBER | ZN_IS_BOOLEAN},
    {"minLength", ZN_IS_STRING, ZN_IS_INTEGER},
    {"maxLength", ZN_IS_STRING, ZN_IS_INTEGER},
    {"pattern", ZN_IS_STRING, ZN_IS_STRING},
    {"prefixItems", ZN_IS_ARRAY, ZN_IS_ARRAY},
    {"items", ZN_IS_ARRAY, SCHEMA | ZN_IS_ARRAY},
    {"additionalItems", ZN_IS_ARRAY, SCHEMA},
    {"minItems", ZN_IS_ARRAY, ZN_IS_INTEGER},
    {"maxItems", ZN_IS_ARRAY, ZN_IS_INTEGER},
    {"properties", ZN_IS_OBJECT, ZN_IS_OBJECT},
    {"required", ZN_IS_OBJECT, ZN_IS_ARRAY},
    {"additionalProperties", ZN_IS_OBJECT, SCHEMA},
    {"minProperties", ZN_IS_OBJECT, ZN_IS_INTEGER},
    {"maxProperties", ZN_IS_OBJECT, ZN_IS_INTEGER},
    {"not", ZN_IS_ANY, UNENFORCED},
    {"if", ZN_IS_ANY, UNENFORCED},
    {"$dynamicRef", ZN_IS_ANY, UNENFORCED},
    {"$recursiveRef", ZN_IS_ANY, UNENFORCED},
    {"multipleOf", ZN_IS_NUMBER, UNENFORCED},
    {"uniqueItems", ZN_IS_ARRAY, UNENFORCED},
    {"contains", ZN_IS_ARRAY, UNENFORCED},
    {"unevaluatedItems", ZN_IS_ARRAY, UNENFORCED},
    {"patternProperties", ZN_IS_OBJECT, UNENFORCED},
    {"propertyNames", ZN_IS_OBJECT, UNENFORCED},
    {"dependencies", ZN_IS_OBJECT, UNENFORCED},
    {"dependentRequired", ZN_IS_OBJECT, UNENFORCED},
    {"dependentSchemas", ZN_IS_OBJECT, UNENFORCED},
    {"unevaluatedProperties", ZN_IS_OBJECT, UNENFORCED},
};

/* ---- Values ---- */

long double zn_number_of(const json_t *value) {
    return json_is_integer(value) ? (long double)json_integer_value(value) : json_real_value(value);
}

unsigned zn_type_of_value(const json_t *value) {
    switch (json_typeof(value)) {
    case JSON_OBJECT: return ZN_IS_OBJECT;
    case JSON_ARRAY: return ZN_IS_ARRAY;
    case JSON_STRING: return ZN_IS_STRING;
    case JSON_NULL: return ZN_IS_NULL;
    case JSON_TRUE:
    case JSON_FALSE: return ZN_IS_BOOLEAN;
    default:
        return zn_number_of(value) == floorl(zn_number_of(value)) ? ZN_IS_INTEGER : ZN_IS_FRACTION;
    }
}

bool zn_same_value(zn_compiler *c, const json_t *a, const json_t *b) {
    bool has_parts = json_is_array(a) || json_is_object(a);
    if (!zn_grammar_spend(c->g, has_parts ? 4096 : 4 + json_string_length(a) / 16)) return false;
    if (json_is_number(a) && json_is_number(b)) return zn_number_of(a) == zn_number_of(b);
    return json_equal(a, b);
}

/* Returns 0 if "type" is malformed. */
static unsigned types_of(zn_compiler *c, const json_t *schema) {
    const json_t *type = json_object_get(schema, "type");
    unsigned types = type ? zn_schema_type_named(type, false) : ZN_IS_ANY;
    for (size_t i = 0; i < json_array_size(type) && zn_grammar_spend(c->g, 16); i++) {
        unsigned one = zn_schema_type_named(json_array_get(type, i), false);
        if (!one) return 0;
        types |= one;
    }
    return types;
}

/* ---- Merging ---- */

static void keep_values(zn_compiler *c, zn_facts *facts, const json_t *allowed) {
    if (!json_is_array(allowed)) return;
    json_t *kept = facts->values ? zn_schema_own(c, json_array()) : NULL;
    for (size_t i = 0; kept && i < json_array_size(facts->values); i++) {
        json_t *value = json_array_get(facts->values, i);
        for (size_t j = 0; j < json_array_size(allowed) && zn_grammar_spend(c->g, 0); j++) {
            if (!zn_same_value(c, value, json_array_get(allowed, j))) continue;
            if (json_array_append(kept, value) != 0) zn_grammar_out_of_memory(c->g);
            break;
        }
    }
    facts->values = kept ? kept : allowed;
}

/* Returns the least number that passes a lower bound. `sign` turns an upper bound into one. */
static long double least_passing(const json_t *bound, int sign, bool exclusive) {
    if (!json_is_number(bound)) return -INFINITY;
    long double x = sign * zn_number_of(bound);
    /* Where a long double is only a double, a large integer may have been rounded down. */
    bool rounded = LDBL_MANT_DIG < 64 && json_is_integer(bound) && fabsl(x) >= 0x1p53;
    if (!exclusive && !rounded) return x;
    return fabsl(x) < 0x1p53 ? nextafter((double)x, INFINITY)
                             : fmaxl(x + 1, nextafterl(x, INFINITY));
}

/* Before draft 6, the exclusive keyword was a flag on the other. */
static long double read_bound(const json_t *schema, const char *name, const char *exclusive_name,
                              int sign) {
    const json_t *exclusive = json_object_get(schema, exclusive_name);
    return sign * fmaxl(least_passing(json_object_get(schema, name), sign, json_is_true(exclusive)),
                        least_passing(exclusive, sign, true));
}

static uint32_t read_count(const json_t *schema, const char *name, uint32_t absent) {
    const json_t *count = json_object_get(schema, name);
    if (!json_is_number(count) || zn_number_of(count) < 0) return absent;
    return (uint32_t)fminl(zn_number_of(count), ZN_NO_LIMIT - (absent == 0));
}

static void narrow_counts(zn_counts *counts, const json_t *schema, const char *min_name,
                          const char *max_name) {
    uint32_t min = read_count(schema, min_name, 0), max = read_count(schema, max_name, ZN_NO_LIMIT);
    if (min > counts->min) counts->min = min;
    if (max < counts->max) counts->max = max;
}

static void merge(zn_compiler *c, zn_facts *facts, const json_t *schema) {
    unsigned types = types_of(c, schema);
    if (types) facts->types &= types;
    for (size_t i = 0; i < ZN_COUNT(keywords); i++)
        if (json_object_get(schema, keywords[i].name)) facts->narrowed |= keywords[i].applies_to;
    json_t *constant = json_object_get(schema, "const");
    if (constant) keep_values(c, facts, zn_schema_own(c, json_pack("[O]", constant)));
    keep_values(c, facts, json_object_get(schema, "enum"));
    facts->range.low =
        fmaxl(facts->range.low, read_bound(schema, "minimum", "exclusiveMinimum", 1));
    facts->range.high =
        fminl(facts->range.high, read_bound(schema, "maximum", "exclusiveMaximum", -1));
    narrow_counts(&facts->length, schema, "minLength", "maxLength");
    narrow_counts(&facts->items, schema, "minItems", "maxItems");
    narrow_counts(&facts->members, schema, "minProperties", "maxProperties");
}

const zn_facts *zn_facts_of(zn_compiler *c, uint32_t list) {
    static const zn_facts none = {0}, any = {.types = ZN_IS_ANY,
                                             .range = {-INFINITY, INFINITY},
                                             .length.max = ZN_NO_LIMIT,
                                             .items.max = ZN_NO_LIMIT,
                                             .members.max = ZN_NO_LIMIT};
    if (list == 0) return &any;
    uint32_t place = c->lists.records[list].note;
    if (place) return ZN_ITEMS(const zn_facts *, c->facts)[place - 1];
    size_t size = zn_pool_size(&c->lists, list);
    const json_t **schemas = zn_grammar_copy(c->g, zn_pool_data(&c->lists, list), size);
    zn_facts *facts = zn_grammar_copy(c->g, &any, sizeof any);
    if (!schemas || !facts) return &none;
    facts->list = list;
    facts->schemas = schemas;
    facts->n_schemas = size / sizeof(void *);
    for (uint32_t i = 0; i < facts->n_schemas && zn_grammar_spend(c->g, 256); i++)
        merge(c, facts, schemas[i]);
    unsigned listed = facts->values ? 0 : ZN_IS_ANY;
    for (size_t i = 0; i < json_array_size(facts->values) && zn_grammar_spend(c->g, 4); i++)
        listed |= zn_type_of_value(json_array_get(facts->values, i));
    facts->types &= listed;
    zn_buffer_append(&c->facts, &facts, sizeof(void *));
    if (!c->facts.failed) c->lists.records[list].note = ZN_LENGTH(void *, c->facts);
    return facts;
}

/* ---- Checking ---- */

/* Generators write these where they mean no constraint. */
static bool asks_nothing(const zn_facts *facts, const json_t *schema, const char *name,
                         const json_t *value) {
    if (strcmp(name, "uniqueItems") == 0) return json_is_false(value) || facts->items.max <= 1;
    if (strcmp(name, "if") == 0)
        return !json_object_get(schema, "then") && !json_object_get(schema, "else");
    if (strcmp(name, "not") == 0) return json_is_false(value);
    if (strcmp(name, "multipleOf") == 0)
        return zn_number_of(value) == 1 && !(facts->types & ZN_IS_FRACTION);
    if (strcmp(name, "propertyNames") == 0 && json_object_size(value) == 1)
        return zn_schema_type_named(json_object_get(value, "type"), false) == ZN_IS_STRING;
    return strcmp(name, "contains") != 0 &&
           (json_is_true(value) || (json_is_object(value) && json_object_size(value) == 0));
}

static void check_schema(zn_compiler *c, const zn_facts *facts, const json_t *schema) {
    if (!types_of(c, schema))
        zn_schema_fault(c, schema, "type",
                        "the types are null, boolean, integer, number, string, array and object");
    for (const struct keyword *k = keywords; k < keywords + ZN_COUNT(keywords); k++) {
        const json_t *value =
            facts->types & k->applies_to ? json_object_get(schema, k->name) : NULL;
        if (!value) continue;
        if (k->holds == UNENFORCED) {
            if (!asks_nothing(facts, schema, k->name, value))
                zn_schema_fault(c, schema, k->name, NULL);
        } else if (!(zn_type_of_value(value) & k->holds) ||
                   (k->holds == ZN_IS_INTEGER && zn_number_of(value) < 0)) {
            zn_schema_fault(c, schema, k->name, "its value is not one that JSON Schema allows");
        }
    }
}

void zn_facts_check(zn_compiler *c, const zn_facts *facts) {
    for (uint32_t i = 0; i < facts->n_schemas && zn_grammar_spend(c->g, 256); i++)
        check_schema(c, facts, facts->schemas[i]);
}

/* ---- Parts ---- */

uint32_t zn_facts_member(zn_compiler *c, const zn_facts *facts, const char *key) {
    uint32_t list = 0;
    zn_grammar_spend(c->g, (size_t)facts->n_schemas * (32 + (key ? strlen(key) : 0)));
    for (uint32_t i = 0; i < facts->n_schemas; i++) {
        const json_t *schema = facts->schemas[i];
        const json_t *part =
            key ? json_object_get(json_object_get(schema, "properties"), key) : NULL;
        /* Which keys are additional is not known without patternProperties. */
        if (!part && json_object_size(json_object_get(schema, "patternProperties")) == 0)
            part = json_object_get(schema, "additionalProperties");
        list = zn_list_with(c, list, part);
    }
    return list;
}

/* Before 2020, "items" could be the list, and "additionalItems" was then the rest. */
const json_t *zn_schema_first_items(const json_t *schema) {
    const json_t *first = json_object_get(schema, "prefixItems");
    if (!json_is_array(first)) first = json_object_get(schema, "items");
    return json_is_array(first) ? first : NULL;
}

uint32_t zn_facts_item(zn_compiler *c, const zn_facts *facts, size_t index) {
    uint32_t list = 0;
    zn_grammar_spend(c->g, (size_t)facts->n_schemas * 32);
    for (uint32_t i = 0; i < facts->n_schemas; i++) {
        const json_t *schema = facts->schemas[i];
        const json_t *part = json_array_get(zn_schema_first_items(schema), index);
        const json_t *rest = json_object_get(schema, "items");
        if (json_is_array(rest)) rest = json_object_get(schema, "additionalItems");
        list = zn_list_with(c, list, part ? part : rest);
    }
    return list;
}
