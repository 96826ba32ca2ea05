/* denormals.c: adds the DenormPreserve execution mode to a kernel's SPIR-V. A block's f16 scale may
 * be subnormal, and without the mode a driver may read it as zero. */
#include <stdlib.h>
#include <string.h>

#include "context.h"

/* These numbers are from the SPIR-V specification. */
enum { HEADER_WORDS = 5, OP_ENTRY_POINT = 15, OP_EXECUTION_MODE = 16, OP_CAPABILITY = 17 };
enum { MODE_DENORM_PRESERVE = 4459, CAPABILITY_DENORM_PRESERVE = 4464 };

enum { CAPABILITY_WORDS = 2, MODE_WORDS = 4, MAX_WIDTHS = 2 };

/* Lists the widths of float to preserve. Some devices tie one width's mode to another's, and
 * preserving f32's is slow on several, so that is never asked for. */
static size_t choose_widths(const zn_vk_chip *chip, uint32_t widths[MAX_WIDTHS]) {
    const VkPhysicalDeviceVulkan12Properties *p = &chip->properties12;
    widths[0] = 16;
    widths[1] = 64;
    if (!p->shaderDenormPreserveFloat16) return 0;
    switch (p->denormBehaviorIndependence) {
    case VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL: return 1;
    case VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_32_BIT_ONLY:
        return p->shaderDenormPreserveFloat64 ? 2 : 0;
    default: return 0;
    }
}

zn_status zn_vk_preserve_denormals(const zn_vk_chip *chip, uint32_t **words, size_t *bytes,
                                   zn_error *err) {
    uint32_t widths[MAX_WIDTHS];
    const uint32_t *old = *words;
    size_t n_widths = choose_widths(chip, widths), n_words = *bytes / sizeof *old;
    size_t entry = HEADER_WORDS;
    while (entry < n_words && (old[entry] & 0xffff) != OP_ENTRY_POINT) entry += old[entry] >> 16;
    if (n_widths == 0 || entry >= n_words) return ZN_OK;
    /* Execution modes follow the last entry point. */
    size_t modes = entry;
    while ((old[modes] & 0xffff) == OP_ENTRY_POINT) modes += old[modes] >> 16;

    size_t added = CAPABILITY_WORDS + n_widths * MODE_WORDS;
    uint32_t *patched = malloc((n_words + added) * sizeof *patched), *next = patched;
    if (!patched) return zn_module_out_of_memory(err);
    memcpy(next, old, HEADER_WORDS * sizeof *old);
    next += HEADER_WORDS;
    *next++ = CAPABILITY_WORDS << 16 | OP_CAPABILITY;
    *next++ = CAPABILITY_DENORM_PRESERVE;
    memcpy(next, old + HEADER_WORDS, (modes - HEADER_WORDS) * sizeof *old);
    next += modes - HEADER_WORDS;
    for (size_t i = 0; i < n_widths; i++) {
        *next++ = MODE_WORDS << 16 | OP_EXECUTION_MODE;
        *next++ = old[entry + 2]; /* the entry point's function */
        *next++ = MODE_DENORM_PRESERVE;
        *next++ = widths[i];
    }
    memcpy(next, old + modes, (n_words - modes) * sizeof *old);
    free(*words);
    *words = patched;
    *bytes += added * sizeof *patched;
    return ZN_OK;
}
