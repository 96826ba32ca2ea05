/* settings_original.c: turns the original ZINC's environment variables, each of which served one of
 * its backends, into settings. */
#include <stdlib.h>
#include <string.h>

#include "base/settings.h"
#include "zinc_error.h"

/* A later row beats an earlier one. */
static const struct {
    const char *variable;
    zn_setting setting;
    const char *when, *becomes; /* both NULL if any value is the setting's own */
} variables[] = {
    {.variable = "ZINC_PREFILL_CHUNK", ZN_SET_STEP_TOKENS},
    {"ZINC_BATCHED_PREFILL", ZN_SET_STEP_TOKENS, "0", "1"},
    {.variable = "ZINC_CHAT_PREFIX_ROLLBACK", ZN_SET_PREFIX_CACHE},
    {.variable = "ZINC_PROMPT_CACHE", ZN_SET_PREFIX_CACHE},
    {"ZINC_METAL_KV_Q8", ZN_SET_KV_TYPE, "1", "q8"},
    {"ZINC_OFFLOAD_MOE_EXPERTS", ZN_SET_HOST_EXPERTS, "0", "0"},
    {"ZINC_OFFLOAD_MOE_EXPERTS", ZN_SET_HOST_EXPERTS, "1", "4096"},
    {"ZINC_KV_F16", ZN_SET_KV_TYPE, "0", "f32"},
    {.variable = "ZINC_KV_CACHE", ZN_SET_KV_TYPE},
};

zn_status zn_settings_read_original_variables(zn_settings *settings, zn_error *err) {
    for (size_t i = 0; i < ZN_COUNT(variables); i++) {
        const char *value = getenv(variables[i].variable), *when = variables[i].when;
        if (!value || !*value || (when && strcmp(value, when) != 0)) continue;
        zn_status st =
            zn_settings_set(settings, zn_setting_describe(variables[i].setting)->key,
                            when ? variables[i].becomes : value, ZN_FROM_ENVIRONMENT, err);
        if (st != ZN_OK) return zn_error_prefix(err, st, "%s", variables[i].variable);
    }
    return ZN_OK;
}
