/* constants.c: maps the names of specialization constants to their SPIR-V ids. */
#include <assert.h>
#include <string.h>

#include "zinc_glsl.h"

uint32_t zn_glsl_constant_id(const char *name) {
#define CONSTANT(id, name, fallback) [id] = #name,
    static const char *const names[] = {
        "LOCAL_SIZE",
#include "constants.def"
    };
#undef CONSTANT
    uint32_t id = 0;
    while (id < ZN_COUNT(names) && strcmp(names[id], name) != 0) id++;
    assert(id < ZN_COUNT(names));
    return id;
}
