/* Follows JSON Schema's $ref, allOf, anyOf, oneOf and nullable, which say nothing of a value's
 * parts. */
#include <stdlib.h>

#include "base/json_pointer.h"
#include "grammar/schema.h"

enum { MAX_DEPTH = 32, MAX_LIST = 128 };

/* A trail lists the schemas that are being followed, innermost first. */
typedef struct trail {
    const json_t *schema;
    const struct trail *outer;
    int depth;
} trail;

uint32_t zn_list_with(zn_compiler *c, uint32_t list, const json_t *schema) {
    if (!schema || json_is_true(schema)) return list;
    const json_t *schemas[MAX_LIST];
    size_t size = zn_pool_size(&c->lists, list), n = size / sizeof(void *);
    memcpy(schemas, zn_pool_data(&c->lists, list), size);
    zn_grammar_spend(c->g, 64 + size);
    for (size_t i = 0; i < n; i++)
        if (schemas[i] == schema) return list;
    if (n == MAX_LIST) {
        zn_schema_fault(c, schema, "allOf", "over 128 schemas apply to one value");
        return list;
    }
    schemas[n] = schema;
    return zn_pool_add(&c->lists, schemas, size + sizeof(void *));
}

/* ---- References ---- */

static const json_t *resolve(zn_compiler *c, const char *reference) {
    if (!reference) return NULL;
    zn_grammar_spend(c->g, 4 * strlen(reference));
    return zn_json_pointer(c->root, reference);
}

/* ---- Cases ---- */

static void narrow(zn_compiler *c, zn_buffer *cases, const json_t *schema, const trail *outer);

/* Narrows by a schema that the keyword leads to. */
static void follow(zn_compiler *c, zn_buffer *cases, const json_t *schema, const char *keyword,
                   const trail *t) {
    const char *fault = t->depth == MAX_DEPTH ? "references and choices nest over 32 deep" : NULL;
    for (const trail *on = t; on; on = on->outer)
        if (on->schema == schema) fault = "it leads back to itself for the same value";
    if (!json_is_object(schema) && !json_is_boolean(schema)) fault = "it does not lead to a schema";
    if (fault)
        zn_schema_fault(c, t->schema, keyword, fault);
    else
        narrow(c, cases, schema, t);
}

/* Tells whether each case from `first` on excludes each before it. */
static bool are_disjoint(zn_compiler *c, const zn_buffer *cases, uint32_t first) {
    const uint32_t *lists = ZN_ITEMS(uint32_t, *cases);
    for (uint32_t i = first; i < ZN_LENGTH(uint32_t, *cases); i++)
        for (uint32_t j = 0; j < first; j++)
            if (!zn_cases_are_disjoint(c, lists[i], lists[j])) return false;
    return true;
}

static const json_t *branches_of(zn_compiler *c, const json_t *schema, const char *keyword) {
    const json_t *branches = json_object_get(schema, keyword);
    if (json_array_size(branches) > 0) return branches;
    if (branches) zn_schema_fault(c, schema, keyword, "it must be a list of at least one schema");
    return NULL;
}

static void branch(zn_compiler *c, zn_buffer *cases, const char *keyword, const trail *t) {
    const json_t *branches = branches_of(c, t->schema, keyword);
    if (!branches) return;
    bool exclusive = strcmp(keyword, "oneOf") == 0 && !c->proving, fits = true;
    zn_buffer all = {0}, some = {0};
    for (size_t i = 0; fits && i < json_array_size(branches); i++) {
        zn_buffer_truncate(&some, 0);
        zn_buffer_append(&some, cases->data, cases->size);
        follow(c, &some, json_array_get(branches, i), keyword, t);
        uint32_t first = ZN_LENGTH(uint32_t, all);
        zn_buffer_append(&all, some.data, some.size);
        fits =
            ZN_LENGTH(uint32_t, all) <= ZN_MAX_OPTIONS && zn_grammar_spend(c->g, 64 + cases->size);
        if (!fits || !exclusive || are_disjoint(c, &all, first)) continue;
        zn_schema_fault(c, t->schema, keyword,
                        "a value might fit two branches (anyOf allows that, and a required const "
                        "in each rules it out)");
        exclusive = false;
    }
    if (fits) {
        zn_buffer_truncate(cases, 0);
        zn_buffer_append(cases, all.data, all.size);
    } else {
        zn_schema_fault(c, t->schema, keyword, "it makes over 1024 alternatives for one value");
    }
    zn_schema_release(c, &all);
    zn_schema_release(c, &some);
}

static void add_to_each(zn_compiler *c, zn_buffer *cases, const json_t *schema) {
    uint32_t *lists = ZN_ITEMS(uint32_t, *cases);
    for (uint32_t i = 0; i < ZN_LENGTH(uint32_t, *cases); i++)
        lists[i] = zn_list_with(c, lists[i], schema);
}

static void narrow(zn_compiler *c, zn_buffer *cases, const json_t *schema, const trail *outer) {
    if (json_is_false(schema) || !zn_grammar_spend(c->g, 128)) zn_buffer_truncate(cases, 0);
    if (!json_is_object(schema) || cases->size == 0) return;
    const trail t = {schema, outer, outer ? outer->depth + 1 : 0};
    zn_buffer nulls = {0};
    if (json_is_true(json_object_get(schema, "nullable")) &&
        ZN_LENGTH(uint32_t, *cases) <= ZN_MAX_OPTIONS) {
        zn_buffer_append(&nulls, cases->data, cases->size);
        add_to_each(c, &nulls, zn_schema_own(c, json_pack("{ss}", "type", "null")));
    }
    add_to_each(c, cases, schema);
    const json_t *reference = json_object_get(schema, "$ref");
    const json_t *target = resolve(c, json_string_value(reference));
    if (target)
        follow(c, cases, target, "$ref", &t);
    else if (reference)
        zn_schema_fault(c, schema, "$ref", "it must point into this schema, as #/$defs/NAME does");
    const json_t *parts = branches_of(c, schema, "allOf");
    for (size_t i = 0; i < json_array_size(parts) && cases->size && zn_grammar_spend(c->g, 32); i++)
        follow(c, cases, json_array_get(parts, i), "allOf", &t);
    branch(c, cases, "anyOf", &t);
    branch(c, cases, "oneOf", &t);
    zn_buffer_append(cases, nulls.data, nulls.size);
    zn_schema_release(c, &nulls);
}

void zn_list_cases(zn_compiler *c, uint32_t list, zn_buffer *cases) {
    zn_buffer_append(cases, &(uint32_t){0}, sizeof(uint32_t));
    for (size_t i = 0; i < zn_pool_size(&c->lists, list) / sizeof(void *); i++) {
        const json_t *schema = ((const json_t *const *)zn_pool_data(&c->lists, list))[i];
        if (!json_is_object(schema) && !json_is_boolean(schema))
            zn_schema_fault(c, schema, "schema", "it must be an object, true or false");
        narrow(c, cases, schema, NULL);
    }
}
