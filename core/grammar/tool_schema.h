/* tool_schema.h: what a tool's JSON Schema says of its parameters' types. Any JSON will do as a
 * schema, and each call's work is bounded. Threads: no state. */
#ifndef ZN_GRAMMAR_TOOL_SCHEMA_H
#define ZN_GRAMMAR_TOOL_SCHEMA_H

#include <jansson.h>

#include "zinc_buffer.h"

enum {
    ZN_IS_NULL = 1,
    ZN_IS_BOOLEAN = 2,
    ZN_IS_INTEGER = 4,
    ZN_IS_FRACTION = 8,
    ZN_IS_STRING = 16,
    ZN_IS_ARRAY = 32,
    ZN_IS_OBJECT = 64,
    ZN_IS_NUMBER = ZN_IS_INTEGER | ZN_IS_FRACTION,
    ZN_IS_ANY = 127,
};

/* Returns what a value of "type" stands for, or 0 if it is not the name of one type. */
unsigned zn_schema_type_named(const json_t *name, bool in_any_case);

/* Returns the types that a member of the object may have: all of them, if the schema does not
 * say. */
unsigned zn_schema_member_types(const json_t *schema, zn_str key);

/* Some templates print a schema as types, and fail or print nothing where it has $ref, anyOf, a
 * list of types and the like. For those this returns a copy in which each value has one type, and a
 * description holds what that leaves out. A reference is unfolded while there is *room, from which
 * the bytes of its target are taken. The caller owns the copy. It returns NULL when out of
 * memory. */
json_t *zn_schema_simplify(const json_t *schema, size_t *room);

#define ZN_SCHEMA_ROOM (2 << 20) /* for all of a request's tools */

#endif
