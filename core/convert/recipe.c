/* recipe.c: chooses each tensor's quantization type, with the mixed precision of llama.cpp's
 * Q4_K_M. */
#include "convert/recipe.h"

#include <strings.h>

#include "quant/quant.h"
#include "zinc_error.h"

const zn_recipe *zn_recipe_named(const char *name) {
    static const zn_recipe recipes[] = {{"f32", ZN_F32, 0},    {"f16", ZN_F16, 1},
                                        {"bf16", ZN_BF16, 32}, {"q8_0", ZN_Q8_0, 7},
                                        {"q4_0", ZN_Q4_0, 2},  {"q4_k_m", ZN_Q4_K, 15}};
    for (size_t i = 0; i < ZN_COUNT(recipes); i++)
        if (strcasecmp(name, recipes[i].name) == 0) return &recipes[i];
    return NULL;
}

/* A role marks the matrices to which Q4_K_M may give more bits. */
typedef enum { ORDINARY, EMBEDDING, OUTPUT, VALUES, DOWN, ROLES } role;

static role role_of(const zn_planned_tensor *tensor) {
    const char *name = tensor->name;
    if (tensor->source.rank == 1) return ORDINARY;
    if (strcmp(name, "token_embd.weight") == 0) return EMBEDDING;
    if (strcmp(name, "output.weight") == 0) return OUTPUT;
    if (strstr(name, ".attn_v.") || strstr(name, ".attn_qkv.")) return VALUES;
    return strstr(name, ".ffn_down.") ? DOWN : ORDINARY;
}

/* Among n matrices of one role, the first and last eighths are favoured, and every third
 * between. */
static bool is_favoured(size_t index, size_t n) {
    return index < n / 8 || index >= 7 * n / 8 || (index - n / 8) % 3 == 2;
}

static uint32_t mixed_type(const zn_source_config *config, role r, size_t index,
                           const size_t *totals) {
    if (r == ORDINARY) return ZN_Q4_K;
    if (r == OUTPUT || r == EMBEDDING) return r == OUTPUT || !totals[OUTPUT] ? ZN_Q6_K : ZN_Q4_K;
    if (is_favoured(index, totals[r])) return ZN_Q6_K;
    /* In a 70B model eight query heads share each KV head (GQA), so more bits there cost little. */
    return r == VALUES && config->layers == 80 && config->kv_heads < config->heads ? ZN_Q5_K
                                                                                   : ZN_Q4_K;
}

/* A row that is no whole number of the type's blocks falls back to a type with smaller blocks and
 * no fewer bits. */
static uint32_t fit_to_row(uint32_t type, uint64_t columns) {
    while (columns % zn_type_lookup(type)->block_weights)
        type = type == ZN_Q4_K ? ZN_Q5_0 : type == ZN_Q5_K || type == ZN_Q6_K ? ZN_Q8_0 : ZN_F16;
    return type;
}

/* These matrices are small, and every token or score depends on each of their numbers. */
static bool stays_exact(const char *name) {
    static const char *const parts[] = {".ssm_conv1d.", "position_embd.", "token_types.",
                                        "cls.output.", "patch_embd."};
    for (size_t i = 0; i < ZN_COUNT(parts); i++)
        if (strstr(name, parts[i])) return true;
    return false;
}

void zn_recipe_apply(const zn_recipe *recipe, const zn_source_config *config,
                     zn_planned_tensor *tensors, size_t count) {
    size_t totals[ROLES] = {0}, seen[ROLES] = {0};
    for (size_t i = 0; i < count; i++) totals[role_of(&tensors[i])]++;
    for (size_t i = 0; i < count; i++) {
        zn_planned_tensor *t = &tensors[i];
        role r = role_of(t);
        uint32_t type =
            recipe->type == ZN_Q4_K ? mixed_type(config, r, seen[r]++, totals) : recipe->type;
        bool is_matrix = t->source.rank == 2 && !stays_exact(t->name);
        t->type = is_matrix ? fit_to_row(type, t->source.columns) : ZN_F32;
    }
}
