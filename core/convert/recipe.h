/* recipe.h: quantization recipes: the type that each tensor gets under each --type. Private. */
#ifndef ZN_CONVERT_RECIPE_H
#define ZN_CONVERT_RECIPE_H

#include "convert/plan.h"

typedef struct zn_recipe {
    const char *name;
    uint32_t type;      /* the type of most matrices */
    uint32_t file_type; /* the label in general.file_type */
} zn_recipe;

/* Ignores letter case, and returns NULL for an unknown name. */
const zn_recipe *zn_recipe_named(const char *name);
void zn_recipe_apply(const zn_recipe *recipe, const zn_source_config *config,
                     zn_planned_tensor *tensors, size_t count);

#endif
