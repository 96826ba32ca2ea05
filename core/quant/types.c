/* types.c: the name and size of every GGUF element type, whether or not zinc can run it. */
#include <strings.h>

#include "quant/quant.h"
#include "zinc_error.h"

static const zn_type_info types[] = {
    [0] = {"f32", 1, 4},         [1] = {"f16", 1, 2},         [2] = {"q4_0", 32, 18},
    [3] = {"q4_1", 32, 20},      [4] = {"q4_2", 0, 0},        [5] = {"q4_3", 0, 0},
    [6] = {"q5_0", 32, 22},      [7] = {"q5_1", 32, 24},      [8] = {"q8_0", 32, 34},
    [9] = {"q8_1", 32, 36},      [10] = {"q2_k", 256, 84},    [11] = {"q3_k", 256, 110},
    [12] = {"q4_k", 256, 144},   [13] = {"q5_k", 256, 176},   [14] = {"q6_k", 256, 210},
    [15] = {"q8_k", 256, 292},   [16] = {"iq2_xxs", 256, 66}, [17] = {"iq2_xs", 256, 74},
    [18] = {"iq3_xxs", 256, 98}, [19] = {"iq1_s", 256, 50},   [20] = {"iq4_nl", 32, 18},
    [21] = {"iq3_s", 256, 110},  [22] = {"iq2_s", 256, 82},   [23] = {"iq4_xs", 256, 136},
    [24] = {"i8", 1, 1},         [25] = {"i16", 1, 2},        [26] = {"i32", 1, 4},
    [27] = {"i64", 1, 8},        [28] = {"f64", 1, 8},        [29] = {"iq1_m", 256, 56},
    [30] = {"bf16", 1, 2},       [31] = {"q4_0_4_4", 0, 0},   [32] = {"q4_0_4_8", 0, 0},
    [33] = {"q4_0_8_8", 0, 0},   [34] = {"tq1_0", 256, 54},   [35] = {"tq2_0", 256, 66},
    [36] = {"iq4_nl_4_4", 0, 0}, [37] = {"iq4_nl_4_8", 0, 0}, [38] = {"iq4_nl_8_8", 0, 0},
    [39] = {"mxfp4", 32, 17},    [40] = {"nvfp4", 64, 36},    [41] = {"q1_0", 128, 18},
    [42] = {"q2_0", 64, 18},
};

const zn_type_info *zn_type_lookup(uint32_t type) {
    return type < ZN_COUNT(types) ? &types[type] : NULL;
}

const char *zn_type_name(uint32_t type) {
    return type < ZN_COUNT(types) ? types[type].name : "unknown";
}

bool zn_type_from_name(const char *name, uint32_t *type) {
    for (uint32_t i = 0; i < ZN_COUNT(types); i++) {
        if (strcasecmp(name, types[i].name) != 0) continue;
        *type = i;
        return true;
    }
    return false;
}

uint64_t zn_type_bytes(uint32_t type, uint64_t n) {
    return n / types[type].block_weights * types[type].block_bytes;
}

/* The commonly published file that is nearest in size. */
static const char *nearest_recipe(const zn_type_info *info) {
    uint32_t bits = info && info->block_weights ? 8 * info->block_bytes / info->block_weights : 4;
    if (bits >= 8) return "Q8_0";
    if (bits >= 6) return "Q5_K_M";
    if (bits >= 4) return "Q4_K_M";
    return bits == 3 ? "Q3_K_M" : "Q2_K";
}

zn_status zn_type_check_supported(uint32_t type, zn_error *err) {
    if (zn_dequantize(type, NULL, NULL, 0)) return ZN_OK;
    const zn_type_info *info = zn_type_lookup(type);
    if (!info)
        return zn_fail(err, ZN_UNSUPPORTED,
                       "weight type number %u is unknown; use a %s file of this model", type,
                       nearest_recipe(info));
    return zn_fail(err, ZN_UNSUPPORTED,
                   "weight type %s is not supported; use a %s file of this model", info->name,
                   nearest_recipe(info));
}
